"""Workers that open rows before the build does. A row that kills or hangs one costs only itself."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from ...corpus.downloading import ROWS_AHEAD
from ...corpus.fetching import DownloadRules
from ...errors import Dropped, Reject, ShardsmithError
from ...workers.pool import Link, WorkerFailure, ordered_map
from ..chain import Chain
from ..fatal_rows import fatal_reject, past_limit
from ..listing import Listing
from ..steps import MAX_BATCH_BYTES, Report, Row

T = TypeVar("T")

_ROWS_OPENED, _ROWS_UNOPENED = 256, 8192
_TASKS_PER_WORKER = 4


@dataclass(frozen=True)
class Task:
    records: Listing
    downloads: DownloadRules | None
    fatal: Mapping[int, Reject] = field(default_factory=dict)
    """By position, the rejects of the rows that kill or hang a worker."""


@dataclass(frozen=True)
class Crew:
    chain: Chain
    workers: int = 0
    """With none, this process does the work."""
    timeout: float | None = None

    def map(self, function: Callable[[Task, Report], T], listing: Listing, opens_media: bool) -> Iterator[T]:
        """`function` of each run of the listing, in order."""

        def work(task: Task, link: Link | None) -> T:
            with self.chain.context():
                return function(task, link.report if link else lambda *_: None)

        def timeout(task: Task, rows: range, spent: float) -> float | None:
            return past_limit(self.timeout, task.records, rows, spent)

        tasks = self._tasks(listing, opens_media)
        # Only a decoder can crash, so only then is a single worker worth its start.
        if min(self.workers, len(tasks)) < (1 if opens_media else 2):
            yield from (work(task, None) for task in tasks)
            return
        with ordered_map(work, tasks, self.workers, timeout) as outcomes:
            for task, outcome in zip(tasks, outcomes, strict=True):
                while isinstance(outcome, WorkerFailure):
                    if not outcome.rows or outcome.rows.start in task.fatal:
                        raise ShardsmithError(f"A worker {outcome} while it chose rows, and so did the next.")
                    task = replace(task, fatal={**task.fatal, outcome.rows.start: fatal_reject(outcome)})
                    with ordered_map(work, [task], 1, timeout) as again:
                        outcome = next(again)
                yield outcome

    def rows_made(self, listing: Listing) -> np.ndarray:
        """How many rows the steps make of each record."""
        return np.concatenate(list(self.map(self._rows_made, listing, opens_media=True)))

    def _rows_made(self, task: Task, report: Report) -> np.ndarray:
        counts = np.zeros(len(task.records), np.int64)

        def watch(row: Row) -> None:
            counts[row.position] += not isinstance(row.value, Dropped)

        records = (task.fatal.get(at, record) for at, record in enumerate(task.records))
        for _ in self.chain.batches(records, report, watch):
            pass
        return counts

    def _tasks(self, listing: Listing, opens_media: bool) -> list[Task]:
        shared = len(listing) // (_TASKS_PER_WORKER * (self.workers or 1))
        # A task waits for its slowest download.
        opened = ROWS_AHEAD if self.chain.remote_rows([listing]) else _ROWS_OPENED
        most = min(opened, shared) if opens_media else _ROWS_UNOPENED
        rows = max(1, min(most, int(MAX_BATCH_BYTES / listing.column("size").mean())))
        starts = range(0, len(listing), rows)
        return [Task(listing[start : start + rows], self.chain.downloads) for start in starts]
