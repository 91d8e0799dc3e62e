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


def packed(ids: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> dict[str, Any]:
    """The rows as one sequence, with the boundaries that keep them apart in a model of transformers."""
    lengths = list(map(len, ids))
    positions = np.concatenate([np.arange(length, dtype=np.int64) for length in lengths])
    boundaries = np.cumsum([0, *lengths], dtype=np.int32)
    batch = {
        "input_ids": np.concatenate(ids, dtype=np.int64)[None],
        # A row's first token would be predicted from the row before it.
        "labels": np.where(positions == 0, IGNORED_BY_LOSS, np.concatenate(labels, dtype=np.int64))[None],
        "position_ids": positions[None],
        # Flash attention reads the boundaries, and state-space and convolution layers read `seq_idx`.
        "cu_seq_lens_q": boundaries,
        "cu_seq_lens_k": boundaries,
        "seq_idx": np.repeat(np.arange(len(ids), dtype=np.int32), lengths)[None],
    }
    # sdpa and eager attention find the rows by their positions, but only if there is no mask and no cache.
    return tensors(batch) | {"max_length_q": max(lengths), "max_length_k": max(lengths), "use_cache": False}


def tensors(batch: Mapping[str, np.ndarray]) -> dict[str, Any]:
    import torch

    return {name: torch.from_numpy(array) for name, array in batch.items()}
