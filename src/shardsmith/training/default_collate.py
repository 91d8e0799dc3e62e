"""What a loader makes of a batch's samples when it is given no `collate_fn`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate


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
