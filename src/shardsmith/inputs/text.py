"""Lines of a text file, whatever its encoding, line ends and compression."""

import codecs
import gzip
import io
import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import IO, Any, cast

from ..errors import Reject, ShardsmithError
from ..limits import current_limits
from ..locations import open_stream

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
]
_NOT_TEXT = {
    b"PK\x03\x04": "a zip file or a workbook. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"\xfd7zXZ\0": "compressed with xz. Decompress it",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Decompress it",
    b"BZh91AY&SY": "compressed with bzip2. Decompress it",
}
_TIGHTEST_RATIO = 200
_LONGEST_AT_A_LOOK = 1 << 20
LARGE = 1 << 24
"""A row of more characters is measured before it is held in memory."""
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
def open_text(path: Path | bytes, name: str, encoding: str | None) -> Iterator[IO[str]]:
    """`path` as text with `\\n` line ends. A byte-order mark wins over `encoding`."""
    stream = io.BufferedReader(io.BytesIO(path)) if isinstance(path, bytes) else open_stream(path)
    with cast(io.BufferedReader, stream) as file:
        content = io.BufferedReader(_Gunzipped(file, name)) if file.peek(2)[:2] == b"\x1f\x8b" else file
        head = content.peek(1024)[:1024]
        for start, problem in _NOT_TEXT.items():
            if head.startswith(start):
                raise ShardsmithError(f"{name} is not text but {problem}.")
        yield io.TextIOWrapper(content, _choose_encoding(head, encoding), errors="shardsmith.mark")


class _Gunzipped(io.RawIOBase):
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name, self._content = file, name, gzip.GzipFile(fileobj=file)
        self._limits, self._size = current_limits(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._content.readinto1(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ShardsmithError(f"{self._name} is cut or damaged ({error}). Fetch it again.") from None
        self._size += count
        # A list of any size is streamed, so only one that no real text would pack so tightly is refused.
        if self._size > self._limits.max_unpacked_bytes and self._size > _TIGHTEST_RATIO * self._file.tell():
            raise past_limit(self._limits.exceeded("max_unpacked_bytes", self._name))
        return count


def read_lines(path: Path | bytes, name: str, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Each line with its number, and without its line end."""
    for number, line in read_lines_or_none(path, name, encoding):
        if line is None:
            raise past_limit(current_limits().exceeded("max_record_bytes", f"{name} line {number}"))
        yield number, line


def read_lines_or_none(
    path: Path | bytes, name: str, encoding: str | None
) -> Iterator[tuple[int, str | None]]:
    """As `read_lines`, with None for a line that is past `--max-record-bytes`."""
    most = min(LARGE, current_limits().max_record_bytes)
    with open_text(path, name, encoding) as text:
        for number, start in enumerate(iter(partial(text.readline, most), ""), 1):
            line = gather(_whole_line(start, text)) if len(start) == most else start
            yield number, line and _checked(line, name, number, encoding)


def first_lines(path: Path, name: str, encoding: str | None, count: int) -> list[tuple[int, str]]:
    """For a look at a file: as `read_lines`, but ending before any line that is very long."""
    with open_text(path, name, encoding) as text:
        lines = islice(iter(partial(text.readline, _LONGEST_AT_A_LOOK), ""), count)
        short = takewhile(lambda line: len(line) < _LONGEST_AT_A_LOOK, lines)
        return [(number, _checked(line, name, number, encoding)) for number, line in enumerate(short, 1)]


def _checked(line: str, name: str, number: int, encoding: str | None) -> str:
    if UNDECODABLE.pattern in line:
        raise wrong_encoding(name, number, encoding)
    # Files joined with `cat` have a byte-order mark wherever one of them began.
    return line.lstrip("\ufeff").rstrip("\n")


def _whole_line(piece: str, text: IO[str]) -> Iterator[str]:
    while piece and not piece.endswith("\n"):
        yield piece
        piece = text.readline(LARGE)
    yield piece[:-1]


def gather(pieces: Iterable[str]) -> str | None:
    """All of `pieces`, or None if that is past `--max-record-bytes`. Until it is known, they wait on disk."""
    room = current_limits().max_record_bytes
    with tempfile.SpooledTemporaryFile(LARGE) as spool:
        for piece in pieces:
            if room >= 0 and (room := room - len(content := piece.encode(errors="surrogatepass"))) >= 0:
                spool.write(content)
        spool.seek(0)
        return spool.read().decode(errors="surrogatepass") if room >= 0 else None


def past_limit(reject: Reject) -> ShardsmithError:
    """For a file that no row can do without."""
    return ShardsmithError(f"{reject.detail}. Mend the file, or raise the limit.")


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
