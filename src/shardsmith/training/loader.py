"""PyTorch loaders for a mix and for evaluation sets. It is imported on first use, so `Mix` needs no torch."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, default_collate, get_worker_info

from ..errors import UsageError, logger, suggest
from .checkpoint import Cursor, whole_number
from .feed import Feed
from .order import Order

_WORKER_OPTIONS = ("multiprocessing_context", "persistent_workers", "prefetch_factor", "timeout")
_OPTIONS = (*_WORKER_OPTIONS, "collate_fn", "num_workers", "pin_memory", "worker_init_fn")


class MixLoader(DataLoader):
    """Its dataset is indexed by step. Each worker makes whole batches, and they take the steps in turn."""

    def __init__(
        self, feed: Feed, batch_size: int, rank: int | None, world_size: int | None, options: dict[str, Any]
    ) -> None:
        for name in options.keys() - set(_OPTIONS):
            raise UsageError(f"A mix's loader has no option {name}. {suggest(name, _OPTIONS)}")
        batch_size = whole_number("batch_size", batch_size, 1)
        rank, world_size = _rank_and_world_size(rank, world_size)
        global_batch = batch_size * world_size
        self._cursor = Cursor(feed, global_batch)
        if self._cursor.steps * global_batch < len(feed.stores):
            raise UsageError(
                f"epoch_size counts the samples of all ranks, and {feed.epoch_size:,} is too few for batches "
                f"of {batch_size:,} on {world_size:,}. Raise it, or lower batch_size."
            )
        order = feed.order(global_batch)
        slots = range(rank * batch_size, (rank + 1) * batch_size)
        for source in order.unseen_sources(slots):
            logger.warning(
                "An epoch draws too little of %s for rank %s to get any. Raise its weight or epoch_size.",
                feed.names[source],
                rank,
            )
        options["num_workers"] = whole_number("num_workers", options["num_workers"], 0)
        super().__init__(
            _Batches(feed, order, slots, options.pop("collate_fn") or collate),
            batch_size=None,
            sampler=_Steps(self._cursor, rank, world_size),
            collate_fn=_identity,
            # Or each iteration would draw from the training loop's generator, and a resumed run would differ.
            generator=torch.Generator(),
            **_usable_options(options),
        )

    def __iter__(self) -> Iterator[Any]:
        self._cursor.begin()
        yield from self._cursor.counted(super().__iter__())

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, or to the state that was loaded within it."""
        self._cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Small JSON, the same on every rank."""
        return self._cursor.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iteration gives the rest of that state's epoch."""
        self._cursor.load_state_dict(state)


class _Steps(DistributedSampler):
    """Trainers leave a sampler of this type in place, and tell it the epoch."""

    def __init__(self, cursor: Cursor, rank: int, world_size: int) -> None:
        super().__init__(range(cursor.steps * world_size), world_size, rank)
        self._cursor = cursor

    def __iter__(self) -> Iterator[int]:
        return iter(self._cursor.remaining())

    def set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(epoch)


class _Batches:
    def __init__(self, feed: Feed, order: Order, slots: range, collate: Callable[[list[Any]], Any]) -> None:
        self._feed, self._order, self._slots, self._collate = feed, order, slots, collate
        self._coming = range(0)
        self._batches: Iterator[Any] | None = None

    def __len__(self) -> int:
        """Training code takes `len(loader.dataset)` for the samples of all ranks in an epoch."""
        return self._order.steps * self._order.global_batch

    def __getitem__(self, step: int) -> Any:
        """Any step can be asked for. The expected one is quick, because its reading was planned."""
        coming, self._coming = self._coming, range(0)
        if self._batches is None or step not in coming[:1]:
            stride = worker.num_workers if (worker := get_worker_info()) else 1
            coming = range(step, (step // self._order.steps + 1) * self._order.steps, stride)
            self._batches = self._feed.batches(self._order, coming, self._slots, self._collate)
        batch = next(self._batches)
        self._coming = coming[1:]
        if not self._coming:
            self._batches = None
        return batch

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_batches": None}


def evaluation_loader(dataset: Any, batch_size: int, **options: Any) -> Any:
    """All ranks together see each sample exactly once."""
    rank, world_size = _rank_and_world_size(None, None) if _is_distributed() else (0, 1)
    batches = even_steps(len(dataset), batch_size, world_size)[rank::world_size]
    sampler = _OwnBatches(batches, num_replicas=1, rank=0, shuffle=False)
    options = {"collate_fn": collate, **_usable_options(options)}
    loader = DataLoader(dataset, batch_size=None, sampler=sampler, **options)
    loader.name, loader.kp_list = dataset.name, dataset.kp_list
    return loader


class _OwnBatches(DistributedSampler):
    """One rank's batches, as given. Its type keeps Lightning from adding a sampler that repeats samples."""

    def __iter__(self) -> Iterator[Any]:
        return (batch.tolist() for batch in self.dataset)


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


def _usable_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Without workers, DataLoader refuses their options. To debug, `num_workers=0` must be enough."""
    unused = () if options.get("num_workers") else _WORKER_OPTIONS
    return {name: value for name, value in options.items() if name not in unused}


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


def _identity(batch: Any) -> Any:
    return batch


def _is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def _rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if _is_distributed():
        world_size = torch.distributed.get_world_size() if world_size is None else world_size
        rank = torch.distributed.get_rank() if rank is None and world_size != 1 else rank
    elif (world_size is None and os.environ.get("WORLD_SIZE", "1") != "1") or (
        rank is None and (world_size or 1) != 1
    ):
        raise UsageError(
            "This is one of several ranks, but torch.distributed is not set up, so all would get the same "
            "batches. Make the loader after init_process_group, or pass rank and world_size."
        )
    world_size = whole_number("world_size", 1 if world_size is None else world_size, 1)
    if (rank := whole_number("rank", rank or 0, 0)) >= world_size:
        raise UsageError(f"There is no rank {rank} in a world of {world_size}. Pass world_size too.")
    return rank, world_size
