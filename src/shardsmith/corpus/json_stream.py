"""A sliding window over a JSON file, out of which the standard library's parser reads one value at a time.

Event parsers such as ijson know no line numbers, respell numbers, refuse the NaN that Python writes, and
cannot go on after a broken line.
"""

import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any, TypeVar, cast

from ..limits import current_limits
from .json_values import DECODER, Brackets, is_deeper
from .text import LARGE, UNDECODABLE, gather, wrong_encoding

T = TypeVar("T")

_PIECE = 1 << 18
# No token but a string is longer, so an error further from the window's end is not for want of more text.
_LONGEST_TOKEN = len("-Infinity") + len(r"\ud83d\ude00")
# Commas are skipped, since a hand edit leaves one too many or too few. So is what `read_lines` strips.
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff\x1a\0]*")
_COMMENTS = ("//", "#", "```")
# Each one costs another parse of its row.
_MOST_TRAILING_COMMAS = 1000
_CLOSING = re.compile(r",\s*[]}]")


class BadJsonError(Exception):
    """The window has stayed at the value's start."""

    where = ""

    def __init__(self, line: int, problem: str, *, is_cut: bool = False) -> None:
        self.line, self.problem, self.is_cut = line, problem, is_cut


class Window:
    def __init__(self, file: IO[str], name: str, encoding: str | None) -> None:
        self._file, self.name, self._encoding, self._limits = file, name, encoding, current_limits()
        self._text, self._at, self._exhausted = "", 0, False
        self.line, self._columns_dropped = 1, 0

    def peek(self) -> str:
        """Skip to where the next value starts, and give the character there: none at the file's end."""
        while gap := _BETWEEN_ROWS.match(self._text, self._at):
            self.skip(len(gap[0]))
            if self._is_near_end(self._at) and not self._exhausted:
                self._extend()
            elif self._text.startswith(_COMMENTS, self._at):
                self.skip_line()
            else:
                break
        return self._text[self._at : self._at + 1]

    def expect(self, character: str) -> None:
        if (found := self.peek()) != character:
            problem = f"expecting {character or 'nothing more'} at column {self.column + 1}"
            raise BadJsonError(self.line, problem, is_cut=not found)
        self._at += 1

    def skip(self, length: int) -> None:
        self.line, self._at = self._line_of(self._at + length), self._at + length

    def skip_line(self) -> None:
        while (end := self._text.find("\n", self._at)) < 0:
            self.skip(len(self._text) - self._at)
            if not self._extend():
                return
        self.skip(end + 1 - self._at)

    def skip_value(self, *, ends_with_line: bool = False) -> None:
        """Skip a string, a list or an object, going by its brackets alone."""
        deque(self._pieces_of_value(ends_with_line), 0)

    @property
    def column(self) -> int:
        line_start = self._text.rfind("\n", 0, self._at) + 1
        return self._at - line_start + (0 if line_start else self._columns_dropped)

    @property
    def opens_a_block(self) -> bool:
        """Whether the value here is spread over lines, as `jq` prints one."""
        return self._text[self._at + 1 : self._at + _LONGEST_TOKEN].lstrip(" \t").startswith("\n")

    def look_ahead(self, find: Callable[[str, int], T | None]) -> T | None:
        """`find(text, here)` with ever more text, until it answers or has seen enough."""
        while (found := find(self._text, self._at)) is None:
            if len(self._text) - self._at > LARGE or not self._extend():
                break
        return found

    def small_value(self) -> Any:
        """The value here, which is not taken. None if it is large or broken."""
        with suppress(BadJsonError, RecursionError):
            return (self._parse(LARGE) or [None])[0]

    def value(self, what: str, *, in_lines: bool = False) -> Any:
        """Take the value here. One that is past a limit is skipped, and a `Reject` of `what` is raised.

        `in_lines` says that the file is JSON Lines, where a row that never closes ends with its line.
        """
        self.peek()
        limits = self._limits
        try:
            if (parsed := self._parse(min(LARGE, limits.max_record_bytes))) is None:
                self._load_large_value(
                    what, in_lines and self._text.find("\n", self._at, self._at + LARGE) < 0
                )
                parsed = cast(tuple[Any, int], self._parse(None))
        except RecursionError:
            self.skip_value(ends_with_line=in_lines and not self.opens_a_block)
            raise limits.exceeded("max_json_depth", what) from None
        start, (value, end) = self._at, parsed
        if (undecodable := self._text.find(UNDECODABLE, start, end)) >= 0:
            raise wrong_encoding(self.name, self._line_of(undecodable), self._encoding)
        self.skip(end - start)
        limits.check("max_record_bytes", end - start, what)
        if is_deeper(self._text, start, end, limits.max_json_depth):
            raise limits.exceeded("max_json_depth", what)
        return value

    def _parse(self, most: int | None) -> tuple[Any, int] | None:
        """The value and its end, or None if it is longer than `most`. Without `most`, it is all here."""
        commas = 0
        while True:
            is_whole = self._exhausted or most is None
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
                # A number may go on in the next piece.
                if is_whole or not self._is_near_end(end):
                    return value, end
            except json.JSONDecodeError as error:
                if (commas := commas + 1) <= _MOST_TRAILING_COMMAS and self._blank_trailing_comma(error):
                    continue
                is_open = error.msg.startswith("Unterminated string")
                if is_whole or not (is_open or self._is_near_end(error.pos)):
                    column = error.colno + (self._columns_dropped if error.lineno == 1 else 0)
                    problem = re.sub("( starting)? at$", "", error.msg[0].lower() + error.msg[1:])
                    is_cut = self._exhausted and (is_open or not self._text[error.pos :].strip())
                    raise BadJsonError(
                        self._line_of(error.pos), f"{problem} at column {column}", is_cut=is_cut
                    ) from None
            if len(self._text) - self._at > (most or 0) + _LONGEST_TOKEN:
                return None
            self._extend()

    def _load_large_value(self, what: str, ends_with_line: bool) -> None:
        if self._text[self._at] not in '"[{':
            raise BadJsonError(self.line, f"a number without end at column {self.column + 1}")
        line, column = self.line, self.column
        if (text := gather(self._pieces_of_value(ends_with_line))) is None:
            raise self._limits.exceeded("max_record_bytes", what)
        self._text, self._at = text + self._text[self._at :], 0
        self.line, self._columns_dropped = line, column

    def _pieces_of_value(self, ends_with_line: bool) -> Iterator[str]:
        brackets, length, end = Brackets(), 1 << 10, None
        while end is None and (self._at < len(self._text) or self._extend()):
            piece = self._text[self._at : self._at + length]
            if ends_with_line and "\n" in piece:
                piece = piece[: (end := piece.index("\n"))]
            end = brackets.end_in(piece) or end
            yield (piece := piece[:end])
            self.skip(len(piece))
            length = min(2 * length, _PIECE)

    def _blank_trailing_comma(self, error: json.JSONDecodeError) -> bool:
        """Fix `[1, 2,]`. Python blames the bracket up to version 3.12, and the comma from then on."""
        comma = self._text.rfind(",", self._at, error.pos + ("trailing comma" in error.msg))
        if comma < 0 or not (closing := _CLOSING.match(self._text, comma)) or closing.end() <= error.pos:
            return False
        self._text = f"{self._text[:comma]} {self._text[comma + 1 :]}"
        return True

    def _is_near_end(self, position: int) -> bool:
        return len(self._text) - position < _LONGEST_TOKEN

    def _line_of(self, position: int) -> int:
        return self.line + self._text.count("\n", self._at, position)

    def _extend(self) -> bool:
        self._columns_dropped = self.column
        rest = self._text[self._at :]
        # Doubling keeps the time linear for a row that is far longer than a piece.
        more = self._file.read(max(_PIECE, len(rest)))
        self._text, self._at, self._exhausted = rest + more, 0, not more
        return bool(more)
