"""Turns a run of records into blocks of a shard's format. Any worker does this for any shard."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..errors import Dropped, Reject
from ..formats.base import Format
from ..media.changes import Changes, noting_changes
from ..record import Record
from ..storage.web_rules import is_transient
from .chain import Chain
from .content import Content
from .listing import Listing
from .retrying import EarlierShard
from .statistics import Gatherer
from .steps import Report, Row


@dataclass(frozen=True)
class Block:
    """It has no content if no row survived."""

    content: Any
    keys: list[str]
    arrow_bytes: int
    dropped: list[Dropped]
    statistics: pa.RecordBatch | None
    changes: Changes


@dataclass
class Outcome:
    """What became of a run of records. It is all that the parent process hears of them."""

    records: int = 0
    rejects: list[Reject] = field(default_factory=list)
    media_digest: int = 0
    vanished: set[str] = field(default_factory=set)
    to_retry: int = 0


class TooManyRejects(Exception):
    """Its argument is the `Outcome` so far."""


@dataclass(frozen=True)
class Run:
    records: Listing
    scratch: Path
    fatal: Mapping[int, Reject] = field(default_factory=dict)
    """By position, the rejects of the rows that kill or hang a worker."""
    max_rejects: float = math.inf
    spared: Collection[str] = ()
    """The reasons that do not count against `max_rejects`."""
    earlier: EarlierShard | None = None

    def encode(self, chain: Chain, shard_format: Format, report: Report) -> Iterator[Block | Outcome]:
        """Its blocks, which are one unless the samples are far larger than thought, and then its outcome."""
        gatherer, content = Gatherer(chain.features, chain.builder_columns), Content(self.scratch)
        stamps, outcome, counted = self.records.column("stamps").tolist(), Outcome(), 0
        # A row has its downloads in place of their addresses, and the next listing will have not.
        listed = list(self.records) if chain.downloads else None
        taken_over: set[str] = set()

        def watch(row: Row) -> None:
            nonlocal counted
            is_dropped = isinstance(row.value, Dropped)
            if not is_dropped and row.statistics:
                gatherer.note_again(row.statistics)
                taken_over.add(row.key)
            elif not is_dropped:
                gatherer.note(row.made_of or row.listed, row.value)
            elif isinstance(row.value, Reject):
                outcome.rejects.append(row.value)
                outcome.to_retry += is_transient(row.value) and isinstance(row.listed, Record)
                counted += row.value.reason not in self.spared
            if row.position == outcome.records:
                outcome.records += 1
                record = listed[row.position] if listed else row.listed
                if row.position in self.fatal:
                    content.add_unknown()
                elif stamps[row.position] and isinstance(record, Record):
                    # Hashing a long recording is no part of a row's time.
                    report(0, 0)
                    content.add(record, is_dropped=is_dropped)
            if counted > self.max_rejects and outcome.records < len(stamps):
                raise TooManyRejects(outcome)

        rows: Iterable[Record | Dropped] = (
            self.fatal.get(position, row) for position, row in enumerate(listed or self.records)
        )
        if self.earlier:
            rows = self.earlier.settled(rows, self.records.split, shard_format)
        for batch in chain.batches(rows, report, watch, self.scratch):
            report(0, len(self.records))
            samples = batch.samples
            with noting_changes(set()) as noted:
                encoded = chain.encode(shard_format.encode, samples) if samples else None
            # A format notes rows by key, and the earlier shard's receipt has counted its own.
            batch.changes |= {change for change in noted if change[1] not in taken_over}
            statistics = gatherer.statistics(samples) if samples else None
            report(0, 0)
            keys = [sample["key"] for sample in samples]
            yield Block(encoded, keys, batch.bytes, batch.dropped, statistics, batch.changes)
        outcome.media_digest, outcome.vanished = content.total, content.vanished
        yield outcome
