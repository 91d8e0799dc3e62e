"""Converts between samples and Arrow columns, as the declared features say."""

import math
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

ARRAY_FEATURES = (datasets.Array2D, datasets.Array3D, datasets.Array4D, datasets.Array5D)
LIST_FEATURES = (datasets.List, datasets.LargeList)
MEDIA_FEATURES = (datasets.Audio, datasets.Image, datasets.Video)
_NUMBERS, _CONTAINERS = (int, float), (dict, list, tuple)

Sample = dict[str, Any]


def to_batch(samples: Sequence[Sample], features: datasets.Features) -> pa.RecordBatch:
    schema = features.arrow_schema
    columns = [
        _to_array([sample[name] for sample in samples], features[name], kind)
        for name, kind in zip(schema.names, schema.types, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def fixed_array_bytes(feature: Any) -> int:
    """The size of a value, if the feature is an array of one shape; else 0."""
    if not isinstance(feature, ARRAY_FEATURES) or None in feature.shape:
        return 0
    return int(math.prod(feature.shape) * np.dtype(feature.dtype).itemsize)


def approximate_bytes(value: Any) -> int:
    """About how much memory a sample, or a part of one, takes as Arrow."""
    if isinstance(value, _CONTAINERS):
        if not isinstance(value, dict) and (not value or isinstance(value[0], _NUMBERS)):
            return 4 * len(value) or 8
        size = 0
        for item in value.values() if isinstance(value, dict) else value:
            # Most values are plain text, and a call for each would double the time.
            size += len(item) if type(item) is str and item.isascii() else approximate_bytes(item)
        return size
    if isinstance(value, str):
        return len(value.encode(errors="surrogatepass"))
    if isinstance(value, bytes | bytearray):
        return len(value)
    return value.nbytes if isinstance(value, np.ndarray | memoryview) else 8


def as_array(value: Any, feature: Any) -> np.ndarray:
    """`value` in the feature's dtype. Unlike `datasets`, this refuses a wrong shape."""
    array = np.ascontiguousarray(value, dtype=feature.dtype)
    if not has_shape(array, feature):
        raise ValueError(f"an array has shape {array.shape}, and its feature {feature.shape}")
    return array


def has_shape(array: np.ndarray, feature: Any) -> bool:
    sizes = zip(array.shape, feature.shape, strict=False)
    return array.ndim == len(feature.shape) and all(wanted in (None, size) for size, wanted in sizes)


def array_column(joined: np.ndarray, starts: Any, mask: pa.Array | None = None) -> pa.Array:
    """The nested lists in which row `i` is `joined[starts[i] : starts[i + 1]]`, sharing `joined`'s memory."""
    nested = pa.array(joined.reshape(-1))
    for axis in range(joined.ndim - 1, 0, -1):
        offsets = np.arange(math.prod(joined.shape[:axis]) + 1) * joined.shape[axis]
        nested = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), nested)
    return pa.ListArray.from_arrays(pa.array(starts, pa.int32()), nested, mask=mask)


def value_at(column: pa.Array, position: int, feature: Any) -> Any:
    """One value of a column. An array is a read-only NumPy view of the column's memory."""
    if not column[position].is_valid:
        return None
    if isinstance(feature, ARRAY_FEATURES):
        values = column.storage.slice(position, 1).flatten()
        length = len(values)
        for _ in feature.shape[1:]:
            values = values.flatten()
        return values.to_numpy(zero_copy_only=False).reshape(length, *feature.shape[1:])
    if isinstance(feature, dict):
        return {name: value_at(column.field(name), position, part) for name, part in feature.items()}
    if isinstance(feature, LIST_FEATURES) and not isinstance(feature.feature, datasets.Value):
        items = column[position].values
        return [value_at(items, at, feature.feature) for at in range(len(items))]
    return column[position].as_py()


def detached(value: Any) -> Any:
    """A copy that a transform may change, and that keeps no block alive."""
    if isinstance(value, dict):
        return {name: detached(item) for name, item in value.items()}
    if isinstance(value, list):
        return value[:] if value and isinstance(value[0], int | float | str) else list(map(detached, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def _to_array(values: list[Any], feature: Any, arrow_type: pa.DataType) -> pa.Array:
    if _is_plain(feature):
        return pa.array(values, arrow_type)
    missing = [value is None for value in values]
    mask = pa.array(missing) if any(missing) else None
    if isinstance(feature, ARRAY_FEATURES):
        nothing = np.empty((0, *feature.shape[1:]), feature.dtype)
        arrays = [nothing if value is None else as_array(value, feature) for value in values]
        nested = array_column(np.concatenate([nothing, *arrays]), [0, *accumulate(map(len, arrays))], mask)
        return pa.ExtensionArray.from_storage(arrow_type, nested)
    if isinstance(feature, dict):
        parts = [
            _to_array([value and value.get(name) for value in values], feature[name], kind)
            for name, kind in ((field.name, field.type) for field in arrow_type)
        ]
        return pa.StructArray.from_arrays(parts, fields=list(arrow_type), mask=mask)
    if isinstance(feature, LIST_FEATURES):
        lists: list[Any] = [[] if value is None else value for value in values]
        items = _to_array(list(chain.from_iterable(lists)), feature.feature, arrow_type.value_type)
        offsets = pa.array([0, *accumulate(map(len, lists))], pa.int32())
        return pa.ListArray.from_arrays(offsets, items, mask=mask).cast(arrow_type)
    if isinstance(feature, MEDIA_FEATURES):
        values = [{"bytes": value, "path": None} if isinstance(value, bytes) else value for value in values]
    elif isinstance(feature, datasets.ClassLabel):
        values = [value if value is None else feature.encode_example(value) for value in values]
    return pa.array(values, arrow_type)


def _is_plain(feature: Any) -> bool:
    """Whether Arrow takes its values as they are. It refuses an array for a list of lists."""
    item = feature.feature if isinstance(feature, LIST_FEATURES) else feature
    return all(
        isinstance(one, datasets.Value) for one in (item.values() if isinstance(item, dict) else [item])
    )


def has_feature(feature: Any, kinds: Any) -> bool:
    """Whether it is one of `kinds`, or holds one at any depth."""
    return any(isinstance(leaf, kinds) for leaf in leaves_of(feature))


def leaves_of(feature: Any) -> list[Any]:
    """The features within its dictionaries and lists, or else itself."""
    if isinstance(feature, dict):
        return [leaf for part in feature.values() for leaf in leaves_of(part)]
    return leaves_of(feature.feature) if isinstance(feature, LIST_FEATURES) else [feature]


def type_name(feature: Any) -> str:
    if isinstance(feature, dict):
        return f"{{{', '.join(feature)}}}"
    if hasattr(feature, "shape"):
        return f"{feature.dtype} {' x '.join(str(size or 'any') for size in feature.shape)}"
    if hasattr(feature, "feature"):
        return f"list of {type_name(feature.feature)}"
    if hasattr(feature, "num_classes"):
        return f"one of {feature.num_classes:,} classes"
    return str(feature.dtype if type(feature).__name__ == "Value" else type(feature).__name__.lower())
