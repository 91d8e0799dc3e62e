"""What is kept of a block, so that its further rows cost little."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa
from datasets import Features

from ..storage.columns import ARRAY_FEATURES, Sample, detached, has_feature, value_at

# What Python and Arrow take to describe a column, apart from its values.
_COLUMN_OVERHEAD = 2 << 10


class InFile(Protocol):
    """Bulky values that stay in the shard until their row is read."""

    @property
    def nbytes(self) -> int:
        """The memory that their places take."""

    def fill(self, row: Sample, at: int) -> None: ...


class OpenBlock:
    """Decoded `columns`, and what they lack. A row shares no memory with it or with another row."""

    def __init__(
        self, columns: Mapping[str, pa.Array], features: Features, in_file: Sequence[InFile] = ()
    ) -> None:
        self._plain, self._with_arrays, self._in_file = [], [], in_file
        for name, column in columns.items():
            if has_feature(features[name], ARRAY_FEATURES):
                self._with_arrays.append((name, column, features[name]))
            else:
                self._plain.append((name, column))
        sizes = [
            *(column.get_total_buffer_size() for column in columns.values()),
            *(one.nbytes for one in in_file),
        ]
        self.nbytes: int = sum(sizes) + len(sizes) * _COLUMN_OVERHEAD

    @classmethod
    def of_batch(cls, batch: pa.RecordBatch, features: Features) -> "OpenBlock":
        return cls({name: batch[name] for name in features}, features)

    def row(self, at: int) -> Sample:
        row = {name: column[at].as_py() for name, column in self._plain}
        for name, column, feature in self._with_arrays:
            row[name] = detached(value_at(column, at, feature))
        for values in self._in_file:
            values.fill(row, at)
        return row

    def take(self, places: np.ndarray) -> list[Callable[[], Sample]]:
        """For each of those rows, what gives it later. They take little memory, and keep no block alive."""
        columns = {
            name: [detached(value_at(column, at, feature)) for at in places.tolist()]
            for name, column, feature in self._with_arrays
        }
        # As Python's, numbers take eight times the memory.
        lists = [name for name, column in self._plain if _is_list_of_numbers(column.type)]
        for name, column in self._plain:
            columns[name] = list(column.take(places)) if name in lists else column.take(places).to_pylist()
        return [
            partial(_completed, dict(zip(columns, values, strict=True)), at, lists, self._in_file)
            for at, *values in zip(places.tolist(), *columns.values(), strict=True)
        ]


def _completed(held: Sample, at: int, lists: Sequence[str], in_file: Sequence[InFile]) -> Sample:
    row: Sample = detached(held) if in_file else held.copy()
    for name in lists:
        row[name] = row[name].as_py()
    for values in in_file:
        values.fill(row, at)
    return row


def _is_list_of_numbers(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) and pa.types.is_primitive(kind.value_type))
