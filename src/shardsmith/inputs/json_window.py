"""A sliding window over a JSON file, out of which the standard library's parser reads one value at a time.

Event parsers such as ijson know no line numbers, respell numbers, refuse the NaN that Python writes, and
cannot go on after a broken line.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar

from ..limits import current_limits
from .json_brackets import Brackets, is_deeper
from .json_values import DECODER, complaint
from .text import LARGE, UNDECODABLE, gather, wrong_encoding

T = TypeVar("T")

_PIECE = 1 << 18
# No token but a string is longer, so an error further from the window's end is not for want of more text.
_LONGEST_TOKEN = len("-Infinity") + len(r"\ud83d\ude00")
# Commas are skipped, since a hand edit leaves one too many or too few. DOS tools end a file with Ctrl-Z, some
# editors pad one with zeros, and `cat` leaves a byte-order mark wherever one file began.
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff\x1a\0]*")
_REMARKS = ("//", "#", "```")
# Each one costs another parse of its row.
_MOST_TRAILING_COMMAS = 1000
_CLOSING = re.compile(r",\s*[]}]")
_ALONE_ON_ITS_LINE = re.compile(r"[\[{][ \t]*\n")


class BadJsonError(Exception):
    """The window has stayed at the value's start."""

    def __init__(self, line: int, problem: str, *, is_cut: bool = False) -> None:
        self.line, self.problem, self.is_cut = line, problem, is_cut


class PastLimitError(Exception):
    """The window has moved past the value."""

    def __init__(self, limit: str) -> None:
        self.limit = limit


