"""Lines of a text file, whatever its encoding, line ends and compression."""

import codecs
import io
import json
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import IO, Any, cast

from ..errors import Reject, ShardsmithError, past_limit
from ..limits import current_limits
from ..storage.compression import compression_of, unpacked
from ..storage.paths import open_stream
from .trace import mark_read
from .workbooks import TEXT_GROWTH, first_sheet, is_workbook

LARGE = 1 << 24
"""A row of more characters is measured before it is held in memory."""
UNDECODABLE = "\udcff"
"""Stands in `open_text`'s stream for bytes that its encoding does not allow."""
_WORKBOOKS = {
    b"PK\x03\x04": "a zip file or a workbook. Unpack it, or save",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save",
}
MARKS = re.compile(
    r"""<\|[\d.]+\|> | (?P<token><\|\w+\|>)
    | (\d\d?:){,2}\d\d?[.,]\d\d+s?\ ?--?>\ ?[\d:]+[.,]\d\d+  # 00:01.000 --> 00:03.000, 0.00s -> 2.40s
    | [<[](\d\d?:){1,2}\d\d([.,]\d+)?[]>]                    # <00:00:01.000>, [0:12]
    | \A0?0:\d\d(:\d\d)?(?=\s)                               # 0:01 at the start, as YouTube's page has it""",
    re.VERBOSE,
)
"""What recognisers and subtitles write between the words."""
_MAX_SNIFFED_LINE = 1 << 20
_PIECE = 1 << 16
# More than a table's row may span, so that thinning never joins two.
_BLANK_LINES_KEPT = 64
# Around text that was copied from a chat or a README.
_FENCE = re.compile(r"```\w* *")

codecs.register_error("shardsmith.mark", lambda error: (UNDECODABLE, cast(UnicodeDecodeError, error).end))


@dataclass(frozen=True)
class Span:
    """The lines of a file from `line`, which starts at the byte `offset`, to the one before `stop`."""

    offset: int = 0
    line: int = 1
    stop: int = sys.maxsize
    encoding: str | None = None
    """What the file's start shows it to be in, for a span that starts later."""


WHOLE = Span()


def encoding_name(value: Any) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError("it is no encoding that Python knows; try cp1252, latin-1 or gb18030") from None
    return codecs.lookup(value).name


@contextmanager
def open_text(path: Path | bytes, name: str, encoding: str | None = None) -> Iterator[IO[str]]:
    """A file, or its content, as text with `\\n` line ends. Messages call it `name`."""
    if not isinstance(path, bytes) and is_workbook(path):
        path = first_sheet(path, name).text
    with io.BufferedReader(io.BytesIO(path)) if isinstance(path, bytes) else open_stream(path) as file:
        if (compression := compression_of(file)) not in (None, "gzip"):
            raise ShardsmithError(f"{name} is not text but compressed with {compression}. Decompress it.")
        content = cast(io.BufferedReader, unpacked(file, name, TEXT_GROWTH))
        if (head := content.peek(4)[:4]) in _WORKBOOKS:
            raise ShardsmithError(f"{name} is not text but {_WORKBOOKS[head]} it as CSV or .xlsx.")
        # It goes by a byte-order mark, which wins over `encoding`, or by the zeros in an ASCII character.
        found: str = json.detect_encoding(head)
        if (
            encoding
            and found not in ("utf-8-sig", "utf-16", "utf-32")
            and not found.startswith(f"{encoding}-")
        ):
            found = encoding
        yield io.TextIOWrapper(content, found, "shardsmith.mark")


@contextmanager
def open_from(span: Span, path: Path | bytes, name: str, encoding: str | None) -> Iterator[IO[str]]:
    """As `open_text`, from the span's start. The reader stops itself, so it can look ahead as in one pass."""
    mark_read(path)
    if isinstance(path, bytes) or not span.offset:
        with open_text(path, name, encoding) as text:
            yield text
    else:
        with open_stream(path) as file:
            file.seek(span.offset)
            yield io.TextIOWrapper(file, span.encoding, "shardsmith.mark")


