"""JSON values whose numbers keep their spelling, so that the id 1.50 does not become 1.5."""

import json
from typing import Any, Self

from ..limits import current_limits
from .json_brackets import is_deeper


class SpelledNumber(float):
    """A float that prints as it was written."""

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


def json_text(value: Any) -> str:
    """`value` as JSON, with each number that `DECODER` read spelled as it was."""
    if isinstance(value, dict):
        return "{" + ", ".join([f"{_encode(name)}: {json_text(item)}" for name, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ", ".join([json_text(item) for item in value]) + "]"
    return repr(value) if isinstance(value, SpelledNumber) else _encode(value)


def parse_json(text: str, name: str, decoder: json.JSONDecoder = DECODER) -> Any:
    """The one value in `text`. Raises `json.JSONDecodeError`, or `Reject` if it is nested too deeply."""
    limits = current_limits()
    if is_deeper(text, 0, len(text), limits.max_json_depth):
        raise limits.exceeded("max_json_depth", name)
    return decoder.decode(text)


def complaint(error: json.JSONDecodeError) -> str:
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"{problem[0].lower()}{problem[1:]} at column {error.colno}"
