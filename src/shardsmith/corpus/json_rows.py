"""The rows of a JSON array, of JSON Lines or of an object around them, told apart by content and streamed."""

import json
import re
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import Reject, ShardsmithError, damaged, logger, past_limit, some
from ..limits import current_limits
from .json_stream import BadJsonError, Window
from .json_values import DECODER
from .parts import Part, Parts
from .spans import cut, is_large
from .text import WHOLE, Span, open_from

_OBJECT_START = re.compile(r'\{\s*+"[^"\n]*+"\s*+:')
_WORD_FIRST = re.compile(r'\{ *"\w')
_TOKEN = re.compile(r'"((?:[^"\\]++|\\.)*+)(?:"(\s*+:)?|\\?\Z)|[][{}]', re.DOTALL)
# In `{"data": [{"messages": ...` and the like: the brackets between a file's start and a row's field.
_WRAPPER = re.compile(r"\{+\[?\{")


@dataclass(frozen=True, slots=True)
class JsonRow:
    fields: dict[str, Any]
    source: str


def read_json(path: Path | bytes, name: str, encoding: str | None = None) -> Any:
    """The one value in a file that fits in memory. `str` gives a number as it was written."""
    with _opened(path, name, encoding) as window:
        window.peek()
        value = window.value(name)
        window.expect("")
        return value


def read_json_members(path: Path, name: str, encoding: str | None = None) -> Iterator[tuple[str, Any]]:
    """The names and values of the object or objects in a file. A value past a limit comes as a `Reject`."""
    with _opened(path, name, encoding) as window:
        while True:
            for member in _member_names(window):
                try:
                    yield member, window.value(f"{name} line {window.line}")
                except Reject as reject:
                    yield member, reject
            if not window.peek():
                return


def read_json_rows(
    path: Path, name: str, encoding: str | None = None, row_fields: Collection[str] = ()
) -> Parts[JsonRow | Reject]:
    """A `JsonRow` for each object, and a `Reject` for a broken one or for an item that is no object.

    A row is known by having one of `row_fields`, which are in lower case. Without them, no object is taken
    for a wrapper around rows, and only JSON Lines go on after a broken row: nothing else marks the next.
    A large file of JSON Lines comes in several parts.
    """
    fields = frozenset(row_fields)

    def parts() -> Iterator[Part[JsonRow | Reject]]:
        is_cut = is_large(path) and starts_with_row()
        for span in cut(path, name, encoding, _are_whole_objects) if is_cut else [WHOLE]:
            yield partial(read, span)

    def starts_with_row() -> bool:
        with _opened(path, name, encoding) as window:
            return _Rows(window, fields).starts_with_row()

    def read(span: Span) -> Generator[JsonRow | Reject, None, list[str]]:
        with _opened(path, name, encoding, span) as window:
            rows = _Rows(window, fields)
            yield from rows.within(span)
            return rows.lists

    def finish(results: list[list[str] | None]) -> None:
        if len(lists := list(dict.fromkeys(results[0] or ()))) > 1:
            logger.warning("The lists %s of %s are built as one split.", some(lists, 8), name)

    return Parts(parts(), finish)


def _are_whole_objects(*lines: str) -> bool:
    """Nothing that is open can go on past two such lines.

    An open string ends at the first quote, and no word may follow it. An open list or member may take the
    first object, but then needs a comma before the second.
    """
    try:
        return all(_WORD_FIRST.match(line) and DECODER.decode(line) for line in lines)
    except (json.JSONDecodeError, RecursionError):
        return False


@contextmanager
def _opened(path: Path | bytes, name: str, encoding: str | None, span: Span = WHOLE) -> Iterator[Window]:
    with open_from(span, path, name, encoding) as file:
        try:
            yield Window(file, name, encoding, span.line)
        except Reject as reject:
            raise past_limit(reject) from None
        except BadJsonError as error:
            raise ShardsmithError(
                f"{name} line {error.line} is not valid JSON ({error.problem}). "
                "Fix the file, or fetch it again if it is cut."
            ) from None


def _member_names(window: Window) -> Iterator[str]:
    """The caller takes each member's value."""
    window.expect("{")
    while window.peek() == '"':
        member = window.value(f"a name in {window.name}")
        window.expect(":")
        window.peek()
        yield member
    window.expect("}")


