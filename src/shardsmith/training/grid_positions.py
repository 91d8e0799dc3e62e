"""Qwen-VL's rotary positions: a time, a height and a width for each token.

The model computes them itself for a padded batch, but would count on from row to row in a packed one.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np


def cells(grid: Sequence[int], merge_size: int, interval: float = 1) -> np.ndarray:
    """The positions of an image's or video's tokens, from 0. `interval` is the step from frame to frame."""
    frames, height, width = grid
    positions = np.indices((frames, height // merge_size, width // merge_size)).reshape(3, -1)
    # In the model's precision, so that they round down alike.
    positions[0] = positions[0].astype(np.float32) * np.float32(interval)
    return positions


def grid_positions(ids: np.ndarray, media: Mapping[int, Iterator[np.ndarray]]) -> np.ndarray:
    """Of one row, with shape (3, length). `media` gives the `cells` for each run of a placeholder's id."""
    runs, start = [], 0
    for placeholder, run in groupby(ids.tolist(), lambda token: token if token in media else None):
        offsets = (
            np.tile(np.arange(len(list(run))), (3, 1)) if placeholder is None else next(media[placeholder])
        )
        runs.append(start + offsets)
        start += offsets.max() + 1
    return np.concatenate(runs, axis=1)
