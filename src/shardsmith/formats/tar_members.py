"""Tar headers, written and read directly: `tarfile` takes longer over a small member than all else does."""

import tarfile
from collections.abc import Iterator

RECORD = 512
END_OF_ARCHIVE = bytes(2 * RECORD)

_NAME, _SIZE, _CHECKSUM, _TYPE = slice(0, 100), slice(124, 135), slice(148, 156), 156
_MAX_PLAIN_SIZE = 8**11 - 1
_PAX = ord(tarfile.XHDTYPE)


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
