"""Reads the rows of a remote tar together with their neighbours, a piece of the file at a time.

That pays on any store when rows are read in order. The Hub allows a few thousand requests in five minutes, so
there a shuffled row brings its piece too, which is kept on disk for the other rows and the other workers.
"""

import os
import shutil
import threading
import uuid
from collections import deque
from contextlib import suppress
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from weakref import WeakValueDictionary

from datasets import config

from ..errors import logger
from .files import atomic_file, digest
from .open_files import RangeFile, open_ranges
from .paths import PIECE_BYTES, is_on_hub
from .stamps import Stamp, StampedFile

# A read that skips no more than this, such as headers and small members, goes on in order.
_MAX_GAP_BYTES = 64 << 10
# Training may save its checkpoints to the same disk.
_FREE_BYTES = 20 * 10**9


def tar_cache() -> Path:
    return Path(config.HF_DATASETS_CACHE, "shardsmith-tars")


def with_neighbours(file: RangeFile) -> RangeFile:
    """`file`, for a read of each of its rows."""
    return _Pieces(file) if file.is_remote else file


@lru_cache(64)
def remote_tar(path: Path, stamp: Stamp | None) -> RangeFile:
    """For readers that come back for each row. With another `stamp`, the tar is looked up again."""
    return with_neighbours(open_ranges(StampedFile.at(path)))


class _Piece:
    """Threads that want it at the same time share one request."""

    def __init__(self, remote: RangeFile, number: int) -> None:
        self._remote, self._start = remote, number * PIECE_BYTES
        self._lock, self._content = threading.Lock(), b""

    def content(self) -> bytes:
        with self._lock:
            size = min(PIECE_BYTES, self._remote.size - self._start)
            self._content = self._content or self._remote.read(self._start, size)
            return self._content


_recent: deque[_Piece] = deque(maxlen=4)
"""What keeps a piece in memory between two rows, for all files together."""


class _Pieces(RangeFile):
    def __init__(self, remote: RangeFile) -> None:
        super().__init__(remote.file)
        self._remote, self._keeps = remote, is_on_hub(self.file.path)
        # Where requests are cheap, it takes a second row to show that more will follow.
        self._last_end = 0 if self._keeps else self.size
        # By process and number, since a fork may inherit a piece's lock while it is held.
        self._in_memory: WeakValueDictionary[tuple[int, int], _Piece] = WeakValueDictionary()
        self._last_in_order: tuple[int, int] | None = None
        name = digest([str(self), self.size, self.file.stamp, PIECE_BYTES])
        self._folder = tar_cache() / digest(str(self).rpartition("/")[0]) / name

    def read(self, offset: int, size: int) -> bytes:
        self._check_range(offset, size)
        end = offset + size
        goes_on, self._last_end = 0 <= offset - self._last_end <= _MAX_GAP_BYTES, end
        if not (goes_on or self._keeps):
            return self._remote.read(offset, size)
        cuts = [offset, *range(offset - offset % PIECE_BYTES + PIECE_BYTES, end, PIECE_BYTES), end]
        return b"".join(self._part(start, stop - start, goes_on) for start, stop in pairwise(cuts))

    def _part(self, offset: int, size: int, goes_on: bool) -> bytes:
        """A range that lies within one piece."""
        number, at = divmod(offset, PIECE_BYTES)
        with suppress(OSError), open(self._folder / str(number), "rb") as kept:
            kept.seek(at)
            if len(content := kept.read(size)) == size:
                return content
        key = os.getpid(), number
        if goes_on and key != self._last_in_order:
            self._last_in_order = key
            _recent.append(self._piece(key))
        # Where many files take turns, it is gone by the next row. To fetch it for each would cost far more.
        if goes_on and (recent := self._in_memory.get(key)):
            return recent.content()[at : at + size]
        if not self._keeps:
            return self._remote.read(offset, size)
        try:
            _prepare(self._folder, self.file)
        except OSError as error:
            _say_not_kept(error.strerror or str(error))
            return self._remote.read(offset, size)
        # Held until it is on disk, so that no other thread fetches it again.
        piece = self._piece(key)
        content = piece.content()
        with (
            suppress(OSError),
            atomic_file(self._folder / str(number), self._folder / uuid.uuid4().hex) as draft,
        ):
            draft.write(content)
        return content[at : at + size]

    def _piece(self, key: tuple[int, int]) -> _Piece:
        return self._in_memory.setdefault(key, _Piece(self._remote, key[1]))


def _prepare(folder: Path, file: StampedFile) -> None:
    tar_cache().mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(tar_cache()).free < _FREE_BYTES:
        raise OSError(f"under {_FREE_BYTES // 10**9} GB are free")
    # Whichever worker makes the folder says so, once for all the tars beside this one.
    with suppress(FileExistsError):
        folder.parent.mkdir()
        logger.warning(
            "The Hub limits requests, so rows of %s are fetched with their neighbours, and kept in %s.",
            file.path.parent,
            folder.parent,
        )


@cache
def _say_not_kept(reason: str) -> None:
    logger.warning(
        "Nothing more is kept in %s: %s. Each shuffled row is now a request, so reading will wait for the "
        "Hub's rate limit. Set HF_DATASETS_CACHE to a larger disk.",
        tar_cache(),
        reason,
    )