class _Rows:
    def __init__(self, window: Window, row_fields: frozenset[str]) -> None:
        self._window, self._row_fields, self._max_depth = window, row_fields, current_limits().max_json_depth
        self.lists: list[str] = []
        """The names of a wrapper's members that held rows."""

    def starts_with_row(self) -> bool:
        """If so, the file is JSON Lines to its end: nothing after a row is taken for an array or wrapper."""
        if self._window.peek() != "{" or self._at_wrapper_of_rows():
            return False
        return isinstance(self._row(), JsonRow)

    def within(self, span: Span) -> Iterator[JsonRow | Reject]:
        window, has_rows = self._window, span.offset > 0
        # Several, if files were joined.
        while not has_rows and window.peek() == "[":
            yield from self._array()
        while (character := window.peek()) and window.line < span.stop:
            if character != "{":
                source = f"{window.name} line {window.line}"
                window.skip_line()
                yield Reject("malformed_row", "the line is not a JSON object", source=source)
            # After a row, it is a cut line that runs on into the next, and only looks like a wrapper.
            elif not has_rows and self._at_wrapper_of_rows():
                yield from self._members()
            else:
                yield (row := self._row())
                has_rows |= isinstance(row, JsonRow)
            if has_rows and window.peek():
                for line, fields in window.plain_lines(span.stop):
                    yield JsonRow(fields, f"{window.name} line {line}")

    def _array(self) -> Iterator[JsonRow | Reject]:
        window, number = self._window, 0
        window.expect("[")
        while window.peek() not in ("]", ""):
            yield self._row("[", number := number + 1)
        if not window.peek():
            raise damaged(window.name, f"it ends after row {number:,}, without the closing ]")
        window.expect("]")

    def _members(self) -> Iterator[JsonRow | Reject]:
        """The rows of `{"version": 1, "data": [...]}` or `{"id1": {...}, "id2": {...}}`."""
        window, number = self._window, 0
        holds_rows = self._path() == "{{"
        for member in _member_names(window):
            character = window.peek()
            # What is too long to tell is read as rows: rejects are better than a silent loss.
            if character == "[" and self._path() != "":
                self.lists.append(member)
                yield from self._array()
            elif character == "{" and (holds_rows or self._path() == "{"):
                yield self._row("{", number := number + 1)
            elif self._at_wrapper():
                yield from self._members()
            elif character in ('"', "[", "{"):
                window.skip_value()
            else:
                window.value(member)

    def _row(self, inside: str = "", number: int = 0) -> JsonRow | Reject:
        """`inside` is the bracket around the row, which JSON Lines lack, and `number` its place there."""
        window = self._window
        source = f"{window.name} line {window.line}" + (f", row {number}" if inside else "")
        try:
            if isinstance(value := window.value("the row", in_lines=not inside, is_row=True), dict):
                return JsonRow(value, source)
            detail = "the row is not a JSON object"
        except Reject as reject:
            return reject.at("", source)
        except BadJsonError as error:
            if not self._skip_broken_row(inside, error):
                error.problem += f", in row {number:,}" if inside else ""
                raise
            detail = f"the row is not valid JSON ({error.problem} of line {error.line})"
        return Reject("malformed_row", detail, source=source)

    def _skip_broken_row(self, inside: str, error: BadJsonError) -> bool:
        """Whether the next row, or the array's end, could be found for sure."""
        window = self._window
        if not inside and not window.is_indented():
            if distance := window.look_ahead(self._next_row_in_line):
                window.skip(distance)
            else:
                window.skip_line()
            return True
        if not inside:
            window.skip_line()
            while not window.is_at_unindented_object() and window.peek() and self._path() != "{":
                window.skip_line()
            return True
        if error.is_cut or inside == "{" or not self._row_fields:
            return False
        if distance := window.look_ahead(self._next_row):
            window.skip(distance)
            return True
        if window.peek() != "{":
            return False
        window.skip_value()
        return window.peek() == "]"

    def _at_wrapper_of_rows(self) -> bool:
        return self._at_wrapper() and not self._at_whole_row()

    def _at_whole_row(self) -> bool:
        """Tells a wrapper from a row that has one of the fields twice, first in an inner object."""
        with suppress(BadJsonError, RecursionError):
            if parsed := self._window.look_ahead(self._window.parse):
                return self._is_row(parsed[0])
        return False

    def _is_row(self, names: Collection[str]) -> bool:
        return any(name.strip().lower() in self._row_fields for name in names)

    def _at_wrapper(self) -> bool:
        return self._window.peek() == "{" and bool(_WRAPPER.fullmatch(self._path() or ""))

    def _path(self) -> str | None:
        return self._window.look_ahead(self._path_at) if self._row_fields else ""

    def _path_at(self, text: str, start: int) -> str | None:
        """The brackets around the first field of a row in the value at `start`, even if that is broken.

        `{` says that it is the value's own, and `?` stands for a bracket that cannot be right. The path is
        empty if there is no such field, and None if the text ends first.
        """
        path, is_named = "", False
        for token in _TOKEN.finditer(text, start):
            if token[2] and self._is_row([token[1]]):
                return path
            if token[0] in ("[", "{"):
                path += "?" if path.endswith("{") and not is_named else token[0]
            elif token[1] is None:
                path = path[:-1]
            if not 0 < len(path) <= self._max_depth:
                return path and "?"
            is_named = bool(token[2])
        return None

    def _next_row(self, text: str, start: int) -> int | None:
        """How far it is from `start` to the next object that has a row's field."""
        objects = (found.start() for found in _OBJECT_START.finditer(text, start + 1))
        return next((at - start for at in objects if self._path_at(text, at) == "{"), None)

    def _next_row_in_line(self, text: str, start: int) -> int | None:
        """Rows may follow on a broken line, as where a writer was killed and then started again. Else 0."""
        if (end := text.find("\n", start)) < 0:
            return self._next_row(text, start)
        return self._next_row(text[start:end], 0) or 0
