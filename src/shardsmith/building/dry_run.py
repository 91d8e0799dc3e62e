"""`build --dry-run`: lists the whole corpus, builds a sample of it in a temporary folder, and scales up."""

import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Features

from ..errors import Reject
from ..formats import format_named
from ..formats.base import Format
from ..formats.receipts import STATE_FOLDER, Receipt
from ..storage.columns import type_name
from ..workers.pool import usable_cores
from .handover import blocks_of, encoded_by_workers
from .job import Job
from .listing import Listing, list_corpus
from .plan import PlannedShard, plan_blocks, plan_shards
from .publish import placed
from .rejects import tolerated
from .settings import BuildSettings
from .shards import EncodedBlock, encode_blocks, write_shard

_SIZE_CLASSES = 4
_BYTES_A_CLASS = 3_000_000
_MOST_ROWS_A_CLASS = 1024
_EXAMPLES = 3


@dataclass(frozen=True)
class _Sample:
    """Some rows that stand for all of a like size."""

    blocks: list[Listing]
    shard: PlannedShard
    scale: float
    size_scale: float


def dry_run(job: Job, settings: BuildSettings) -> dict[str, Any]:
    features, started = job.pipeline.features, time.monotonic()
    shard_format = format_named(settings.format)(features, job.recipe)
    with tempfile.TemporaryDirectory(prefix="shardsmith-") as folder:
        listings = list_corpus(job, Path(folder))
        listing_seconds = time.monotonic() - started
        plans = {listing.split: plan_shards(listing, job, settings) for listing in listings}
        samples = [
            sample for listing in listings for sample in _samples(listing, plans[listing.split], features)
        ]
        trial = _Trial(shard_format, Path(folder))
        # The first row pays for imports and tables, so one goes ahead untimed.
        warm_up = samples[0].shard.records[:1]
        tasks = chain([warm_up], *(sample.blocks for sample in samples))
        encode = partial(encode_blocks, job.pipeline, shard_format)
        with encoded_by_workers(encode, tasks, 1, Path(folder), settings.sample_timeout) as blocks:
            next(blocks)
            for sample in samples:
                trial.build(sample, blocks_of(sample.shard, blocks))

    listed = sum(map(len, listings))
    workers = min(settings.num_proc or usable_cores(), listed)
    splits = {listing.split: trial.estimate(listing, len(plans[listing.split])) for listing in listings}
    rejected = sum(split["rejected"] for split in splits.values())
    return {
        "dry_run": True,
        "format": settings.format,
        "builder": job.recipe["builder"],
        "processor": job.recipe["processor"],
        "columns": list(features),
        "column_types": {name: type_name(feature) for name, feature in features.items()},
        "splits": splits,
        "sampled": sum(len(sample.shard.records) for sample in samples),
        "seconds": round(listing_seconds + trial.seconds / min(workers, usable_cores()), 1),
        "workers": workers,
        "too_many_rejects": rejected > tolerated(settings.max_rejects, listed) or rejected == listed,
        "first_rejects": trial.first_rejects,
    }


def _samples(listing: Listing, plan: list[PlannedShard], features: Features) -> Iterator[_Sample]:
    """From each class of size, so that a few videos among many lines of text are not missed."""
    # Blocks are as long as in the build, since each costs some bytes and compresses by itself.
    first = plan[0].records
    block_rows = math.ceil(len(first) / sum(1 for _ in plan_blocks(first, features)))
    estimates = listing.estimates
    for members in filter(len, _size_classes(estimates)):
        wanted = math.ceil(_BYTES_A_CLASS / max(1, estimates[members].mean()))
        count = min(wanted, _MOST_ROWS_A_CLASS, len(members))
        chosen = members[((np.arange(count) + 0.5) * len(members) / count).astype(int)]
        rows, scale = listing[np.sort(chosen)], len(members) / count
        blocks = [rows[start : start + block_rows] for start in range(0, count, block_rows)]
        size_scale = (estimates[members] + 1).sum() / (estimates[chosen] + 1).sum()
        yield _Sample(blocks, PlannedShard(rows, "sample"), scale, float(size_scale))


def _size_classes(estimates: np.ndarray) -> list[np.ndarray]:
    """Positions by size. Rows count as much as bytes do, and those that the listing dropped go apart."""
    order = estimates.argsort(kind="stable")
    dropped, rest = np.split(order, [np.count_nonzero(estimates == 0)])
    if not len(rest):
        return [dropped]
    weights = np.cumsum(estimates[rest] + estimates[rest].mean())
    cuts = weights.searchsorted(weights[-1] * np.arange(1, _SIZE_CLASSES) / _SIZE_CLASSES, "right")
    return [dropped, *np.split(rest, cuts)]


class _Trial:
    def __init__(self, shard_format: Format, folder: Path) -> None:
        self._format, self._folder = shard_format, folder
        self._built: list[tuple[_Sample, Receipt]] = []
        self.seconds = 0.0
        self.first_rejects: list[str] = []

    def build(self, sample: _Sample, blocks: Iterable[EncodedBlock]) -> None:
        started = time.monotonic()
        written = write_shard(sample.shard, map(self._note_rejects, blocks), self._format, self._folder)
        self.seconds += (time.monotonic() - started) * sample.scale
        receipt = written.seal(lambda role: self._folder / STATE_FOLDER / role)
        self._built.append((sample, next(placed(sample.shard.records.split, [receipt], self._format))))

    def estimate(self, listing: Listing, shards: int) -> dict[str, Any]:
        rejected: dict[str, float] = defaultdict(float)
        filtered: dict[str, float] = defaultdict(float)
        size = 0.0
        for sample, receipt in self._built:
            if sample.shard.records.split == listing.split:
                size += sample.size_scale * sum(file.bytes for file in receipt.data_files())
                for total, counts in ((rejected, receipt.rejected), (filtered, receipt.filtered)):
                    for reason, count in counts.items():
                        total[reason] += sample.scale * count
        rejects, filters = (round(sum(total.values())) for total in (rejected, filtered))
        return {
            "listed": len(listing),
            "rows": max(0, len(listing) - rejects - filters),
            "rejected": rejects,
            "filtered": filters,
            "shards": shards,
            "bytes": round(size),
            "rejected_by_reason": {reason: round(count) for reason, count in rejected.items()},
            "filtered_by_reason": {reason: round(count) for reason, count in filtered.items()},
        }

    def _note_rejects(self, block: EncodedBlock) -> EncodedBlock:
        rejects = [str(dropped) for dropped in block.dropped if isinstance(dropped, Reject)]
        self.first_rejects += rejects[: _EXAMPLES - len(self.first_rejects)]
        return block
