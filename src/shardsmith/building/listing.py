"""A listing: a run of records in their final order. It is all on disk, so any worker can be sent one."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..errors import Dropped
from ..record import Record
from .spool import ENTRY, JOINED, unspool

ENTRIES_AT_ONCE = 1 << 18
_READ_AHEAD = 1 << 16


@dataclass(frozen=True)
class Listing:
    split: str
    table: str
    """The file of its entries."""
    spools: tuple[str, ...]
    rows: range

    @classmethod
    def packed(cls, split: str, path: Path, length: int) -> "Listing":
        """The one that `pack` wrote."""
        return cls(split, str(path), (str(path),), range(length))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> "Listing":
        return replace(self, rows=self.rows[rows])

    def __iter__(self) -> Iterator[Record | Dropped]:
        for entries in self.entries():
            yield from self._unspooled(entries)

    def at(self, places: np.ndarray) -> Iterator[Record | Dropped]:
        return self._unspooled(self._entries_at(places))

    def entries(self) -> Iterator[np.ndarray]:
        """A piece at a time."""
        with open(self.table, "rb", buffering=0) as table:
            table.seek(self.rows.start * ENTRY.itemsize)
            for start in range(0, len(self), ENTRIES_AT_ONCE):
                entries = np.empty(min(ENTRIES_AT_ONCE, len(self) - start), ENTRY)
                if table.readinto(entries.view(np.uint8).data) != entries.nbytes:
                    raise OSError(f"{self.table} is cut short")
                yield entries

    def column(self, name: str) -> np.ndarray:
        values = np.empty(len(self), ENTRY[name])
        for number, entries in enumerate(self.entries()):
            values[number * ENTRIES_AT_ONCE :][: len(entries)] = entries[name]
        return values

    def window_bounds(self) -> np.ndarray:
        """Where each run of records starts that makes one window, and where the last ends."""
        return np.append(np.flatnonzero(self.column("flags") & JOINED == 0), len(self))

    def digests(self) -> tuple[str, str]:
        """Of the records, with their media by name and size; and of the media's times, if they have any."""
        records, stamps, has_media = hashlib.sha256(), hashlib.sha256(), False
        for entries in self.entries():
            records.update(entries["digest"].tobytes() + entries["repeats"].tobytes())
            stamps.update(entries["stamps"].tobytes())
            has_media |= bool(entries["stamps"].any())
        return records.hexdigest(), stamps.hexdigest()[:32] if has_media else ""

    def take(self, positions: np.ndarray, table: Path) -> "Listing":
        """A few of its rows, with their entries in the new file `table`."""
        table.write_bytes(self._entries_at(positions).tobytes())
        return replace(self, table=str(table), rows=range(len(positions)))

    def pack(self, file: BinaryIO) -> None:
        """Write it as one file, for another machine: the entries, and then the records."""
        offset = len(self) * ENTRY.itemsize
        for entries in self.entries():
            ends = offset + np.cumsum(entries["size"], dtype=np.int64)
            entries["spool"], entries["offset"], offset = 0, ends - entries["size"], int(ends[-1])
            file.write(entries.tobytes())
        for entries in self.entries():
            file.writelines(self._pickles(entries))

    def _entries_at(self, places: np.ndarray) -> np.ndarray:
        return np.asarray(np.memmap(self.table, ENTRY, "r")[places + self.rows.start])

    def _unspooled(self, entries: np.ndarray) -> Iterator[Record | Dropped]:
        numbers = entries["position"].tolist(), entries["repeats"].tolist()
        for content, position, repeats in zip(self._pickles(entries), *numbers, strict=True):
            yield unspool(content, self.split, position, repeats)

    def _pickles(self, entries: np.ndarray) -> Iterator[bytes]:
        # In their listed order, many records come in one read.
        ahead = _READ_AHEAD if (np.diff(entries["position"]) == 1).all() else 0
        with ExitStack() as files:
            used = np.unique(entries["spool"]).tolist()
            spools = {number: files.enter_context(open(self.spools[number], "rb", ahead)) for number in used}
            for number, offset, size in entries[["spool", "offset", "size"]].tolist():
                (spool := spools[number]).seek(offset)
                yield spool.read(size)
