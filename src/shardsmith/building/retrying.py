"""A shard is built again for the downloads that failed for the moment. Its other rows come from itself.

So no row that arrived is fetched twice, and the corpus needs no second copy on disk.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa

from ..dataset.index import read_index
from ..dataset.rows import cached_method, locate
from ..dataset.statistics import read_statistics
from ..errors import Dropped, Filtered, Reject, needs_repair
from ..formats.base import Format
from ..formats.receipts import FILTERED, INDEX, LOCAL_ROLES, REJECTS, STATISTICS, Receipt
from ..record import Record
from ..storage.columns import Sample, value_at
from ..storage.links import check_inside
from ..storage.open_files import open_ranges
from ..storage.paths import location
from ..storage.stamps import StampedFile
from ..storage.web_rules import is_transient
from .keys import is_piece_of
from .rejects import dropped_of, reject_line
from .steps import Finished


@dataclass(frozen=True, eq=False)
class EarlierShard:
    """The same shard as an earlier run left it. Its files stay until the new one is published."""

    out: str
    receipt: Receipt
    paths: dict[str, str]
    """By role, within `out`."""

    def __post_init__(self) -> None:
        for path in self.paths.values():
            check_inside(path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EarlierShard) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.receipt.fingerprint)

    def settled(
        self, rows: Iterable[Record | Dropped], split: str, shard_format: Format
    ) -> list[Record | Dropped]:
        """`rows`, with what became of each record in its place, unless that was a transient failure."""
        stored, rows = _stored(self), list(rows)
        listed = {reject_line(split, row) for row in rows if isinstance(row, Dropped)}
        reader = _Samples(stored, shard_format)

        def settle(record: Record) -> Record | Dropped:
            lines = [one for key, one in stored.lines[_root(record.key)] if is_piece_of(key, record.key)]
            dropped = [dropped_of(line, kind) for line, kind in lines if line not in listed]
            # The listing's own rejects may have any key.
            dropped = [one for one in dropped if one.source == record.source]
            places = [at for key, at in stored.places[_root(record.key)] if is_piece_of(key, record.key)]
            if any(map(is_transient, dropped)) or not (dropped or places):
                return record
            return Finished(record, map(reader.at, places), dropped)

        return [settle(row) if isinstance(row, Record) else row for row in rows]


def _root(key: str) -> str:
    return key.partition("+")[0]


class _Stored:
    def __init__(self, shard: EarlierShard) -> None:
        self.files = {role: _found(shard.out, path) for role, path in shard.paths.items()}
        index = list(read_index(self.files[INDEX])) if INDEX in self.files else []
        self.blocks = [block for block, _ in index]
        self.starts = [block.first for block in self.blocks]
        self.places = defaultdict[str, list[tuple[str, int]]](list)
        self.lines = defaultdict[str, list[tuple[str, tuple[bytes, type[Dropped]]]]](list)
        """These two are by the root of each key."""
        for block, keys in index:
            for at, key in enumerate(keys, block.first):
                self.places[_root(key)].append((key, at))
        for role, kind in ((REJECTS, Reject), (FILTERED, Filtered)):
            content = self.files[role].path.read_bytes() if role in self.files else b""
            for line in content.splitlines(keepends=True):
                self.lines[_root(key := json.loads(line)["key"])].append((key, (line, kind)))
        if index:
            self.statistics = pa.Table.from_batches(read_statistics(self.files[STATISTICS].path))


_stored = lru_cache(1)(_Stored)


def _found(out: str, path: str) -> StampedFile:
    if (file := StampedFile.find(place := location(out) / path)) is None:
        raise needs_repair(place, "missing")
    return file


class _Samples:
    def __init__(self, stored: _Stored, shard_format: Format) -> None:
        self._stored, self._format = stored, shard_format

    def at(self, place: int) -> tuple[Sample, dict[str, Any]]:
        """The sample and its statistics."""
        number, at = locate(self._stored.starts, place)
        batch, features = self._block(number), self._format.features
        sample = {name: value_at(batch[name], at, feature) for name, feature in features.items()}
        return sample, self._stored.statistics.slice(place, 1).to_pylist()[0]

    @cached_method(1)
    def _block(self, number: int) -> pa.RecordBatch:
        return self._reader().block(self._stored.blocks[number])

    @cached_method(1)
    def _reader(self) -> Any:
        roles = self._stored.files.keys() - {INDEX, *LOCAL_ROLES}
        files = {role: open_ranges(self._stored.files[role]) for role in roles}
        return self._format.reader(files, self._format.features)
