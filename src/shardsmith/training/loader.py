"""PyTorch loaders for a mix and for evaluation sets. It is imported on first use, so `Mix` needs no torch."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, get_worker_info

from ..errors import UsageError, suggest
from ..workers.starting import loader_start_method
from .batching import Batching
from .checkpoint import Cursor, whole_number
from .default_collate import collate
from .feed import Feed

_WORKER_OPTIONS = ("multiprocessing_context", "persistent_workers", "prefetch_factor", "timeout")
_OPTIONS = (*_WORKER_OPTIONS, "collate_fn", "num_workers", "pin_memory", "worker_init_fn")


class MixLoader(DataLoader):
    """Its dataset is indexed by turn. Each worker makes whole batches, and they take them in rotation."""

    def __init__(
        self, feed: Feed, batching: Batching, rank: int, ranks: int, options: dict[str, Any]
    ) -> None:
        for name in options.keys() - set(_OPTIONS):
            raise UsageError(f"A mix's loader has no option {name}. {suggest(name, _OPTIONS)}")
        options["num_workers"] = whole_number("num_workers", options["num_workers"], 0)
        check_collator(collate_fn := options.pop("collate_fn"), batching)
        self._cursor = Cursor(feed, batching, ranks)
        super().__init__(
            _Batches(BatchReader(feed, batching, ranks, collate_fn or collate), rank),
            batch_size=None,
            sampler=_Turns(self._cursor, rank, ranks),
            collate_fn=_identity,
            # Or each iteration would draw from the training loop's generator, and a resumed run would differ.
            generator=torch.Generator(),
            **_usable_options(options),
        )
        avoid_fatal_fork(self)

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


class _Turns(DistributedSampler):
    """Trainers leave a sampler of this type in place, and tell it the epoch."""

    def __init__(self, cursor: Cursor, rank: int, world_size: int) -> None:
        super().__init__(range(cursor.turns * world_size), world_size, rank)
        self._cursor = cursor

    def __iter__(self) -> Iterator[int]:
        return iter(self._cursor.remaining())

    def set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(epoch)


class _Batches:
    def __init__(self, reader: "BatchReader", rank: int) -> None:
        self._reader, self._rank = reader, rank

    def __len__(self) -> int:
        """Training code takes `len(loader.dataset)` for the samples of all ranks in an epoch."""
        return self._reader.batching.per_epoch * self._reader.batching.mean_rows

    def __getitem__(self, turn: int) -> Any:
        return self._reader.batch(turn * self._reader.ranks + self._rank)


class BatchReader:
    """Gives any batch by its number. The expected one is quick, because its reading was planned."""

    def __init__(
        self, feed: Feed, batching: Batching, ranks: int, collate: Callable[[list[Any]], Any] | None = None
    ) -> None:
        self._feed, self.batching, self.ranks, self._collate = feed, batching, ranks, collate
        self._coming = range(0)
        self._batches: Iterator[Any] | None = None

    def batch(self, number: int) -> Any:
        coming, self._coming = self._coming, range(0)
        if self._batches is None or number not in coming[:1]:
            stride = self.ranks * (worker.num_workers if (worker := get_worker_info()) else 1)
            per_epoch = self.batching.per_epoch
            coming = range(number, (number // per_epoch + 1) * per_epoch, stride)
            self._batches = self._feed.batches(self.batching, coming, self._collate)
        batch = next(self._batches)
        self._coming = coming[1:]
        if not self._coming:
            self._batches = None
        return batch

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_batches": None}


def check_collator(collator: Any, batching: Batching) -> None:
    """Only the model's processor knows how its rows are kept apart, so there is no default."""
    module, kind = getattr(collator, "__module__", None) or "", type(collator).__name__
    pads = module.startswith("transformers.") and kind != "DataCollatorWithFlattening"
    if batching.packs and (collator is None or not getattr(collator, "padding_free", not pads)):
        raise UsageError(
            "With pack=True, the collator must be like ChatCollator(processor, padding_free=True)."
        )


def evaluation_loader(dataset: Any, batch_size: int, **options: Any) -> Any:
    """All ranks together see each sample exactly once."""
    rank, world_size = rank_and_world_size(None, None) if _is_distributed() else (0, 1)
    batches = even_steps(len(dataset), batch_size, world_size)[rank::world_size]
    sampler = _OwnBatches(batches, num_replicas=1, rank=0, shuffle=False)
    options = {"collate_fn": collate, **_usable_options(options)}
    loader = DataLoader(dataset, batch_size=None, sampler=sampler, **options)
    avoid_fatal_fork(loader)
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


def avoid_fatal_fork(loader: Any) -> None:
    """Spawn its workers if a store's client would hang in forked ones."""
    chosen = loader.multiprocessing_context and loader.multiprocessing_context.get_start_method()
    if loader.num_workers and (method := loader_start_method(chosen)):
        loader.multiprocessing_context = method


def _usable_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Without workers, DataLoader refuses their options. To debug, `num_workers=0` must be enough."""
    unused = () if options.get("num_workers") else _WORKER_OPTIONS
    return {name: value for name, value in options.items() if name not in unused}


def _identity(batch: Any) -> Any:
    return batch


def _is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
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
