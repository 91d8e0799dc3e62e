"""`build --dry-run`: lists the whole corpus, builds a sample of it in a temporary folder, and scales up."""

import math
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..dataset.manifest import total
from ..formats import format_named
from ..formats.receipts import REJECTS, Receipt
from ..storage.columns import type_name
from ..workers.machine import usable_cores
from .chain import Chain
from .fitting import fit_steps
from .job import Job
from .lister import list_corpus
from .listing import Listing
from .plan import PlannedShard, plan_shards, row_estimates
from .publish import placed
from .rejects import RejectLimit, Tolerance, reject_texts
from .settings import BuildSettings
from .shards import Tools
from .staging import Staging
from .supervisor import Workers, worker_count
from .tally import Tally

_SIZE_CLASSES = 4
_BYTES_PER_CLASS = 3_000_000
_MAX_ROWS_PER_CLASS = 1024
_EXAMPLES = 3
_NO_LIMIT = Tolerance(RejectLimit(2**62, is_percent=False), 0)


@dataclass(frozen=True)
class _Sample(PlannedShard):
    """Some rows that stand for all of a like size: `scale` times as many, and `size_scale` times as large."""

    block_rows: int = 1
    scale: float = 1
    size_scale: float = 1

    def blocks(self, chain: Chain) -> list[slice]:
        starts = row_estimates(self.records, chain)[1][: -1 : self.block_rows]
        return [slice(*span) for span in pairwise([*starts, len(self.records)])]


def dry_run(job: Job, settings: BuildSettings) -> dict[str, Any]:
    features, started = job.chain.features, time.monotonic()
    shard_format = format_named(settings.format)(features, job.recipe)
    built: dict[str, list[tuple[_Sample, Receipt]]] = defaultdict(list)
    rejects: list[str] = []
    with tempfile.TemporaryDirectory(prefix="shardsmith-", ignore_cleanup_errors=True) as name:
        staging = Staging((folder := Path(name)) / "staged")
        listings, account = list_corpus(job, folder)
        job, _ = fit_steps(job, listings)
        listing_seconds, building_seconds = time.monotonic() - started, 0.0
        remote_rows = job.chain.remote_rows(listings)
        plans = {listing.split: plan_shards(listing, job, settings) for listing in listings}
        samples = [
            sample for one in listings for sample in _samples(one, plans[one.split][0], job.chain, folder)
        ]
        # The first row pays for imports and tables, so one goes ahead untimed.
        warm_up = _Sample(samples[0].records[:1], "warm-up")
        tally = Tally([warm_up, *samples], _NO_LIMIT, staging.file_path, folder / "rejects.jsonl", folder)
        with closing(Workers(Tools(job.chain, shard_format, staging, settings.sample_timeout), 1)) as worker:
            worker.build([warm_up], folder, tally)
            for sample in samples:
                started = time.monotonic()
                worker.build([sample], folder, tally)
                building_seconds += (time.monotonic() - started) * sample.scale
                if (receipt := tally.receipts[sample]).rejected:
                    rejects += reject_texts(staging.file_path(receipt, REJECTS))
                (receipt,) = placed(sample.records.split, [receipt], shard_format)
                built[sample.records.split].append((sample, receipt))

    listed = sum(map(len, listings))
    workers = min(worker_count(job.chain, settings.num_proc), listed)
    splits = {one.split: _scaled_up(built[one.split], len(one), len(plans[one.split])) for one in listings}
    rejected = total(split["rejected_by_reason"] for split in splits.values())
    is_passed = Tolerance(settings.max_rejects, listed, remote_rows).is_passed(rejected)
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
        "too_many_rejects": is_passed or sum(split["rejected"] for split in splits.values()) == listed,
        "first_rejects": rejects[:_EXAMPLES],
        **account,
    }


def _samples(listing: Listing, first: PlannedShard, chain: Chain, folder: Path) -> Iterator[_Sample]:
    """From each class of size, so that a few videos among many lines of text are not missed."""
    # Blocks are as long as in the build, since each costs some bytes and compresses by itself.
    block_rows = math.ceil(len(row_estimates(first.records, chain)[0]) / len(first.blocks(chain)))
    estimates, bounds = row_estimates(listing, chain)
    for members in filter(len, _size_classes(estimates)):
        wanted = math.ceil(_BYTES_PER_CLASS / max(1, estimates[members].mean()))
        count = min(wanted, _MAX_ROWS_PER_CLASS, len(members))
        chosen = members[((np.arange(count) + 0.5) * len(members) / count).astype(int)]
        size_scale = (estimates[members] + 1).sum() / (estimates[chosen] + 1).sum()
        places = np.concatenate([np.arange(bounds[row], bounds[row + 1]) for row in np.sort(chosen)])
        records = listing.take(places, folder / (name := uuid.uuid4().hex))
        yield _Sample(
            records, name, block_rows=block_rows, scale=len(members) / count, size_scale=float(size_scale)
        )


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
    size = extra_rows = 0.0
    for sample, receipt in built:
        dropped = sum(receipt.rejected.values()) + sum(receipt.filtered.values())
        extra_rows += sample.scale * (receipt.rows + dropped - receipt.listed)
        size += sample.size_scale * sum(file.bytes for file in receipt.data_files())
        for sums, counts in ((rejected, receipt.rejected), (filtered, receipt.filtered)):
            for reason, count in counts.items():
                sums[reason] += sample.scale * count
    rejects, filters = (round(sum(sums.values())) for sums in (rejected, filtered))
    return {
        "listed": listed,
        "rows": max(0, listed + round(extra_rows) - rejects - filters),
        "rejected": rejects,
        "filtered": filters,
        "shards": shards,
        "bytes": round(size),
        "rejected_by_reason": {reason: round(count) for reason, count in rejected.items()},
        "filtered_by_reason": {reason: round(count) for reason, count in filtered.items()},
    }
