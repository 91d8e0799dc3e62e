"""Parquet with zstd and a page index.

A block is a row group.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features

from ..columns import Sample, as_array, to_batch
from ..manifest import DATA
from . import parquet_arrays
from .base import Block, Format, Sink
from .parquet_splicing import RowGroup, Splicer, read_footer, take_row_group

_CODEC = "zstd"
# This removes padding, which is nearly all that floats give. Level 1 saves 11% more in twice the time.
_ARRAY_LEVEL = -5
# Finding the least and greatest text copies each several times, and pyarrow then drops a long one.
_MAX_STATISTICS_BYTES = 16 << 20


class ParquetFormat(Format):
    extension = ".parquet"
    compresses = True

    def __init__(self, features: Features, recipe: Mapping[str, Any]) -> None:
        super().__init__(features, recipe)
        self._schema = features.arrow_schema
        self._column_of_chunk = [field.name for field in self._schema for _ in _leaves(field.type)]

    def encode(self, samples: Sequence[Sample]) -> RowGroup:
        arrays = {
            name: [as_array(sample[name], feature) for sample in samples]
            for name, feature in self.features.items()
            if parquet_arrays.suits(feature) and all(sample[name] is not None for sample in samples)
        }
        without_arrays = [{**sample, **dict.fromkeys(arrays)} for sample in samples]
        group = take_row_group(self._write(to_batch(without_arrays, self.features)))
        codec = pa.Codec(_CODEC, _ARRAY_LEVEL)
        for name, values in arrays.items():
            at = self._column_of_chunk.index(name)
            group.chunks[at] = parquet_arrays.encode_chunk(values, group.chunks[at], codec)
        return group

    def writer(self, create: Callable[[str], Sink]) -> Splicer:
        return Splicer(create(DATA), read_footer(self._write(None)))

    def reader(self, files: Mapping[str, pa.NativeFile]) -> "_Reader":
        return _Reader(files[DATA])

    def _write(self, batch: pa.RecordBatch | None) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        # Dictionaries and statistics cost time on floats and media, and nobody filters by those.
        scalars = [
            field.name
            for field in self._schema
            if _is_small(field.type) and (batch is None or batch[field.name].nbytes < _MAX_STATISTICS_BYTES)
        ]
        with pq.ParquetWriter(
            sink,
            self._schema,
            compression=_CODEC,
            use_dictionary=False,
            write_statistics=scalars,
            write_page_index=True,
        ) as writer:
            if batch is not None:
                writer.write_batch(batch, row_group_size=len(batch))
        return sink.getvalue()


class _Reader:
    def __init__(self, file: pa.NativeFile) -> None:
        # Buffering makes one request of a remote row group's columns.
        self._file = pq.ParquetFile(file, pre_buffer=not isinstance(file, pa.MemoryMappedFile))

    def read_block(self, block: Block) -> pa.RecordBatch:
        # Without threads, because training reads in forked workers, one to a core.
        (batch,) = self._file.read_row_group(block.number, use_threads=False).combine_chunks().to_batches()
        return batch


def _is_small(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_primitive(arrow_type) or pa.types.is_string(arrow_type))


def _leaves(arrow_type: pa.DataType) -> Iterator[pa.DataType]:
    if isinstance(arrow_type, pa.BaseExtensionType):
        arrow_type = arrow_type.storage_type
    if not arrow_type.num_fields:
        yield arrow_type
    for at in range(arrow_type.num_fields):
        yield from _leaves(arrow_type.field(at).type)
