"""What a built dataset's features say about the values in its samples."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from datasets import Array2D, Audio, ClassLabel, Value

from ..storage.columns import ARRAY_FEATURES, LIST_FEATURES

Column = tuple[str, ...]
"""A column's name, and within a column of dictionaries, those of the fields."""


@dataclass(frozen=True)
class ColumnType:
    """A None is what the features leave open, and so agrees with anything."""

    kind: str | None
    shape: tuple[int | None, ...] = ()
    """The lengths of the lists around a value, and of an array's axes."""
    dtype: str | None = None
    """Of an array alone. Other numbers are Python's by the time that they are in a sample."""
    rate: int | None = None
    classes: tuple[str, ...] | None = None

    def stacks_with(self, other: "ColumnType") -> bool:
        if self.kind is None or other.kind is None:
            return True
        ours, theirs = ((one.kind, one.dtype, one.rate, *one.shape) for one in (self, other))
        return len(ours) == len(theirs) and all(
            a is None or b is None or a == b for a, b in zip(ours, theirs, strict=True)
        )

    def __str__(self) -> str:
        shape = self.shape and f" of shape {' x '.join(str(size or 'any') for size in self.shape)}"
        return f"{self.dtype or self.kind}{f' at {self.rate:,} Hz' if self.rate else ''}{shape or ''}"


def column_types(stored: Mapping[str, Any], padded: Mapping[str, Any]) -> dict[Column, ColumnType]:
    features = dict(stored)
    # A sample has the padded array in place of its compact form.
    for name, compact in padded.items():
        frames, _ = features.pop(compact["frames"]), features.pop(compact["fill"])
        features[name] = Array2D((frames.shape[1], compact["length"]), frames.dtype)
    return dict(found for name, feature in features.items() for found in _types((name,), feature, ()))


def _types(
    column: Column, feature: Any, shape: tuple[int | None, ...]
) -> Iterator[tuple[Column, ColumnType]]:
    if isinstance(feature, LIST_FEATURES):
        length = getattr(feature, "length", -1)
        yield from _types(column, feature.feature, (*shape, None if length < 0 else length))
    elif isinstance(feature, dict):
        yield column, ColumnType("dictionaries", shape)
        for name, field in feature.items():
            yield from _types((*column, name), field, shape)
    elif isinstance(feature, ARRAY_FEATURES):
        yield column, ColumnType("numbers", (*shape, *feature.shape), feature.dtype)
    elif isinstance(feature, ClassLabel):
        yield column, ColumnType("numbers", shape, classes=tuple(map(str, feature.names)))
    elif isinstance(feature, Audio):
        yield column, ColumnType("audio", shape, rate=feature.sampling_rate)
    elif isinstance(feature, Value):
        yield column, ColumnType(_kind_of(feature.dtype), shape)
    else:
        yield column, ColumnType(type(feature).__name__.lower(), shape)


def _kind_of(dtype: str) -> str | None:
    if dtype.startswith(("int", "uint", "float", "bool")):
        return "numbers"
    if "string" in dtype:
        return "text"
    if "binary" in dtype:
        return "bytes"
    return None if dtype == "null" else dtype.partition("[")[0]
