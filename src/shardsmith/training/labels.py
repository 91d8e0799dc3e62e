"""One label space for sources whose lists of classes differ."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..storage.columns import Sample
from .column_types import Column
from .feed import Store
from .ranges import OpenFiles

ClassLists = Mapping[Column, Sequence[str]]
"""The names of the classes in each of a source's class columns."""


def merged_classes(sources: Iterable[ClassLists]) -> dict[Column, list[str]]:
    """Names in the order in which they first appear, so that adding a source at the end moves no number."""
    merged: dict[Column, list[str]] = {}
    for lists in sources:
        for column, names in lists.items():
            merged[column] = list(dict.fromkeys([*merged.get(column, ()), *names]))
    return merged


def renumbered(store: Store, own: ClassLists, merged: ClassLists) -> Store:
    """`store`, with the numbers that its classes have in `merged`."""
    tables = {}
    for column, names in own.items():
        numbers = {name: number for number, name in enumerate(merged[column])}
        if table := {old: numbers[name] for old, name in enumerate(names) if numbers[name] != old}:
            tables[column] = table
    return _Renumbered(store, tables) if tables else store


class _Renumbered:
    def __init__(self, store: Store, tables: Mapping[Column, Mapping[int, int]]) -> None:
        self._store, self._tables = store, tables
        self.shape, self.fingerprint, self.stored = store.shape, store.fingerprint, store.stored

    def samples(self, planned: deque[int], files: OpenFiles) -> Iterator[Sample]:
        for sample in self._store.samples(planned, files):
            for column, table in self._tables.items():
                sample = _translated(sample, column, table)
            yield sample


def _translated(value: Any, fields: Column, table: Mapping[int, int]) -> Any:
    """None and -1, which mean no label, are in no table."""
    if isinstance(value, list):
        return [_translated(item, fields, table) for item in value]
    if isinstance(value, dict):
        return {**value, fields[0]: _translated(value[fields[0]], fields[1:], table)}
    return table.get(value, value)
