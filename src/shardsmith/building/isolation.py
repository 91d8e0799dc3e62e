"""Encodes blocks in worker processes, where a row that kills or hangs one costs only itself.

A worker may also die of an operator's `kill`, of another process that takes all memory, or of damage that an
earlier row did. So a row is rejected only if it does the same again, alone, in a new worker.
"""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from ..errors import Dropped, Reject, ShardsmithError
from ..processor import Processor
from ..record import Record
from ..workers.pool import NOT_BEGUN, Report, WorkerFailure, can_have_workers, ordered_map
from .listing import Listing

T = TypeVar("T")
Encoder = Callable[[Iterable[Record | Dropped]], Iterable[T]]

TIMEOUT = "timeout"
_ALL_ROWS = -2
_SECONDS_PER_ROW = 120
_SECONDS_PER_BYTE = 10 / 1e6
_MAX_UNEXPLAINED = 3


@dataclass(frozen=True)
class BlockTask:
    records: Listing
    path: Path
    """Where the worker leaves the blocks."""
    fatal: Mapping[int, Reject] = field(default_factory=dict)

    def rows(self, report: Report) -> Iterator[Record | Dropped]:
        for position, row in enumerate(self.records):
            report(position)
            yield self.fatal.get(position, row)
        # What follows is the format's work on all of them.
        report(_ALL_ROWS)


@contextmanager
def encoded_by_workers(
    encode: Encoder[T], listings: Iterable[Listing], workers: int, scratch: Path, timeout: float | None
) -> Iterator[Iterator[T]]:
    """The blocks of each of `listings`, in order. A row that kills or hangs a worker is a reject in them."""
    if not can_have_workers() or (workers == 1 and timeout == math.inf):
        yield chain.from_iterable(map(encode, listings))
        return
    # Blocks wait for their turn in files, so that a slow one ahead costs no memory. The files are reused:
    # making and deleting one for each task would cost more than the copying.
    spare: list[Path] = []

    def tasks() -> Iterator[BlockTask]:
        for number, records in enumerate(listings):
            if not spare:
                spare.append(scratch / f"blocks-{number}")
                spare[-1].touch()
            yield BlockTask(records, spare.pop())

    def blocks(filled: Iterable[tuple[Path, int]]) -> Iterator[T]:
        for path, size in filled:
            with open(path, "rb") as file:
                while file.tell() < size:
                    yield pickle.load(file)
            spare.append(path)

    fill = partial(_fill, encode)
    with ordered_map(fill, tasks(), workers, partial(step_timeout, timeout), _without_fatal_rows) as filled:
        yield blocks(filled)


def _fill(encode: Encoder[Any], task: BlockTask, report: Report) -> tuple[Path, int]:
    with open(task.path, "r+b") as file:
        for block in encode(task.rows(report)):
            pickle.dump(block, file, pickle.HIGHEST_PROTOCOL)
        return task.path, file.tell()


def step_timeout(timeout: float | None, task: BlockTask, step: int) -> float:
    """The seconds that a step of `task` may take."""
    rows = task.records if step < 0 else task.records[step : step + 1]
    if timeout:
        return timeout * len(rows)
    media_bytes = sum(Processor().estimate_bytes(row) for row in rows if isinstance(row, Record))
    return _SECONDS_PER_ROW + round(media_bytes * _SECONDS_PER_BYTE)


def _without_fatal_rows(task: BlockTask, outcome: Any, attempt: Callable[[BlockTask], Any]) -> Any:
    """The result of a task whose `outcome` was a failure, with each row that is fatal alone as a reject."""
    unexplained = 0
    while isinstance(outcome, WorkerFailure):
        suspects = range(len(task.records)) if outcome.step == _ALL_ROWS else [outcome.step]
        retried = {at: _try_alone(task, at, attempt) for at in suspects if at >= 0 and at not in task.fatal}
        if fatal := {at: reject for at, reject in retried.items() if reject}:
            task = replace(task, fatal={**task.fatal, **fatal})
        elif (unexplained := unexplained + 1) == _MAX_UNEXPLAINED:
            raise ShardsmithError(_unexplained(task, outcome))
        outcome = attempt(task)
    return outcome


def _try_alone(task: BlockTask, position: int, attempt: Callable[[BlockTask], object]) -> Reject | None:
    (row,) = alone = task.records[position : position + 1]
    outcome = attempt(BlockTask(alone, task.path))
    if not isinstance(outcome, WorkerFailure) or outcome.step == NOT_BEGUN:
        return None
    reason, remedy = ("crash", "") if outcome.hung_for is None else (TIMEOUT, ", by --sample-timeout")
    return Reject(reason, f"the worker that processed it {outcome}{remedy}", key=row.key, source=row.source)


def _unexplained(task: BlockTask, failure: WorkerFailure) -> str:
    if failure.step == NOT_BEGUN:
        return (
            f"A worker {failure} before it took a row. With spawned workers, a script calls "
            'shardsmith.build under `if __name__ == "__main__":`.'
        )
    remedy = "If memory ran out, lower --num-proc" if failure.hung_for is None else "Raise --sample-timeout"
    rows = f"the {len(task.records):,} rows from {next(iter(task.records)).source}"
    return (
        f"A worker {failure} on {rows}, {_MAX_UNEXPLAINED} times, and no single row is the cause. "
        f"{remedy}. Run the same command again to continue."
    )
