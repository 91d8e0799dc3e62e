"""What depends on all rows of a split: repeated keys, and the shuffle. It takes some 16 bytes a row."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..dataset.permutation import hashed
from .keys import count_repeats
from .listing import ENTRIES_AT_ONCE, Listing
from .spool import DROPPED, ENTRY


def number_repeated_keys(listing: Listing) -> None:
    """Note in each entry how many earlier records have its key."""
    repeated = _repeated_keys(listing)
    if not len(repeated):
        return
    earlier = np.zeros(len(repeated), np.uint32)
    with open(listing.table, "r+b") as table:
        for entries in listing.entries():
            places = repeated.searchsorted(entries["key"]).clip(max=len(repeated) - 1)
            rows = (repeated[places] == entries["key"]) & (entries["flags"] & DROPPED == 0)
            entries["repeats"][rows] = earlier[places[rows]] + count_repeats(places[rows])
            np.add.at(earlier, places[rows], 1)
            table.write(entries.tobytes())


def _repeated_keys(listing: Listing) -> np.ndarray:
    keys = listing.column("key")
    keys.sort()
    is_second = keys[1:] == keys[:-1]
    is_second[1:] &= ~is_second[:-1]
    return np.asarray(keys[1:][is_second])


def shuffled(listing: Listing, seed: int) -> Listing:
    """Each entry goes to the piece of a new table that it belongs in, and then each piece is sorted."""
    ranks, path = _ranks(listing, seed), f"{listing.table}-shuffled"
    filled = list(range(0, len(listing), ENTRIES_AT_ONCE))
    result = replace(listing, table=path, rows=range(len(listing)))
    with open(path, "wb") as table:
        for number, entries in enumerate(listing.entries()):
            own = ranks[number * ENTRIES_AT_ONCE :][: len(entries)]
            cuts = np.bincount(own // ENTRIES_AT_ONCE).cumsum()
            for piece, run in enumerate(np.split(entries[own.argsort()], cuts[:-1])):
                table.seek(filled[piece] * ENTRY.itemsize)
                table.write(run.tobytes())
                filled[piece] += len(run)
        table.flush()
        table.seek(0)
        for entries in result.entries() if len(filled) > 1 else ():
            table.write(entries[_draws(entries, seed).argsort()].tobytes())
    return result


def shuffled_windows(listing: Listing, seed: int) -> Listing:
    """As `shuffled`, but the records of a window stay together."""
    bounds = listing.window_bounds()
    ranks = np.repeat(_ranks(listing, seed)[bounds[:-1]], np.diff(bounds))
    return listing.take(ranks.argsort(kind="stable"), Path(f"{listing.table}-shuffled"))


def drawn(listing: Listing, seed: int, count: int) -> Listing:
    """The rows that the shuffle puts first, in the order that they have now."""
    return listing.take(np.flatnonzero(_ranks(listing, seed) < count), Path(f"{listing.table}-drawn"))


def _ranks(listing: Listing, seed: int) -> np.ndarray:
    draws = np.empty(len(listing), np.uint64)
    for number, entries in enumerate(listing.entries()):
        draws[number * ENTRIES_AT_ONCE :][: len(entries)] = _draws(entries, seed)
    # No two draws are equal, so any way of sorting gives one order.
    order = draws.argsort()
    del draws
    ranks = np.empty(len(listing), np.uint32)
    ranks[order] = np.arange(len(listing), dtype=np.uint32)
    return ranks


def _draws(entries: np.ndarray, seed: int) -> np.ndarray:
    """By SplitMix64, which unlike NumPy's generators no release can change."""
    key = int.from_bytes(hashlib.blake2b(str(seed).encode(), digest_size=8).digest(), "little")
    return hashed(key, entries["position"])
