"""The first stage: lists a corpus once, on every core where its builder gives the rows in parts."""

import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..corpus.parts import Parts
from ..corpus.splits import find_split
from ..errors import Dropped, ShardsmithError, UsageError, logger
from ..limits import using_limits
from ..record import Media
from ..workers.pool import Link, WorkerFailure, can_have_workers, ordered_map, start_method
from ..workers.progress import Bar
from .job import Job
from .listing import Listing
from .ordering import number_repeated_keys, shuffled
from .spool import ENTRY, NO_KEY, NO_SOURCE, Spooled, spool_rows

_ROWS_AT_ONCE = 1 << 14


def list_corpus(job: Job, folder: Path, workers: int = 1) -> list[Listing]:
    """Each wanted split that has rows, in its final order. Their files go in `folder`."""
    listings, missing, any_found = [], list[Media](), False
    for number, split in enumerate(wanted := _wanted_splits(job)):
        table = folder / f"split-{number}"
        spools: dict[str, int] = {}
        with (
            using_limits(job.builder.limits),
            closing(_spooled(job, split, table, workers)) as runs,
            Bar(desc=f"Listing {split}", delay=2, leave=False) as bar,
            open(table, "wb") as file,
        ):
            for run in runs:
                entries = np.frombuffer(run.entries, ENTRY)
                _place(entries, spools.setdefault(str(run.spool), len(spools)), file.tell() // ENTRY.itemsize)
                file.write(run.entries)
                bar.update(len(entries))
                any_found |= run.any_found
                missing = missing or list(filter(None, [run.first_missing]))
            listing = Listing(split, str(table), tuple(spools), range(file.tell() // ENTRY.itemsize))
        if not listing:
            logger.warning("Split %s has no rows, so it is left out.", split)
            continue
        number_repeated_keys(listing)
        listings.append(listing if job.seed is None else shuffled(listing, job.seed)[: job.settings.limit])
    if not listings:
        others = ", ".join(split for split in job.builder.other_splits() if split not in wanted)
        remedy = f"Pass --split with one of: {others}." if others else "Check that it is the corpus's folder."
        raise ShardsmithError(f"{job.builder.source} lists no rows. {remedy}")
    if missing and not any_found:
        raise ShardsmithError(
            f"None of the media files that {job.builder.source} names was found. The first was looked for at "
            f"{missing[0].path}. Pass --media-root with the folder that holds them."
        )
    return listings


def _wanted_splits(job: Job) -> list[str]:
    usual = list(job.builder.splits())
    known = usual + [split for split in job.builder.other_splits() if split not in usual]
    wanted = [find_split(split, known, job.builder.source, UsageError) for split in job.settings.split]
    splits = [split for split in known if split in (wanted or usual)]
    for split in splits:
        if not re.fullmatch(r"\w+", split) or len(split.encode()) > 100 or split.lower() == "all":
            raise ShardsmithError(
                f"A split cannot be called {split!r}. Use 1 to 100 letters, digits or underscores, not `all`."
            )
    return splits


def _place(entries: np.ndarray, spool: int, start: int) -> None:
    """Fill in what follows from where a run of entries lies. A row with no name is called by its position."""
    positions = np.arange(start, start + len(entries), dtype=np.uint64)
    entries["spool"], entries["position"] = spool, positions
    np.copyto(entries["key"], positions, where=entries["flags"] & NO_KEY != 0)
    entries["digest"] ^= positions * (entries["flags"] & (NO_KEY | NO_SOURCE) != 0)


def _spooled(job: Job, split: str, table: Path, workers: int) -> Generator[Spooled, None, None]:
    estimate_bytes, limit = job.chain.estimator(), job.settings.limit if job.seed is None else None

    def spool(rows: Iterable[Any]) -> Spooled:
        return spool_rows(rows, table.with_suffix(f".{os.getpid()}"), estimate_bytes, job.builder.limits)

    with _refusing_raised_rejects(job.recipe["builder"]):
        rows: Iterable[Any] = job.builder.records(split)
        # Only a fork hands a worker the builder with all that it has opened and worked out.
        can_share = workers > 1 and limit is None and can_have_workers() and start_method() == "fork"
        if can_share and isinstance(rows, Parts) and not rows.is_begun:
            if len(parts := list(rows.parts)) > 1:
                yield from _spooled_by_workers(parts, rows.finish, spool, workers)
                return
            rows = Parts(parts, rows.finish)
        rows = islice(rows, limit)
        while (run := spool(islice(rows, _ROWS_AT_ONCE))).entries:
            yield run


def _spooled_by_workers(
    parts: list[Callable[[], Iterable[Any]]],
    finish: Callable[[list[Any]], object],
    spool: Callable[[Iterable[Any]], Spooled],
    workers: int,
) -> Iterator[Spooled]:
    def list_part(number: int, _: Link) -> tuple[Spooled, list[Any]]:
        returned: list[Any] = []
        return spool(Parts([parts[number]], returned.extend)), returned

    results = []
    with ordered_map(list_part, range(len(parts)), workers) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, WorkerFailure):
                raise ShardsmithError(f"A worker {outcome} while it listed the corpus, and so did the next.")
            yield outcome[0]
            results += outcome[1]
    finish(results)


@contextmanager
def _refusing_raised_rejects(builder: str) -> Iterator[None]:
    try:
        yield
    except Dropped as dropped:
        raise ShardsmithError(
            f"Builder {builder} raised a reject ({dropped}), which would lose the rows after it. Yield it."
        ) from dropped
