"""The one sample generator, which the command line and `load_dataset` share."""

import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any, TypeVar

import pyarrow as pa
from datasets import Features
from threadpoolctl import ThreadpoolController

from ..errors import Dropped, Reject, ShardsmithError
from ..limits import using_limits
from ..processor import Processor
from ..record import Record, watching_reads
from ..storage.columns import Sample, approximate_bytes, to_batch
from ..storage.paths import using_storage_options

T = TypeVar("T")
Note = Callable[[Record, Sample], Any]
"""Is called for each sample, while `content_read` still knows its record's media."""

MAX_BATCH_BYTES = 32 << 20
# These say that the machine or the set-up is the cause, not the row.
_FAILURES = (ShardsmithError, OSError, MemoryError, ImportError)
_thread_pools = cache(ThreadpoolController)


@dataclass
class Batch:
    """What became of a run of records."""

    samples: list[Sample] = field(default_factory=list)
    notes: list[Any] = field(default_factory=list)
    dropped: list[Dropped] = field(default_factory=list)
    bytes: int = 0


@dataclass(frozen=True)
class Pipeline:
    """All that a worker needs to turn records into samples."""

    processor: Processor
    features: Features
    stop_at_reject: bool
    storage_options: Mapping[str, Any] | None = None
    home_process: int = field(default_factory=os.getpid)

    def batches(self, rows: Iterable[Record | Dropped], note: Note | None = None) -> Iterator[Batch]:
        # A forked worker hangs in a thread pool that its parent started, and threadpoolctl misses torch's.
        if os.getpid() != self.home_process and (torch := sys.modules.get("torch")):
            torch.set_num_threads(1)
        remaining = iter(rows)
        while (batch := self._next_batch(remaining, note)).samples or batch.dropped:
            yield batch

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

    def _next_batch(self, rows: Iterator[Record | Dropped], note: Note | None) -> Batch:
        batch = Batch()
        # There is a process for each core already, and BLAS may round differently on more threads.
        with (
            _thread_pools().limit(limits=1),
            using_storage_options(self.storage_options),
            using_limits(self.processor.limits),
            watching_reads() as reads,
        ):
            for row in rows:
                reads.clear()
                dropped = self._process(row, batch, note) if isinstance(row, Record) else row
                if self.stop_at_reject and isinstance(dropped, Reject):
                    raise ShardsmithError(f"{dropped}. Fix the row, or leave it out with --on-error skip.")
                if dropped is not None:
                    batch.dropped.append(dropped)
                if batch.bytes >= MAX_BATCH_BYTES:
                    break
        return batch

    def _process(self, record: Record, batch: Batch, note: Note | None) -> Dropped | None:
        """Add the record's sample to `batch`, or say why there is none."""
        try:
            sample = {**self.processor.process(record), "key": record.key}
            self.processor.limits.check("max_record_bytes", size := approximate_bytes(sample), "the sample")
        except Dropped as dropped:
            return dropped.at(record.key, record.source)
        except _FAILURES as error:
            error.add_note(f"This came up at {record.source}.")
            raise
        except Exception as error:
            where = traceback.extract_tb(error.__traceback__)[-1]
            detail = f"{type(error).__name__}: {error} ({os.path.basename(where.filename)}:{where.lineno})"
            return Reject("processor_error", detail, key=record.key, source=record.source)
        if sample.keys() != self.features.keys():
            raise ShardsmithError(
                f"{record.source}: the sample has the columns {sorted(sample)}, but {sorted(self.features)} "
                "are declared. Fix the builder's columns() or the processor's features()."
            )
        batch.samples.append(sample)
        batch.bytes += size
        if note:
            batch.notes.append(note(record, sample))
        return None
