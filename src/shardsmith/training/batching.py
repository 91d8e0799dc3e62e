"""How the order's samples are grouped into batches.

Batches are numbered from the start of training, over all ranks, and the ranks take them in turn.
"""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .order import Draws, Order


class Batching(abc.ABC):
    filled: int
    """The batches that `epoch_size` samples fill."""
    per_step: int
    """The batches in a step, over all ranks."""
    mean_rows: int
    """Of a batch."""
    packs = False
    """Whether a batch's rows are meant to be one sequence."""

    @property
    def per_epoch(self) -> int:
        """The batches of an epoch, which is whole steps."""
        return max(1, self.filled // self.per_step) * self.per_step

    @abc.abstractmethod
    def draws(self, numbers: Sequence[int]) -> tuple[Draws, list[int]]:
        """What those batches hold, one after the other, and the size of each."""

    @abc.abstractmethod
    def settings(self) -> dict[str, Any]:
        """What must be the same for a saved state to mean the same batches."""

    def bookmark(self, number: int) -> dict[str, Any]:
        """What a state must keep, so that `restore` can find that batch at once."""
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        return None


class FixedBatches(Batching):
    def __init__(self, order: Order, size: int) -> None:
        self.order, self.mean_rows = order, size
        self.per_step = order.global_batch // size
        self.filled = order.steps * self.per_step

    def draws(self, numbers: Sequence[int]) -> tuple[Draws, list[int]]:
        size = self.mean_rows
        positions = np.add.outer(np.array(numbers, np.int64) * size, np.arange(size))
        return self.order.draws(positions.ravel()), [size] * len(numbers)

    def settings(self) -> dict[str, Any]:
        return {"global_batch": self.order.global_batch}
