"""Parquet pages for large arrays of one shape, and for very large files.

pyarrow works out the nesting levels of a list column value by value, which for Whisper's 240,000 values a row
costs several times more than compressing them. Arrays of one shape all have the same levels, so here they are
encoded once, and a row's page is those bytes followed by the array's memory. Of a file, pyarrow would hold
five copies at once.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from io import BytesIO
from typing import Any

import numpy as np
import pyarrow as pa
from thrift.protocol.TCompactProtocol import writeVarint

from ..storage.columns import fixed_array_bytes
from . import thrift_tree as thrift
from .parquet_splicing import PAGE_LOCATIONS, Chunk, Metadata, Page
from .thrift_tree import I32, I64, STRUCT

# Below this a page for each row costs more than it saves.
_MIN_BYTES = 64 << 10
# Parquet's plain encoding of these is NumPy's little-endian memory.
_PLAIN_DTYPES = {"float16", "float32", "float64", "int32", "int64"}
_DATA_PAGE, _PLAIN, _RLE = 0, 0, 3


def suits(feature: Any) -> bool:
    return fixed_array_bytes(feature) >= _MIN_BYTES and feature.dtype in _PLAIN_DTYPES


def encode_chunk(arrays: Sequence[np.ndarray], placeholder: Chunk, codec: pa.Codec) -> Chunk:
    """The chunk of `arrays`. `placeholder` is the one that pyarrow wrote for nulls in their place."""
    levels = _levels(arrays[0].shape)
    page = np.empty(len(levels) + arrays[0].nbytes, np.uint8)
    page[: len(levels)] = np.frombuffer(levels, np.uint8)
    values = page[len(levels) :].view(arrays[0].dtype.newbyteorder("<"))

    def pages() -> Iterator[tuple[int, list[Any]]]:
        for array in arrays:
            values[:] = array.reshape(-1)
            yield len(page), [codec.compress(page)]

    return _chunk(pages(), len(values), placeholder)


def encode_files(contents: Sequence[bytes], placeholder: Chunk) -> Chunk:
    """The uncompressed chunk of a media column's `bytes`. `placeholder` is that of empty files."""
    # There are no lists, and so no repetition levels. The struct and its field each count one.
    definition = _with_length(_run(2, 1))
    pages = ([definition, len(content).to_bytes(4, "little"), content] for content in contents)
    return _chunk(((sum(map(len, page)), page) for page in pages), 1, placeholder)


def _chunk(pages: Iterable[tuple[int, list[Any]]], values: int, placeholder: Chunk) -> Chunk:
    """Each page is a row of so many `values`: its size before compression, and its pieces as stored."""
    pieces, locations, offset, uncompressed = [], [], 0, 0
    for row, (page_size, stored) in enumerate(pages):
        header = _page_header(values, page_size, stored_size := sum(map(len, stored)))
        size = len(header) + stored_size
        pieces += [header, *stored]
        locations.append({Page.OFFSET: (I64, offset), Page.SIZE: (I32, size), Page.FIRST_ROW: (I64, row)})
        offset += size
        uncompressed += len(header) + page_size

    metadata = {
        **{field: placeholder.metadata[field] for field in (Metadata.TYPE, Metadata.PATH, Metadata.CODEC)},
        Metadata.ENCODINGS: thrift.list_of(I32, [_PLAIN, _RLE]),
        Metadata.VALUES: (I64, values * len(locations)),
        Metadata.UNCOMPRESSED_SIZE: (I64, uncompressed),
        Metadata.SIZE: (I64, offset),
        Metadata.DATA_PAGE_OFFSET: (I64, 0),
    }
    return Chunk(b"".join(pieces), metadata, {PAGE_LOCATIONS: thrift.list_of(STRUCT, locations)})


def _page_header(values: int, uncompressed: int, compressed: int) -> bytes:
    # DataPageHeader: the count, then the encodings of values, definition levels and repetition levels.
    data_page = {1: (I32, values), 2: (I32, _PLAIN), 3: (I32, _RLE), 4: (I32, _RLE)}
    return thrift.dumps(
        {1: (I32, _DATA_PAGE), 2: (I32, uncompressed), 3: (I32, compressed), 5: (STRUCT, data_page)}
    )


@cache
def _levels(shape: tuple[int, ...]) -> bytes:
    """The repetition and definition levels of one row, run-length encoded."""
    # A value's repetition level is the depth of the list that it continues; a row's first value has 0.
    after_first = _run(len(shape), shape[-1] - 1)
    for depth in range(len(shape) - 1, 0, -1):
        after_first += (_run(depth, 1) + after_first) * (shape[depth - 1] - 1)
    repetition = _run(0, 1) + after_first
    # Every value is present: each nullable list counts two, and the nullable value one.
    definition = _run(2 * len(shape) + 1, math.prod(shape))
    return _with_length(repetition) + _with_length(definition)


def _with_length(levels: bytes) -> bytes:
    return len(levels).to_bytes(4, "little") + levels


def _run(level: int, count: int) -> bytes:
    if not count:
        return b""
    writeVarint(header := BytesIO(), count << 1)
    return header.getvalue() + bytes([level])
