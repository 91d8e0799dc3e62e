"""Finds the hashes that several rows share, in bounded memory.

Each batch is sorted and put on disk. One range of hashes at a time is then read back from all of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

EXAMPLE_ROWS = 6
_ENTRIES_IN_MEMORY = 1 << 19
_FINEST_RANGE_BITS = 10
_ENTRY = np.dtype([("hash", "<u8"), ("row", "<i8"), ("weight", "<u4"), ("variant", "<u4")])


@dataclass(frozen=True)
class Groups:
    """Entries in order of hash and row. Those of a group share a hash, and are at least two."""

    entries: np.ndarray
    starts: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def sizes(self) -> np.ndarray:
        """How many rows each group has, of which `entries` holds only some."""
        return np.add.reduceat(self.entries["weight"].astype(np.int64), self.starts)

    def varies(self, values: np.ndarray) -> np.ndarray:
        """For each group, whether `values`, one for each entry, differ within it."""
        return np.asarray(
            np.minimum.reduceat(values, self.starts) != np.maximum.reduceat(values, self.starts)
        )

    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.entries))

    def where(self, chosen: np.ndarray) -> "Groups":
        lengths = self.lengths()
        return Groups(self.entries[chosen.repeat(lengths)], np.cumsum(lengths[chosen]) - lengths[chosen])

    def rows(self, group: int) -> np.ndarray:
        stop = self.starts[group + 1] if group + 1 < len(self) else None
        return self.entries["row"][self.starts[group] : stop]


class RepeatFinder:
    def __init__(self, spill: IO[bytes]) -> None:
        """`spill` is a temporary file, which several finders may share."""
        self._spill = spill
        self._runs: list[tuple[int, np.ndarray]] = []
        self.added = 0

    def add(self, hashes: np.ndarray, rows: np.ndarray, variants: np.ndarray | None = None) -> None:
        """Rows of one split, in order. `variants` are further hashes, which `Groups.varies` can compare."""
        if not len(hashes):
            return
        self.added += len(hashes)
        order = _stable_order(hashes)
        entries = np.zeros(len(hashes), _ENTRY)
        entries["hash"], entries["row"], entries["weight"] = hashes[order], rows[order], 1
        if variants is not None:
            entries["variant"] = variants[order].astype(np.uint32)
        entries = _thinned(entries)
        edges = np.arange(1 << _FINEST_RANGE_BITS, dtype=np.uint64) << np.uint64(64 - _FINEST_RANGE_BITS)
        bounds = np.append(entries["hash"].searchsorted(edges), len(entries)).astype(np.uint32)
        self._runs.append((self._spill.seek(0, 2), bounds))
        self._spill.write(entries.tobytes())

    def groups(self) -> Iterator[Groups]:
        bits = min(_FINEST_RANGE_BITS, (self.added // _ENTRIES_IN_MEMORY).bit_length())
        step = 1 << (_FINEST_RANGE_BITS - bits)
        for first in range(0, 1 << _FINEST_RANGE_BITS, step):
            content = bytearray()
            for offset, bounds in self._runs:
                start, stop = int(bounds[first]), int(bounds[first + step])
                self._spill.seek(offset + start * _ENTRY.itemsize)
                content += self._spill.read((stop - start) * _ENTRY.itemsize)
            entries = np.frombuffer(content, _ENTRY)
            in_order = np.sort(entries["hash"])
            if len(repeated := in_order[1:][in_order[1:] == in_order[:-1]]):
                places = repeated.searchsorted(entries["hash"]).clip(max=len(repeated) - 1)
                entries = entries[repeated[places] == entries["hash"]]
                entries = entries[entries["hash"].argsort(kind="stable")]
                yield Groups(entries, _run_starts(entries["hash"]))


def _stable_order(hashes: np.ndarray) -> np.ndarray:
    """The default sort is several times faster, and as good when no two are equal."""
    in_order = hashes[order := hashes.argsort()]
    return hashes.argsort(kind="stable") if (in_order[1:] == in_order[:-1]).any() else order


def _run_starts(hashes: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.concatenate([[True], hashes[1:] != hashes[:-1]]))


def _thinned(entries: np.ndarray) -> np.ndarray:
    """A few entries of each hash stand for all, or one speaker of a million rows would fill a range."""
    runs = Groups(entries, starts := _run_starts(entries["hash"]))
    lengths = runs.lengths()
    if not (is_long := lengths > EXAMPLE_ROWS).any():
        return entries
    firsts, variants = starts[is_long], entries["variant"]
    variants[firsts] += runs.varies(variants)[is_long] & (variants[firsts] == variants[firsts + 1])
    entries["weight"][firsts] += (lengths[is_long] - EXAMPLE_ROWS).astype(np.uint32)
    return entries.compress(np.arange(len(entries)) - starts.repeat(lengths) < EXAMPLE_ROWS)
