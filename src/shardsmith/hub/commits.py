"""Uploads files, and commits them in few commits: the Hub has an hourly quota of those."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from time import monotonic

from huggingface_hub import CommitOperationAdd

from ..formats.receipts import StoredFile
from .failures import HubFailure
from .repo import Repo, with_retries

# One upload, after which the clock is read. Xet needs several files at once to fill a fast line.
_UPLOAD_FILES = 50
_UPLOAD_BYTES = 5 * 10**9
_SECONDS_BETWEEN_COMMITS = 300
# The Hub checks each file of a commit, and gives up after 60 s. It advises 100, and its client goes to 1,000.
_FIRST_FILES = 100
_FEWEST_FILES, _MOST_FILES = 20, 1000
_QUICK_SECONDS, _SLOW_SECONDS = 15, 40
# Of the small files, which travel in the commit's own request.
_INLINE_BYTES = 50 * 10**6


def uploads(files: Iterable[StoredFile]) -> Iterator[list[StoredFile]]:
    group: list[StoredFile] = []
    for file in files:
        group.append(file)
        if len(group) == _UPLOAD_FILES or sum(one.bytes for one in group) >= _UPLOAD_BYTES:
            yield group
            group = []
    if group:
        yield group


class Commits:
    """Commits once enough files wait, or once they have waited long, so that an interruption loses little."""

    def __init__(self, repo: Repo, message: str) -> None:
        self.count = 0
        self._repo, self._message = repo, message
        self._waiting: list[CommitOperationAdd] = []
        self._size, self._last, self._may_have_landed = _FIRST_FILES, monotonic(), False

    def add(self, additions: Sequence[CommitOperationAdd]) -> None:
        with_retries(self._repo.upload, additions)
        self._waiting += additions
        while len(self._next_batch()) < len(self._waiting):
            with_retries(self._commit)
        if monotonic() - self._last >= _SECONDS_BETWEEN_COMMITS:
            self.flush()

    def flush(self) -> None:
        while self._waiting:
            with_retries(self._commit)

    def _next_batch(self) -> list[CommitOperationAdd]:
        batch = self._waiting[: self._size]
        inline = accumulate(one.upload_info.size if one.path_or_fileobj else 0 for one in batch)
        return batch[: max(1, sum(total <= _INLINE_BYTES for total in inline))]

    def _commit(self) -> None:
        if self._may_have_landed and self._drop_landed():
            return
        batch, started = self._next_batch(), monotonic()
        try:
            self._repo.commit(batch, f"{self._message} ({self.count + 1})")
        except HubFailure as failure:
            # Without an answer, or with a gateway's, the commit may be too large, and may still go through.
            if failure.status in (None, 408) or (failure.status or 0) >= 500:
                self._may_have_landed, self._size = True, max(_FEWEST_FILES, len(batch) // 2)
            raise
        if (seconds := monotonic() - started) > _SLOW_SECONDS:
            self._size = max(_FEWEST_FILES, len(batch) // 2)
        elif seconds < _QUICK_SECONDS and len(batch) == self._size:
            self._size = min(_MOST_FILES, 2 * self._size)
        self._committed(self._waiting[len(batch) :])

    def _drop_landed(self) -> bool:
        """One that lands later does no harm, since the retry writes the same bytes to the same paths."""
        _, sizes = self._repo.head()
        self._may_have_landed = False
        absent = [one for one in self._waiting if sizes.get(one.path_in_repo) != one.upload_info.size]
        if has_landed := len(absent) < len(self._waiting):
            self._committed(absent)
        return has_landed

    def _committed(self, rest: list[CommitOperationAdd]) -> None:
        self._waiting, self._last = rest, monotonic()
        self.count += 1
