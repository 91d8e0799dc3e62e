"""Groups rows by their lengths. A pool, like a batch, is an array of places in `lengths`."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..dataset.permutation import GOLDEN, key_of

MAX_PADDING = 0.1
# The end of a sequence, about this many rows long, is filled by the best choice of so many candidates.
_CHOSEN_ROWS, _CANDIDATES = 8, 256


def padded_batches(
    pools: Iterable[np.ndarray], lengths: np.ndarray, budget: float, key: int
) -> Iterator[np.ndarray]:
    """Rows of similar length. A batch ends at the budget, or where it would get too much padding."""
    for number, pool in enumerate(pools):
        rest, batches = pool[np.argsort(-lengths[pool], kind="stable")], []
        while len(rest):
            longest = lengths[rest[0]]
            own = lengths[rest[: max(1, int(min(budget // longest, len(rest))))]]
            padding = 1 - own.cumsum() / (longest * np.arange(1, len(own) + 1))
            batch, rest = np.split(rest, [np.count_nonzero(padding < MAX_PADDING)])
            batches.append(batch)
        yield from _spread(batches, key_of(key, number))


def packed_sequences(
    pools: Iterable[np.ndarray], lengths: np.ndarray, budget: float, key: int
) -> Iterator[np.ndarray]:
    """Rows whose lengths add up to nearly the budget. A pool's last sequence is filled up from the next."""
    lengths, unfinished = np.ceil(lengths).astype(np.int64), np.empty(0, np.int64)
    for number, rest in enumerate(pools):
        sequences: list[np.ndarray] = []
        while len(rest):
            if sequences or not len(start := unfinished):
                # The longest rows go first, while there are still short ones to fill their gaps.
                longest = lengths[rest].argmax()
                start, rest = rest[[longest]], np.delete(rest, longest)
            chosen = _filling(lengths[rest], int(budget - lengths[start].sum()))
            sequences.append(np.concatenate([start, rest[chosen]]))
            rest = np.delete(rest, chosen)
        unfinished = sequences.pop()
        # The first may hold the end of the last pass, so it stays first.
        yield from sequences[:1] + _spread(sequences[1:], key_of(key, number))
    yield unfinished


def _filling(lengths: np.ndarray, gap: int) -> np.ndarray:
    """The places of lengths that add up to as much of `gap` as they can. Early ones are preferred."""
    if not len(fitting := np.flatnonzero(lengths <= gap)):
        return fitting
    totals = lengths[fitting].cumsum()
    taken = int(totals.searchsorted(gap - _CHOSEN_ROWS * totals[-1] // len(totals)))
    gap -= int(totals[taken - 1]) if taken else 0
    rest = fitting[taken:]
    candidates = rest[lengths[rest] <= gap][:_CANDIDATES]
    return np.concatenate([fitting[:taken], candidates[_subset_sum(lengths[candidates].tolist(), gap)]])


def _subset_sum(numbers: list[int], limit: int) -> list[int]:
    """The places of those numbers whose sum is the largest within the limit."""
    # Bit n of sums[i] says whether some of the first i numbers add up to n.
    sums, mask = [1], (2 << limit) - 1
    for number in numbers:
        if sums[-1] >> limit:
            break
        sums.append((sums[-1] | sums[-1] << number) & mask)
    total, places = sums.pop().bit_length() - 1, []
    for at in reversed(range(len(sums))):
        if not sums[at] >> total & 1:
            places.append(at)
            total -= numbers[at]
    return places


def _spread(batches: list[np.ndarray], key: int) -> list[np.ndarray]:
    """They come sorted by length. In this order each step, each rank and each run of steps gets all kinds."""
    turns = np.arange(len(batches), dtype=np.uint64) * GOLDEN + np.uint64(key)
    return [batches[at] for at in turns.argsort().argsort().tolist()]
