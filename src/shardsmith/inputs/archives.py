"""Files inside tars, read in place."""

import os
import posixpath
import tarfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import IO, Any, Self

from ..errors import Reject, ShardsmithError
from ..limits import current_limits
from ..locations import open_stream
from ..record import Media

_COMPRESSED = (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd")
# Writers pad a tar to a whole record. More zeros than this are room that a download never filled.
_MAX_PADDING = 4 << 20
# `tarfile` reads these whole: they hold a long name or other attributes of the next member.
_EXTENSIONS = b"LKxgX"
_MAX_EXTENSION = 16 << 20


@dataclass(frozen=True, slots=True)
class TarMember(Media):
    """`size` bytes at `offset` of the file at `path`. Its stamp is that file's."""

    offset: int = 0

    @property
    def local_path(self) -> None:
        return None

    def read(self) -> bytes:
        if not self.size:
            raise Reject("empty_media", f"{self.name} is empty")
        current_limits().check("max_record_bytes", self.size, self.name)
        with open_stream(self.path) as file:
            file.seek(self.offset)
            content = file.read(self.size)
        if len(content) < self.size:
            raise ShardsmithError(f"{self.path} was cut after it was listed. Fetch it again.")
        return content

    def stored(self, content: bytes) -> dict[str, Any]:
        return Media(self.name, self.name).stored(content)


def list_tar(tar: Media) -> Iterator[tuple[str, Media]]:
    """Each file in `tar`, which may itself lie in a tar. Only headers are read."""
    with open_stream(tar.path) as file:
        yield from list_open_tar(file, tar)


def list_open_tar(file: IO[bytes], tar: Media) -> Iterator[tuple[str, Media]]:
    """As `list_tar`, given the open file at `tar.path`."""
    start = tar.offset if isinstance(tar, TarMember) else 0
    end = start + tar.size
    file.seek(start)
    if file.read(8).startswith(_COMPRESSED):
        raise ShardsmithError(f"{tar.name} is compressed, so it cannot be read in place. Decompress it.")
    # Tars joined with `cat` follow each other.
    while True:
        last = yield from _members(file, tar, start, end)
        if (start := _after_end_mark(file, tar, last, end)) == end:
            return


class _Header(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        header = super().frombuf(buf, encoding, errors)
        if header.size < 0 or (header.type in _EXTENSIONS and header.size > _MAX_EXTENSION):
            raise ValueError(f"a header gives the size {header.size:,}")
        return header


def _members(file: IO[bytes], tar: Media, start: int, end: int) -> Generator[tuple[str, Media], None, int]:
    """Returns where the last member ends."""
    earlier: dict[str, tuple[int, int]] = {}
    file.seek(start)
    try:
        with tarfile.TarFile(fileobj=file, encoding="utf-8", tarinfo=_Header) as archive:
            while entry := archive.next():
                # It would keep every header.
                archive.members.clear()  # type: ignore[attr-defined]
                if archive.offset > end or entry.size < 0:
                    raise _cut(tar, f"it ends inside {entry.name}")
                if entry.isdir():
                    continue
                path = posixpath.normpath(entry.name).lstrip("/")
                name = f"{tar.name}/{path}"
                if entry.issparse():
                    raise ShardsmithError(f"{name} is stored as a sparse file. Unpack {tar.name}.")
                if entry.isfile():
                    earlier[path] = entry.offset_data, entry.size
                elif (target := _link_target(entry)) in earlier:
                    earlier[path] = earlier[target]
                else:
                    yield path, Media(os.path.join(tar.path, path), name)
                    continue
                offset, size = earlier[path]
                yield path, TarMember(tar.path, name, size, tar.stamp, offset=offset)
            return archive.offset
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise _cut(tar, str(error)) from None


def _link_target(entry: tarfile.TarInfo) -> str:
    folder = posixpath.dirname(entry.name) if entry.issym() else ""
    return posixpath.normpath(posixpath.join(folder, entry.linkname)).lstrip("/")


def _after_end_mark(file: IO[bytes], tar: Media, at: int, end: int) -> int:
    """`tarfile` takes a cut or damaged header for the end, so the zeros that mark a true end are checked."""
    file.seek(at)
    tail = file.read(max(0, min(end - at, _MAX_PADDING + 1)))
    zeros = len(tail) - len(tail.lstrip(b"\0"))
    if zeros < tarfile.BLOCKSIZE:
        raise _cut(tar, "its end mark is missing")
    if zeros > _MAX_PADDING:
        raise _cut(tar, "a part of it is blank")
    return end if at + zeros == end else at + zeros - zeros % tarfile.BLOCKSIZE


def _cut(tar: Media, cause: str) -> ShardsmithError:
    return ShardsmithError(f"{tar.name} is cut or damaged ({cause}). Fetch it again.")
