"""Compressed streams, told by their content and unpacked within the limit on size."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import pyarrow as pa

from ..errors import ShardsmithError, damaged, is_machine_fault
from ..limits import current_limits

_MAGIC = re.compile(rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh\d1AY)|(?P<xz>\xfd7zXZ\0)|(?P<zstd>\x28\xb5\x2f\xfd)")
_PIECE = 1 << 17
# A reader gets through less than this soon enough.
_WORTH_SCOUTING = 1 << 20
_OPENERS: dict[str, Callable[[Any], Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda file: pa.CompressedInputStream(file, "zstd"),
}


def compression_of(file: IO[bytes]) -> str | None:
    """That of what starts at the file's position, which is left as it is."""
    head = file.read(512)
    file.seek(-len(head), io.SEEK_CUR)
    # The name of a tar's first member may begin like a compressed file.
    return found.lastgroup if (found := _MAGIC.match(head)) and head[257:262] != b"ustar" else None


def unpacked(file: IO[bytes], name: str, usual_growth: int) -> IO[bytes]:
    """The file's content, which is `file` itself unless it is compressed."""
    compression = compression_of(file)
    return io.BufferedReader(_Unpacked(file, compression, name, usual_growth)) if compression else file


def check_growth(name: str, size: int, packed_size: int, usual_growth: int) -> None:
    """A list or a shard may be of any size, so only one that also grows unusually is past the limit."""
    if size > (limits := current_limits()).max_unpacked_bytes and size > usual_growth * packed_size:
        raise ShardsmithError(
            f"{limits.exceeded('max_unpacked_bytes', name)}, and to over {usual_growth} times its own size. "
            "If it is valid, unpack it or raise the limit."
        )


class _Unpacked(io.RawIOBase):
    def __init__(self, file: IO[bytes], compression: str, name: str, usual_growth: int) -> None:
        self._file, self._start = file, file.tell()
        self._new_pass = partial(_Pass, file, compression, name, usual_growth)
        self._pass = self._new_pass()
        self._scout: _Pass | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._pass.readinto(buffer)
        if self._pass.is_unusual and self._pass.size > (self._scout.size if self._scout else _WORTH_SCOUTING):
            self._scout_ahead()
        return count

    def _scout_ahead(self) -> None:
        """Unpack in a second pass, for as long as the growth is unusual.

        That meets the limit in seconds, where the reader may take an hour over as many short lines.
        """
        self._file.seek(self._scout.packed_size if self._scout else self._start)
        self._scout = scout = self._scout or self._new_pass()
        piece = bytearray(_PIECE)
        while (scout.size <= self._pass.size or scout.is_unusual) and scout.readinto(piece):
            pass
        self._file.seek(self._pass.packed_size)


class _Pass:
    """One way through a compressed file."""

    def __init__(self, file: IO[bytes], compression: str, name: str, usual_growth: int) -> None:
        self._file, self._content = file, _OPENERS[compression](file)
        self._name, self._usual_growth = name, usual_growth
        self.size = self.packed_size = 0

    @property
    def is_unusual(self) -> bool:
        return self.size > self._usual_growth * self.packed_size

    def readinto(self, buffer: Any) -> int:
        try:
            count: int = self._content.readinto(buffer)
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            if is_machine_fault(error):
                raise
            raise damaged(self._name, error) from None
        self.size, self.packed_size = self.size + count, self._file.tell()
        check_growth(self._name, self.size, self.packed_size, self._usual_growth)
        return count
