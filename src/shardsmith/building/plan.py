"""Assigns records to shards, and a shard's records to blocks. It never looks at the number of workers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from datasets import Features

from ..dataset.manifest import FORMAT_VERSION
from ..formats import format_named
from ..storage.columns import fixed_array_bytes
from ..storage.files import digest
from .job import Job
from .listing import Listing
from .samples import MAX_BATCH_BYTES
from .settings import BuildSettings

DEFAULT_SHARD_SIZE = 500_000_000
_BLOCK_BYTES = 4 << 20
_MAX_BLOCK_ROWS = 1024
# So that a small corpus, which is a single shard, still has work for many cores.
_MIN_BLOCKS = 32


@dataclass(frozen=True)
class PlannedShard:
    records: Listing
    fingerprint: str

    def blocks(self, features: Features) -> Iterator[Listing]:
        return plan_blocks(self.records, features)


def plan_shards(listing: Listing, job: Job, settings: BuildSettings) -> list[PlannedShard]:
    shard_format = format_named(settings.format)
    uncompressed = 0 if shard_format.compresses else _fixed_bytes(job.pipeline.features)
    sizes = np.maximum(listing.estimates, uncompressed) * shard_format.size_factor + shard_format.row_overhead
    rows = settings.shard_samples or (None if settings.shard_size else shard_format.shard_samples)
    wanted_bytes = math.inf if rows else settings.shard_size or DEFAULT_SHARD_SIZE
    max_rows, max_bytes = rows or len(listing), min(wanted_bytes, shard_format.max_shard_bytes)
    shards = [
        listing[start:][span]
        for start in range(0, len(listing), max_rows)
        for span in aligned_spans(sizes[start : start + max_rows], max_bytes, max_rows)
    ]
    common = [FORMAT_VERSION, job.fingerprint, settings.format, listing.split]
    return [PlannedShard(records, digest([*common, records.fingerprint()])) for records in shards]


def plan_blocks(records: Listing, features: Features) -> Iterator[Listing]:
    """The units of work: each becomes one row group, unless its samples turn out far larger than thought."""
    fit_in_memory = MAX_BATCH_BYTES // 2 // max(1, _fixed_bytes(features))
    max_rows = min(_MAX_BLOCK_ROWS, fit_in_memory, len(records) // _MIN_BLOCKS)
    return (records[span] for span in aligned_spans(records.estimates, _BLOCK_BYTES, max_rows))


def aligned_spans(sizes: np.ndarray, max_bytes: float, max_rows: int) -> Iterator[slice]:
    """Cut rows into spans within both limits, by halving at powers of two.

    Filling each span to the brim would let one changed size move every later cut. Halving makes a cut depend
    only on the rows beside it, so an edit or an append leaves the other spans as they were.
    """
    ends = np.concatenate([[0], np.cumsum(sizes)])

    def halve(start: int, width: int) -> Iterator[slice]:
        stop = min(start + width, len(sizes))
        if stop - start == 1 or (0 < stop - start <= max_rows and ends[stop] - ends[start] <= max_bytes):
            yield slice(start, stop)
        elif stop > start:
            yield from halve(start, width // 2)
            yield from halve(start + width // 2, width // 2)

    return halve(0, 1 << len(sizes).bit_length())


def _fixed_bytes(features: Features) -> int:
    return sum(map(fixed_array_bytes, features.values()))
