"""A sliding window over a JSON file, out of which the standard library's parser reads one value at a time.

Event parsers such as ijson know no line numbers, respell numbers, refuse the NaN that Python writes, and
cannot go on after a broken line.
"""

import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar, cast

from ..limits import current_limits
from .json_values import DECODER, Brackets, has_more_values, is_deeper, raw_decode
from .text import LARGE, UNDECODABLE, gather, wrong_encoding

T = TypeVar("T")

_PIECE = 1 << 18
# Looking ahead costs by the token, so it ends sooner in text that holds little else.
_MOST_BRACKETS_AHEAD, _MOST_QUOTES_AHEAD = 1 << 18, 1 << 21
# No token but a string is longer, so more text cannot change what is found further from the window's end.
_LONGEST_TOKEN = len("-Infinity") + len(r"\ud83d\ude00")
# Commas are skipped, since a hand edit leaves one too many or too few. So is what `read_lines` strips.
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff\x1a\0]*")
_COMMENTS = ("//", "#", "```")
# Not a line that was cut after its first character, which the next row would follow.
_INDENTED_OBJECT = re.compile(r"\{[ \t]*\n++[^{]")


class BadJsonError(Exception):
    """The window has stayed at the value's start. `is_cut` says that the file ends inside the value."""

    def __init__(self, line: int, problem: str, is_cut: bool = False) -> None:
        self.line, self.problem, self.is_cut = line, problem, is_cut


class Window:
    def __init__(self, file: IO[str], name: str, encoding: str | None, line: int = 1) -> None:
        self._file, self.name, self._encoding, self._limits = file, name, encoding, current_limits()
        self._text, self._at, self.line, self._exhausted = "", 0, line, False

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
        if self.peek() != character:
            raise BadJsonError(self.line, f"expecting {character or 'nothing more'}")
        self._at += 1

    def skip(self, length: int) -> None:
        self.line += self._text.count("\n", self._at, self._at + length)
        self._at += length

    def skip_line(self) -> None:
        while (end := self._text.find("\n", self._at)) < 0:
            self._at = len(self._text)
            if not self._extend():
                return
        self.skip(end + 1 - self._at)

    def skip_value(self, *, ends_with_line: bool = False) -> None:
        """Skip a string, a list or an object, going by its brackets alone."""
        deque(self._pieces_of_value(ends_with_line), 0)

    def is_indented(self) -> bool:
        """Whether the object here is spread over lines, as `jq` prints one."""
        return bool(_INDENTED_OBJECT.match(self._text, self._at))

    def is_at_unindented_object(self) -> bool:
        while self._is_near_end(self._at) and not self._exhausted:
            self._extend()
        return self._text[self._at : self._at + _LONGEST_TOKEN].lstrip("\n").startswith("{")

    def look_ahead(self, find: Callable[[str, int], T | None]) -> T | None:
        """`find(text, here)` with ever more text, until it answers or has seen enough."""
        while (found := find(self._text, self._at)) is None:
            if self._exhausted or self._is_far_ahead():
                break
            self._extend()
        return found

    def value(self, what: str, *, in_lines: bool = False, is_row: bool = False) -> Any:
        """Take the value that `peek` found. One past a limit is skipped, and a `Reject` of `what` is raised.

        `in_lines` says that the file is JSON Lines, where a row that never closes ends with its line.
        """
        try:
            value, end = self.look_ahead(self.parse) or self._parse_large(what, in_lines, is_row)
        except RecursionError:
            self.skip_value(ends_with_line=in_lines and not self.is_indented())
            raise self._limits.exceeded("max_json_depth", what) from None
        start = self._at
        if (undecodable := self._text.find(UNDECODABLE, start, end)) >= 0:
            raise wrong_encoding(self.name, self._line_of(undecodable), self._encoding)
        self.skip(end - start)
        self._limits.check("max_record_bytes", end - start, what)
        self._check_values(self._text, start, end, what, is_row)
        if is_deeper(self._text, start, end, self._limits.max_json_depth):
            raise self._limits.exceeded("max_json_depth", what)
        return value

    def plain_lines(self, stop: int) -> Iterator[tuple[int, dict[str, Any]]]:
        """A shortcut for `peek` and `value`: takes lines before `stop` while each is just a sound object."""
        text, limits = self._text, self._limits
        max_length, max_depth = (
            min(limits.max_record_bytes, 2 * limits.max_record_values),
            limits.max_json_depth,
        )
        while (line := self.line) < stop and (end := text.find("\n", start := self._at)) > start:
            if text[start] != "{" or text[end - 1] != "}" or end - start > max_length:
                return
            try:
                value, value_end = DECODER.raw_decode(text, start)
            except (json.JSONDecodeError, RecursionError):
                return
            if value_end != end or text.find(UNDECODABLE, start, end) >= 0:
                return
            if is_deeper(text, start, end, max_depth):
                return
            self._at, self.line = end + 1, line + 1
            yield line, value

    def parse(self, text: str, start: int, *, is_whole: bool = False) -> tuple[Any, int] | None:
        """For `look_ahead`: the value and its end, or None if it may go on in the next piece."""
        is_whole |= self._exhausted
        try:
            value, end = raw_decode(text, start)
        except json.JSONDecodeError as error:
            is_open = error.msg.startswith("Unterminated string")
            if not is_whole and (is_open or self._is_near_end(error.pos)):
                return None
            # On the value's first line it counts from the value, since the line's start may be gone.
            column = error.pos - max(text.rfind("\n", start, error.pos), start - 1)
            problem = re.sub("( starting)? at$", "", error.msg[0].lower() + error.msg[1:])
            is_cut = self._exhausted and (is_open or not text[error.pos :].strip())
            raise BadJsonError(self._line_of(error.pos), f"{problem} at column {column}", is_cut) from None
        return (value, end) if is_whole or not self._is_near_end(end) else None

    def _parse_large(self, what: str, in_lines: bool, is_row: bool) -> tuple[Any, int]:
        """Its size is checked before it is held in memory, and its values are counted before it is parsed."""
        if self._text[self._at] not in '"[{':
            raise BadJsonError(self.line, "a number without end")
        line, is_one_line = self.line, self._text.find("\n", self._at, self._at + LARGE) < 0
        if (text := gather(self._pieces_of_value(in_lines and is_one_line))) is None:
            raise self._limits.exceeded("max_record_bytes", what)
        self._check_values(text, 0, len(text), what, is_row)
        text += self._text[self._at :]
        self._text, self._at, self.line = text, 0, line
        return cast(tuple[Any, int], self.parse(text, 0, is_whole=True))

    def _check_values(self, text: str, start: int, end: int, what: str, is_row: bool) -> None:
        if has_more_values(text, start, end, self._limits.max_record_values, is_row=is_row):
            raise self._limits.exceeded("max_record_values", what)

    def _is_far_ahead(self) -> bool:
        text, at = self._text, self._at
        brackets, quotes = text.count("[", at) + text.count("{", at), text.count('"', at)
        return len(text) - at > LARGE or brackets > _MOST_BRACKETS_AHEAD or quotes > _MOST_QUOTES_AHEAD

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

    def _is_near_end(self, position: int) -> bool:
        return len(self._text) - position < _LONGEST_TOKEN

    def _line_of(self, position: int) -> int:
        return self.line + self._text.count("\n", self._at, position)

    def _extend(self) -> bool:
        rest = self._text[self._at :]
        # Doubling keeps the time linear for a row that is far longer than a piece.
        more = self._file.read(max(_PIECE, len(rest)))
        self._text, self._at, self._exhausted = rest + more, 0, not more
        return bool(more)
