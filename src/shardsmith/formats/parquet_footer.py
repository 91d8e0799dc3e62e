"""Where the chunks of a Parquet file lie.

pyarrow knows too, but asking it about a chunk whose metadata are damaged aborts the process.
"""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..storage.open_files import RangeFile
from .parquet_ids import Column, File, Group, Metadata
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
    Fields,
    codec=(Metadata.CODEC, I32),
    values=(Metadata.VALUES, I64),
    size=(Metadata.UNCOMPRESSED_SIZE, I64),
    stored_size=(Metadata.SIZE, I64),
    offset=(Metadata.DATA_PAGE_OFFSET, I64),
): ...


class _Column(Fields, chunk=(Column.METADATA, _Chunk)): ...


class _Group(Fields, columns=(Group.COLUMNS, [_Column])): ...


class _Footer(Fields, groups=(File.ROW_GROUPS, [_Group])): ...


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
