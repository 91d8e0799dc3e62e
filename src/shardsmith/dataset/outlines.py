"""A block's rows as a listing wants them: every small value, and only the size of each file or array."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Features, List, Value

from ..formats.base import Block
from ..formats.parquet_blocks import RowGroupReader
from ..formats.parquet_files import route_to_files
from ..formats.parquet_footer import ChunkPlace
from ..limits import current_limits
from ..storage.columns import (
    ARRAY_FEATURES,
    LIST_FEATURES,
    MEDIA_FEATURES,
    fixed_array_bytes,
    has_feature,
    leaves_of,
    value_at,
)

Route = tuple[str | int, ...]
"""The way to a value within a row: its column, and then field names and places in lists."""
Refer = Callable[[int, Route, Any, int, str | None], Any]
"""Makes what stands for a bulky value, given its row in the block, route, feature, size and file name."""

# An array up to this size is an annotation, such as keypoints, which processors take as numbers.
_SMALL_ARRAY_BYTES = 4096
_BINARY = (Value("binary"), Value("large_binary"))
# What transformers calls a clip's samples. As lengths differ, they are a list and no array.
_WAVEFORM = "input_values", List(Value("float32"))


class Outline:
    """`columns` may lack the values, or the files' bytes, of those in `skipped`, which has their sizes."""

    def __init__(self, rows: int, columns: dict[str, pa.Array], skipped: dict[str, int]) -> None:
        self._rows, self._columns, self._skipped = rows, columns, skipped

    @classmethod
    def of_batch(cls, batch: pa.RecordBatch, skipped: dict[str, int] | None = None) -> "Outline":
        return cls(len(batch), dict(zip(batch.schema.names, batch.columns, strict=True)), skipped or {})

    def values(self, name: str, feature: Any, refer: Refer) -> list[Any]:
        """A column's, with what `refer` makes of each bulky one."""
        if name not in self._columns:
            size = self._skipped[name] // self._rows
            return [refer(row, (name,), feature, size, None) for row in range(self._rows)]
        column = self._columns[name]
        if (name, feature) == _WAVEFORM:
            lengths = enumerate(column.value_lengths().to_pylist())
            return [refer(row, (name,), feature, 4 * (length or 0), None) for row, length in lengths]
        if not has_feature(feature, ARRAY_FEATURES):
            values = list(column.to_pylist())
        else:
            values = [value_at(column, row, feature) for row in range(self._rows)]
        if not any(map(_is_bulky, leaves_of(feature))):
            return values
        share = 0
        if name in self._skipped:
            files: list[Route] = []
            _mapped(values, List(feature), (), lambda route, *_: files.append(route))
            share = self._skipped[name] // max(1, len(files))

        def referred(row: int, route: Route, value: Any, leaf: Any) -> Any:
            if isinstance(value, np.ndarray):
                return refer(row, route, leaf, value.nbytes, None)
            if isinstance(value, bytes):
                return value and refer(row, route, leaf, len(value), None)
            size = len(value["bytes"] or b"") if "bytes" in value else share
            return refer(row, route, leaf, size, value["path"])

        return [_mapped(value, feature, (name,), partial(referred, row)) for row, value in enumerate(values)]


class ParquetOutlines:
    """Parquet keeps each leaf of a column apart, so the bulky ones need not be fetched or unpacked."""

    def __init__(self, reader: RowGroupReader, features: Features) -> None:
        self._reader, self._features = reader, features

    def block(self, block: Block) -> Outline:
        wanted, skipped = [], defaultdict[str, int](int)
        for leaf, path in enumerate(self._reader.paths):
            if self._can_skip(path, chunk := self._reader.chunk(block, leaf), block.rows):
                # A file is as large as it is stored. An array is expected to compress again as it did.
                skipped[path[0]] += chunk.size if path[-1] == "bytes" else chunk.stored_size
            else:
                wanted.append(leaf)
        return Outline.of_batch(self._reader.decode(block, wanted), dict(skipped))

    def _can_skip(self, path: list[str], chunk: ChunkPlace, rows: int) -> bool:
        # A value's size is then its share of the chunk's, which must not get a small one rejected.
        if chunk.size > current_limits().max_record_bytes:
            return False
        name, *steps = path
        if (name, feature := self._features[name]) == _WAVEFORM:
            return True
        if isinstance(feature, ARRAY_FEATURES):
            # A missing array counts as one value, so it leaves a remainder.
            width = math.prod(size for size in feature.shape if size is not None)
            return _is_bulky(feature) and rows < width and chunk.values % width == 0
        return route_to_files(steps, feature) is not None


def _is_bulky(leaf: Any) -> bool:
    if isinstance(leaf, ARRAY_FEATURES):
        return not 0 < fixed_array_bytes(leaf) <= _SMALL_ARRAY_BYTES
    return isinstance(leaf, MEDIA_FEATURES) or leaf in _BINARY


def _mapped(value: Any, feature: Any, route: Route, function: Callable[[Route, Any, Any], Any]) -> Any:
    """`value` with `function` applied to its bulky parts."""
    if value is None:
        return None
    if isinstance(feature, dict):
        return {name: _mapped(value[name], part, (*route, name), function) for name, part in feature.items()}
    if isinstance(feature, LIST_FEATURES):
        return [_mapped(item, feature.feature, (*route, at), function) for at, item in enumerate(value)]
    return function(route, value, feature) if _is_bulky(feature) else value
