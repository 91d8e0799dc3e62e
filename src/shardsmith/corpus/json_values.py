"""JSON values: their depth and number, told without parsing, and their numbers, which keep their spelling."""

import json
import re
from typing import Any, Self

import numpy as np

from ..limits import current_limits


class SpelledNumber(float):
    """A float that prints as it was written, so that the id 1.50 does not become 1.5."""

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number._text = text
        return number

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._text,)


def _whole_number(text: str) -> int | SpelledNumber:
    # An int has no negative zero, and Python refuses to make a very long one.
    return SpelledNumber(text) if text == "-0" or len(text) > 600 else int(text)


# Not strict, because people paste tabs and line breaks into strings.
DECODER = json.JSONDecoder(
    parse_float=SpelledNumber, parse_int=_whole_number, parse_constant=SpelledNumber, strict=False
)
_encode = json.JSONEncoder(ensure_ascii=False).encode
_IS_MARK = bytes(byte in b'"[]{}' for byte in range(256))
_STEP = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_AS_LISTS = bytes.maketrans(b"{}", b"[]")
# In characters, on average. A list of points such as `[10,20],` has more.
_LEAST_CONTAINER_LENGTH = 6
_PIECE = 1 << 20
_TRAILING_COMMA = re.compile(r",\s*[]}]")
# Each one costs another parse of its row.
_MAX_TRAILING_COMMAS = 1000


def json_text(value: Any) -> str:
    """`value` as JSON, with each number that `DECODER` read spelled as it was."""
    if isinstance(value, dict):
        return "{" + ", ".join([f"{_encode(name)}: {json_text(item)}" for name, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ", ".join([json_text(item) for item in value]) + "]"
    return repr(value) if isinstance(value, SpelledNumber) else _encode(value)


def parse_json(text: str, name: str, decoder: json.JSONDecoder = DECODER) -> Any:
    """The one value in `text`. Raises `json.JSONDecodeError`, or `Reject` if it is past a limit."""
    limits = current_limits()
    if has_more_values(text, 0, len(text), limits.max_record_values):
        raise limits.exceeded("max_record_values", name)
    if is_deeper(text, 0, len(text), limits.max_json_depth):
        raise limits.exceeded("max_json_depth", name)
    return decoder.decode(text)


def raw_decode(text: str, start: int) -> tuple[Any, int]:
    """As `DECODER.raw_decode`, but it also reads `[1, 2,]`."""
    for _ in range(_MAX_TRAILING_COMMAS):
        try:
            return DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # Python blames the bracket up to version 3.12, and the comma from then on.
            comma = text.rfind(",", start, error.pos + ("trailing comma" in error.msg))
            if comma < 0 or not (found := _TRAILING_COMMA.match(text, comma)) or found.end() <= error.pos:
                raise
            text = f"{text[:comma]} {text[comma + 1 :]}"
    return DECODER.raw_decode(text, start)


class Brackets:
    """Follows one value through its text, a piece at a time."""

    def __init__(self) -> None:
        self.deepest = self._depth = 0
        self._in_string = self._after_backslash = False

    def end_in(self, piece: str) -> int | None:
        """Where in this piece the value ends, if it does."""
        text = _without_escapes(piece, self._after_backslash)
        self._after_backslash = text.endswith(b"\\")
        places = np.flatnonzero(np.frombuffer(text.translate(_IS_MARK), bool))
        if not len(places):
            return None
        marks = np.frombuffer(text, np.uint8)[places]
        in_string = np.logical_xor.accumulate(marks == ord('"')) ^ self._in_string
        depths = self._depth + np.cumsum(_STEP[marks] * ~in_string, dtype=np.int64)
        closed = (depths <= 0) & ~in_string
        last = int(closed.argmax()) if closed.any() else len(places) - 1
        self._depth, self._in_string = int(depths[last]), bool(in_string[last])
        self.deepest = max(self.deepest, int(depths[: last + 1].max()))
        return int(places[last]) + 1 if closed[last] else None


def _without_escapes(piece: str, is_after_backslash: bool) -> bytes:
    """One byte for each character, and no escaped quote."""
    text = piece.encode("latin-1", errors="replace")
    if is_after_backslash:
        text = b" " + text[1:]
    return text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")


def has_more_values(text: str, start: int, end: int, most: int, *, is_row: bool = True) -> bool:
    """Whether the value between these places is made of more than `most`, itself included.

    What is no row may be all of a corpus's annotations. There only lists and objects count, and only if they
    hold next to nothing.
    """
    if end - start <= 2 * most:
        return False
    values, containers, length = 1, 0, 0
    in_string, is_after_backslash, last = False, False, b""
    for at in range(start, end, _PIECE):
        piece = _without_escapes(text[at : min(end, at + _PIECE)], is_after_backslash)
        is_after_backslash = piece.endswith(b"\\")
        if not len(codes := np.frombuffer(piece.translate(None, b" \t\r\n"), np.uint8)):
            continue
        inside = np.logical_xor.accumulate(codes == ord('"')) ^ in_string
        marks = codes[~inside].tobytes().translate(_AS_LISTS)
        opened = marks.count(b"[")
        # A value follows each comma and each opening bracket, unless that is closed at once.
        values += marks.count(b",") + opened - (last + marks).count(b"[]")
        containers, length = containers + opened, length + len(codes)
        in_string, last = bool(inside[-1]), marks[-1:] or last
        if is_row and values - (last == b"[") > most:
            return True
    return not is_row and containers > max(most, length // _LEAST_CONTAINER_LENGTH)


def is_deeper(text: str, start: int, end: int, max_depth: int) -> bool:
    """Whether the value between these places has more than `max_depth` levels."""
    if end - start <= max_depth or text.count("[", start, end) + text.count("{", start, end) <= max_depth:
        return False
    brackets = Brackets()
    for at in range(start, end, _PIECE):
        if brackets.end_in(text[at : min(end, at + _PIECE)]) is not None or brackets.deepest > max_depth:
            break
    return brackets.deepest > max_depth
