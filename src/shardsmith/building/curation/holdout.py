"""`--holdout`: which split each training row goes to. It follows from hashes, and from no order of rows."""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from ...dataset.permutation import hashed, key_of
from ...errors import ShardsmithError, plural
from .settings import CurationSettings, Holdout

STAYS = -1


def hold_out(
    groups: np.ndarray,
    strata: np.ndarray,
    settings: CurationSettings,
    split: str,
    rows_made: Callable[[np.ndarray], np.ndarray] = np.ones_like,
) -> np.ndarray:
    """For each record, the number of its holdout, or `STAYS`. One of the group 0 is in none, and stays.

    A count is of finished rows, so `rows_made` is asked how many the steps make of some records.
    """
    names, group_of = np.unique(groups, return_inverse=True)
    # A group that lies in several strata counts for one of them.
    np.maximum.at(stratum := np.zeros(len(names), np.uint64), group_of, strata)
    counted = [number for number, holdout in enumerate(settings.holdout) if holdout.count]
    made, is_tried = np.ones(len(groups), np.int64), np.zeros(len(groups), bool)

    def share_out(spare: int = 1) -> np.ndarray:
        return _places(names, np.bincount(group_of, made).astype(np.int64), stratum, settings, spare)

    def untried(places: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(places, counted)[group_of] & ~is_tried)

    for attempt in count():
        if not len(wanted := untried(places := share_out())):
            break
        # Where few rows survive, ever more are tried at once.
        wanted = np.union1d(wanted, untried(share_out(2 ** min(20, attempt // 3))))
        made[wanted], is_tried[wanted] = rows_made(wanted), True
    _check_filled(places[np.bincount(group_of, made) > 0], settings, int(made.sum()), split)
    return np.asarray(places[group_of])


def _places(
    names: np.ndarray, sizes: np.ndarray, strata: np.ndarray, settings: CurationSettings, spare: int
) -> np.ndarray:
    """Of the groups, with each count taken `spare` times."""
    draws = hashed(key_of(settings.holdout_seed or 0, "holdout"), names)
    places, start = np.full(len(names), STAYS, np.int16), 0.0
    # Shares come first, so that no count moves their rows.
    for number, holdout in sorted(enumerate(settings.holdout), key=lambda item: bool(item[1].count)):
        free = np.flatnonzero((places == STAYS) & (names != 0) & (sizes > 0))
        if holdout.count or settings.stratify:
            free = free[_turns(draws[free], sizes[free], strata[free])]
            wanted = holdout.count * spare or round(holdout.percent / 100 * sizes.sum())
            taken = free[_filling(sizes[free], wanted)]
        else:
            percents, stop = draws[free] / 2**64 * 100, start + holdout.percent
            taken, start = free[(start <= percents) & (percents < stop)], stop
        places[taken] = number
    return places


def _turns(draws: np.ndarray, sizes: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """An order of the groups of which each beginning has the same share of every stratum."""
    order = np.lexsort((draws, strata))
    _, starts, stratum_of = np.unique(strata[order], return_index=True, return_inverse=True)
    before = np.cumsum(sizes[order]) - sizes[order]
    totals = np.bincount(stratum_of, sizes[order])
    # Half the stratum's mean size and not the group's own, which would favour small groups.
    halves = totals / np.bincount(stratum_of) / 2
    shares = (before - before[starts][stratum_of] + halves[stratum_of]) / totals[stratum_of]
    return np.asarray(order[np.lexsort((draws[order], shares))])


def _filling(sizes: np.ndarray, wanted: int) -> list[int]:
    """Groups in their turn, but for those that are too large, until they have about `wanted` rows."""
    taken = list(range(np.cumsum(sizes).searchsorted(wanted, "right")))
    room, left = wanted - int(sizes[: len(taken)].sum()), np.arange(len(taken), len(sizes))
    fitting = left
    while len(fitting := fitting[sizes[fitting] <= room]):
        taken.append(fitting[0])
        room, fitting = room - sizes[fitting[0]], fitting[1:]
    if room and len(left := np.setdiff1d(left, taken)):
        smallest = left[sizes[left].argmin()]
        if not taken or sizes[smallest] < 2 * room:
            taken.append(smallest)
    return taken


def _check_filled(places: np.ndarray, settings: CurationSettings, rows: int, split: str) -> None:
    has = f"{split} has {plural(rows, 'row')} to share out"
    if settings.group_by:
        has += f", in {plural(len(places), 'group')} by {settings.group_by}"
    if rows and not (places == STAYS).any():
        raise ShardsmithError(
            f"The split {split} would be empty: {has}, and {_flags(settings.holdout)} takes all. "
            f"Hold out less{', or group by another column' if settings.group_by else ''}."
        )
    for number, holdout in enumerate(settings.holdout):
        if not (places == number).any():
            remedy = f"Hold out more, or pass a count such as {holdout.split}=10."
            raise ShardsmithError(
                f"The split {holdout.split} would be empty: {has}, and none falls to {_flags([holdout])}. "
                + (remedy if rows else "All are rejected or filtered: build without --holdout to see why.")
            )


def _flags(holdouts: Sequence[Holdout]) -> str:
    return " ".join(f"--holdout {holdout}" for holdout in holdouts)
