"""Reads samples that are byte ranges: one by one from a disk, and many at once from a server."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from tenacity import retry, retry_if_not_exception_type, stop_after_attempt, wait_exponential

from ..errors import ShardsmithError
from ..storage.columns import Sample
from ..storage.neighbours import with_neighbours
from ..storage.open_files import RangeFile, changed, open_ranges
from ..storage.paths import PIECE_BYTES, filesystem, for_each, is_on_hub, is_remote
from ..storage.stamps import StampedFile

_SAMPLES_AT_ONCE, _BYTES_AT_ONCE, _REQUESTS_AT_ONCE = 256, 16 << 20, 64

Located = tuple[StampedFile, Sequence[tuple[int, int]], Callable[[list[bytes]], Sample]]
"""A sample's file, the offset and size of each of its ranges, and what makes the sample of their bytes."""
_Request = tuple[StampedFile, str, int, int]
"""A file, its name on the server, and the start and end of a range."""


class OpenFiles:
    """The files of one run through a mix, for all sources together."""

    def __init__(self) -> None:
        self._files: dict[str, RangeFile] = {}

    def read(self, file: StampedFile, offset: int, size: int) -> bytes:
        if (ranges := self._files.get(name := str(file.path))) is None:
            ranges = self._files[name] = with_neighbours(open_ranges(file))
        return ranges.read(offset, size)

    def close(self) -> None:
        self._files.clear()


def read_local(locate: Callable[[int], Located], planned: deque[int], files: OpenFiles) -> Iterator[Sample]:
    while True:
        file, ranges, restore = locate(planned.popleft())
        yield restore([files.read(file, offset, size) for offset, size in ranges])


def read_remote(locate: Callable[[int], Located], planned: deque[int], files: OpenFiles) -> Iterator[Sample]:
    """Some of the source's files may still be local, such as the unpacked copy of a compressed tar."""
    connect = cache(lambda file: filesystem(file.path))
    while True:
        group: list[Located] = []
        requests: dict[Any, list[_Request]] = defaultdict(list)
        room = _BYTES_AT_ONCE
        while planned and room > 0 and len(group) < _SAMPLES_AT_ONCE:
            file, ranges, restore = locate(planned.popleft())
            group.append((file, ranges, restore))
            room -= sum(size for _, size in ranges)
            if is_remote(file.path):
                server, name = connect(file)
                requests[server] += [(file, name, offset, offset + size) for offset, size in ranges]
        answers = {
            server: _fetch_by_piece(own, files) if is_on_hub(own[0][0].path) else _fetch(server, own)
            for server, own in requests.items()
        }
        for file, ranges, restore in group:
            if is_remote(file.path):
                server, _ = connect(file)
                yield restore([answers[server].popleft() for _ in ranges])
            else:
                yield restore([files.read(file, offset, size) for offset, size in ranges])


def _fetch_by_piece(requests: Sequence[_Request], files: OpenFiles) -> deque[bytes]:
    """The ranges of a piece fall to one thread, so that it is fetched once."""
    by_piece = defaultdict(list)
    for request in requests:
        by_piece[request[1], request[2] // PIECE_BYTES].append(request)
    answers: dict[_Request, bytes] = {}

    def read(own: list[_Request]) -> None:
        for file, name, start, end in own:
            answers[file, name, start, end] = files.read(file, start, end - start)

    for_each(requests[0][0].path, read, by_piece.values())
    return deque(map(answers.__getitem__, requests))


@retry(
    retry=retry_if_not_exception_type((ShardsmithError, PermissionError, KeyboardInterrupt, SystemExit)),
    stop=stop_after_attempt(6),
    wait=wait_exponential(0.25),
    reraise=True,
)
def _fetch(server: Any, requests: Sequence[_Request]) -> deque[bytes]:
    files, names, starts, ends = map(list, zip(*requests, strict=True))
    options = {"batch_size": _REQUESTS_AT_ONCE} if server.async_impl else {}
    answers = server.cat_ranges(names, starts, ends, on_error="return", **options)
    for file, start, end, answer in zip(files, starts, ends, answers, strict=True):
        if isinstance(answer, BaseException):
            raise changed(file) if isinstance(answer, FileNotFoundError) else answer
        if len(answer) > end - start:
            raise ShardsmithError(f"The server of {file} does not serve byte ranges. Download the files.")
        if len(answer) < end - start:
            raise changed(file)
    return deque(answers)
