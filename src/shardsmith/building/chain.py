"""A chain of steps: the one sample generator, which the command line and `load_dataset` share."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from datasets import Features, Value
from threadpoolctl import ThreadpoolController

from ..corpus.downloading import Downloads
from ..corpus.fetching import DownloadRules
from ..errors import Dropped, Reject, ShardsmithError
from ..limits import Limits, using_limits
from ..media.changes import Changes, noting_changes
from ..processor import Processor, WindowRules
from ..record import Reads, Record, watching_reads
from ..storage.columns import Sample, approximate_bytes, to_batch
from ..storage.paths import using_storage_options
from .hooks import EXPAND
from .listing import Listing
from .spool import REMOTE
from .steps import MAX_BATCH_BYTES, Finished, Joined, Report, Row, Step

T = TypeVar("T")

Gate = Callable[[Iterable[Row], Report], Iterator[Row]]

BLOCK_BYTES = 4 << 20

_thread_pools = cache(ThreadpoolController)


@dataclass
class Batch:
    """What became of a run of records."""

    samples: list[Sample] = field(default_factory=list)
    dropped: list[Dropped] = field(default_factory=list)
    bytes: int = 0
    changes: Changes = field(default_factory=set)


@dataclass(frozen=True)
class Chain:
    """All that a worker needs to turn records into samples."""

    steps: Sequence[Step]
    builder_columns: Features
    limits: Limits
    stop_at_reject: bool
    storage_options: Mapping[str, Any] | None = None
    gates: Mapping[int, Gate] = field(default_factory=dict)
    """By the number of the step that each follows."""
    downloads: DownloadRules | None = None
    home_process: int = field(default_factory=os.getpid)
    _started_in: set[int] = field(default_factory=set, init=False)

    @cached_property
    def features(self) -> Features:
        return Features({"key": Value("string"), **self.steps[-1].features})

    @property
    def batch_size(self) -> int:
        """The fewest records that fill the batches of every step."""
        return math.lcm(*(step.batch_size for step in self.steps if not step.by_recording))

    @property
    def window_rules(self) -> WindowRules | None:
        return next((step.rules for step in self.steps if step.rules), None)

    @property
    def uses_gpu(self) -> bool:
        return any(step.uses_gpu for step in self.steps)

    def padded_columns(self, listed: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """`listed` are those that the records come with."""
        padded = [item for item in listed.items() if item[0] not in self.features]
        padded += [item for step in self.steps for item in step.processor.padded_columns().items()]
        return {name: how for name, how in padded if {how["frames"], how["fill"]} <= self.features.keys()}

    def estimator(self) -> Callable[[Record], int]:
        """What sizes shards: the estimate of the last step that has its own and can judge a listed record."""
        first, *later = self.steps
        estimators: list[Callable[[Record], int]] = []
        for before, step in zip(self.steps, later, strict=False):
            if before.method == EXPAND:
                break
            if type(step.processor).estimate_bytes is not Processor.estimate_bytes:
                estimators.insert(0, step.processor.estimate_bytes)

        def estimate(record: Record) -> int:
            for estimator in estimators:
                # It may need a column that an earlier step makes.
                with suppress(AttributeError, LookupError, TypeError):
                    return estimator(record)
            return first.processor.estimate_bytes(record)

        return estimate if estimators else first.processor.estimate_bytes

    def start(self) -> None:
        """Once in each process that makes samples."""
        if (process := os.getpid()) in self._started_in:
            return
        with self.context():
            for step in self.steps:
                if step.has_start:
                    step.start()
                    # It may have loaded libraries that have thread pools.
                    _thread_pools.cache_clear()
        # A forked worker hangs in a thread pool that its parent started, and threadpoolctl misses torch's.
        if process != self.home_process and (torch := sys.modules.get("torch")):
            torch.set_num_threads(1)
        self._started_in.add(process)

    def batches(
        self,
        records: Iterable[Record | Dropped],
        report: Report = lambda *_: None,
        watch: Callable[[Row], object] = lambda _: None,
        scratch: Path | None = None,
    ) -> Iterator[Batch]:
        """`watch` sees each finished row, while `content_read` still knows its media."""
        self.start()
        reads: Reads = {}
        # The plan cannot size the blocks of files that are not here yet.
        max_bytes = BLOCK_BYTES if self.downloads else MAX_BATCH_BYTES
        with Downloads(self.downloads, scratch) if self.downloads else nullcontext() as downloads:
            rows = _downloaded(records, downloads, report) if downloads else _listed(records)
            for number, step in enumerate(self.steps):
                rows = step.apply(rows, report)
                if gate := self.gates.get(number):
                    rows = gate(rows, report)
            rows = _with_finished(rows, downloads, report) if downloads else rows
            while True:
                batch = Batch()
                with self.context(reads), noting_changes(batch.changes):
                    for row in rows:
                        self._add(row, batch)
                        watch(row)
                        if batch.bytes >= max_bytes:
                            break
                if not batch.samples and not batch.dropped:
                    return
                yield batch

    def remote_rows(self, listings: Iterable[Listing]) -> int:
        """How many of their rows have media to download."""
        return sum(int(np.count_nonzero(one.column("flags") & REMOTE)) for one in listings if self.downloads)

    def shared_by(self, workers: int) -> "Chain":
        """For each of a machine's workers, which together keep to the limit for a host."""
        return replace(self, downloads=self.downloads.shared_by(workers)) if self.downloads else self

    def encode(self, encoder: Callable[[Sequence[Sample]], T], samples: Sequence[Sample]) -> T:
        """`encoder(samples)`, with a value that does not fit its column reported by name."""
        try:
            return encoder(samples)
        except (pa.ArrowException, AttributeError, OverflowError, TypeError, ValueError):
            for sample, (column, feature) in product(samples, self.features.items()):
                try:
                    to_batch([sample], Features({column: feature}))
                except Exception as error:
                    raise ShardsmithError(
                        f"The {column} of row {sample['key']} does not fit {feature}: {error}. "
                        "Fix the builder or processor that declares it."
                    ) from None
            raise

    @contextmanager
    def context(self, reads: Reads | None = None) -> Iterator[None]:
        # There is a process for each core already, and BLAS may round differently on more threads.
        with (
            _thread_pools().limit(limits=1),
            using_storage_options(self.storage_options),
            using_limits(self.limits),
            watching_reads({} if reads is None else reads),
        ):
            yield

    def _add(self, row: Row, batch: Batch) -> None:
        if isinstance(row.value, Joined):
            if not isinstance(fate := row.value.window.value, Dropped):
                return
            row.value = fate.at(row.key, row.listed.source)
        if not isinstance(sample := row.value, Dropped):
            sample["key"] = row.key
            if (size := approximate_bytes(sample)) <= self.limits.max_record_bytes:
                batch.samples.append(sample)
                batch.bytes += size
                return
            row.value = self.limits.exceeded("max_record_bytes", "the sample").at(row.key, row.listed.source)
        if self.stop_at_reject and isinstance(row.value, Reject):
            raise ShardsmithError(f"{row.value}. Fix the row, or leave it out with --on-error skip.")
        batch.dropped.append(row.value)


def _listed(records: Iterable[Record | Dropped]) -> Iterator[Row]:
    for position, record in enumerate(records):
        yield Row(position, record, record.key, record.fields if isinstance(record, Record) else record)


def _downloaded(records: Iterable[Record | Dropped], downloads: Downloads, report: Report) -> Iterator[Row]:
    for position, (listed, record) in enumerate(downloads.of(records)):
        is_whole = isinstance(record, Record)
        yield Row(position, record if is_whole else listed, listed.key, getattr(record, "fields", record))
        # Downloads have time-outs of their own.
        report(0, 0)


def _with_finished(rows: Iterable[Row], downloads: Downloads, report: Report) -> Iterator[Row]:
    for row in rows:
        downloads.release(row.position)
        if isinstance(row.value, Finished):
            report(0, 0)
            yield from row.value.rows(row.position)
        else:
            yield row
