"""Lines of a text file, whatever its encoding, line ends and compression."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from ..errors import ShardsmithError
from ..locations import open_stream

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
]
UNDECODABLE = re.compile("\udcff")
"""Stands in `open_text`'s stream for bytes that its encoding does not allow."""

codecs.register_error("shardsmith.mark", lambda error: ("\udcff", cast(UnicodeDecodeError, error).end))


def encoding_name(value: Any) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError("it is no encoding that Python knows; try cp1252, latin-1 or gb18030") from None
    return codecs.lookup(value).name


def label(path: Path, source: Path) -> str:
    """`path` from the corpus's folder on, so that nothing stored names a place on this machine."""
    folder = source if source.is_dir() else source.parent
    return Path(os.path.relpath(str(path), str(folder.parent))).as_posix()


@contextmanager
def open_text(path: Path, name: str, encoding: str | None) -> Iterator[IO[str]]:
    """`path` as text with `\\n` line ends. A byte-order mark wins over `encoding`."""
    with cast(io.BufferedReader, open_stream(path)) as file:
        content: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            chosen = _choose_encoding(content.peek(1024)[:1024], encoding)
            yield io.TextIOWrapper(content, chosen, errors="shardsmith.mark")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ShardsmithError(f"{name} is cut or damaged ({error}). Fetch it again.") from None


def read_lines(path: Path, name: str, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Each line with its number, and without its line end."""
    with open_text(path, name, encoding) as text:
        for number, line in enumerate(text, 1):
            if UNDECODABLE.search(line):
                raise wrong_encoding(name, number, encoding)
            # Files joined with `cat` have a byte-order mark wherever one of them began.
            yield number, line.lstrip("\ufeff").rstrip("\n")


def wrong_encoding(name: str, line: int, encoding: str | None) -> ShardsmithError:
    return ShardsmithError(
        f"{name} line {line} is not {encoding or 'UTF-8'} text. Pass --encoding NAME with the encoding "
        "that it was saved in, such as cp1252."
    )


def _choose_encoding(head: bytes, given: str | None) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if given not in (None, "utf-16"):
        return given
    # Without a mark, UTF-16 shows in the zero half of each ASCII character.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if given or max(even, odd) > len(head) // 16:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"
