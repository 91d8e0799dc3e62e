"""Takes Parquet files apart into column chunks, and joins chunks into a file, without decoding them.

pyarrow cannot append a row group that another process encoded. Only the offsets in the metadata change.
The numbers below are field ids of parquet.thrift in apache/parquet-format.
"""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from . import thrift_tree as thrift
from .base import Sink
from .thrift_tree import I32, I64, STRUCT, Struct

_MAGIC = b"PAR1"


class _File:
    ROWS, ROW_GROUPS = 3, 4


class _Group:
    COLUMNS, UNCOMPRESSED_SIZE, ROWS, OFFSET, SIZE = 1, 2, 3, 5, 6


class _Column:
    DEPRECATED_OFFSET, METADATA, OFFSET_INDEX, COLUMN_INDEX = 2, 3, 4, 6  # an index's length is the next id


class Metadata:
    TYPE, ENCODINGS, PATH, CODEC, VALUES, UNCOMPRESSED_SIZE, SIZE = range(1, 8)
    DATA_PAGE_OFFSET, DICTIONARY_PAGE_OFFSET = 9, 11


class OffsetIndex:
    PAGES = 1


class Page:
    OFFSET, SIZE, FIRST_ROW = 1, 2, 3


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
        for page in thrift.value(self.offset_index, OffsetIndex.PAGES):
            page[Page.OFFSET] = I64, thrift.value(page, Page.OFFSET) + distance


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
    (group,) = thrift.value(read_footer(file), _File.ROW_GROUPS)
    chunks = []
    for column in thrift.value(group, _Group.COLUMNS):
        metadata = thrift.value(column, _Column.METADATA)
        has_dictionary = Metadata.DICTIONARY_PAGE_OFFSET in metadata
        first_page = Metadata.DICTIONARY_PAGE_OFFSET if has_dictionary else Metadata.DATA_PAGE_OFFSET
        start = thrift.value(metadata, first_page)
        chunk = Chunk(
            file[start : start + thrift.value(metadata, Metadata.SIZE)],
            metadata,
            thrift.loads(_index_bytes(file, column, _Column.OFFSET_INDEX)),
            _index_bytes(file, column, _Column.COLUMN_INDEX),
        )
        chunk.shift(-start)
        chunks.append(chunk)
    return RowGroup(thrift.value(group, _Group.ROWS), chunks)


def _index_bytes(file: pa.Buffer, column: Struct, field: int) -> bytes:
    if field not in column:
        return b""
    start = thrift.value(column, field)
    return bytes(file[start : start + thrift.value(column, field + 1)])


class Splicer:
    """Writes row groups as one file. `footer` is that of an empty file with the same schema."""

    def __init__(self, sink: Sink, footer: Struct) -> None:
        self._sink, self._footer = sink, footer
        self._groups: list[Struct] = []
        self._indexes: dict[int, list[tuple[Struct, bytes]]] = {
            _Column.COLUMN_INDEX: [],
            _Column.OFFSET_INDEX: [],
        }
        sink.write(_MAGIC)

    def append(self, encoded: RowGroup) -> tuple[int, int]:
        start = self._sink.tell()
        columns = [self._append_chunk(chunk) for chunk in encoded.chunks]
        size = self._sink.tell() - start
        uncompressed = sum(
            thrift.value(chunk.metadata, Metadata.UNCOMPRESSED_SIZE) for chunk in encoded.chunks
        )
        self._groups.append(
            {
                _Group.COLUMNS: thrift.list_of(STRUCT, columns),
                _Group.UNCOMPRESSED_SIZE: (I64, uncompressed),
                _Group.ROWS: (I64, encoded.rows),
                _Group.OFFSET: (I64, start),
                _Group.SIZE: (I64, size),
            }
        )
        return start, size

    def _append_chunk(self, chunk: Chunk) -> Struct:
        chunk.shift(self._sink.tell())
        self._sink.write(chunk.pages)
        column = {_Column.DEPRECATED_OFFSET: (I64, 0), _Column.METADATA: (STRUCT, chunk.metadata)}
        self._indexes[_Column.OFFSET_INDEX].append((column, thrift.dumps(chunk.offset_index)))
        if chunk.column_index:
            self._indexes[_Column.COLUMN_INDEX].append((column, chunk.column_index))
        return column

    def finish(self) -> None:
        for field, indexes in self._indexes.items():
            for column, index in indexes:
                column[field], column[field + 1] = (I64, self._sink.tell()), (I32, len(index))
                self._sink.write(index)
        rows = sum(thrift.value(group, _Group.ROWS) for group in self._groups)
        footer = thrift.dumps(
            {**self._footer, _File.ROWS: (I64, rows), _File.ROW_GROUPS: thrift.list_of(STRUCT, self._groups)}
        )
        self._sink.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)
