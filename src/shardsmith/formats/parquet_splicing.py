"""Takes Parquet files apart into column chunks, and joins chunks into a file, without decoding them.

pyarrow cannot append a row group that another process encoded. Only the offsets in the metadata change.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..storage.files import HashedFile
from . import thrift_tree as thrift
from .base import Spans
from .parquet_ids import Column, File, Group, Location, Metadata, OffsetIndex
from .thrift_tree import I32, I64, STRUCT, Struct

_MAGIC = b"PAR1"


@dataclass
class Chunk:
    """One column of one row group. Its offsets count from its own first byte."""

    pages: bytes | pa.Buffer
    metadata: Struct
    offset_index: Struct
    column_index: bytes = b""

    def shift(self, distance: int) -> None:
        for field in (Metadata.DATA_PAGE_OFFSET, Metadata.DICTIONARY_PAGE_OFFSET):
            if field in self.metadata:
                self.metadata[field] = I64, thrift.value(self.metadata, field) + distance
        for page in thrift.value(self.offset_index, OffsetIndex.LOCATIONS):
            page[Location.OFFSET] = I64, thrift.value(page, Location.OFFSET) + distance


@dataclass
class RowGroup:
    rows: int
    chunks: list[Chunk]


def write_file(
    schema: pa.Schema, batch: pa.RecordBatch | None, codecs: Any, statistics: list[str]
) -> pa.Buffer:
    """A file of one row group, or of none."""
    options = {"compression": codecs, "write_statistics": statistics, "write_page_index": True}
    with pq.ParquetWriter(sink := pa.BufferOutputStream(), schema, use_dictionary=False, **options) as writer:
        if batch is not None:
            writer.write_batch(batch, row_group_size=len(batch))
    return sink.getvalue()


def read_footer(file: pa.Buffer) -> Struct:
    length = int.from_bytes(bytes(file[-8:-4]), "little")
    return thrift.loads(bytes(file[-8 - length : -8]))


def take_row_group(file: pa.Buffer) -> RowGroup:
    """The only row group of a file that has a page index."""
    (group,) = thrift.value(read_footer(file), File.ROW_GROUPS)
    chunks = []
    for column in thrift.value(group, Group.COLUMNS):
        metadata = thrift.value(column, Column.METADATA)
        _, start = metadata.get(Metadata.DICTIONARY_PAGE_OFFSET) or metadata[Metadata.DATA_PAGE_OFFSET]
        chunk = Chunk(
            file[start : start + thrift.value(metadata, Metadata.SIZE)],
            metadata,
            thrift.loads(_index_bytes(file, column, Column.OFFSET_INDEX)),
            _index_bytes(file, column, Column.COLUMN_INDEX),
        )
        chunk.shift(-start)
        chunks.append(chunk)
    return RowGroup(thrift.value(group, Group.ROWS), chunks)


def _index_bytes(file: pa.Buffer, column: Struct, field: int) -> bytes:
    if field not in column:
        return b""
    start = thrift.value(column, field)
    return bytes(file[start : start + thrift.value(column, field + 1)])


def splice(row_groups: Iterable[RowGroup], file: HashedFile, empty_file: pa.Buffer) -> Spans:
    """Write row groups as one file. Its footer is based on that of `empty_file`, which has their schema."""
    file.write(_MAGIC)
    groups: list[Struct] = []
    page_indexes: list[tuple[int, Struct, bytes]] = []
    for group in row_groups:
        start, columns = file.tell(), []
        for chunk in group.chunks:
            chunk.shift(file.tell())
            file.write(chunk.pages)
            column = {Column.DEPRECATED_OFFSET: (I64, 0), Column.METADATA: (STRUCT, chunk.metadata)}
            columns.append(column)
            page_indexes.append((Column.OFFSET_INDEX, column, thrift.dumps(chunk.offset_index)))
            if chunk.column_index:
                page_indexes.append((Column.COLUMN_INDEX, column, chunk.column_index))
        uncompressed = sum(thrift.value(chunk.metadata, Metadata.UNCOMPRESSED_SIZE) for chunk in group.chunks)
        groups.append(
            {
                Group.COLUMNS: thrift.list_of(STRUCT, columns),
                Group.UNCOMPRESSED_SIZE: (I64, uncompressed),
                Group.ROWS: (I64, group.rows),
                Group.OFFSET: (I64, start),
                Group.SIZE: (I64, file.tell() - start),
            }
        )
        yield start, file.tell() - start

    # All column indexes come before all offset indexes.
    for field, column, index in sorted(page_indexes, key=lambda entry: entry[0] == Column.OFFSET_INDEX):
        column[field], column[field + 1] = (I64, file.tell()), (I32, len(index))
        file.write(index)
    metadata = read_footer(empty_file)
    metadata[File.ROWS] = I64, sum(thrift.value(group, Group.ROWS) for group in groups)
    metadata[File.ROW_GROUPS] = thrift.list_of(STRUCT, groups)
    footer = thrift.dumps(metadata)
    file.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)
