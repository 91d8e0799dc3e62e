"""Carries encoded blocks from the workers to the writer.

Blocks wait for their turn in files, so that a slow one ahead costs no memory. The files are written over in
place: making and deleting one for each task would cost more than the copying.
"""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from ..workers.pool import ordered_map
from ..workers.process import Report, can_have_workers
from .fatal_rows import BlockTask, step_timeout, without_fatal_rows
from .listing import Listing
from .plan import PlannedShard
from .shards import EncodedBlock

Encoder = Callable[[Any], Iterable[EncodedBlock]]


@contextmanager
def encoded_by_workers(
    encode: Encoder, listings: Iterable[Listing], workers: int, scratch: Path, timeout: float | None
) -> Iterator[Iterator[EncodedBlock]]:
    """The blocks of each of `listings`, in order. A row that kills or hangs a worker is a reject in them."""
    if not can_have_workers() or (workers == 1 and timeout == math.inf):
        yield chain.from_iterable(map(encode, listings))
        return
    spare: list[Path] = []

    def tasks() -> Iterator[BlockTask]:
        for number, records in enumerate(listings):
            if not spare:
                spare.append(scratch / f"blocks-{number}")
                spare[-1].touch()
            yield BlockTask(records, spare.pop())

    def blocks(filled: Iterable[tuple[Path, int]]) -> Iterator[EncodedBlock]:
        for path, size in filled:
            with open(path, "rb") as file:
                while file.tell() < size:
                    yield pickle.load(file)
            spare.append(path)

    fill: Callable[[BlockTask, Report], tuple[Path, int]] = partial(_fill, encode)
    recover: Callable[..., tuple[Path, int]] = without_fatal_rows
    with ordered_map(fill, tasks(), workers, partial(step_timeout, timeout), recover) as filled:
        yield blocks(filled)


def blocks_of(shard: PlannedShard, blocks: Iterator[EncodedBlock]) -> Iterator[EncodedBlock]:
    """As many of `blocks` as hold the shard's rows."""
    rows = len(shard.records)
    while rows > 0:
        block = next(blocks)
        rows -= len(block.keys) + len(block.dropped)
        yield block


def _fill(encode: Encoder, task: BlockTask, report: Report) -> tuple[Path, int]:
    with open(task.path, "r+b") as file:
        for block in encode(task.rows(report)):
            pickle.dump(block, file, pickle.HIGHEST_PROTOCOL)
        return task.path, file.tell()
