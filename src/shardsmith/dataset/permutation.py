"""Hashes and permutations in plain 64-bit arithmetic, which no release of NumPy or Python can change.

Stored checkpoints and shuffled builds depend on every constant here.
"""

import hashlib
from typing import Any

import numpy as np

# The golden ratio's fractional part, in 64 bits.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# Two neighbouring positions stay neighbours only if every round of `permuted` treats them alike.
_ROUNDS = 32


def key_of(*parts: int | str) -> int:
    """A 64-bit key from a seed and its purpose, such as `key_of(seed, "table")`."""
    return int.from_bytes(hashlib.sha256("/".join(map(str, parts)).encode()).digest()[:8], "little")


def hashed(key: Any, values: np.ndarray) -> np.ndarray:
    """For each n in `values`, the nth random number of SplitMix64 seeded with `key`, a number or an array."""
    mixed = values.astype(np.uint64) * GOLDEN + np.asarray(key, np.uint64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))


def permuted(positions: np.ndarray, sizes: Any, keys: np.ndarray) -> np.ndarray:
    """Where each position lands in the permutation of `range(size)` that its key picks.

    This is the swap-or-not shuffle, which fits any size exactly and needs no table: each round pairs `x` with
    `pivot - x`, and a random bit that the pair shares says whether they swap.
    """
    places, sizes = positions.astype(np.int64), np.asarray(sizes, np.int64)
    for salt in hashed(0, np.arange(1, _ROUNDS + 1)):
        round_keys = hashed(salt, keys)
        partners = (round_keys >> np.uint64(1)).astype(np.int64) % sizes - places
        partners += sizes * (partners < 0)
        coins = hashed(round_keys, np.maximum(places, partners)).view(np.int64) < 0
        places = np.where(coins, partners, places)
    return places
