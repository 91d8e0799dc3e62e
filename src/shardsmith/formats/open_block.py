"""What is kept of a block, so that its further rows cost little."""

from collections.abc import Mapping, Sequence
from typing import Protocol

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

    def row(self, at: int) -> Sample:
        row = {name: column[at].as_py() for name, column in self._plain}
        for name, column, feature in self._with_arrays:
            row[name] = detached(value_at(column, at, feature))
        for values in self._in_file:
            values.fill(row, at)
        return row
