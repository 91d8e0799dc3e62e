"""Parquet with zstd and a page index."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..storage.columns import MEDIA_FEATURES, Sample, as_array, to_batch
from ..storage.open_files import RangeFile
from . import parquet_arrays
from .base import Create, Format, ShardReader, Spans
from .parquet_blocks import RowGroupReader
from .parquet_splicing import RowGroup, splice, take_row_group, write_file
from .receipts import DATA

_CODEC = "zstd"
# This removes padding, which is nearly all that floats give. Higher levels save little more, and slowly.
_ARRAY_LEVEL = -20
# Finding a text column's minimum and maximum copies each several times, and pyarrow then drops a long one.
_MAX_STATISTICS_BYTES = 16 << 20
_LARGE_FILE_BYTES = 16 << 20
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
        files = {
            name: [sample[name]["bytes"] for sample in samples]
            for name, feature in self.features.items()
            if isinstance(feature, MEDIA_FEATURES) and _has_large_file([sample[name] for sample in samples])
        }
        for name in files:
            rest = [{**sample, name: {**sample[name], "bytes": b""}} for sample in rest]
        batch = to_batch(rest, self.features)
        # Each leaf of a column is a chunk in the file.
        leaves = [(name, leaf) for name in self.features for leaf in _leaves(batch[name])]
        codecs = {
            path: "none"
            if leaf.type == pa.binary() and (name in files or _is_compressed(leaf.buffers()[2]))
            else _CODEC
            for path, (name, leaf) in zip(self._chunk_paths, leaves, strict=True)
        }
        scalars = [name for name in self.features if _gets_statistics(batch[name])]
        group = take_row_group(write_file(batch.schema, batch, codecs, scalars))
        for at, (name, leaf) in enumerate(leaves):
            if name in arrays:
                codec = pa.Codec(_CODEC, _ARRAY_LEVEL)
                group.chunks[at] = parquet_arrays.encode_chunk(arrays[name], group.chunks[at], codec)
            elif name in files and leaf.type == pa.binary():
                group.chunks[at] = parquet_arrays.encode_files(files[name], group.chunks[at])
        return group

    def write(self, blocks: Iterable[RowGroup], create: Create, estimates: np.ndarray) -> Spans:
        return splice(blocks, create(DATA), self._empty_file)

    def reader(self, files: Mapping[str, RangeFile]) -> ShardReader:
        return RowGroupReader(files[DATA], self.features)


def _gets_statistics(column: pa.Array) -> bool:
    """Statistics cost time on arrays and media, and nobody filters by those."""
    is_scalar = pa.types.is_primitive(column.type) or pa.types.is_string(column.type)
    return bool(is_scalar and column.nbytes < _MAX_STATISTICS_BYTES)


def _has_large_file(media: list[Any]) -> bool:
    """Whether all are files, and the largest is very large and compressed."""
    contents = [value.get("bytes") if isinstance(value, dict) else None for value in media]
    if not all(isinstance(content, bytes) for content in contents):
        return False
    largest = pa.py_buffer(max(filter(None, contents), key=len, default=b""))
    return largest.size >= _LARGE_FILE_BYTES and _is_compressed(largest)


def _is_compressed(content: pa.Buffer | None) -> bool:
    """Whether these are files such as JPEG or FLAC, on which zstd takes its time and saves nothing."""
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
