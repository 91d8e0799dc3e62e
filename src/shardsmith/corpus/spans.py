"""Cuts a large text file into spans of whole lines, which can be read apart."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..storage.compression import compression_of
from .text import WHOLE, Span, decode_line, open_text

# Between these sizes, a file has about `_USUAL_COUNT` spans. A worker holds all the rows of one.
_SMALLEST, _LARGEST, _USUAL_COUNT = 1 << 20, 1 << 23, 2048
_LINES_TO_TRY = 20
# In these, a line can be found by its bytes, and decoded without those before it.
_PLAIN_ENCODING = re.compile(r"utf-8|ascii|cp125\d|iso8859-\d+")


def is_large(path: Path) -> bool:
    """Whether it is a local file that is worth cutting."""
    return isinstance(path, Path) and path.is_file() and path.stat().st_size >= 2 * _SMALLEST


def cut(path: Path, name: str, encoding: str | None, is_safe: Callable[[str, str], bool]) -> Iterator[Span]:
    """The spans of a file, which is scanned only as far as they are taken.

    Each but the last ends with two lines that `is_safe` accepts. That must mean that a reader is between
    rows after them, whatever came before. A file that is small, remote, compressed or UTF-16 is one span.
    """
    span = WHOLE
    if is_large(path) and (plain := _plain_encoding(path, name, encoding)):
        for offset, line in _cuts(path, plain, is_safe):
            yield replace(span, stop=line)
            span = Span(offset, line, encoding=plain)
    yield span


def _plain_encoding(path: Path, name: str, encoding: str | None) -> str | None:
    with open_text(path, name, encoding) as text, path.open("rb") as file:
        found = codecs.lookup(text.encoding).name.removesuffix("-sig")  # type: ignore[attr-defined]
        return found if _PLAIN_ENCODING.fullmatch(found) and not compression_of(file) else None


def _cuts(path: Path, encoding: str, is_safe: Callable[[str, str], bool]) -> Iterator[tuple[int, int]]:
    """The offset and the number of each line that starts a span."""
    total = path.stat().st_size
    size = min(max(total // _USUAL_COUNT, _SMALLEST), _LARGEST)
    offset, line = 0, 1
    with path.open("rb") as file:
        while offset + 2 * size <= total and len(block := file.read(size)) == size:
            safe = _last_safe_end(block, encoding, is_safe)
            # A \r may be half of a line end.
            end = safe or size - block.endswith(b"\r")
            offset, line = file.seek(offset + end), line + _count_lines(block, end)
            if safe:
                yield offset, line


def _last_safe_end(block: bytes, encoding: str, is_safe: Callable[[str, str], bool]) -> int | None:
    # The first and the last piece may be parts of lines.
    _, *lines = block.rsplit(b"\n", _LINES_TO_TRY)
    end = len(block)
    while len(lines) > 2:
        end -= len(lines.pop())
        first, second = (decode_line(line, encoding) for line in lines[-2:])
        if "\r" not in first + second and is_safe(first, second):
            return end
        end -= 1
    return None


def _count_lines(block: bytes, end: int) -> int:
    """NumPy is several times as fast as `bytes.count`, and this is all that the parent does for each row."""
    codes = np.frombuffer(block, np.uint8, end)
    is_end = codes == ord("\n")
    if b"\r" in block:
        is_return = codes == ord("\r")
        is_end[1:] &= ~is_return[:-1]
        is_end |= is_return
    return int(np.count_nonzero(is_end))
