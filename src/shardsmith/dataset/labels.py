"""One label space for datasets whose lists of classes differ."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import UsageError, some
from .column_types import Column, ColumnType

ClassNames = Mapping[str, Sequence[str]]
"""The classes of each class column. A field of one is named as in `objects.category`."""
Table = Mapping[int, int]


def class_names_of(types: Mapping[Column, ColumnType]) -> ClassNames:
    return {".".join(column): its_type.classes for column, its_type in types.items() if its_type.classes}


def merged_classes(sources: Iterable[ClassNames]) -> dict[str, list[str]]:
    """Names in the order in which they first appear, so that adding a source at the end moves no number."""
    merged: dict[str, list[str]] = {}
    for lists in sources:
        for column, names in lists.items():
            merged[column] = list(dict.fromkeys([*merged.get(column, ()), *names]))
    return merged


def label_tables(types: Mapping[Column, ColumnType], wanted: ClassNames) -> dict[Column, Table]:
    """For each class column, the numbers that must change so that they count the `wanted` classes."""
    if not isinstance(wanted, Mapping):
        raise UsageError('class_names takes the names for each column, such as {"label": ["cat", "dog"]}.')
    tables = {}
    for column, its_type in types.items():
        if own := its_type.classes:
            label = ".".join(column)
            numbers = {name: number for number, name in enumerate(wanted.get(label, ()))}
            if missing := [name for name in own if name not in numbers]:
                raise UsageError(f"class_names lacks these classes of {label}: {some(missing)}. Append them.")
            tables[column] = {old: numbers[name] for old, name in enumerate(own) if numbers[name] != old}
    return {column: table for column, table in tables.items() if table}


def translated(value: Any, fields: Column, table: Table) -> Any:
    """None and -1, which mean no label, are in no table."""
    if isinstance(value, list):
        return [translated(item, fields, table) for item in value]
    if isinstance(value, dict):
        return {**value, fields[0]: translated(value[fields[0]], fields[1:], table)}
    return table.get(value, value)
