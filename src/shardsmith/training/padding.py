"""What the collators share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

IGNORED_BY_LOSS = -100


def padded(arrays: Sequence[np.ndarray], fill: float) -> np.ndarray:
    """At the end of their first axis."""
    batch = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), fill, arrays[0].dtype)
    for place, array in zip(batch, arrays, strict=True):
        place[: len(array)] = array
    return batch


def tensors(batch: Mapping[str, np.ndarray]) -> dict[str, Any]:
    import torch

    return {name: torch.from_numpy(array) for name, array in batch.items()}
