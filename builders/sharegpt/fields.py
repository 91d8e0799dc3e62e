"""The fields of a JSON object, however their names were typed."""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from shardsmith import Reject
from shardsmith.corpus import json_text


class Fields:
    """What is left of a JSON object, as fields are taken from it by name in any case."""

    def __init__(self, values: Any, what: str) -> None:
        if not isinstance(values, dict):
            raise Reject("malformed_row", f"{what} is not a JSON object")
        self.values: dict[str, Any] = dict(values)
        self._spellings = {keyword(name): name for name in values}

    def has_any(self, names: Iterable[str]) -> bool:
        return not self._spellings.keys().isdisjoint(names)

    def peek(self, *names: str) -> Any:
        """As `take`, but the field stays."""
        if not self.has_any(names):
            return None
        return Fields(self.values, "the row").take(*names, skip_empty=True)

    def take(self, *names: str, skip_empty: bool = False) -> Any:
        """The first of these fields that has a value. Tables that are saved as JSON fill gaps with null."""
        for name in names:
            if name not in self._spellings:
                continue
            value = self.values.pop(name if name in self.values else self._spellings[name], None)
            # Only NaN differs from itself.
            if value is not None and value == value and not (skip_empty and value in ("", [])):
                return value
        return None


@lru_cache(maxsize=1024)
def keyword(text: str) -> str:
    """A field's name, a role or a type, without the ways in which typing varies."""
    return unicodedata.normalize("NFKC", text).strip(" \t\n.:").lower()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json_text(value)
