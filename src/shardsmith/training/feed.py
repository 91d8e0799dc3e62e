"""Turns batch numbers into samples. It is all that a worker holds, and it remembers nothing between runs."""

import inspect
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import islice
from typing import Any, Protocol

import numpy as np

from ..dataset.permutation import hashed, key_of
from ..dataset.stored import StoredSplit
from ..errors import UsageError
from ..storage.columns import Sample
from .batching import Batching, FixedBatches
from .order import MIN_ROW_BYTES, Order, Shape
from .ranges import OpenFiles

# Enough draws at once that NumPy's cost for each call does not count.
_DRAWS_AT_ONCE = 2048
# How far ahead rows of blocks are planned, which bounds those that are held. It does not affect the order.
LOOK_AHEAD_BYTES = 512 << 20

Draw = tuple[int, int]
"""The number of a source, and the seed for its next sample's transform."""


class Store(Protocol):
    """Holds no open file, so it can be forked or pickled."""

    shape: Shape
    fingerprint: str
    """Of the content alone: a source may be moved or copied."""

    @property
    def stored(self) -> StoredSplit | None:
        """None for other people's tars."""

    def samples(self, planned: deque[int], files: OpenFiles) -> Iterator[Sample]:
        """The sample of each row that it takes from `planned`, which the caller fills well ahead."""


@dataclass(frozen=True)
class Feed:
    names: Sequence[str]
    stores: Sequence[Store]
    shares: Sequence[Fraction]
    epoch_size: int
    seed: int
    transform: Callable[..., Any] | None
    merges_labels: bool

    @cached_property
    def singly(self) -> FixedBatches:
        return self.fixed_batches(1, 1)

    def fixed_batches(self, size: int, per_step: int) -> FixedBatches:
        global_batch = size * per_step
        if (steps := self.epoch_size // global_batch) * global_batch < len(self.stores):
            raise UsageError(
                f"epoch_size counts the samples of all ranks, and {self.epoch_size:,} is too few for steps "
                f"of {per_step:,} x {size:,}. Raise it, or lower the batch size."
            )
        shapes = [store.shape for store in self.stores]
        return FixedBatches(Order(shapes, self.shares, self.seed, global_batch, steps), size)

    def batches(
        self, batching: Batching, numbers: Sequence[int], collate: Callable[[list[Any]], Any] | None = None
    ) -> Iterator[Any]:
        """The samples of each of those batches: a list, or what `collate` makes of it."""
        with closing(OpenFiles()) as files:
            planned = [deque[int]() for _ in self.stores]
            readers = [store.samples(rows, files) for store, rows in zip(self.stores, planned, strict=True)]
            for own in self._draws(batching, numbers, planned):
                if self.transform is None and collate is None:
                    yield [self._sample(readers, source, seed) for source, seed in own]
                    continue
                with _globals_restored():
                    batch = [self._sample(readers, source, seed) for source, seed in own]
                    if collate is not None:
                        _seed_globals(key_of("collate", own[0][1]))
                        batch = collate(batch)
                yield batch

    def _sample(self, readers: Sequence[Iterator[Sample]], source: int, seed: int) -> Any:
        sample = next(readers[source])
        if "source" in sample:
            sample["_source"] = sample["source"]
        sample["source"] = name = self.names[source]
        if self.transform is None:
            return sample
        _seed_globals(seed)
        key = sample["key"]
        given = {"rng": np.random.Generator(np.random.PCG64(seed))} if self._takes_rng else {}
        try:
            result = self.transform(sample, **given)
        except Exception as error:
            error.add_note(f"This came up in the transform, at sample {key} of {name}.")
            raise
        if result is None:
            raise UsageError(
                f"The transform gave None for sample {key} of {name}. It must return every sample, or ranks "
                "would drift apart: filter when the source is built."
            )
        return {"key": key, "source": name, **result} if type(result) is dict else result

    @cached_property
    def _takes_rng(self) -> bool:
        # A torch module hides its parameters behind `__call__(*args, **kwargs)`.
        function: Any = getattr(self.transform, "forward", self.transform)
        try:
            return "rng" in inspect.signature(function).parameters
        except (TypeError, ValueError):
            return False

    def _draws(
        self, batching: Batching, numbers: Sequence[int], planned: list[deque[int]]
    ) -> Iterator[list[Draw]]:
        """Each batch's draws, well after their rows were added to their sources' queues in `planned`."""
        held_bytes = sum(
            float(share) * store.shape.held_bytes
            for share, store in zip(self.shares, self.stores, strict=True)
            if store.shape.block_rows is not None
        )
        # Rare sources of blocks must not make a worker plan without end.
        horizon = int(LOOK_AHEAD_BYTES / max(held_bytes, MIN_ROW_BYTES)) if held_bytes else _DRAWS_AT_ONCE
        at_once = max(1, (horizon // 8 if held_bytes else horizon) // batching.mean_rows)
        parts_ahead = max(1, horizon // (at_once * batching.mean_rows))
        key = key_of(self.seed, "transform")
        ahead: deque[tuple[Iterator[Draw], list[int]]] = deque()
        for at in range(0, len(numbers), at_once):
            draws, sizes = batching.draws(numbers[at : at + at_once])
            for source, rows in enumerate(planned):
                rows.extend(draws.rows[draws.sources == source].tolist())
            seeds = hashed(key, draws.positions).tolist()
            ahead.append((zip(draws.sources.tolist(), seeds, strict=True), sizes))
            while len(ahead) >= (parts_ahead if at + at_once < len(numbers) else 1):
                part, sizes = ahead.popleft()
                for size in sizes:
                    yield list(islice(part, size))


def _seed_globals(seed: int) -> None:
    """The generators that transforms such as torchvision's draw from. `seed` has 64 bits."""
    random.seed(seed)
    np.random.seed(seed >> 32)
    if torch := sys.modules.get("torch"):
        # `torch.manual_seed` would also reseed the GPUs, and so the model's dropout.
        torch.default_generator.manual_seed(seed)


@contextmanager
def _globals_restored() -> Iterator[None]:
    """Without workers, those generators are the training loop's too."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(legacy=False)
    torch_state = torch.get_rng_state() if torch else None
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(torch_state)
