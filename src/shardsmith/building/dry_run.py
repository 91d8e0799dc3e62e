"""`build --dry-run`: lists the whole corpus, builds a sample of it in a temporary folder, and scales up."""

import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Features

from ..errors import Reject
from ..formats import format_named
from ..formats.receipts import Receipt
from ..storage.columns import type_name
from ..workers.pool import usable_cores
from .job import Job
from .listing import Listing, list_corpus
from .plan import PlannedShard, plan_shards
from .publish import placed
from .settings import BuildSettings
from .shards import ShardBuilder

_SIZE_CLASSES = 4
_BYTES_PER_CLASS = 3_000_000
_MAX_ROWS_PER_CLASS = 1024
_EXAMPLES = 3


@dataclass(frozen=True)
class _Sample(PlannedShard):
    """Some rows that stand for all of a like size: `scale` times as many, and `size_scale` times as large."""

    block_rows: int = 1
    scale: float = 1
    size_scale: float = 1

    def blocks(self, features: Features) -> Iterator[Listing]:
        for start in range(0, len(self.records), self.block_rows):
            yield self.records[start : start + self.block_rows]


def dry_run(job: Job, settings: BuildSettings) -> dict[str, Any]:
    features, started = job.pipeline.features, time.monotonic()
    shard_format = format_named(settings.format)(features, job.recipe)
    builder = ShardBuilder(job.pipeline, shard_format, settings.sample_timeout)
    built: dict[str, list[tuple[_Sample, Receipt]]] = defaultdict(list)
    rejects: list[Reject] = []
    with tempfile.TemporaryDirectory(prefix="shardsmith-") as folder:
        listings = list_corpus(job, Path(folder))
        listing_seconds, building_seconds = time.monotonic() - started, 0.0
        plans = {listing.split: plan_shards(listing, job, settings) for listing in listings}
        samples = [sample for one in listings for sample in _samples(one, plans[one.split][0], features)]
        # The first row pays for imports and tables, so one goes ahead untimed.
        warm_up = _Sample(samples[0].records[:1], "warm-up")
        building = builder.build([warm_up, *samples], 1, Path(folder), lambda _, more: rejects.extend(more))
        with closing(building):
            next(building).seal()
            rejects.clear()
            for sample in samples:
                started = time.monotonic()
                written = next(building)
                building_seconds += (time.monotonic() - started) * sample.scale
                (receipt,) = placed(sample.records.split, [written.seal()], shard_format)
                built[sample.records.split].append((sample, receipt))

    listed = sum(map(len, listings))
    workers = min(settings.num_proc or usable_cores(), listed)
    splits = {one.split: _scaled_up(built[one.split], len(one), len(plans[one.split])) for one in listings}
    rejected = sum(split["rejected"] for split in splits.values())
    return {
        "dry_run": True,
        "format": settings.format,
        "builder": job.recipe["builder"],
        "processor": job.recipe["processor"],
        "columns": list(features),
        "column_types": {name: type_name(feature) for name, feature in features.items()},
        "splits": splits,
        "sampled": sum(len(sample.records) for sample in samples),
        "seconds": round(listing_seconds + building_seconds / min(workers, usable_cores()), 1),
        "workers": workers,
        "too_many_rejects": rejected > settings.max_rejects.tolerated(listed) or rejected == listed,
        "first_rejects": list(map(str, rejects[:_EXAMPLES])),
    }


def _samples(listing: Listing, first: PlannedShard, features: Features) -> Iterator[_Sample]:
    """From each class of size, so that a few videos among many lines of text are not missed."""
    # Blocks are as long as in the build, since each costs some bytes and compresses by itself.
    block_rows = math.ceil(len(first.records) / sum(1 for _ in first.blocks(features)))
    estimates = listing.estimates
    for members in filter(len, _size_classes(estimates)):
        wanted = math.ceil(_BYTES_PER_CLASS / max(1, estimates[members].mean()))
        count = min(wanted, _MAX_ROWS_PER_CLASS, len(members))
        chosen = members[((np.arange(count) + 0.5) * len(members) / count).astype(int)]
        size_scale = (estimates[members] + 1).sum() / (estimates[chosen] + 1).sum()
        yield _Sample(listing[np.sort(chosen)], "sample", block_rows, len(members) / count, float(size_scale))


def _size_classes(estimates: np.ndarray) -> list[np.ndarray]:
    """Positions by size. Rows count as much as bytes do, and those that the listing dropped go apart."""
    order = estimates.argsort(kind="stable")
    dropped, rest = np.split(order, [np.count_nonzero(estimates == 0)])
    if not len(rest):
        return [dropped]
    weights = np.cumsum(estimates[rest] + estimates[rest].mean())
    cuts = weights.searchsorted(weights[-1] * np.arange(1, _SIZE_CLASSES) / _SIZE_CLASSES, "right")
    return [dropped, *np.split(rest, cuts)]


def _scaled_up(built: Iterable[tuple[_Sample, Receipt]], listed: int, shards: int) -> dict[str, Any]:
    """The estimates for a split, from the receipts of its samples."""
    rejected: dict[str, float] = defaultdict(float)
    filtered: dict[str, float] = defaultdict(float)
    size = 0.0
    for sample, receipt in built:
        size += sample.size_scale * sum(file.bytes for file in receipt.data_files())
        for total, counts in ((rejected, receipt.rejected), (filtered, receipt.filtered)):
            for reason, count in counts.items():
                total[reason] += sample.scale * count
    rejects, filters = (round(sum(total.values())) for total in (rejected, filtered))
    return {
        "listed": listed,
        "rows": max(0, listed - rejects - filters),
        "rejected": rejects,
        "filtered": filters,
        "shards": shards,
        "bytes": round(size),
        "rejected_by_reason": {reason: round(count) for reason, count in rejected.items()},
        "filtered_by_reason": {reason: round(count) for reason, count in filtered.items()},
    }