def read_lines(path: Path | bytes, name: str, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Each line with its number, and without its line end."""
    return _within_limit(read_lines_or_none(path, name, encoding, thins_blanks=False), name)


def filled_lines(path: Path | bytes, name: str, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """As `read_lines`, stripped, and without the lines that hold nothing but a spreadsheet's empty cells."""
    lines = _within_limit(read_lines_or_none(path, name, encoding), name)
    stripped = ((number, line.strip()) for number, line in lines)
    return ((number, line) for number, line in stripped if not is_blank(line, "\t,;|"))


def _within_limit(lines: Iterable[tuple[int, str | None]], name: str) -> Iterator[tuple[int, str]]:
    for number, line in lines:
        if line is None:
            raise past_limit(current_limits().exceeded("max_record_bytes", f"{name} line {number}"))
        yield number, line


def is_blank(line: str, separators: str) -> bool:
    return not line.strip(f' \t\xa0"{separators}') or ("`" in line and bool(_FENCE.fullmatch(line)))


def read_lines_or_none(
    path: Path | bytes, name: str, encoding: str | None, span: Span = WHOLE, *, thins_blanks: bool = True
) -> Iterator[tuple[int, str | None]]:
    """As `read_lines` from the span's start on, with None for a line that is past `--max-record-bytes`.

    With `thins_blanks`, most lines of a very long run of blank ones are left out.
    """
    max_length, first = min(LARGE, current_limits().max_record_bytes), span.line
    with open_from(span, path, name, encoding) as text:
        while piece := text.read(min(_PIECE, max_length - 1) or 1):
            is_thinned = thins_blanks and _is_white(piece)
            lines = piece.split("\n", _BLANK_LINES_KEPT if is_thinned else -1)[:-1]
            for number, line in enumerate(lines, first):
                yield number, _checked(line, name, number, encoding)
            first += piece.count("\n") if is_thinned else len(lines)
            if start := piece[piece.rfind("\n") + 1 :]:
                start += text.readline(max_length - len(start))
                last = gather(_whole_line(start, text)) if len(start) == max_length else start
                yield first, last and _checked(last, name, first, encoding)
                first += 1


def _is_white(piece: str) -> bool:
    return piece[:100].isspace() and piece.isascii() and not piece.encode().translate(None, b" \t\n")


def first_lines(path: Path, name: str, encoding: str | None, count: int) -> list[tuple[int, str]]:
    """For telling a file's format: as `read_lines`, but ending before any line that is very long."""
    with open_text(path, name, encoding) as text:
        lines = islice(iter(partial(text.readline, _MAX_SNIFFED_LINE), ""), count)
        short = takewhile(lambda line: len(line) < _MAX_SNIFFED_LINE, lines)
        return [(number, _checked(line, name, number, encoding)) for number, line in enumerate(short, 1)]


def _checked(line: str, name: str, number: int, encoding: str | None) -> str:
    if UNDECODABLE in line:
        raise wrong_encoding(name, number, encoding)
    return _trimmed(line)


def decode_line(content: bytes, encoding: str) -> str:
    """The text that `read_lines` gives for the bytes before a `\\n`."""
    return _trimmed(content.removesuffix(b"\r").decode(encoding, "shardsmith.mark"))


def _trimmed(line: str) -> str:
    # `cat` leaves a byte-order mark where a file began. DOS ends one with Ctrl-Z, some editors with zeros.
    return line.lstrip("\ufeff").rstrip("\n\x1a\0")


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


def wrong_encoding(name: str, line: int, encoding: str | None) -> ShardsmithError:
    return ShardsmithError(
        f"{name} line {line} is not {encoding or 'UTF-8'} text. Pass --encoding NAME with the encoding "
        "that it was saved in, such as cp1252."
    )


def check_text(text: str | None) -> str:
    """A transcript, or `Reject` if it is empty."""
    if not text or text.isspace():
        raise Reject("empty_text", "the sentence is empty")
    return text


def check_transcript(text: str | None) -> str:
    """As `check_text`, for speech. Time marks and a model's special tokens are rejected too."""
    if found := MARKS.search(text := check_text(text)):
        if found["token"]:
            raise Reject("special_tokens", f"the text holds {found[0]}, which is no speech")
        raise Reject("time_marks", f"the text holds the time mark {found[0]}, which is no speech")
    return text
