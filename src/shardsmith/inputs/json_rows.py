"""The rows of a JSON array or of JSON Lines, told apart by content and read a piece at a time.

The standard library's parser reads each row out of a sliding window. Event parsers such as ijson know no line
numbers, respell numbers, refuse the NaN that Python writes, and cannot go on after a broken line.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ..errors import Reject, ShardsmithError
from .json_values import DECODER, complaint
from .text import UNDECODABLE, open_text, wrong_encoding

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


@dataclass(frozen=True, slots=True)
class JsonRow:
    fields: dict[str, Any]
    source: str


def read_json_rows(path: Path, name: str, encoding: str | None) -> Iterator[JsonRow | Reject]:
    """A `JsonRow` for each object, and a `Reject` for a broken line or for an item that is no object."""
    with open_text(path, name, encoding) as file:
        window = _Window(file, name, encoding)
        # Several, if files were joined.
        while window.next_character() == "[":
            yield from _array(window)
        yield from _lines(window)


def read_json_members(path: Path, name: str, encoding: str | None) -> Iterator[tuple[str, Any]]:
    """The names and values of the object that a file holds, or of each if it holds several."""
    with open_text(path, name, encoding) as file:
        window = _Window(file, name, encoding)
        try:
            window.take_character("{")
            while True:
                while window.next_character() == '"':
                    member = window.take_value()
                    window.take_character(":")
                    window.next_character()
                    yield member, window.take_value()
                window.take_character("}")
                if not window.next_character():
                    return
                window.take_character("{")
        except _BadJsonError as error:
            raise ShardsmithError(
                f"{name} line {error.line} is not part of a valid JSON object ({error.problem}). "
                "Mend the file, or fetch it again if it is cut."
            ) from None


class _BadJsonError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        self.line, self.problem = line, problem


class _Window:
    def __init__(self, file: IO[str], name: str, encoding: str | None) -> None:
        self._file, self.name, self._encoding = file, name, encoding
        self._text, self._at, self._exhausted = "", 0, False
        self._columns_dropped = 0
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
                self.take_line()
            else:
                return self._text[self._at : self._at + 1]

    def take_character(self, expected: str) -> None:
        if self.next_character() != expected:
            raise _BadJsonError(self.line, f"expecting {expected} at column {self.column + 1}")
        self._at += 1

    def take_line(self) -> str:
        while (end := self._text.find("\n", self._at)) < 0 and self._extend():
            pass
        line = self._text[self._at : None if end < 0 else end + 1]
        self._move_to(self._at + len(line))
        return line

    def take_value(self) -> Any:
        """The value that starts here. If there is none, the window stays where it is."""
        mended = 0
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if mended < _MOST_TRAILING_COMMAS and self._blank_trailing_comma(error):
                    mended += 1
                    continue
                is_cut = self._is_near_end(error.pos) or error.msg.startswith("Unterminated string")
                if self._exhausted or not is_cut:
                    error.colno += self._columns_dropped if error.lineno == 1 else 0
                    raise _BadJsonError(self._line_of(error.pos), complaint(error)) from None
            except RecursionError:
                raise _BadJsonError(self.line, "nested too deeply") from None
            else:
                # A number may go on in the next piece.
                if self._exhausted or not self._is_near_end(end):
                    break
            self._extend()
        if (undecodable := self._text.find(UNDECODABLE.pattern, self._at, end)) >= 0:
            raise wrong_encoding(self.name, self._line_of(undecodable), self._encoding)
        self._move_to(end)
        return value

    @property
    def column(self) -> int:
        line_start = self._text.rfind("\n", 0, self._at) + 1
        return self._at - line_start + (0 if line_start else self._columns_dropped)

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


def _array(window: _Window) -> Iterator[JsonRow | Reject]:
    window.take_character("[")
    number = 0
    while (character := window.next_character()) != "]":
        if not character:
            raise ShardsmithError(
                f"{window.name} is cut: it ends after row {number:,}, without the closing ]. Fetch it again."
            )
        number += 1
        source = f"{window.name} line {window.line}, row {number}"
        try:
            value = window.take_value()
        except _BadJsonError as error:
            # Nothing says where the next row starts, and a guess could lose rows or make some up.
            raise ShardsmithError(
                f"{window.name} line {error.line} is not valid JSON ({error.problem}), in row {number:,}. "
                "Mend the file, or fetch it again if it is cut."
            ) from None
        if isinstance(value, dict):
            yield JsonRow(value, source)
        else:
            yield Reject("malformed_row", "the row is not a JSON object", source=source)
    window.take_character("]")


def _lines(window: _Window) -> Iterator[JsonRow | Reject]:
    """Objects one after another: one to a line, or each spread over many as `jq` prints them."""
    while character := window.next_character():
        line = window.line
        source = f"{window.name} line {line}"
        if character != "{":
            window.take_line()
            yield Reject("malformed_row", "the line is not a JSON object", source=source)
            continue
        try:
            fields = window.take_value()
        except _BadJsonError as error:
            indent = window.column
            if window.take_line().strip() == "{":
                _skip_inner_lines(window, indent)
                problem = f"{error.problem} of line {error.line}"
            else:
                problem = error.problem if error.line == line else "the line ends before the row does"
            yield Reject("malformed_row", f"the row is not valid JSON ({problem})", source=source)
        else:
            yield JsonRow(fields, source)


def _skip_inner_lines(window: _Window, indent: int) -> None:
    while (character := window.next_character()) and (character != "{" or window.column > indent):
        window.take_line()
