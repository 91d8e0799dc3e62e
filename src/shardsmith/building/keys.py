"""Keys that are unique within a split, and safe as a file name or a tar member's."""

import hashlib
import re

import numpy as np
from xxhash import xxh3_64_intdigest

from ..dataset.records import StoredKey

# Dots end a key in a tar, slashes make folders, and readers skip names that start with two underscores.
_UNSAFE = re.compile(r"[^\w-]|\A-|\A_(?=_)")
_MAX_BYTES = 160
_PLAIN = re.compile(rf"[A-Za-z0-9][\w-]{{,{_MAX_BYTES - 1}}}", re.ASCII)
_NUMBER = re.compile(r"0|[1-9][0-9]{,17}")
_NO_NUMBER = 1 << 63


def safe_key(name: str) -> str:
    """`name` with unsafe characters percent-encoded, so that different names stay different."""
    if type(name) is StoredKey:
        return str.__str__(name)
    if _PLAIN.fullmatch(name):
        return name
    key = _UNSAFE.sub(lambda found: "%" + found[0].encode(errors="surrogatepass").hex("%").upper(), name)
    if len(encoded := key.encode()) <= _MAX_BYTES:
        return key
    return f"{encoded[: _MAX_BYTES - 34].decode(errors='ignore')}%%{hashlib.sha256(encoded).hexdigest()[:32]}"


def key_hash(key: str) -> int:
    """A number stands for itself, so that it can meet that of a row which is named after its position."""
    if key.isdigit() and _NUMBER.fullmatch(key):
        return int(key)
    return xxh3_64_intdigest(key.encode()) | _NO_NUMBER


def count_repeats(hashes: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows have the same hash."""
    order = hashes.argsort(kind="stable")
    in_order = hashes[order]
    repeats = np.empty(len(hashes), np.uint32)
    repeats[order] = np.arange(len(hashes)) - in_order.searchsorted(in_order)
    return repeats


def unique_key(key: str, repeats: int) -> str:
    """No escaped name holds a tilde and no `StoredKey` repeats, so this cannot run into another row's."""
    return f"{key}~{repeats + 1}" if repeats else key


def piece_key(key: str, number: int) -> str:
    """For a row that a step made of the record with `key`. No escaped name holds a plus sign."""
    return f"{key}+{number}"


def is_piece_of(key: str, whole: str) -> bool:
    """A record that no step expands is its own piece."""
    return key == whole or key.startswith(f"{whole}+")
