"""Which sample lies at each position of training: a pure function of the settings and the sources' shapes.

A step is one batch of all ranks together. It has `global_batch` slots, and each rank takes consecutive ones.
Neither ranks nor workers appear below, which is why a checkpoint moves between any numbers of them.

1. A table assigns a source to each slot of a number of steps, the cycle. The cycle repeats for ever.
2. So each slot is a known draw of its source: the first, the second and so on.
3. A source's draws form passes. Each pass visits every row of the source once, in a fresh order.

That order is a full shuffle, unless the source is large and can only be read by the block (such as a Parquet
row group): every worker would then read every block. So the slots are divided into lanes. A lane is one slice
of the batch in every fourth step, which falls to a single worker of a single rank in most setups. Each lane
gets blocks of its own, and shuffles the rows of a few of them, a window, at a time.

Any change in what this module computes needs a new `checkpoint.VERSION`, with this order kept for the old.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..dataset.permutation import GOLDEN, hashed, key_of, permuted

# A cycle is an epoch, or about this many slots if the epoch is longer.
_CYCLE_SLOTS = 1 << 17
# Like GOLDEN, an irrational number as a 64-bit fraction: that of the square root of 2.
_SILVER = np.uint64(0x6A09E667F3BCC909)
# A lane is in every fourth step, so that it stays with one worker when 1, 2 or 4 take the steps in turn.
_PHASES = 4
# The lanes' slices of a batch: a power of two, at least 8, and more while each still has 32 slots.
_MIN_SLICES, _SLOTS_PER_SLICE = 8, 32
# The size of a lane's windows, summed over all sources.
_WINDOW_BYTES = 16 << 20
# A source this small is shuffled in full, since every worker can afford to read all of it.
_SMALL_SOURCE_BYTES = 64 << 20
MIN_ROW_BYTES = 4096
"""About what a row costs to hold, however little is in it."""


@dataclass(frozen=True)
class Shape:
    """All that the order knows of a source."""

    rows: int
    row_bytes: int = 0
    block_rows: np.ndarray | None = None
    """The rows in each block, if rows can only be read by the block."""

    @property
    def held_bytes(self) -> int:
        return max(self.row_bytes, MIN_ROW_BYTES)


@dataclass(frozen=True)
class Draws:
    positions: np.ndarray
    """A number that no other draw has: step times global batch, plus slot."""
    sources: np.ndarray
    rows: np.ndarray


class Order:
    def __init__(
        self, shapes: Sequence[Shape], shares: Sequence[Fraction], seed: int, global_batch: int, steps: int
    ) -> None:
        """`steps` is the length of an epoch."""
        self.global_batch, self.steps = global_batch, steps
        min_steps = -(-len(shares) // global_batch)
        cycle_steps = min(steps, _PHASES * max(min_steps, -(-_CYCLE_SLOTS // (_PHASES * global_batch))))
        self._counts = apportion(shares, cycle_steps * global_batch)
        self._table = _source_table(self._counts, cycle_steps, global_batch, seed)
        # For each slot of the cycle, how many earlier ones have the same source.
        by_source = self._table.argsort(kind="stable")
        firsts = np.cumsum([0, *self._counts])
        self._earlier = np.empty(len(self._table), np.int64)
        self._earlier[by_source] = np.arange(len(by_source)) - firsts[self._table[by_source]]

        slices = max(_MIN_SLICES, 1 << max(0, (global_batch // _SLOTS_PER_SLICE).bit_length() - 1))
        step, slot = np.divmod(by_source, global_batch)
        lanes = np.split(slot * slices // global_batch * _PHASES + step % _PHASES, firsts[1:-1])
        keys = [key_of(seed, "source", number) for number in range(len(shapes))]
        self._keys = np.array(keys, np.uint64)
        self._sizes = np.array([shape.rows for shape in shapes], np.int64)
        self._by_lane = {
            source: _LanePasses(shape, shares[source], keys[source], lanes[source])
            for source, shape in enumerate(shapes)
            if shape.block_rows is not None and shape.rows * shape.held_bytes > _SMALL_SOURCE_BYTES
        }

    def draws(self, positions: np.ndarray) -> Draws:
        """What lies at those positions, which are counted from the start of training."""
        cycles, places = np.divmod(positions, len(self._table))
        sources = self._table[places]
        draws = cycles * np.array(self._counts, np.int64)[sources] + self._earlier[places]
        return Draws(positions, sources, self.rows(sources, draws))

    def rows(self, sources: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """The row at each of those draws of those sources."""
        rows = np.empty_like(draws)
        for source, by_lane in self._by_lane.items():
            rows[sources == source] = by_lane.rows(draws[sources == source])
        if (in_full := ~np.isin(sources, list(self._by_lane))).any():
            sizes, keys = self._sizes[sources[in_full]], self._keys[sources[in_full]]
            passes, within = np.divmod(draws[in_full], sizes)
            rows[in_full] = permuted(within, sizes, hashed(keys, passes))
        return rows

    def epoch_counts(self) -> list[int]:
        """The draws of each source in the first epoch."""
        cycles, rest = divmod(self.steps * self.global_batch, len(self._table))
        in_rest = np.bincount(self._table[:rest], minlength=len(self._counts)).tolist()
        return [cycles * count + more for count, more in zip(self._counts, in_rest, strict=True)]

    def unseen_sources(self, slots: range) -> list[int]:
        """The sources that never fall in those slots."""
        seen = np.unique(self._table.reshape(-1, self.global_batch)[:, slots.start : slots.stop]).tolist()
        return sorted(set(range(len(self._counts))) - set(seen))


def apportion(shares: Sequence[Fraction], total: int) -> list[int]:
    """Whole counts that add up to `total`, each its share rounded up or down, but none of them 0."""
    exact = [share * total for share in shares]
    counts = [max(1, math.floor(value)) for value in exact]
    while excess := sum(counts) - total:
        # Rounding up goes to the largest remainders. There is an excess only where a 0 was raised to 1.
        change = -1 if excess > 0 else 1
        able = (at for at, count in enumerate(counts) if count + change)
        for at in sorted(able, key=lambda at: change * (counts[at] - exact[at]))[: abs(excess)]:
            counts[at] += change
    return counts


def _source_table(counts: Sequence[int], steps: int, batch: int, seed: int) -> np.ndarray:
    """The source of each slot, step after step."""
    sources = np.repeat(np.arange(len(counts)), counts)
    # Each source is spread evenly along a line that runs through slot 0 of every step, then slot 1, and so
    # on. A rank's slots are a stretch of that line, so it gets its share of every source, at any world size.
    spots = np.concatenate([((2 * np.arange(count, dtype=np.int64) + 1) << 32) // count for count in counts])
    by_slot = np.sort(sources[spots.argsort(kind="stable")].reshape(batch, steps), axis=1)
    # Each slot's sources are then dealt to the steps by multiples of two irrational numbers. Those spread
    # more evenly than random numbers do, so every batch is near the shares too.
    turns = (
        np.arange(steps, dtype=np.uint64) * GOLDEN
        + np.arange(batch, dtype=np.uint64)[:, None] * _SILVER
        + np.uint64(key_of(seed, "table"))
    )
    table = np.empty_like(by_slot)
    np.put_along_axis(table, turns.argsort(axis=1, kind="stable"), by_slot, axis=1)
    return table.T.ravel()


class _LanePasses:
    """A pass lines the blocks up in a fresh order, and cuts that line into a run of rows for each lane.

    Each run is exactly as long as its lane has draws in this pass, wherever in a block that ends. So no row
    is left out or drawn twice, even with fewer blocks than lanes. Within a run, each window is shuffled.
    """

    def __init__(self, shape: Shape, share: Fraction, key: int, lanes: np.ndarray) -> None:
        """`lanes` has the lane of each of the source's draws in a cycle."""
        assert shape.block_rows is not None
        self._rows, self._block_rows, self._key, self._lanes = shape.rows, shape.block_rows, key, lanes
        self._first_rows = np.cumsum(self._block_rows) - self._block_rows
        block_bytes = Fraction(shape.rows * shape.held_bytes, len(self._block_rows))
        self._window = max(1, round(_WINDOW_BYTES * share / block_bytes))
        self._totals = np.bincount(lanes)
        self._by_lane = np.sort(lanes * len(lanes) + np.arange(len(lanes)))
        self._lined_up: tuple[int, np.ndarray, np.ndarray] | None = None

    def rows(self, draws: np.ndarray) -> np.ndarray:
        passes = draws // self._rows
        rows = np.empty_like(draws)
        for number in np.unique(passes).tolist():
            rows[passes == number] = self._rows_in_pass(number, draws[passes == number])
        return rows

    def _rows_in_pass(self, number: int, draws: np.ndarray) -> np.ndarray:
        # Where each draw lies in the line: at its lane's run, plus that lane's earlier draws in this pass.
        every_lane = np.arange(len(self._totals))
        before, after = (self._drawn(every_lane, at * self._rows) for at in (number, number + 1))
        cuts = np.concatenate([[0], np.cumsum(after - before)])
        lanes = self._lanes[draws % len(self._lanes)]
        places = cuts[lanes] + self._drawn(lanes, draws) - before[lanes]

        # Shuffled within its window, or the part of that which lies in the lane's run.
        blocks, starts = self._line_up(number)
        first = (starts.searchsorted(places, "right") - 1) // self._window * self._window
        low = np.maximum(starts[first], cuts[lanes])
        high = np.minimum(starts[np.minimum(first + self._window, len(blocks))], cuts[lanes + 1])
        places = low + permuted(places - low, high - low, hashed(key_of(self._key, "rows", number), low))

        at = starts.searchsorted(places, "right") - 1
        rows: np.ndarray = self._first_rows[blocks[at]] + places - starts[at]
        return rows

    def _drawn(self, lanes: np.ndarray, draws: np.ndarray | int) -> np.ndarray:
        """How many of the source's first `draws` draws fall in each of `lanes`."""
        cycles, rest = np.divmod(draws, len(self._lanes))
        base = lanes * len(self._lanes)
        in_rest = self._by_lane.searchsorted(base + rest) - self._by_lane.searchsorted(base)
        drawn: np.ndarray = cycles * self._totals[lanes] + in_rest
        return drawn

    def _line_up(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The blocks in the order of this pass, and where each begins in that line."""
        if self._lined_up is None or self._lined_up[0] != number:
            ranks = hashed(key_of(self._key, "blocks", number), np.arange(len(self._block_rows)))
            blocks = ranks.argsort(kind="stable")
            self._lined_up = number, blocks, np.concatenate([[0], np.cumsum(self._block_rows[blocks])])
        return self._lined_up[1:]
