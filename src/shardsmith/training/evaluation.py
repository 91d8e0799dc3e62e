"""Loaders of evaluation sets, in which all ranks together see each sample exactly once."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler

from .loader import collate, usable_options


class _Batches(DistributedSampler):  # type: ignore[type-arg,unused-ignore]
    """One rank's batches. Its type keeps Lightning from adding a sampler that repeats samples."""

    def __init__(self, dataset: Any, batch_size: int, rank: int, world_size: int) -> None:
        super().__init__(dataset, world_size, rank, shuffle=False)
        batches = even_steps(len(dataset), batch_size, world_size)
        self._batches = [batch.tolist() for batch in batches[rank::world_size]]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._batches)


def even_steps(length: int, batch_size: int, world_size: int) -> list[np.ndarray]:
    """Batches to deal out in turn. The last are smaller, so that no rank waits for another's extra step."""
    step = batch_size * world_size
    whole_steps, rest = divmod(length, step)
    if whole_steps and 0 < rest < world_size:
        whole_steps, rest = whole_steps - 1, rest + step
    positions, end = np.arange(length), whole_steps * step
    batches = list(positions[:end].reshape(-1, batch_size))
    if rest:
        batches += np.array_split(positions[end:], min(rest, math.ceil(rest / step) * world_size))
    return batches


def evaluation_loader(dataset: Any, batch_size: int, **options: Any) -> Any:
    ranks = (0, 1)
    if distributed.is_available() and distributed.is_initialized():
        ranks = distributed.get_rank(), distributed.get_world_size()
    options = {"collate_fn": collate, **usable_options(options)}
    loader = DataLoader(dataset, batch_size=None, sampler=_Batches(dataset, batch_size, *ranks), **options)
    loader.name, loader.kp_list = dataset.name, dataset.kp_list
    return loader
