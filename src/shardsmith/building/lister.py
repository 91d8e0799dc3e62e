"""The first stage: lists a corpus once, on every core where its builder gives the rows in parts."""

import os
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..corpus.parts import map_runs
from ..corpus.splits import SPLIT_NAME_RULE, find_split, is_split_name
from ..corpus.trace import Trace, current_trace, tracing_apart
from ..dataset.account import Account
from ..errors import Dropped, ShardsmithError, UsageError, logger
from ..record import Media
from ..workers.progress import Bar
from .accounting import account_for
from .curation.crew import Crew
from .curation.measures import cache_of
from .job import Job, reading
from .listing import Listing
from .ordering import drawn, number_repeated_keys, shuffled, shuffled_windows
from .settings import BuildSettings
from .spool import ENTRY, NO_KEY, NO_SOURCE, Spooled, spool_rows
from .usage import Usage
from .windows.planning import plan_windows


def list_corpus(job: Job, folder: Path) -> tuple[list[Listing], Account]:
    """Each wanted split that has rows, in its final order, and the account of it. Files go in `folder`."""
    trace, usage, cell_names = current_trace(), Usage(), set[str]()
    listings, missing, any_found = [], list[Media](), False
    with reading(job.builder, job.settings):
        wanted = _wanted_splits(job)
    for number, split in enumerate(wanted):
        table = folder / f"split-{number}"
        spools: dict[str, int] = {}
        with (
            reading(job.builder, job.settings),
            closing(_spooled(job, split, table)) as runs,
            Bar(desc=f"Listing {split}", delay=2, leave=False) as bar,
            open(table, "wb") as file,
        ):
            for run, traced in runs:
                trace.add(traced)
                usage.add(run.usage)
                cell_names |= run.cell_names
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
        listings.append(listing)
    if not listings:
        others = ", ".join(split for split in job.builder.other_splits() if split not in wanted)
        remedy = f"Pass --split with one of: {others}." if others else "Check that it is the corpus's folder."
        raise ShardsmithError(f"{job.builder.source} lists no rows. {remedy}")
    if missing and not any_found:
        raise ShardsmithError(
            f"None of the media files that {job.builder.source} names was found. The first was looked for at "
            f"{missing[0].path}. Pass --media-root with the folder that holds them."
        )
    if job.curator:
        job.curator.names.check(cell_names)
    with reading(job.builder, job.settings):
        account = account_for(job, usage, trace)
    return _selected(job, listings, folder), account


def _selected(job: Job, listed: list[Listing], folder: Path) -> list[Listing]:
    listings, seed, limit = listed, job.seed, job.settings.limit
    if limit is not None:
        listings = [one[:limit] if seed is None else drawn(one, seed, limit) for one in listings]
    if job.curator:
        listings = job.curator.curate(listings, _crew(job), folder)
    if rules := job.chain.window_rules:
        cache = cache_of(job.builder.source, job.builder.limits)
        listings = plan_windows(listings, listed, _crew(job), cache)
    shuffle = shuffled_windows if rules else shuffled
    return listings if seed is None else [shuffle(listing, seed) for listing in listings]


def _crew(job: Job) -> Crew:
    if isinstance(settings := job.settings, BuildSettings):
        return Crew(job.chain.shared_by(settings.workers), settings.workers, settings.sample_timeout)
    return Crew(job.chain)


def _wanted_splits(job: Job) -> list[str]:
    usual = list(job.builder.splits())
    known = usual + [split for split in job.builder.other_splits() if split not in usual]
    wanted = [find_split(split, known, job.builder.source, UsageError) for split in job.settings.split]
    splits = [split for split in known if split in (wanted or usual)]
    for split in splits:
        if not is_split_name(split):
            raise ShardsmithError(f"A split cannot be called {split!r}. Use {SPLIT_NAME_RULE}.")
    if sys.platform != "linux" and len(set(map(str.casefold, splits))) < len(splits):
        raise ShardsmithError(
            f"The splits {', '.join(splits)} would share files on a disk that ignores case. Rename one."
        )
    return splits


def _place(entries: np.ndarray, spool: int, start: int) -> None:
    """Fill in what follows from where a run of entries lies. A row with no name is called by its position."""
    positions = np.arange(start, start + len(entries), dtype=np.uint64)
    entries["spool"], entries["position"] = spool, positions
    np.copyto(entries["key"], positions, where=entries["flags"] & NO_KEY != 0)
    entries["digest"] ^= positions * (entries["flags"] & (NO_KEY | NO_SOURCE) != 0)


def _spooled(job: Job, split: str, table: Path) -> Generator[tuple[Spooled, Trace], None, None]:
    # A shuffle draws from all rows, and a window must not span one that comes later in the list.
    limit = job.settings.limit if job.seed is None and not job.chain.window_rules else None
    estimate_bytes = job.chain.estimator()
    cells = job.curator.names.cell_names() if job.curator else None

    def spool(rows: Iterable[Any]) -> tuple[Spooled, Trace]:
        with tracing_apart() as traced:
            path = table.with_suffix(f".{os.getpid()}")
            return spool_rows(rows, path, estimate_bytes, job.builder.limits, cells), traced

    with _refusing_raised_rejects(job.recipe["builder"]):
        rows = job.builder.records(split)
        yield from map_runs(spool, rows if limit is None else islice(rows, limit))


@contextmanager
def _refusing_raised_rejects(builder: str) -> Iterator[None]:
    try:
        yield
    except Dropped as dropped:
        raise ShardsmithError(
            f"Builder {builder} raised a reject ({dropped}), which would lose the rows after it. Yield it."
        ) from dropped
