"""Builds a shard: workers encode its blocks, and one writer joins them and leaves a receipt."""

import uuid
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..dataset.index import index_line
from ..errors import Dropped, Reject
from ..formats.base import Format
from ..formats.receipts import INDEX, REJECTS, STATISTICS, Receipt, StoredFile
from ..record import Record
from ..storage.files import HashedFile
from ..workers.pool import keep_freed_memory
from .isolation import encoded_by_workers
from .plan import PlannedShard
from .rejects import reject_line
from .samples import Pipeline
from .statistics import Gatherer, StatisticsWriter

Watch = Callable[[int, list[Reject]], object]
"""Is told of each block: how many listed rows it stands for, and its rejects."""


@dataclass(frozen=True)
class _EncodedBlock:
    content: Any
    keys: list[str]
    arrow_bytes: int
    dropped: list[Dropped]
    statistics: pa.RecordBatch | None


@dataclass(frozen=True)
class ShardBuilder:
    """All that an engine needs to build planned shards, on any machine."""

    pipeline: Pipeline
    format: Format
    timeout: float | None

    def build(
        self, shards: Sequence[PlannedShard], workers: int, scratch: Path, watch: Watch = lambda *_: None
    ) -> Generator["WrittenShard", None, None]:
        """Write each shard in `scratch`, while the workers encode the blocks that follow."""
        keep_freed_memory()
        tasks = (task for shard in shards for task in shard.blocks(self.pipeline.features))
        # No worker is started that would have nothing to do.
        first = list(islice(tasks, workers))
        encoding = encoded_by_workers(self._encode, chain(first, tasks), len(first), scratch, self.timeout)
        with encoding as blocks:
            for shard in shards:
                yield WrittenShard(shard, blocks, self.format, scratch, watch)

    def _encode(self, rows: Iterable[Record | Dropped]) -> Iterator[_EncodedBlock]:
        gatherer = Gatherer(self.pipeline.features, self.pipeline.processor.builder_columns)
        for batch in self.pipeline.batches(rows, gatherer.note):
            content = self.pipeline.encode(self.format.encode, batch.samples) if batch.samples else None
            statistics = gatherer.statistics(batch.samples, batch.notes) if batch.samples else None
            keys = [sample["key"] for sample in batch.samples]
            yield _EncodedBlock(content, keys, batch.bytes, batch.dropped, statistics)


class WrittenShard:
    """A shard whose files in `folder` are complete, but still open and not yet durable."""

    def __init__(
        self, shard: PlannedShard, blocks: Iterator[_EncodedBlock], writer: Format, folder: Path, watch: Watch
    ) -> None:
        """Takes as many of `blocks` as hold the shard's rows."""
        # Two attempts at one shard never share a name.
        self._shard, self._stem = shard, folder / uuid.uuid4().hex
        self._files: dict[str, HashedFile] = {}
        self._keys: list[str] = []
        self._rows = self._arrow_bytes = 0
        self._rejected: Counter[str] = Counter()
        self._filtered: Counter[str] = Counter()
        with ExitStack() as self._open_files:
            contents = self._contents(blocks, watch)
            for offset, size in writer.write(contents, self._file, shard.records.estimates):
                self._file(INDEX).write(index_line(offset, size, self._keys))
            self._open_files = self._open_files.pop_all()

    def seal(self) -> Receipt:
        """Make the files durable. The receipt gives their names in the folder."""
        stored = {}
        with self._open_files:
            for role, file in self._files.items():
                # A shard without rows has no data files.
                if self._rows or role == REJECTS:
                    stored[role] = StoredFile(file.path.name, file.tell(), file.finish())
        rejected, filtered = dict(self._rejected), dict(self._filtered)
        return Receipt(self._shard.fingerprint, self._rows, self._arrow_bytes, rejected, filtered, stored)

    def _file(self, role: str) -> HashedFile:
        if role not in self._files:
            self._files[role] = HashedFile(self._stem.with_suffix(f".{role}"))
            self._open_files.callback(self._files[role].close)
        return self._files[role]

    def _contents(self, blocks: Iterator[_EncodedBlock], watch: Watch) -> Iterator[Any]:
        """Gives the format its part of each block, and keeps the rest."""
        statistics = StatisticsWriter(lambda content: self._file(STATISTICS).write(content))
        split, remaining = self._shard.records.split, len(self._shard.records)
        while remaining > 0:
            block = next(blocks)
            rejects = [row for row in block.dropped if isinstance(row, Reject)]
            listed = len(block.keys) + len(block.dropped)
            watch(listed, rejects)
            remaining -= listed
            if block.keys:
                self._keys = block.keys
                yield block.content
                statistics.append(block.statistics)
                self._rows += len(block.keys)
                self._arrow_bytes += block.arrow_bytes
            for reject in rejects:
                self._file(REJECTS).write(reject_line(split, reject))
            self._rejected.update(reject.reason for reject in rejects)
            self._filtered.update(row.reason for row in block.dropped if not isinstance(row, Reject))
        if remaining:
            raise RuntimeError(f"A shard of {split} lost count of its rows. Please report this.")
        statistics.flush()
