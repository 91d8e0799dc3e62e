"""Large arrays in Parquet, with a page for each row.

pyarrow works out the nesting levels of a list column value by value, which for Whisper's 240,000 values a row
costs several times more than compressing them. An array's levels follow from its shape, so here a row's page
is those bytes followed by the array's memory, and it is read back as that.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from datasets import Value

from ..storage.columns import ARRAY_FEATURES, LIST_FEATURES, Sample, as_array
from ..storage.open_files import RangeFile
from .parquet_pages import (
    CODEC,
    PAGE_BYTES,
    NewPage,
    Page,
    UnknownLayout,
    are_rows,
    chunk_of,
    run,
    unpack,
    with_length,
)
from .parquet_splicing import Chunk

# Below these a page for each row costs more than it saves.
# Stored shards are read by the first, so it must not be lowered.
_MIN_BYTES, _MIN_VARYING_BYTES = 64 << 10, 16 << 10
# The first removes padding, which is nearly all that floats give. Higher levels save little more, and slowly.
# Arrays of varying length have no padding, and get pyarrow's own level.
_LEVEL, _VARYING_LEVEL = -20, 1
# Parquet's plain encoding of these is NumPy's little-endian memory.
_PLAIN_DTYPES = {"float16", "float32", "float64", "int32", "int64"}
_FLOATS = Value("float32"), Value("float64")


class Layout(NamedTuple):
    dtype: np.dtype
    length: int | None
    """Of the first axis, unless it varies."""
    inner: tuple[int, ...]
    """The other axes. A list has none."""


def layout_of(feature: Any) -> Layout | None:
    """For a feature that can have such pages."""
    if isinstance(feature, ARRAY_FEATURES) and feature.dtype in _PLAIN_DTYPES:
        return Layout(np.dtype(feature.dtype).newbyteorder("<"), feature.shape[0], tuple(feature.shape[1:]))
    if (
        isinstance(feature, LIST_FEATURES)
        and feature.feature in _FLOATS
        and getattr(feature, "length", -1) < 0
    ):
        return Layout(np.dtype(feature.feature.dtype).newbyteorder("<"), None, ())
    return None


def large_arrays(values: Sequence[Any], feature: Any, layout: Layout) -> list[np.ndarray] | None:
    """A block's values, if each is worth a page and none is missing or empty."""
    step = math.prod(layout.inner) * layout.dtype.itemsize
    if layout.length is not None:
        if layout.length * step < _MIN_BYTES or any(value is None for value in values):
            return None
    else:
        lengths = [len(value) if isinstance(value, list) or np.ndim(value) else 0 for value in values]
        # Rows of integers, such as tokens, compress far better together.
        if (
            layout.dtype.kind != "f"
            or not all(lengths)
            or sum(lengths) * step < _MIN_VARYING_BYTES * len(values)
        ):
            return None
    if layout.inner:
        return [as_array(value, feature) for value in values]
    lists = pa.array(values, pa.large_list(feature.feature.pa_type))
    return None if lists.values.null_count else [one.values.to_numpy() for one in lists]


def encode_arrays(arrays: Sequence[np.ndarray], layout: Layout, placeholder: Chunk) -> Chunk:
    codec = pa.Codec(CODEC, _VARYING_LEVEL if layout.length is None else _LEVEL)
    largest = max(arrays, key=len)
    memory = np.empty(len(_levels(largest.shape)) + largest.nbytes, np.uint8)

    def pages() -> Iterator[NewPage]:
        for array in arrays:
            levels = _levels(array.shape)
            page = memory[: len(levels) + array.nbytes]
            page[: len(levels)] = np.frombuffer(levels, np.uint8)
            page[len(levels) :].view(layout.dtype)[:] = array.reshape(-1)
            yield NewPage(array.size, len(page), [codec.compress(page)])

    return chunk_of(pages(), placeholder)


class ArrayPages:
    """Reads the rows of what `encode_arrays` wrote. For any other chunk it raises UnknownLayout."""

    def __init__(self, file: RangeFile, pages: list[Page], rows: int, name: str, layout: Layout) -> None:
        self._file, self._pages, self._name, self._layout = file, pages, name, layout
        self.nbytes = PAGE_BYTES * len(pages)
        if not are_rows(pages, rows):
            raise UnknownLayout
        # pyarrow too may give each row a page, but it encodes their levels otherwise. It never gets large
        # arrays of one shape, unless one is missing.
        count = (layout.length or 0) * math.prod(layout.inner)
        is_ours = count * layout.dtype.itemsize >= _MIN_BYTES and all(page.values == count for page in pages)
        if not is_ours and self._array(max(pages, key=lambda page: page.values)) is None:
            raise UnknownLayout

    def fill(self, row: Sample, at: int) -> None:
        if (array := self._array(self._pages[at])) is None:
            raise ValueError(f"a page of {self._name} does not hold one row")
        # Behind the levels the values may not be aligned.
        row[self._name] = (
            np.require(array, requirements=["ALIGNED", "WRITEABLE"]) if self._layout.inner else array.tolist()
        )

    def _array(self, page: Page) -> np.ndarray | None:
        dtype, length, inner = self._layout
        shape = length or page.values // math.prod(inner), *inner
        if math.prod(shape) != page.values or (start := page.size - page.values * dtype.itemsize) < 0:
            return None
        content = unpack(self._file, page)
        return (
            np.frombuffer(content[start:], dtype).reshape(shape)
            if bytes(content[:start]) == _levels(shape)
            else None
        )


@lru_cache(64)
def _levels(shape: tuple[int, ...]) -> bytes:
    """The repetition and definition levels of one row, run-length encoded."""
    # A value's repetition level is the depth of the list that it continues; a row's first value has 0.
    after_first = run(len(shape), shape[-1] - 1)
    for depth in range(len(shape) - 1, 0, -1):
        after_first += (run(depth, 1) + after_first) * (shape[depth - 1] - 1)
    repetition = run(0, 1) + after_first
    # Every value is present: each nullable list counts two, and the nullable value one.
    definition = run(2 * len(shape) + 1, math.prod(shape))
    return with_length(repetition) + with_length(definition)
