"""A name as an input of SQL. A cell has no type of its own: it is text, a number or a list by its use."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ...corpus.json_values import DECODER
from ...storage.database import interruptible
from .names import Label, Name, as_text
from .sql import cursor

TEXT, NUMBER, LIST = pa.string(), pa.float64(), pa.list_(pa.string())
_WORDS = {"true": 1.0, "false": 0.0, **dict.fromkeys(["", "na", "n/a", "nan", "none", "null", "-"])}
# With three digits after it, a comma may mark thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?(?:\d*,(?:\d{1,2}|\d{4,})|0,\d+)")

Values = Mapping[str, Any]
"""A row's, by name."""


@dataclass(frozen=True)
class Input:
    name: Name
    type: pa.DataType
    empty_is_null: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict)

    def column(self, rows: Sequence[Values]) -> pa.Array:
        values = [row[self.name.text] for row in rows]
        if self.name.type is None:
            values = list(map({TEXT: self._text, NUMBER: self._number, LIST: self._list}[self.type], values))
        # In DuckDB, NaN is greater than any number.
        return pa.array(values, self.type, from_pandas=True)

    def lacks_number(self, row: Values) -> bool:
        is_cell = self.name.type is None
        return is_cell and self.type == NUMBER and math.isnan(self._number(row[self.name.text]) or 0)

    def _text(self, value: Any) -> str | None:
        text = as_text(value)
        return self.aliases.get(text, text) or (None if self.empty_is_null else "")

    def _number(self, value: Any) -> float | None:
        """NaN for what is neither a number nor empty."""
        if isinstance(value, Label):
            return value.number
        if (text := (self._text(value) or "").strip().lower()) in _WORDS:
            return _WORDS[text]
        try:
            return float(text.replace(",", ".") if "," in text and _DECIMAL_COMMA.fullmatch(text) else text)
        except ValueError:
            return math.nan

    def _list(self, value: Any) -> list[str]:
        if (items := list_in(value)) is None:
            items = [value] if as_text(value) else []
        return list(map(as_text, items))


def list_in(value: Any) -> list[Any] | None:
    """A table has its lists as JSON."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, RecursionError):
            value = DECODER.decode(value)
    return value if isinstance(value, list) else None


@contextmanager
def table_of(inputs: Mapping[str, Input], rows: Sequence[Values]) -> Iterator[Any]:
    """As a relation of DuckDB's. `inputs` are by what the SQL calls them."""
    columns = {called: one.column(rows) for called, one in inputs.items()}
    with interruptible(), cursor() as database:
        yield database.from_arrow(pa.table(columns or {"nothing": pa.nulls(len(rows))}))


def problem_in(error: Exception, inputs: Mapping[str, Input]) -> str:
    """DuckDB's first sentence, with the user's names."""
    message = re.sub(r"^[\w ]+ Error: ", "", str(error)).partition("\n")[0].rstrip(".")
    return (
        re.sub(r"\w+", lambda word: inputs[word[0]].name.text if word[0] in inputs else word[0], message)
        + "."
    )
