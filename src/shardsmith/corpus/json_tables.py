"""JSON objects as the rows of a table, whose cells are text."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from ..errors import Reject
from .json_rows import JsonRow
from .json_values import json_text
from .tables import Row, column_name
from .trace import ColumnWatch

_column_name = lru_cache(1024)(column_name)


def as_table_rows(rows: Iterable[JsonRow | Reject], name: str) -> Iterator[Row | Reject]:
    """`name` is what messages call their file."""
    watched = ColumnWatch(name)
    for row in rows:
        if isinstance(row, Reject):
            yield row
        else:
            cells = {_column_name(column): _cell(value) for column, value in row.fields.items()}
            yield Row(watched(cells), row.source)


def _cell(value: Any) -> str:
    if isinstance(value, dict) and isinstance(value.get("path"), str):
        # As `datasets` writes an Audio column.
        value = value["path"]
    return value.strip() if isinstance(value, str) else "" if value is None else json_text(value)
