"""Finds the perceptual hashes that lie close together, without comparing all pairs.

Each pass sorts the hashes by a random choice of their bits, and compares only those that agree in all of
these. There are as many passes as it takes to find 999 of 1,000 pairs at the very limit, and closer pairs are
found all but surely. The hashes may lie in a mapped file: beside them it takes 12 bytes for each.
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
_MIXERS = hashed(0, np.arange(1, BITS // 64 + 1)) | np.uint64(1)


def originals(hashes: np.ndarray, distance: int) -> np.ndarray:
    """For each hash, the place of the first that is near it, if that is no copy itself; and else its own."""
    first, keys = np.arange(len(hashes), dtype=np.uint32), np.empty(len(hashes), np.uint64)
    for mask in _masks(len(hashes), distance):
        # A key is a bucket in its upper half, and a place in its lower.
        for start in range(0, len(hashes), _AT_ONCE):
            buckets = hashed(0, (hashes["bits"][start : start + _AT_ONCE] & mask) @ _MIXERS) & ~_LOW
            keys[start : start + _AT_ONCE] = buckets | np.arange(start, start + len(buckets), dtype=np.uint64)
        keys.sort()
        for start in range(1, len(keys), _AT_ONCE):
            _compare_in_buckets(hashes, keys, start, first, distance)
    # Or frames that drift ever further apart would all go for the first.
    for place in np.flatnonzero(first[first] != first):
        if first[first[place]] != first[place]:
            first[place] = place
    return first


def _compare_in_buckets(
    hashes: np.ndarray, keys: np.ndarray, start: int, first: np.ndarray, distance: int
) -> None:
    """Each goes through its bucket from the start until one is near, so that many copies cost no more."""
    ours = keys[start : start + _AT_ONCE]
    ours = ours[(ours ^ keys[start - 1 :][: len(ours)]) <= _LOW]
    at, own = keys.searchsorted(ours & ~_LOW), ours.astype(np.uint32)
    while len(own):
        other = keys[at].astype(np.uint32)
        is_earlier = other < first[own]
        at, own, other = at[is_earlier], own[is_earlier], other[is_earlier]
        left, right = hashes.take(own), hashes.take(other)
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
