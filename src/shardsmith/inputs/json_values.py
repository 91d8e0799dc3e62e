"""JSON values whose numbers keep their spelling, so that the id 1.50 does not become 1.5."""

import json
from pathlib import Path
from typing import Any, Self

from ..errors import ShardsmithError
from .text import UNDECODABLE, open_text, wrong_encoding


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


def read_json(path: Path, name: str, encoding: str | None) -> Any:
    """The one value in a file that is small enough to hold in memory."""
    with open_text(path, name, encoding) as file:
        text = file.read().lstrip("\ufeff")
    if undecodable := UNDECODABLE.search(text):
        raise wrong_encoding(name, text.count("\n", 0, undecodable.start()) + 1, encoding)
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise ShardsmithError(
            f"{name} line {error.lineno} is not valid JSON ({complaint(error)}). Mend the file."
        ) from None
    except RecursionError:
        raise ShardsmithError(f"{name} is nested too deeply to be read. Mend the file.") from None


def complaint(error: json.JSONDecodeError) -> str:
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"{problem[0].lower()}{problem[1:]} at column {error.colno}"
