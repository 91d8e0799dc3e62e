"""The rows of a JSON array, of JSON Lines or of an object around them, told apart by content and streamed."""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import Reject, ShardsmithError
from .json_brackets import field_name, path_to
from .json_window import BadJsonError, PastLimitError, Window
from .text import open_text, past_limit

_OBJECT_START = re.compile(r'\{\s*+"[^"\n]*+"\s*+:')
# In `{"data": [{"messages": ...` and the like: the brackets between a file's start and a row's field.
_WRAPPER = re.compile(r"\{+\[?\{")


@dataclass(frozen=True, slots=True)
class JsonRow:
    fields: dict[str, Any]
    source: str


def read_json_rows(
    path: Path, name: str, encoding: str | None, row_fields: Collection[str] = ()
) -> Iterator[JsonRow | Reject]:
    """A `JsonRow` for each object, and a `Reject` for a broken one or for an item that is no object.

    A row is known by having one of `row_fields`, which are in lower case. Without them, no object is taken
    for a wrapper around rows, and a broken array is an error: nothing says where its next row starts.
    """
    with open_text(path, name, encoding) as file:
        yield from _Rows(Window(file, name, encoding), frozenset(row_fields))


def read_json(path: Path | bytes, name: str, encoding: str | None) -> Any:
    """The one value in a file that is small enough to hold in memory."""
    with open_text(path, name, encoding) as file:
        window = Window(file, name, encoding)
        try:
            window.next_character()
            value = window.take_value()
            window.take_character("")
        except BadJsonError as error:
            raise _not_valid(name, error) from None
        except PastLimitError as error:
            raise past_limit(window.limits.exceeded(error.limit, name)) from None
    return value


def read_json_members(path: Path, name: str, encoding: str | None) -> Iterator[tuple[str, Any]]:
    """The names and values of the object that a file holds, or of each if it holds several."""
    for member, value in read_json_members_or_rejects(path, name, encoding):
        if isinstance(value, Reject):
            raise past_limit(value)
        yield member, value


def read_json_members_or_rejects(path: Path, name: str, encoding: str | None) -> Iterator[tuple[str, Any]]:
    """As `read_json_members`, with a `Reject` for a value that is past a limit."""
    with open_text(path, name, encoding) as file:
        window = Window(file, name, encoding)
        try:
            while True:
                for member in _member_names(window):
                    what = f"{name} line {window.line}"
                    try:
                        yield member, window.take_value()
                    except PastLimitError as error:
                        yield member, window.limits.exceeded(error.limit, what)
                if not window.next_character():
                    return
        except BadJsonError as error:
            raise _not_valid(name, error) from None


def _member_names(window: Window) -> Iterator[str]:
    """The caller takes each member's value."""
    window.take_character("{")
    while window.next_character() == '"':
        try:
            member = window.take_value()
        except PastLimitError:
            raise BadJsonError(window.line, "a name without end") from None
        window.take_character(":")
        window.next_character()
        yield member
    window.take_character("}")


def _not_valid(name: str, error: BadJsonError, where: str = "") -> ShardsmithError:
    return ShardsmithError(
        f"{name} line {error.line} is not valid JSON ({error.problem}){where}. "
        "Mend the file, or fetch it again if it is cut."
    )


