"""Finds the perceptual hashes that lie close together, without comparing all pairs.

Each pass sorts the hashes by a random choice of their bits, and compares only those that agree in all of
these. There are as many passes as it takes to find about 999 of 1,000 pairs at the very limit, and closer
pairs are found all but surely. The hashes may lie in a mapped file, and go by their places in it.
"""

import math
from collections.abc import Iterator

import numpy as np

from ...dataset.permutation import hashed, key_of
from ...media.perceptual import BITS

LIKENESS = np.dtype([("bits", "<u8", BITS // 64), ("levels", "<f2", 3)])
_MISSED = 1e-3
# Flat pictures all have the same bits, so a bucket is also a coarse cell of the levels.
_CELL = 8
_MOST_ROUNDS = 64
_AT_ONCE = 1 << 17
_LOW = np.uint64(0xFFFFFFFF)
_MIXERS = hashed(0, np.arange(1, BITS // 64 + 4)) | np.uint64(1)

Pairs = tuple[np.ndarray, np.ndarray]
"""Copies, and for each what it is a copy of."""


def copies_among(hashes: np.ndarray, places: np.ndarray, distance: int) -> Pairs:
    """Going through `places` in order, those that are near an earlier one which is no copy itself."""
    found = [(places[:0], places[:0])]
    # Frames that drift ever further apart take a round for each that stays. After the last, all stay.
    for _ in range(_MOST_ROUNDS):
        later, first = _first_neighbours(hashes, places, len(places), distance)
        is_sure = ~np.isin(first, later, kind="table")
        found.append((later[is_sure], first[is_sure]))
        if is_sure.all():
            break
        places = places[~np.isin(places, later, kind="table")]
        found.append(copies_of(hashes, places, later[~is_sure], distance))
        places = np.setdiff1d(later[~is_sure], found[-1][0])
    copies, originals = map(np.concatenate, zip(*found, strict=True))
    return copies, originals


def copies_of(hashes: np.ndarray, originals: np.ndarray, others: np.ndarray, distance: int) -> Pairs:
    """Those of `others` that are near one of `originals`."""
    return _first_neighbours(
        hashes, np.concatenate([originals, others]), len(originals), distance, len(originals)
    )


def _first_neighbours(
    hashes: np.ndarray, places: np.ndarray, sought: int, distance: int, start: int = 0
) -> Pairs:
    """Each of `places` from `start` on, with the first earlier one of the first `sought` that is near."""
    first, keys = np.arange(len(places), dtype=np.uint32), np.empty(len(places), np.uint64)
    first.clip(max=sought, out=first)
    first[:start] = 0
    for mask, shift in _passes(len(places), distance) if sought and len(places) > max(1, start) else ():
        # A key is a bucket in its upper half, and a number among `places` in its lower.
        for at in range(0, len(places), _AT_ONCE):
            own = hashes.take(places[at : at + _AT_ONCE])
            cells = ((own["levels"].astype(np.float32) + shift) / _CELL).astype(np.uint64)
            buckets = hashed(0, (own["bits"] & mask) @ _MIXERS[3:] + cells @ _MIXERS[:3]) & ~_LOW
            keys[at : at + _AT_ONCE] = buckets | np.arange(at, at + len(own), dtype=np.uint64)
        keys.sort()
        for at in range(1, len(keys), _AT_ONCE):
            _compare_in_buckets(hashes, places, keys, at, first, distance)
    del keys
    numbers = np.arange(start, len(places), dtype=np.uint32)
    numbers = numbers[(first[start:] < numbers) & (first[start:] < sought)]
    return places[numbers], places[first[numbers]]


def _compare_in_buckets(
    hashes: np.ndarray, places: np.ndarray, keys: np.ndarray, start: int, first: np.ndarray, distance: int
) -> None:
    """Each goes through its bucket from the start until one is near, so that many copies cost no more."""
    ours = keys[start : start + _AT_ONCE]
    ours = ours[(ours ^ keys[start - 1 :][: len(ours)]) <= _LOW]
    at, own = keys.searchsorted(ours & ~_LOW), ours.astype(np.uint32)
    while len(own):
        other = keys[at].astype(np.uint32)
        is_earlier = other < first[own]
        at, own, other = at[is_earlier], own[is_earlier], other[is_earlier]
        left, right = hashes.take(places[own]), hashes.take(places[other])
        is_near = np.bitwise_count(left["bits"] ^ right["bits"]).sum(axis=1) <= distance
        is_near[is_near] = (np.abs(left["levels"][is_near] - right["levels"][is_near]) < 1).all(axis=1)
        first[own[is_near]] = other[is_near]
        at, own = at[~is_near] + 1, own[~is_near]


def _passes(count: int, distance: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each, a mask of the bits that make a bucket, and where the cells of the levels start."""
    # So many bits that a bucket holds about one hash.
    width = max(12, count.bit_length() + 1)
    agree = math.comb(BITS - distance, width) / math.comb(BITS, width) * (1 - 1 / _CELL)
    for number in range(math.ceil(math.log(_MISSED) / math.log1p(-agree))):
        draws, chosen = hashed(key_of(number, "bits"), np.arange(BITS)), np.zeros(BITS, bool)
        chosen[draws.argsort()[:width]] = True
        yield np.packbits(chosen).view("<u8"), (draws[:3] % 1024 * _CELL / 1024).astype(np.float32)
