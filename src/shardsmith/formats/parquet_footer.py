"""Where the chunks of a Parquet file lie. The numbers are field ids of parquet.thrift.

pyarrow knows too, but asking it about a chunk whose metadata are damaged aborts the process.
"""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..storage.open_files import RangeFile
from .thrift_fields import Fields
from .thrift_tree import I32, I64

UNCOMPRESSED, ZSTD = 0, 6


class ChunkPlace(NamedTuple):
    offset: int
    stored_size: int
    size: int
    """Before compression."""
    values: int
    codec: int


class _Chunk(
    Fields, codec=(4, I32), values=(5, I64), size=(6, I64), stored_size=(7, I64), offset=(9, I64)
): ...


class _Column(Fields, chunk=(3, _Chunk)): ...


class _Group(Fields, columns=(1, [_Column])): ...


class _Footer(Fields, groups=(4, [_Group])): ...


class ChunkPlaces:
    def __init__(self, file: RangeFile) -> None:
        length = int.from_bytes(file.read(file.size - 8, 4), "little")
        footer, _ = _Footer.first_in(file.read(file.size - 8 - length, length))
        place = attrgetter(*ChunkPlace._fields)
        self._places = np.array(
            [[place(one.chunk) for one in group.columns] for group in footer.groups], np.int64
        )

    def of(self, group: int, leaf: int) -> ChunkPlace:
        return ChunkPlace(*self._places[group, leaf].tolist())
