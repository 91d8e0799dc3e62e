"""Parquet with zstd and a page index."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..storage.columns import Sample, as_array, to_batch
from . import parquet_arrays
from .base import Block, Create, Format, ShardReader, Spans
from .parquet_splicing import RowGroup, splice, take_row_group, write_file
from .receipts import DATA

_CODEC = "zstd"
# This removes padding, which is nearly all that floats give. Higher levels save little more, and slowly.
_ARRAY_LEVEL = -20
# Finding a text column's minimum and maximum copies each several times, and pyarrow then drops a long one.
_MAX_STATISTICS_BYTES = 16 << 20
_PROBES, _PROBE_BYTES = 8, 8 << 10


class ParquetFormat(Format):
    extension = ".parquet"
    compresses = True

    @cached_property
    def _empty_file(self) -> pa.Buffer:
        return write_file(self.features.arrow_schema, None, _CODEC, [])

    @cached_property
    def _chunk_paths(self) -> list[str]:
        return [chunk.path for chunk in pq.read_metadata(pa.BufferReader(self._empty_file)).schema]

    def encode(self, samples: Sequence[Sample]) -> RowGroup:
        arrays = {
            name: [as_array(sample[name], feature) for sample in samples]
            for name, feature in self.features.items()
            if parquet_arrays.suits(feature) and all(sample[name] is not None for sample in samples)
        }
        rest = [{**sample, **dict.fromkeys(arrays)} for sample in samples] if arrays else samples
        batch = to_batch(rest, self.features)
        # Each leaf of a column is a chunk in the file.
        leaves = [(name, leaf) for name in self.features for leaf in _leaves(batch[name])]
        paths = zip(self._chunk_paths, leaves, strict=True)
        codecs = {path: "none" if _is_compressed(leaf) else _CODEC for path, (_, leaf) in paths}
        scalars = [name for name in self.features if _gets_statistics(batch[name])]
        group = take_row_group(write_file(batch.schema, batch, codecs, scalars))
        for at, (name, _) in enumerate(leaves):
            if name in arrays:
                codec = pa.Codec(_CODEC, _ARRAY_LEVEL)
                group.chunks[at] = parquet_arrays.encode_chunk(arrays[name], group.chunks[at], codec)
        return group

    def write(self, blocks: Iterable[RowGroup], create: Create, estimates: np.ndarray) -> Spans:
        return splice(blocks, create(DATA), self._empty_file)

    def reader(self, files: Mapping[str, pa.NativeFile]) -> ShardReader:
        return row_group_reader(files[DATA])


def row_group_reader(file: pa.NativeFile) -> ShardReader:
    # Buffering makes one request of a remote row group's columns.
    parquet = pq.ParquetFile(file, pre_buffer=not isinstance(file, pa.MemoryMappedFile))

    def read_block(block: Block) -> pa.RecordBatch:
        # Without threads, because training reads in forked workers, one to a core.
        (batch,) = parquet.read_row_group(block.number, use_threads=False).combine_chunks().to_batches()
        return batch

    return read_block


def _gets_statistics(column: pa.Array) -> bool:
    """Statistics cost time on arrays and media, and nobody filters by those."""
    is_scalar = pa.types.is_primitive(column.type) or pa.types.is_string(column.type)
    return bool(is_scalar and column.nbytes < _MAX_STATISTICS_BYTES)


def _is_compressed(values: pa.Array) -> bool:
    """Whether these are files such as JPEG or FLAC, on which zstd takes its time and saves nothing."""
    content = values.buffers()[2] if values.type == pa.binary() else None
    if content is None or content.size < 4 * _PROBES * _PROBE_BYTES:
        return False
    step = content.size // _PROBES
    probe = b"".join(content[at * step + step // 2 :][:_PROBE_BYTES] for at in range(_PROBES))
    return bool(pa.compress(probe, _CODEC).size > 0.97 * len(probe))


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
