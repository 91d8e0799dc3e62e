"""Parquet with zstd and a page index."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features

from ..storage.columns import MEDIA_FEATURES, Sample, to_batch
from ..storage.open_files import RangeFile
from .base import Create, Format, ShardReader, Spans
from .parquet_arrays import encode_arrays, large_arrays, layout_of
from .parquet_blocks import RowGroupReader
from .parquet_files import encode_files
from .parquet_pages import CODEC
from .parquet_rows import RowReader
from .parquet_splicing import Chunk, RowGroup, splice, take_row_group, write_file
from .parquet_trials import Neighbours, is_compressed
from .receipts import DATA

_NO_CODEC = "none"
# Finding a text column's minimum and maximum copies each several times, and pyarrow then drops a long one.
_MAX_STATISTICS_BYTES = 16 << 20
_MIN_FILE_BYTES, _LARGE_FILE_BYTES = 16 << 10, 16 << 20


class _Bulky(NamedTuple):
    """How a block's arrays or files are stored."""

    values: list[Any]
    """What pyarrow gets."""
    codec: str
    encode: Callable[[Chunk], Chunk] | None = None
    """If we write the pages: makes the true chunk of the one that pyarrow wrote for empty `values`."""


class ParquetFormat(Format):
    extension = ".parquet"
    compresses = True

    @cached_property
    def _empty_file(self) -> pa.Buffer:
        return write_file(self.features.arrow_schema, None, CODEC, [])

    @cached_property
    def _chunk_paths(self) -> list[str]:
        return [chunk.path for chunk in pq.read_metadata(pa.BufferReader(self._empty_file)).schema]

    def encode(self, samples: Sequence[Sample]) -> RowGroup:
        bulky = {
            name: column
            for name, feature in self.features.items()
            if (column := _bulky(samples, name, feature))
        }
        for name, column in bulky.items():
            samples = [{**sample, name: value} for sample, value in zip(samples, column.values, strict=True)]
        batch = to_batch(samples, self.features)
        # Each leaf of a column is a chunk in the file. A bulky column's only text is a file's path.
        leaves = [
            (leaf, None if leaf.type == pa.string() else bulky.get(name))
            for name in self.features
            for leaf in _leaves(batch[name])
        ]
        codecs = {
            path: own.codec if own else _codec(leaf)
            for path, (leaf, own) in zip(self._chunk_paths, leaves, strict=True)
        }
        scalars = [name for name in self.features if _gets_statistics(batch[name])]
        group = take_row_group(write_file(batch.schema, batch, codecs, scalars))
        for at, (_, own) in enumerate(leaves):
            if own and own.encode:
                group.chunks[at] = own.encode(group.chunks[at])
        return group

    def write(self, blocks: Iterable[RowGroup], create: Create, estimates: np.ndarray) -> Spans:
        return splice(blocks, create(DATA), self._empty_file)

    def reader(self, files: Mapping[str, RangeFile], selected: Features) -> ShardReader:
        # A row takes several reads, and each would be a request.
        return (RowGroupReader if files[DATA].is_remote else RowReader)(files[DATA], selected)


def _gets_statistics(column: pa.Array) -> bool:
    """Statistics cost time on arrays and media, and nobody filters by those."""
    is_scalar = pa.types.is_primitive(column.type) or pa.types.is_string(column.type)
    return bool(is_scalar and column.nbytes < _MAX_STATISTICS_BYTES)


def _bulky(samples: Sequence[Sample], name: str, feature: Any) -> _Bulky | None:
    if isinstance(feature, MEDIA_FEATURES):
        return _bulky_files([sample[name] for sample in samples])
    if (layout := layout_of(feature)) is None:
        return None
    arrays = large_arrays([sample[name] for sample in samples], feature, layout)
    if not arrays:
        return None
    if layout.length is None and not Neighbours(arrays).can_be_compressed_singly():
        return None
    return _Bulky([None] * len(samples), CODEC, partial(encode_arrays, arrays, layout))


def _bulky_files(media: list[Any]) -> _Bulky | None:
    media = [{"bytes": value, "path": None} if isinstance(value, bytes) else value for value in media]
    contents: list[Any] = [value.get("bytes") if isinstance(value, dict) else None for value in media]
    if not all(isinstance(content, bytes) for content in contents):
        return None
    if sum(sizes := list(map(len, contents))) < _MIN_FILE_BYTES * len(contents):
        return None
    emptied = [{**value, "bytes": b""} for value in media]
    if not is_compressed(contents) and not (neighbours := Neighbours(contents)).can_stay_as_they_are():
        if not neighbours.can_be_compressed_singly():
            return None
        return _Bulky(emptied, CODEC, partial(encode_files, contents, pa.Codec(CODEC)))
    if max(sizes) >= _LARGE_FILE_BYTES:
        # pyarrow would hold five copies at once.
        return _Bulky(emptied, _NO_CODEC, partial(encode_files, contents, None))
    return _Bulky(media, _NO_CODEC)


def _codec(leaf: pa.Array) -> str:
    return _NO_CODEC if leaf.type == pa.binary() and is_compressed([leaf.buffers()[2] or b""]) else CODEC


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
