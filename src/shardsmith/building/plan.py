"""Assigns records to shards, and a shard's records to blocks. It never looks at the number of workers."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import Any

import numpy as np

from ..corpus.downloading import ROWS_AHEAD
from ..dataset.account import Account
from ..dataset.manifest import FORMAT_VERSION
from ..dataset.recipe import Recipe
from ..formats import format_named
from ..storage.columns import fixed_array_bytes
from ..storage.files import digest
from .chain import BLOCK_BYTES, Chain
from .job import Job
from .listing import Listing
from .rejects import RejectLimit, Tolerance
from .retrying import EarlierShard
from .settings import BuildSettings
from .steps import MAX_BATCH_BYTES, files_of

DEFAULT_SHARD_SIZE = 500_000_000
_MAX_BLOCK_ROWS = 1024
# So that a small corpus, which is a single shard, still has work for many cores.
_MIN_BLOCKS = 32
_REMOTE_RUN_BYTES = 256 << 20


@dataclass(frozen=True)
class PlannedShard:
    records: Listing = field(compare=False)
    fingerprint: str
    """Changes with all that shapes it, but for the content of its media files."""
    stamps: str = ""
    """Changes with the times of those files."""
    is_reused: bool = field(default=False, compare=False)
    earlier: EarlierShard | None = field(default=None, compare=False)
    """If only some of its downloads are to be tried again."""
    attempt: int = field(default=1, compare=False)
    """It tells the receipt of this plan from that of an earlier run, which has the same fingerprint."""

    def blocks(self, chain: Chain) -> list[slice]:
        return plan_blocks(self.records, chain)


@dataclass(frozen=True)
class Plan:
    """The shards, and what publishing them takes."""

    format: str
    features: dict[str, Any]
    padded: dict[str, dict[str, Any]]
    recipe: dict[str, Any]
    max_rejects: RejectLimit
    shards: list[PlannedShard]
    account: Account
    held_out: list[str] = field(default_factory=list)
    """The splits that must not end up empty."""
    local_recipe: Recipe | None = None
    processor_files: dict[str, str] = field(default_factory=dict)
    """The text of each by its name: see `fitting`."""
    remote_rows: int = 0

    @property
    def listed(self) -> int:
        return sum(len(shard.records) for shard in self.shards)

    @property
    def tolerance(self) -> Tolerance:
        return Tolerance(self.max_rejects, self.listed, self.remote_rows)

    @property
    def to_build(self) -> list[PlannedShard]:
        return [shard for shard in self.shards if not shard.is_reused]


def plan_shards(listing: Listing, job: Job, settings: BuildSettings) -> list[PlannedShard]:
    shard_format = format_named(settings.format)
    sizes, bounds = row_estimates(listing, job.chain)
    sizes.clip(min=0 if shard_format.compresses else _fixed_bytes(job.chain), out=sizes)
    sizes *= shard_format.size_factor
    sizes += shard_format.row_overhead
    rows = settings.shard_samples or (None if settings.shard_size else shard_format.shard_samples)
    wanted_bytes = math.inf if rows else settings.shard_size or DEFAULT_SHARD_SIZE
    max_rows, max_bytes = rows or len(listing), min(wanted_bytes, shard_format.max_shard_bytes)
    shards = [
        listing[bounds[start + span.start] : bounds[start + span.stop]]
        for start in range(0, len(sizes), max_rows)
        for span in aligned_spans(sizes[start : start + max_rows], max_bytes, max_rows, job.chain.batch_size)
    ]
    common, planned, seen = (
        [FORMAT_VERSION, job.fingerprint, settings.format, listing.split],
        [],
        Counter[str](),
    )
    for shard in shards:
        records, stamps = shard.digests()
        # Only shards of nothing but rejects can be alike.
        seen[records] += 1
        planned.append(PlannedShard(shard, digest([*common, records, seen[records]]), stamps))
    return planned


def plan_blocks(records: Listing, chain: Chain) -> list[slice]:
    """The units of work: each becomes one row group, unless its samples turn out far larger than thought."""
    sizes, bounds = row_estimates(records, chain)
    if chain.remote_rows([records]):
        return runs_from(bounds[: -1 : _rows_of_remote_run(sizes, chain.batch_size)], records, chain)
    fit_in_memory = MAX_BATCH_BYTES // 2 // max(1, _fixed_bytes(chain))
    max_rows = min(_MAX_BLOCK_ROWS, fit_in_memory, len(sizes) // _MIN_BLOCKS)
    spans = aligned_spans(sizes, BLOCK_BYTES, max_rows, chain.batch_size)
    return runs_from([bounds[span.start] for span in spans], records, chain)


def _rows_of_remote_run(sizes: np.ndarray, unit: int) -> int:
    """A run waits for its slowest download, so these are few and long, and make several blocks each."""
    # A short list may be one of long videos, which need every core.
    fewest = 4 if len(sizes) > ROWS_AHEAD // 4 else 16
    runs = max(fewest, math.ceil(len(sizes) / ROWS_AHEAD), math.ceil(sizes.sum() / _REMOTE_RUN_BYTES))
    return math.ceil(len(sizes) / runs / unit) * unit


def runs_from(starts: Sequence[int], records: Listing, chain: Chain) -> list[slice]:
    """A start is put off for a while, where it would part rows that share a download or a decoder."""
    reach = max((step.batch_size for step in chain.steps if step.by_recording), default=0)
    reach = ROWS_AHEAD if chain.remote_rows([records]) else reach
    if reach and not chain.window_rules:
        wanted, starts = starts[1:], [0]
        for start in (one for one in wanted if one > starts[-1]):
            files = map(files_of, records[start - 1 : start + reach])
            shared = next(files)
            starts.append(start + sum(1 for _ in takewhile(shared.intersection, files)))
    return [slice(*span) for span in pairwise([*starts, len(records)]) if span[0] < span[1]]


def row_estimates(records: Listing, chain: Chain) -> tuple[np.ndarray, Sequence[int]]:
    """The bytes of each row, and the bounds of its records: one, or those of a window."""
    sizes = records.column("estimate")
    if not chain.window_rules:
        return sizes, range(len(records) + 1)
    bounds = records.window_bounds()
    return np.add.reduceat(sizes, bounds[:-1]), bounds.tolist()


def aligned_spans(sizes: np.ndarray, max_bytes: float, max_rows: int, unit: int = 1) -> Iterator[slice]:
    """Cut rows into spans within both limits, by halving at powers of two. No `unit` of rows is divided.

    Filling each span to the brim would let one changed size move every later cut. Halving makes a cut depend
    only on the rows beside it, so an edit or an append leaves the other spans as they were.
    """
    ends = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=ends[1:])

    def halve(start: int, width: int) -> Iterator[slice]:
        stop = min(start + width, len(sizes))
        if stop <= start:
            return
        if stop - start <= unit or (stop - start <= max_rows and ends[stop] - ends[start] <= max_bytes):
            yield slice(start, stop)
        else:
            yield from halve(start, width // 2)
            yield from halve(start + width // 2, width // 2)

    return halve(0, unit << len(sizes).bit_length())


def _fixed_bytes(chain: Chain) -> int:
    return sum(map(fixed_array_bytes, chain.features.values()))
