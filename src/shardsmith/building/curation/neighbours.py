"""Finds the perceptual hashes that lie close together, without comparing all pairs.

Each pass sorts the hashes by a random choice of their bits, and compares only those that agree in all of
these. There are as many passes as it takes to find 999 of 1,000 pairs at the very limit, and closer pairs are
found all but surely. The hashes may lie in a mapped file: beside them it takes some 20 bytes for each.
"""

import math
from collections.abc import Iterator

import numpy as np

from ...dataset.permutation import hashed, key_of
from ...media.perceptual import BITS

LIKENESS = np.dtype([("bits", "<u8", BITS // 64), ("levels", "<f4", 3)])
_MISSED = 1e-3
_AT_ONCE = 1 << 18
_LOW = np.uint64(0xFFFFFFFF)


def originals(hashes: np.ndarray, distance: int) -> np.ndarray:
    """For each hash, the place of the earlier one that it copies, or else its own. An original is no copy."""
    original = np.arange(len(hashes), dtype=np.uint32)
    undecided = original.copy()
    while len(undecided) > 1:
        first = _first_neighbours(hashes, undecided, distance)
        copies = np.flatnonzero(first != np.arange(len(first), dtype=np.uint32))
        is_kept = _kept(first, copies)
        gone = copies[~is_kept[copies]]
        original[undecided[gone]] = undecided[first[gone]]
        # One whose first neighbour is gone may still be near another that stays.
        if len(gone) == len(copies):
            break
        undecided = undecided[is_kept]
    while ((earlier := original[original]) != original).any():
        original = earlier
    return original


def _kept(first: np.ndarray, copies: np.ndarray) -> np.ndarray:
    is_kept = np.ones(len(first), bool)
    is_kept[copies] = False
    for copy in copies[~is_kept[first[copies]]]:
        is_kept[copy] = not is_kept[first[copy]]
    return is_kept


def _first_neighbours(hashes: np.ndarray, places: np.ndarray, distance: int) -> np.ndarray:
    """For each of `places`, which of them is the first that is near it. That may be itself."""
    first = np.arange(len(places), dtype=np.uint32)
    keys = np.empty(len(places), np.uint64)
    for mask in _masks(len(places), distance):
        for start in range(0, len(places), _AT_ONCE):
            words = hashes.take(places[start : start + _AT_ONCE])["bits"] & mask
            mixed = hashed(0, words @ _MIXERS)
            keys[start : start + _AT_ONCE] = mixed & ~_LOW | np.arange(
                start, start + len(mixed), dtype=np.uint64
            )
        keys.sort()
        for start in range(1, len(keys), _AT_ONCE):
            _compare_in_buckets(hashes, places, keys, slice(start, start + _AT_ONCE), first, distance)
    return first


def _compare_in_buckets(
    hashes: np.ndarray, places: np.ndarray, keys: np.ndarray, span: slice, first: np.ndarray, distance: int
) -> None:
    """Each goes through its bucket from the start until one is near, so that many copies cost no more."""
    ours = keys[span]
    ours = ours[(ours ^ keys[span.start - 1 :][: len(ours)]) <= _LOW]
    at, own = keys.searchsorted(ours & ~_LOW), ours.astype(np.uint32)
    while len(own):
        other = keys[at].astype(np.uint32)
        at, own, other = (one[other < first[own]] for one in (at, own, other))
        left, right = hashes.take(places[own]), hashes.take(places[other])
        is_near = np.bitwise_count(left["bits"] ^ right["bits"]).sum(axis=1) <= distance
        is_near[is_near] = (np.abs(left["levels"][is_near] - right["levels"][is_near]) < 1).all(axis=1)
        first[own[is_near]] = other[is_near]
        at, own = at[~is_near] + 1, own[~is_near]


def _masks(count: int, distance: int) -> Iterator[np.ndarray]:
    # So many bits that a bucket holds about one hash.
    width = max(12, count.bit_length() + 1) if distance else BITS
    agree = math.comb(BITS - distance, width) / math.comb(BITS, width)
    for number in range(math.ceil(math.log(_MISSED) / math.log1p(-agree)) if distance else 1):
        chosen = np.zeros(BITS, bool)
        chosen[hashed(key_of(number, "bits"), np.arange(BITS)).argsort()[:width]] = True
        yield np.packbits(chosen).view("<u8")


_MIXERS = hashed(0, np.arange(1, BITS // 64 + 1)) | np.uint64(1)
