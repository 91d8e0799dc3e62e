"""Parquet with zstd and a page index."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features

from ..storage.columns import Sample, as_array, to_batch
from . import parquet_arrays
from .base import Block, Create, Format
from .parquet_splicing import RowGroup, Splicer, read_footer, take_row_group, write_file
from .receipts import DATA

_CODEC = "zstd"
# This removes padding, which is nearly all that floats give. Higher levels save little more, and slowly.
_ARRAY_LEVEL = -20
# Finding the least and greatest text copies each several times, and pyarrow then drops a long one.
_MAX_STATISTICS_BYTES = 16 << 20
_TRIALS, _TRIAL_BYTES = 8, 8 << 10


class ParquetFormat(Format):
    extension = ".parquet"
    compresses = True

    def __init__(self, features: Features, recipe: Mapping[str, Any]) -> None:
        super().__init__(features, recipe)
        self._schema = features.arrow_schema

    @cached_property
    def _empty_file(self) -> pa.Buffer:
        return self._write(None)

    @cached_property
    def _chunk_paths(self) -> list[str]:
        return [chunk.path for chunk in pq.read_metadata(pa.BufferReader(self._empty_file)).schema]

    @cached_property
    def _column_of_chunk(self) -> list[str]:
        nothing = to_batch([], self.features)
        return [name for name in self.features for _ in _leaves(nothing[name])]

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

    def writer(self, create: Create, estimates: np.ndarray) -> Splicer:
        return Splicer(create(DATA), read_footer(self._empty_file))

    def reader(self, files: Mapping[str, pa.NativeFile]) -> "ParquetReader":
        return ParquetReader(files[DATA])

    def _write(self, batch: pa.RecordBatch | None) -> pa.Buffer:
        # Statistics cost time on floats and media, and nobody filters by those.
        scalars = [
            field.name
            for field in self._schema
            if _is_small(field.type) and (batch is None or batch[field.name].nbytes < _MAX_STATISTICS_BYTES)
        ]
        return write_file(self._schema, batch, _CODEC if batch is None else self._codecs(batch), scalars)

    def _codecs(self, batch: pa.RecordBatch) -> dict[str, str]:
        leaves = (leaf for column in batch.columns for leaf in _leaves(column))
        chunks = zip(self._chunk_paths, leaves, strict=True)
        return {path: "none" if _is_packed(leaf) else _CODEC for path, leaf in chunks}


class ParquetReader:
    def __init__(self, file: pa.NativeFile) -> None:
        # Buffering makes one request of a remote row group's columns.
        self._file = pq.ParquetFile(file, pre_buffer=not isinstance(file, pa.MemoryMappedFile))

    def read_block(self, block: Block) -> pa.RecordBatch:
        # Without threads, because training reads in forked workers, one to a core.
        (batch,) = self._file.read_row_group(block.number, use_threads=False).combine_chunks().to_batches()
        return batch


def _is_small(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_primitive(arrow_type) or pa.types.is_string(arrow_type))


def _is_packed(values: pa.Array) -> bool:
    """Whether these are files such as JPEG or FLAC, on which zstd takes its time and saves nothing."""
    content = values.buffers()[2] if values.type == pa.binary() else None
    if content is None or content.size < 4 * _TRIALS * _TRIAL_BYTES:
        return False
    step = content.size // _TRIALS
    trial = b"".join(content[at * step + step // 2 :][:_TRIAL_BYTES] for at in range(_TRIALS))
    return bool(pa.compress(trial, _CODEC).size > 0.97 * len(trial))


def _leaves(column: pa.Array) -> Iterator[pa.Array]:
    """The values of each of its chunks in the file."""
    if isinstance(column, pa.ExtensionArray):
        yield from _leaves(column.storage)
    elif pa.types.is_struct(column.type):
        for at in range(column.type.num_fields):
            yield from _leaves(column.field(at))
    elif column.type.num_fields:
        yield from _leaves(column.values)
    else:
        yield column