class _Rows:
    def __init__(self, window: Window, row_fields: frozenset[str]) -> None:
        self._window, self._row_fields = window, row_fields
        self._has_warned = False

    def __iter__(self) -> Iterator[JsonRow | Reject]:
        # Several, if files were joined.
        while self._window.next_character() == "[":
            yield from self._array()
        yield from self._lines()

    def _lines(self) -> Iterator[JsonRow | Reject]:
        """Objects one after another: one to a line, or each spread over many as `jq` prints them."""
        window, has_rows = self._window, False
        while character := window.next_character():
            line = window.line
            source = f"{window.name} line {line}"
            if character != "{":
                window.skip_line()
                yield Reject("malformed_row", "the line is not a JSON object", source=source)
                continue
            try:
                fields, length = window.peek_value(in_lines=True, unless_large=self._at_wrapper)
            except PastLimitError as error:
                yield window.limits.exceeded(error.limit, "the row", source=source)
            except BadJsonError as error:
                # Among rows, it is a cut line that runs on into the next, and only looks like a wrapper.
                if not has_rows and self._at_wrapper():
                    yield from self._wrapper()
                else:
                    yield _broken(self._skip_broken_lines(line, error), source)
            else:
                if length and (self._is_row(fields) or not self._at_wrapper()):
                    window.skip(length)
                    has_rows = True
                    yield JsonRow(fields, source)
                else:
                    yield from self._wrapper()

    def _skip_broken_lines(self, line: int, error: BadJsonError) -> str:
        window = self._window
        indent, is_block = window.column, window.opens_a_block
        # Rows may follow on the same line, as where a writer was killed and then started again.
        if not is_block and (distance := window.look_ahead(self._next_row_in_line)):
            window.skip(distance)
            return error.problem
        window.skip_line()
        if not is_block:
            return error.problem if error.line == line else "the line ends before the row does"
        while character := window.next_character():
            if character == "{" and (window.column <= indent or (self._row_fields and self._path() == "{")):
                break
            window.skip_line()
        return f"{error.problem} of line {error.line}"

    def _array(self) -> Iterator[JsonRow | Reject]:
        window, number = self._window, 0
        window.take_character("[")
        while (character := window.next_character()) != "]":
            if not character:
                raise ShardsmithError(
                    f"{window.name} is cut: it ends after row {number:,}, without the closing ]. "
                    "Fetch it again."
                )
            number += 1
            yield self._item(number)
        window.take_character("]")

    def _item(self, number: int, *, in_array: bool = True) -> JsonRow | Reject:
        window = self._window
        source = f"{window.name} line {window.line}, row {number}"
        try:
            value = window.take_value()
        except PastLimitError as error:
            return window.limits.exceeded(error.limit, "the row", source=source)
        except BadJsonError as error:
            if error.is_cut or not (in_array and self._skip_broken_item()):
                raise _not_valid(window.name, error, f", in row {number:,}") from None
            return _broken(f"{error.problem} of line {error.line}", source)
        if isinstance(value, dict):
            return JsonRow(value, source)
        return Reject("malformed_row", "the row is not a JSON object", source=source)

    def _skip_broken_item(self) -> bool:
        """Whether the next row, or the array's end, could be found for sure."""
        window = self._window
        if not self._row_fields:
            return False
        if distance := window.look_ahead(self._next_row):
            window.skip(distance)
            return True
        if window.next_character() != "{":
            return False
        window.skip_value()
        return window.next_character() == "]"

    def _wrapper(self) -> Iterator[JsonRow | Reject]:
        lists: list[str] = []
        try:
            yield from self._members(lists)
        except BadJsonError as error:
            raise _not_valid(self._window.name, error) from None
        if len(lists) > 1 and not self._has_warned:
            self._has_warned = True
            logging.getLogger("shardsmith").warning(
                "The lists %s of %s are built as one split.", ", ".join(lists[:8]), self._window.name
            )

    def _members(self, lists: list[str]) -> Iterator[JsonRow | Reject]:
        """The rows of `{"version": 1, "data": [...]}` or `{"id1": {...}, "id2": {...}}`."""
        window, number = self._window, 0
        holds_rows = self._path() == "{{"
        for member in _member_names(window):
            character = window.next_character()
            # What is too long to tell is read as rows: rejects are better than a silent loss.
            if character == "[" and self._path() != "":
                lists.append(member)
                yield from self._array()
            elif character == "{" and (holds_rows or self._path() == "{"):
                number += 1
                yield self._item(number, in_array=False)
            elif character == "{" and self._at_wrapper():
                yield from self._members(lists)
            elif character in ('"', "[", "{"):
                window.skip_value()
            else:
                window.take_value()

    def _is_row(self, fields: dict[str, Any]) -> bool:
        names = self._row_fields
        return not names or not names.isdisjoint(fields) or not names.isdisjoint(map(field_name, fields))

    def _at_wrapper(self) -> bool:
        return bool(self._row_fields and _WRAPPER.fullmatch(self._path() or ""))

    def _path(self) -> str | None:
        return self._window.look_ahead(self._path_at)

    def _path_at(self, text: str, start: int) -> str | None:
        return path_to(self._row_fields, text, start, self._window.limits.max_json_depth)

    def _next_row(self, text: str, start: int) -> int | None:
        """How far it is from `start` to the next object that has a row's field."""
        for found in _OBJECT_START.finditer(text, start + 1):
            if self._path_at(text, found.start()) == "{":
                return found.start() - start
        return None

    def _next_row_in_line(self, text: str, start: int) -> int | None:
        if not self._row_fields:
            return 0
        if (end := text.find("\n", start)) < 0:
            return self._next_row(text, start)
        return self._next_row(text[start:end], 0) or 0


def _broken(problem: str, source: str) -> Reject:
    return Reject("malformed_row", f"the row is not valid JSON ({problem})", source=source)
