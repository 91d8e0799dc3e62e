"""Builds a shard: workers encode its blocks, and one writer joins them and leaves a receipt."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import Dropped, Reject
from ..formats.base import Format, ShardWriter
from ..index import index_line
from ..manifest import INDEX, REJECTS, Receipt, StoredFile
from .files import HashedFile
from .listing import Listing
from .plan import PlannedShard
from .rejects import reject_line
from .samples import Pipeline


@dataclass(frozen=True)
class EncodedBlock:
    content: Any
    keys: list[str]
    arrow_bytes: int
    dropped: list[Dropped]


def encode_blocks(pipeline: Pipeline, shard_format: Format, records: Listing) -> Iterator[EncodedBlock]:
    for batch in pipeline.batches(records):
        content = pipeline.encode(shard_format.encode, batch.samples) if batch.samples else None
        yield EncodedBlock(content, [sample["key"] for sample in batch.samples], batch.bytes, batch.dropped)


def encode_to_file(pipeline: Pipeline, shard_format: Format, scratch: Path, records: Listing) -> Path:
    """A worker's task. Blocks wait for their turn in a file, so that a slow one ahead costs no memory."""
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
        for block in encode_blocks(pipeline, shard_format, records):
            pickle.dump(block, file, pickle.HIGHEST_PROTOCOL)
    return Path(file.name)


def take_blocks(path: Path) -> Iterator[EncodedBlock]:
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)
    path.unlink()


def write_shard(
    shard: PlannedShard, blocks: Iterable[EncodedBlock], shard_format: Format, path_of: Callable[[str], Path]
) -> Receipt:
    """Write each of the shard's files to `path_of(role)`."""
    rows = arrow_bytes = 0
    rejected: Counter[str] = Counter()
    filtered: Counter[str] = Counter()
    files: dict[str, HashedFile] = {}
    writer: ShardWriter | None = None
    with ExitStack() as open_files:

        def file_for(role: str) -> HashedFile:
            if role not in files:
                files[role] = open_files.enter_context(closing(HashedFile(path_of(role))))
            return files[role]

        for block in blocks:
            if block.keys:
                writer = writer or shard_format.writer(file_for)
                file_for(INDEX).write(index_line(*writer.append(block.content), block.keys))
                rows += len(block.keys)
                arrow_bytes += block.arrow_bytes
            for dropped in block.dropped:
                if isinstance(dropped, Reject):
                    file_for(REJECTS).write(reject_line(shard.records.split, dropped))
                (rejected if isinstance(dropped, Reject) else filtered)[dropped.reason] += 1
        if writer:
            writer.finish()
        stored = {
            role: StoredFile(file.path.name, file.tell(), file.finish()) for role, file in files.items()
        }
    if rows + rejected.total() + filtered.total() != len(shard.records):
        raise RuntimeError(f"A shard of {shard.records.split} lost count of its rows. Please report this.")
    return Receipt(shard.fingerprint, rows, arrow_bytes, dict(rejected), dict(filtered), stored)
