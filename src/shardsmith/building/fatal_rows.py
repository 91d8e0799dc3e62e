"""Finds the row that killed or hung a worker, so that it costs only itself.

A worker may also die of an operator's `kill`, of another process's hunger for memory, or of damage that an
earlier row did. So a row is rejected only if it does the same again, alone, in a new worker.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from ..errors import Dropped, Reject, ShardsmithError
from ..processor import Processor
from ..record import Record
from ..workers.process import NOT_BEGUN, Report, WorkerFailure
from .listing import Listing

R = TypeVar("R")

TIMEOUT = "timeout"
_ALL_ROWS = -2
_SECONDS_A_ROW = 120
_SECONDS_A_BYTE = 10 / 1e6
_MOST_UNEXPLAINED = 3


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


def step_timeout(timeout: float | None, task: BlockTask, step: int) -> float:
    """The seconds that a step of `task` may take."""
    rows = task.records if step < 0 else task.records[step : step + 1]
    if timeout:
        return timeout * len(rows)
    media_bytes = sum(Processor().estimate_bytes(row) for row in rows if isinstance(row, Record))
    return _SECONDS_A_ROW + round(media_bytes * _SECONDS_A_BYTE)


def without_fatal_rows(
    task: BlockTask, failure: WorkerFailure, attempt: Callable[[BlockTask], R | WorkerFailure]
) -> R:
    """The result of `task`, with each row that is fatal by itself as a reject."""
    outcome: R | WorkerFailure = failure
    unexplained = 0
    while isinstance(outcome, WorkerFailure):
        suspects = range(len(task.records)) if outcome.step == _ALL_ROWS else [outcome.step]
        verdicts = {at: _verdict(task, at, attempt) for at in suspects if at >= 0 and at not in task.fatal}
        if fatal := {at: reject for at, reject in verdicts.items() if reject}:
            task = replace(task, fatal={**task.fatal, **fatal})
        elif (unexplained := unexplained + 1) == _MOST_UNEXPLAINED:
            raise ShardsmithError(_unexplained(task, outcome))
        outcome = attempt(task)
    return outcome


def _verdict(task: BlockTask, position: int, attempt: Callable[[BlockTask], object]) -> Reject | None:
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
    return (
        f"A worker {failure} on {task.records}, {_MOST_UNEXPLAINED} times, and no single row is the cause. "
        f"{remedy}. Run the same command again to continue."
    )