class Window:
    def __init__(self, file: IO[str], name: str, encoding: str | None) -> None:
        self._file, self.name, self._encoding = file, name, encoding
        self._text, self._at, self._exhausted = "", 0, False
        self._columns_dropped = 0
        self.limits = current_limits()
        self.line = 1

    def next_character(self) -> str:
        """Skip to where the next row starts, and return what is there: nothing at the file's end."""
        while True:
            gap = _BETWEEN_ROWS.match(self._text, self._at)
            assert gap is not None
            self._move_to(gap.end())
            if self._is_near_end(self._at) and not self._exhausted:
                self._extend()
            elif self._text.startswith(_REMARKS, self._at):
                self.skip_line()
            else:
                return self._text[self._at : self._at + 1]

    def take_character(self, expected: str) -> None:
        if (found := self.next_character()) != expected:
            problem = f"expecting {expected or 'nothing more'} at column {self.column + 1}"
            raise BadJsonError(self.line, problem, is_cut=not found)
        self._at += 1

    def skip(self, length: int) -> None:
        self._move_to(self._at + length)

    def skip_line(self) -> None:
        while (end := self._text.find("\n", self._at)) < 0:
            self._move_to(len(self._text))
            if not self._extend():
                return
        self._move_to(end + 1)

    def skip_value(self, *, ends_with_line: bool = False) -> None:
        """Pass over a string, a list or an object, going by its brackets alone."""
        for _ in self._pieces_of_value(ends_with_line):
            pass

    @property
    def column(self) -> int:
        line_start = self._text.rfind("\n", 0, self._at) + 1
        return self._at - line_start + (0 if line_start else self._columns_dropped)

    @property
    def opens_a_block(self) -> bool:
        """Whether the value here is spread over lines, as `jq` prints one."""
        return bool(_ALONE_ON_ITS_LINE.match(self._text, self._at))

    def look_ahead(self, find: Callable[[str, int], T | None]) -> T | None:
        """`find(text, here)` with ever more text, until it answers or has seen enough."""
        while (found := find(self._text, self._at)) is None:
            if len(self._text) - self._at > LARGE or not self._extend():
                break
        return found

    def take_value(self, *, in_lines: bool = False) -> Any:
        value, length = self.peek_value(in_lines=in_lines)
        self.skip(length)
        return value

    def peek_value(
        self, *, in_lines: bool = False, unless_large: Callable[[], bool] = bool
    ) -> tuple[Any, int]:
        """The value that starts here and its length; or (None, 0) if it is large and `unless_large()`.

        `in_lines` says that the file is JSON Lines, where a row that never closes ends with its line.
        """
        try:
            if (parsed := self._parse(min(LARGE, self.limits.max_record_bytes))) is None:
                if unless_large():
                    return None, 0
                self._load_large_value(in_lines and self._text.find("\n", self._at, self._at + LARGE) < 0)
                parsed = self._parse(None)
                assert parsed is not None
        except RecursionError:
            if unless_large():
                return None, 0
            self.skip_value(ends_with_line=in_lines and not self.opens_a_block)
            raise PastLimitError("max_json_depth") from None
        value, end = parsed
        if (undecodable := self._text.find(UNDECODABLE.pattern, self._at, end)) >= 0:
            raise wrong_encoding(self.name, self._line_of(undecodable), self._encoding)
        is_large = end - self._at > self.limits.max_record_bytes
        if is_large or is_deeper(self._text, self._at, end, self.limits.max_json_depth):
            if unless_large():
                return None, 0
            self._move_to(end)
            raise PastLimitError("max_record_bytes" if is_large else "max_json_depth")
        return value, end - self._at

    def _parse(self, most: int | None) -> tuple[Any, int] | None:
        """The value and its end, or None if it is longer than `most`. Without `most`, it is all here."""
        mended = 0
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if mended < _MOST_TRAILING_COMMAS and self._blank_trailing_comma(error):
                    mended += 1
                    continue
                is_open = error.msg.startswith("Unterminated string")
                if self._exhausted or most is None or not (is_open or self._is_near_end(error.pos)):
                    error.colno += self._columns_dropped if error.lineno == 1 else 0
                    is_cut = self._exhausted and (is_open or not self._text[error.pos :].strip())
                    raise BadJsonError(self._line_of(error.pos), complaint(error), is_cut=is_cut) from None
            else:
                # A number may go on in the next piece.
                if self._exhausted or most is None or not self._is_near_end(end):
                    return value, end
            if len(self._text) - self._at > most + _LONGEST_TOKEN:
                return None
            self._extend()

    def _load_large_value(self, ends_with_line: bool) -> None:
        if self._text[self._at] not in '"[{':
            raise BadJsonError(self.line, f"a number without end at column {self.column + 1}")
        line, column = self.line, self.column
        if (text := gather(self._pieces_of_value(ends_with_line))) is None:
            raise PastLimitError("max_record_bytes")
        self._text, self._at = text + self._text[self._at :], 0
        self.line, self._columns_dropped = line, column

    def _pieces_of_value(self, ends_with_line: bool) -> Iterator[str]:
        brackets, length = Brackets(), 1 << 10
        while self._at < len(self._text) or self._extend():
            piece = self._text[self._at : self._at + length]
            line_end = piece.find("\n") if ends_with_line else -1
            end = brackets.end_in(piece if line_end < 0 else piece[:line_end])
            if end is None and line_end >= 0:
                end = line_end
            yield piece[:end]
            self.skip(len(piece) if end is None else end)
            if end is not None:
                return
            length = min(2 * length, _PIECE)

    def _blank_trailing_comma(self, error: json.JSONDecodeError) -> bool:
        """Mend `[1, 2,]`. Python blames the bracket up to version 3.12, and the comma from then on."""
        comma = self._text.rfind(",", self._at, error.pos + ("trailing comma" in error.msg))
        closing = _CLOSING.match(self._text, comma) if comma >= 0 else None
        if not closing or closing.end() <= error.pos:
            return False
        self._text = f"{self._text[:comma]} {self._text[comma + 1 :]}"
        return True

    def _is_near_end(self, position: int) -> bool:
        return len(self._text) - position < _LONGEST_TOKEN

    def _line_of(self, position: int) -> int:
        return self.line + self._text.count("\n", self._at, position)

    def _move_to(self, position: int) -> None:
        self.line, self._at = self._line_of(position), position

    def _extend(self) -> bool:
        self._columns_dropped = self.column
        rest = self._text[self._at :]
        # Doubling keeps the time linear for a row that is far longer than a piece.
        more = self._file.read(max(_PIECE, len(rest)))
        self._text, self._at, self._exhausted = rest + more, 0, not more
        return bool(more)
