"""What a loader makes of a batch's samples when it is given no `collate_fn`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from ..errors import UsageError
from .batching import Batching
from .padding import packed

_PACKING_COLLATOR = "ChatCollator(processor, padding_free=True)"


def check_collator(collator: Any, batching: Batching) -> None:
    """One that pads would make a batch many times its budget."""
    if batching.packs and not getattr(collator, "padding_free", True):
        raise UsageError(f"With pack=True the collator must not pad. Use {_PACKING_COLLATOR}.")


def collate_packed(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """One sequence of all rows' tokens, and their other fields as `collate` gives them."""
    if any(len(row.get(media) or ()) for row in rows for media in ("images", "videos")):
        raise UsageError(f"To pack rows with images or videos, pass collate_fn={_PACKING_COLLATOR}.")
    tokens = ("input_ids", "labels")
    if not all(name in row for row in rows for name in tokens):
        raise UsageError("Packing takes input_ids and labels. Build with --model, or pass a collate_fn.")
    others = collate([{name: row[name] for name in row if name not in tokens} for row in rows])
    return {**others, **packed(*([np.asarray(row[name], np.int64) for row in rows] for name in tokens))}


def collate(values: Sequence[Any]) -> Any:
    """Stacks numbers and arrays of one shape, field by field. Anything else becomes a list.

    Sources need not have the same fields: a sample that lacks one gives None.
    """
    if all(isinstance(value, Mapping) for value in values):
        names = dict.fromkeys(name for value in values for name in value)
        return {name: collate([value.get(name) for value in values]) for name in names}
    if all(isinstance(value, tuple) for value in values) and len(set(map(len, values))) == 1:
        columns = [collate(column) for column in zip(*values, strict=True)]
        return values[0]._make(columns) if hasattr(values[0], "_make") else columns
    if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
        numbers = np.array(values)
        return torch.from_numpy(numbers) if numbers.dtype.kind in "biufc" else list(values)
    if all(map(_is_numeric_array, values)) and len({(value.shape, value.dtype) for value in values}) == 1:
        # Torch takes no flipped view, and warns of a read-only one.
        is_numpy = isinstance(values[0], np.ndarray)
        return default_collate(
            [np.require(value, requirements=("C", "W")) for value in values] if is_numpy else values
        )
    return list(values)


def _is_numeric_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biufc" and value.dtype.isnative
    return isinstance(value, torch.Tensor)
