"""Builds a shard: workers encode its blocks, and one writer joins them and leaves a receipt."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..dataset.index import index_line
from ..errors import Dropped, Reject
from ..formats.base import Format, ShardWriter
from ..formats.receipts import INDEX, REJECTS, STATISTICS, Receipt, StoredFile
from ..storage.files import HashedFile, move
from .listing import Listing
from .plan import PlannedShard
from .rejects import reject_line
from .samples import Pipeline
from .statistics import Gatherer, StatisticsWriter


@dataclass(frozen=True)
class EncodedBlock:
    content: Any
    keys: list[str]
    arrow_bytes: int
    dropped: list[Dropped]
    statistics: pa.RecordBatch | None = None


def encode_blocks(pipeline: Pipeline, shard_format: Format, records: Listing) -> Iterator[EncodedBlock]:
    gatherer = Gatherer(pipeline.features, pipeline.processor.builder_columns)
    for batch in pipeline.batches(records, gatherer):
        content = pipeline.encode(shard_format.encode, batch.samples) if batch.samples else None
        statistics = gatherer.take(batch.samples) if batch.samples else None
        keys = [sample["key"] for sample in batch.samples]
        yield EncodedBlock(content, keys, batch.bytes, batch.dropped, statistics)


@dataclass(frozen=True)
class WrittenShard:
    """A shard whose files are complete, but still open and not yet durable."""

    counts: Receipt
    files: dict[str, HashedFile]
    open_files: ExitStack

    def seal(self, path_of: Callable[[str], Path]) -> Receipt:
        """Make each file durable, and move it to `path_of(role)`."""
        with self.open_files:
            stored = {
                role: StoredFile(path_of(role).name, file.tell(), file.finish())
                for role, file in self.files.items()
            }
        for role, file in self.files.items():
            move(file.path, path_of(role))
        return replace(self.counts, files=stored)


def write_shard(
    shard: PlannedShard, blocks: Iterable[EncodedBlock], shard_format: Format, scratch: Path
) -> WrittenShard:
    rows = arrow_bytes = 0
    rejected: Counter[str] = Counter()
    filtered: Counter[str] = Counter()
    files: dict[str, HashedFile] = {}
    writer: ShardWriter | None = None
    with ExitStack() as open_files:

        def file_for(role: str) -> HashedFile:
            if role not in files:
                path = scratch / f"{shard.fingerprint}.{role}"
                files[role] = open_files.enter_context(closing(HashedFile(path)))
            return files[role]

        statistics = StatisticsWriter(lambda content: file_for(STATISTICS).write(content))
        for block in blocks:
            if block.keys:
                writer = writer or shard_format.writer(file_for, shard.records.estimates)
                file_for(INDEX).write(index_line(*writer.append(block.content), block.keys))
                statistics.append(block.statistics)
                rows += len(block.keys)
                arrow_bytes += block.arrow_bytes
            for dropped in block.dropped:
                if isinstance(dropped, Reject):
                    file_for(REJECTS).write(reject_line(shard.records.split, dropped))
                (rejected if isinstance(dropped, Reject) else filtered)[dropped.reason] += 1
        if writer:
            writer.finish()
            statistics.flush()
        if rows + rejected.total() + filtered.total() != len(shard.records):
            raise RuntimeError(
                f"A shard of {shard.records.split} lost count of its rows. Please report this."
            )
        counts = Receipt(shard.fingerprint, rows, arrow_bytes, dict(rejected), dict(filtered), {})
        return WrittenShard(counts, files, open_files.pop_all())
