"""Batches that fill a budget of seconds or tokens. They are a pure function of the settings and the lengths.

1. Each source's draws are divided into pools, by its share. No pool holds two passes of a source, so however
   its rows are rearranged, none comes again before the others have come.
2. Each pool is cut into batches, or packed into sequences.
3. A segment is a run of pools that is planned at once, and depends on no other. Only the number of its first
   batch does, so a saved state keeps that.

Any change in what this module or `grouping` computes needs a new `checkpoint.VERSION`, as in `order`.
"""

import math
from bisect import bisect_right, insort
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from ..dataset.permutation import hashed, key_of
from ..errors import UsageError, logger
from .batching import Batching
from .checkpoint import whole_number
from .feed import Feed
from .grouping import packed_sequences, padded_batches
from .lengths import checked_lengths
from .order import Draws, Order

# With this many batches in a pool, few are cut short to avoid padding. The cap keeps resuming quick.
_POOL_BATCHES, _MAX_POOL_ROWS = 256, 1 << 18
# Of the order, only each source's passes are used. These give a source that is read by block 32 lanes.
_SLOTS, _STEPS = 8, 1 << 12
_EXPECTED_FILL = {False: 0.75, True: 0.95}
"""By whether rows are packed. Less gets a warning."""


@dataclass(frozen=True)
class _Segment:
    draws: Draws
    lengths: np.ndarray
    batches: list[np.ndarray]
    """The places of each one's draws."""


class LengthBatches(Batching):
    def __init__(self, feed: Feed, budget: Any, length: Any, pack: bool, per_step: int) -> None:
        if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 < float(budget) < math.inf:
            raise UsageError(f"max_batch_length cannot be {budget!r}: it takes a number above 0.")
        self.per_step, self._length, self.packs = per_step, length, pack
        self._budget = whole_number("With pack=True, max_batch_length", budget) if pack else float(budget)
        self._lengths = [
            checked_lengths(name, store.stored, length, self._budget, whole=pack)
            for name, store in zip(feed.names, feed.stores, strict=True)
        ]
        self._shares, self._key = feed.shares, key_of(feed.seed, "pools")
        self._order = Order([store.shape for store in feed.stores], feed.shares, feed.seed, _SLOTS, _STEPS)

        sources = list(zip(feed.shares, self._lengths, strict=True))
        mean = sum(float(share) * float(lengths.mean(dtype=np.float64)) for share, lengths in sources)
        wanted = min(math.ceil(_POOL_BATCHES * self._budget / mean), _MAX_POOL_ROWS)
        passes = [len(lengths) / share for share, lengths in sources]
        # A whole number of pools makes the shortest pass.
        self._pool = min(passes) / math.ceil(min(passes) / wanted)
        self._segment_pools = round(wanted / self._pool)
        self._starts = [(0, 0)]
        """The first batch and the number of each segment that is known."""
        self._last = 0, self._plan(0)

        first = self._last[1]
        batch_length = float(first.lengths.sum()) / len(first.batches)
        self.mean_rows = len(first.lengths) // len(first.batches)
        # An epoch of exactly one pass must not lose a batch to rounding.
        self.filled = math.floor(feed.epoch_size * mean / batch_length + 1e-6)
        if (fill := batch_length / self._budget) < _EXPECTED_FILL[pack]:
            self._warn_of_fill(fill, feed.names[passes.index(min(passes))] if min(passes) < wanted else None)

    def draws(self, numbers: Sequence[int]) -> tuple[Draws, list[int]]:
        parts = []
        for number in numbers:
            first, _, segment = self._find(number)
            draws, places = segment.draws, segment.batches[number - first]
            parts.append((draws.positions[places], draws.sources[places], draws.rows[places]))
        return Draws(*map(np.concatenate, zip(*parts, strict=True))), [len(part[0]) for part in parts]

    def settings(self) -> dict[str, Any]:
        budget = {"max_batch_length": self._budget, "length": self._length, "pack": self.packs}
        return {**budget, "batches_per_step": self.per_step}

    def bookmark(self, number: int) -> dict[str, Any]:
        first, segment, _ = self._find(number)
        return {"segment": segment, "segment_start": first}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._remember(*(whole_number(name, state[name], 0) for name in ("segment_start", "segment")))

    def _find(self, batch: int) -> tuple[int, int, _Segment]:
        """The first batch, number and plan of its segment, counted on from the nearest that is known."""
        first, number = self._starts[bisect_right(self._starts, (batch, math.inf)) - 1]
        while True:
            if self._last[0] != number:
                self._last = number, self._plan(number)
            if batch < (end := first + len(self._last[1].batches)):
                return first, *self._last
            first, number = end, number + 1
            self._remember(first, number)

    def _remember(self, first: int, segment: int) -> None:
        if self._starts[bisect_right(self._starts, (first, segment)) - 1] != (first, segment):
            insort(self._starts, (first, segment))

    def _plan(self, segment: int) -> _Segment:
        pools = range(segment * self._segment_pools, (segment + 1) * self._segment_pools + 1)
        bounds = np.array([[self._drawn(source, at) for at in pools] for source in range(len(self._shares))])
        counts = np.diff(bounds)
        sources = np.repeat(np.arange(len(bounds)), counts.sum(axis=1))
        draws = np.concatenate([np.arange(own[0], own[-1]) for own in bounds])
        pool_of = np.concatenate([np.repeat(np.arange(len(own)), own) for own in counts])
        positions, rows = draws * len(bounds) + sources, self._order.rows(sources, draws)
        lengths = np.empty(len(rows))
        for source, own in enumerate(self._lengths):
            lengths[sources == source] = own[rows[sources == source]]

        shuffled = np.lexsort((hashed(self._key, positions), pool_of))
        places = [pool for pool in np.split(shuffled, counts.sum(axis=0).cumsum()[:-1]) if len(pool)]
        group = packed_sequences if self.packs else padded_batches
        batches = list(group(places, lengths, self._budget, key_of(self._key, segment)))
        return _Segment(Draws(positions, sources, rows), lengths, batches)

    def _drawn(self, source: int, pool: int) -> int:
        """The source's draws before that pool: its share, unless a pass ends within half a pool of that."""
        rows, each = len(self._lengths[source]), self._pool * self._shares[source]
        pass_end = math.floor((pool + Fraction(1, 2)) * each / rows) * rows
        return pass_end if pass_end > (pool - Fraction(1, 2)) * each else math.floor(pool * each)

    def _warn_of_fill(self, fill: float, small_source: str | None) -> None:
        if self.packs:
            advice = "Rows of these lengths leave gaps. Raise it."
        elif small_source is None:
            advice = "Few rows are of similar length. Lower it."
        else:
            advice = f"{small_source} has few rows, and none is repeated before all have come. Lower it"
            advice += ", or the weight of that source." if self._shares[1:] else "."
        logger.warning("Batches fill %d%% of max_batch_length. %s", 100 * fill, advice)
