"""`build_shard`: writes a shard's blocks, hashes its files, and leaves a receipt, for every engine."""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..dataset.index import index_line
from ..errors import Reject
from ..formats import receipts
from ..formats.base import Format
from ..formats.receipts import FILTERED, INDEX, REJECTS, STATISTICS, Receipt, StoredFile
from ..media.changes import Changes, counted
from ..storage.files import HashedFile
from .blocks import Block, Outcome
from .chain import Chain
from .content import as_note
from .plan import PlannedShard
from .rejects import TIMEOUT, reject_line
from .staging import Staging
from .statistics import StatisticsWriter


@dataclass(frozen=True)
class Tools:
    """All that a worker needs to build any shard of a plan, on any machine."""

    chain: Chain
    format: Format
    staging: Staging
    timeout: float | None


def build_shard(
    tools: Tools, shard: PlannedShard, blocks: Iterable[Block | Outcome], scratch: Path
) -> Receipt:
    """`blocks` are what the shard's runs encode to, in order: made on demand, or by other workers."""
    with _Files(scratch) as files:
        contents = _Contents(shard, files)
        spans = tools.format.write(contents.of(blocks), files.named, shard.records.column("estimate"))
        for offset, size in spans:
            files.named(INDEX).write(index_line(offset, size, contents.last_keys))
        receipt = contents.receipt(tools.timeout)
    tools.staging.keep(receipt, scratch)
    return receipt


class _Files(ExitStack):
    """A shard's open files, by role. Two attempts at one shard never share a name."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._stem = folder / uuid.uuid4().hex
        self.opened: dict[str, HashedFile] = {}

    def named(self, role: str) -> HashedFile:
        if role not in self.opened:
            self.opened[role] = HashedFile(self._stem.with_suffix(f".{role}"))
            self.callback(self.opened[role].close)
        return self.opened[role]


class _Contents:
    """Gives the format its part of each block, and writes and counts the rest."""

    def __init__(self, shard: PlannedShard, files: _Files) -> None:
        self._shard, self._files = shard, files
        self.last_keys: list[str] = []
        self._rows = self._arrow_bytes = self._records = self._media_digest = self._to_retry = 0
        self._vanished: set[str] = set()
        self._changes: Changes = set()
        self._reasons: dict[str, Counter[str]] = {REJECTS: Counter(), FILTERED: Counter()}

    def of(self, blocks: Iterable[Block | Outcome]) -> Iterator[Any]:
        statistics = StatisticsWriter(lambda content: self._files.named(STATISTICS).write(content))
        for block in blocks:
            if isinstance(block, Outcome):
                self._records += block.records
                self._media_digest += block.media_digest
                self._vanished |= block.vanished
                self._to_retry += block.to_retry
                continue
            self._changes |= block.changes
            if block.keys:
                self.last_keys = block.keys
                yield block.content
                statistics.append(block.statistics)
                self._rows += len(block.keys)
                self._arrow_bytes += block.arrow_bytes
            for dropped in block.dropped:
                role = REJECTS if isinstance(dropped, Reject) else FILTERED
                self._files.named(role).write(reject_line(self._shard.records.split, dropped))
                self._reasons[role][dropped.reason] += 1
        statistics.flush()

    def receipt(self, timeout: float | None) -> Receipt:
        """Make the files durable. The receipt gives their names in their folder."""
        shard, rejected, filtered = self._shard, self._reasons[REJECTS], self._reasons[FILTERED]
        if self._records != len(shard.records):
            raise RuntimeError(
                f"A shard of {shard.records.split} lost count of its rows. Please report this."
            )
        stored = {
            role: StoredFile(file.path.name, file.tell(), file.finish())
            for role, file in self._files.opened.items()
            # A shard without rows has no data files.
            if self._rows or role in self._reasons
        }
        notes: dict[str, Any] = {}
        if self._records != self._rows + rejected.total() + filtered.total():
            notes[receipts.LISTED] = self._records
        if shard.stamps:
            notes |= {receipts.STAMPS: shard.stamps, receipts.CONTENT: as_note(self._media_digest)}
        if self._vanished:
            notes[receipts.VANISHED] = len(self._vanished)
        earlier = shard.earlier.receipt.notes if shard.earlier else {}
        if changes := counted(self._changes, earlier.get(receipts.CHANGES, {})):
            notes[receipts.CHANGES] = changes
        if self._to_retry:
            notes[receipts.RETRY] = {"rows": self._to_retry, "attempt": shard.attempt}
        if TIMEOUT in rejected:
            notes[receipts.SAMPLE_TIMEOUT] = str(timeout)
        counts = self._rows, self._arrow_bytes, dict(rejected), dict(filtered)
        return Receipt(shard.fingerprint, *counts, stored, notes)
