"""Reads and writes tars.

Other people's go through `tarfile`. The headers of our own are written and read directly, because `tarfile`
takes longer over a small member than all else does.
"""

import posixpath
import re
import tarfile
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import IO, Any, Self, cast

from ..errors import ShardsmithError, damaged, past_limit
from ..limits import current_limits
from .compression import compression_of, unpacked
from .paths import open_stream

TAR_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz|zstd?))?|tgz|tbz2?|txz)\Z", re.IGNORECASE)
RECORD = 512
END_OF_ARCHIVE = bytes(2 * RECORD)

_NAME, _SIZE, _CHECKSUM, _TYPE = slice(0, 100), slice(124, 135), slice(148, 156), 156
_MAX_PLAIN_SIZE = 8**11 - 1
_PAX = ord(tarfile.XHDTYPE)
# Writers pad a tar to a whole record. More zeros than this are room that a download never filled.
_MAX_PADDING = 4 << 20
# `tarfile` reads these whole: they hold a long name or other attributes of the next member.
_EXTENSIONS, _MAX_EXTENSION = b"LKxgX", 16 << 20
_DAMAGE = (tarfile.TarError, ValueError, OverflowError, RecursionError)
USUAL_GROWTH = 100
"""How many times over a compressed tar may grow, however large it is."""

Member = tuple[str, tuple[int, int] | None]
"""A path in a tar, with its content's offset and size. A link that leads out of the tar has none."""


def list_members(
    file: IO[bytes], name: str, start: int, end: int, links: dict[str, str] | None = None
) -> Iterator[Member]:
    """The files of the tar between these offsets of `file`. Only headers are read.

    Symbolic links go into `links` with their targets instead, if that is given.
    """
    file.seek(start)
    if compression_of(file):
        raise ShardsmithError(f"{name} is compressed, so it cannot be read in place. Decompress it.")
    try:
        # Tars joined with `cat` follow each other.
        while True:
            last = yield from _members(file, name, start, end, links)
            if (start := _after_end_mark(file, last, end)) == end:
                return
    except _DAMAGE as error:
        raise damaged(name, error) from None


def stream_tar(path: Path) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """Each file's path in a tar that may be compressed, and a function that reads it before the next."""

    def read() -> bytes:
        if entry.size > (limits := current_limits()).max_unpacked_bytes:
            raise past_limit(limits.exceeded("max_unpacked_bytes", f"{path.name}/{entry.name}"))
        try:
            return cast(IO[bytes], tar.extractfile(entry)).read()
        except _DAMAGE as error:
            raise damaged(path, error) from None

    with open_stream(path) as file:
        content = unpacked(file, str(path), USUAL_GROWTH)
        mode: Any = "r:" if content is file else "r|"
        try:
            with tarfile.open(fileobj=content, mode=mode, tarinfo=_Header) as tar:
                for entry in filter(tarfile.TarInfo.isfile, tar):
                    yield posixpath.normpath(entry.name), read
        except _DAMAGE as error:
            raise damaged(path, error) from None


class _Header(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        header = super().frombuf(buf, encoding, errors)
        if header.size < 0 or (header.type in _EXTENSIONS and header.size > _MAX_EXTENSION):
            raise ValueError(f"a header gives the size {header.size:,}")
        return header


def _members(
    file: IO[bytes], name: str, start: int, end: int, links: dict[str, str] | None
) -> Generator[Member, None, int]:
    """Returns where the last member ends."""
    places: dict[str, tuple[int, int] | None] = {}
    file.seek(start)
    with tarfile.TarFile(fileobj=file, encoding="utf-8", tarinfo=_Header) as tar:
        while entry := tar.next():
            # It would keep every header.
            tar.members.clear()  # type: ignore[attr-defined]
            if tar.offset > end or entry.size < 0:
                raise ValueError(f"it ends inside {entry.name}")
            if entry.isdir():
                continue
            path = posixpath.normpath(entry.name).lstrip("/")
            if entry.issparse():
                raise ShardsmithError(f"{name}/{path} is stored as a sparse file. Unpack {name}.")
            if entry.isfile():
                places[path] = entry.offset_data, entry.size
            else:
                folder = posixpath.dirname(entry.name) if entry.issym() else ""
                target = posixpath.join(folder, entry.linkname)
                if links is not None and entry.issym():
                    links[path] = target
                    continue
                places[path] = places.get(posixpath.normpath(target).lstrip("/"))
            yield path, places[path]
        return tar.offset


def _after_end_mark(file: IO[bytes], at: int, end: int) -> int:
    """`tarfile` takes a damaged header for the end, so the zeros that mark a true end are checked."""
    file.seek(at)
    tail = file.read(max(0, min(end - at, _MAX_PADDING + 1)))
    zeros = len(tail) - len(tail.lstrip(b"\0"))
    if not RECORD <= zeros <= _MAX_PADDING:
        raise ValueError("its end mark is missing" if zeros < RECORD else "a part of it is blank")
    return end if at + zeros == end else at + zeros - zeros % RECORD


def _general_header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    # The mode and owner that the `webdataset` package writes. The time stays 0.
    member.size, member.mode, member.uname, member.gname = size, 0o444, "bigdata", "bigdata"
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8")


_BLANK = _general_header("", 0)
_BLANK_SUM = int(_BLANK[_CHECKSUM][:6], 8) - sum(_BLANK[_SIZE])
_PLAIN = b"%b".join(
    [b"", _BLANK[_NAME.stop : _SIZE.start], _BLANK[_SIZE.stop : _CHECKSUM.start], _BLANK[_CHECKSUM.stop :]]
)


def header(name: str, size: int) -> bytes:
    """All that comes before a member's content."""
    if len(name) > _NAME.stop or not name.isascii() or size > _MAX_PLAIN_SIZE:
        return _general_header(name, size)
    name_field, size_field = name.encode(), b"%011o" % size
    checksum = b"%06o\0 " % (_BLANK_SUM + sum(name_field) + sum(size_field))
    return _PLAIN % (name_field.ljust(_NAME.stop, b"\0"), size_field, checksum)


def padding(size: int) -> bytes:
    """What follows a member's content."""
    return bytes(-size % RECORD)


def members_in(span: memoryview) -> Iterator[tuple[str, memoryview]]:
    """The names and contents in a run of whole members that `header` began. Raises ValueError on damage."""
    at = 0
    extended: dict[bytes, bytes] = {}
    while at < len(span):
        record = span[at : at + RECORD].tobytes()
        size = int(extended[b"size"]) if b"size" in extended else int(record[_SIZE], 8)
        start = at + RECORD
        at = start + size + -size % RECORD
        if not start <= at <= len(span):
            raise ValueError("a member runs past the end of its sample")
        if record[_TYPE] == _PAX:
            # Each line is `LENGTH NAME=VALUE`, and no key holds a line end.
            lines = span[start : start + size].tobytes().splitlines()
            extended = dict(line.partition(b" ")[2].split(b"=", 1) for line in lines)
        else:
            name = extended.get(b"path") or record[_NAME].rstrip(b"\0")
            extended = {}
            yield name.decode(), span[start : start + size]
