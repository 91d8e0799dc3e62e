"""One `load_dataset` call: the engine's listing and sample generator, with rejects kept beside the cache."""

import atexit
import json
import math
import os
import shutil
import tempfile
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from datasets import Features
from datasets.exceptions import DatasetGenerationError

from ..building.chain import Chain
from ..building.fitting import fit_steps
from ..building.job import Job, Lister, existing_source
from ..building.lister import list_corpus
from ..building.listing import Listing
from ..building.plan import plan_blocks, row_estimates, runs_from
from ..building.rejects import (
    Tolerance,
    describe_rejects,
    no_survivor,
    none_held_out,
    reject_line,
)
from ..building.settings import RowSettings
from ..corpus.downloading import ROWS_AHEAD, cached_downloads
from ..corpus.trace import Trace, tracing
from ..dataset.account import unused_lines
from ..dataset.manifest import PROCESSOR_FOLDER, REJECT_LIST, total
from ..errors import Reject, ShardsmithError, by_reason, logger, with_notes
from ..media.changes import Changes, counted, notices
from ..record import Record
from ..storage.columns import to_batch
from ..storage.files import atomic_file, digest
from ..storage.paths import using_storage_options

_PARTS_PER_SPLIT = 128
_FILTERED_LIST = "filtered.jsonl"


class LoadError(ShardsmithError, DatasetGenerationError):
    """`datasets` hides any other error behind "An error occurred while generating the dataset"."""


@dataclass(frozen=True)
class Part:
    name: str
    records: Listing
    is_last: bool


class Load:
    def __init__(self, name: str, builder: Lister, source: Any, options: dict[str, Any]) -> None:
        # `split` is a parameter of `load_dataset` itself.
        options = {"split" if option == "splits" else option: value for option, value in options.items()}
        self._settings = RowSettings.of(options)
        # A streaming dataset reads the listing for as long as it, or a copy of it, is in use.
        spool = Path(tempfile.mkdtemp(prefix="shardsmith-"))
        atexit.register(_remove_spool, spool, os.getpid())
        with using_storage_options(self._settings.storage_options), tracing(Trace()):
            corpus = existing_source(source, hub_names=builder.takes_hub_names)
            job = Job.assemble(name, builder, corpus, self._settings, options)
            self._listings, account = list_corpus(job, spool)
            job, self._processor_files = fit_steps(job, self._listings)
        if unused := account["unused"]:
            logger.warning("Not used: %s.", "; ".join(unused_lines(unused)))
        self._chain, self._job_fingerprint = job.chain, job.fingerprint
        self.features = job.chain.features
        self._listed = sum(map(len, self._listings))
        remote_rows = job.chain.remote_rows(self._listings)
        self._tolerance = Tolerance(self._settings.max_rejects, self._listed, remote_rows)
        self._rejects_by_part: dict[str, Counter[str]] = {}
        self._warned_of = 0

    def fingerprint(self, features: Features | None) -> str:
        listings = [(listing.split, listing.digests()) for listing in self._listings]
        return digest([self._job_fingerprint, listings, features and features.to_dict()])

    def parts(self) -> dict[str, list[Part]]:
        parts: dict[str, list[Part]] = {listing.split: [] for listing in self._listings}
        unit = self._chain.batch_size
        for number, listing in enumerate(self._listings):
            starts = row_estimates(listing, self._chain)[1][:-1]
            # A part waits for its slowest download.
            least = ROWS_AHEAD // 4 if self._chain.remote_rows([listing]) else 1
            rows = math.ceil(max(least, len(starts) / _PARTS_PER_SPLIT) / unit) * unit
            for span in runs_from(starts[::rows], listing, self._chain):
                name = f"{number:04d}-{span.start:012d}"
                parts[listing.split].append(Part(name, listing[span], span.stop >= len(listing)))
        return parts

    def tables(self, parts: Sequence[Part], rejects_folder: str, is_stream: bool) -> Iterator[pa.Table]:
        encode = partial(to_batch, features=self.features)
        changes: Changes = set()
        chain = self._chain if is_stream else self._caching_chain
        try:
            for part in parts:
                if not os.path.exists(part.records.table):
                    raise ShardsmithError(
                        "This stream ended with the process that made it. Call load_dataset again."
                    )
                lines, filtered = list[bytes](), list[bytes]()
                is_remote = chain.remote_rows([part.records])
                for span in [slice(None)] if is_remote else plan_blocks(part.records, chain):
                    for batch in chain.batches(part.records[span]):
                        for dropped in batch.dropped:
                            line = reject_line(part.records.split, dropped)
                            (lines if isinstance(dropped, Reject) else filtered).append(line)
                        changes |= batch.changes
                        if batch.samples:
                            yield pa.Table.from_batches([chain.encode(encode, batch.samples)])
                if filtered:
                    _replace(Path(rejects_folder, f"{part.name}.filtered"), filtered)
                self._record_rejects(part, lines, rejects_folder, is_stream)
        except (ShardsmithError, OSError) as error:
            raise LoadError(with_notes(error)) from error
        for notice in notices([counted(changes)]):
            logger.warning("%s", notice)

    def has_new_downloads(self, cache: str) -> bool:
        """Whether an address that failed for the moment, when `cache` was made, gives its file now."""
        rules, path = self._caching_chain.downloads, Path(cache, REJECT_LIST)
        if not (rules and rules.retries and path.exists()):
            return False
        with open(path, "rb") as lines:
            failed = {(one["split"], one["key"]) for one in map(json.loads, lines) if one.get("transient")}
        rows = (row for one in self._listings for row in one if (one.split, row.key) in failed)
        with self._chain.context():
            return bool(failed) and sum(isinstance(row, Record) for row in cached_downloads(rows, rules)) > 0

    @cached_property
    def _caching_chain(self) -> Chain:
        """Arrow's cache can only be written whole, so the downloads are kept for the next time."""
        rules = self._chain.downloads
        return replace(self._chain, downloads=replace(rules, keeps_files=True)) if rules else self._chain

    def save_processor(self, cache: str) -> None:
        """Beside the cache, since `datasets` would take a stream's folder for a finished one."""
        folder = Path(f"{cache}.{PROCESSOR_FOLDER}")
        for name, text in self._processor_files.items():
            _replace(folder / name, [text.encode()])
        if self._processor_files:
            logger.warning("The processor is saved in %s.", folder)

    def check_outcome(self, rejects_folder: str, cache: str, filled_splits: Collection[str]) -> None:
        """The lists of the rows that were left out move into the cache, so that all stay together."""
        filtered = sorted(Path(rejects_folder).glob("*.filtered"))
        if not filled_splits:
            raise LoadError(no_survivor(_gather(rejects_folder), self._listed, filtered))
        for holdout in self._settings.holdout:
            if holdout.split not in filled_splits:
                raise LoadError(none_held_out(holdout.split))
        _gather(rejects_folder, into=cache)
        if filtered:
            _replace(Path(cache, _FILTERED_LIST), map(Path.read_bytes, filtered))

    def warn_of_rejects(self, cache: str) -> None:
        """The cache serves any `on_error` and `max_rejects`, so they are applied here, on every load."""
        if (path := Path(cache, _FILTERED_LIST)).exists():
            with open(path, "rb") as lines:
                reasons = _reasons(lines)
            logger.warning("Filtered: %s. They are listed in %s.", by_reason(reasons), path)
        path = Path(cache, REJECT_LIST)
        with open(path, "rb") as lines:
            rejected = _reasons(lines)
        if rejected and self._settings.on_error == "fail":
            raise LoadError(f'{describe_rejects(path, self._listed)} Fix them, or pass on_error="skip".')
        if self._tolerance.is_passed(rejected):
            raise LoadError(self._tolerance.complaint(rejected, path))
        if rejected:
            warnings.warn(describe_rejects(path, self._listed), stacklevel=2)

    def _record_rejects(self, part: Part, lines: list[bytes], folder: str, is_stream: bool) -> None:
        if lines:
            _replace(Path(folder, f"{part.name}.part"), lines)
            self._rejects_by_part[part.name] = _reasons(lines)
        count = (rejected := total(self._rejects_by_part.values())).total()
        if self._tolerance.is_passed(rejected):
            raise LoadError(self._tolerance.complaint(rejected, _gather(folder)))
        # A stream has no moment at which it is done, so it warns whenever the count has doubled.
        if is_stream and count > self._warned_of and (part.is_last or count >= 2 * self._warned_of):
            self._warned_of = count
            warnings.warn(f"So far {describe_rejects(_gather(folder), self._listed)}", stacklevel=2)


def _reasons(lines: Iterable[bytes]) -> Counter[str]:
    return Counter(json.loads(line)["reason"] for line in lines)


def _gather(folder: str, into: str | None = None) -> Path:
    """Join the parts' rejects in one list."""
    path = Path(into or folder, REJECT_LIST)
    _replace(path, map(Path.read_bytes, sorted(Path(folder).glob("*.part"))))
    return path


def _replace(path: Path, content: Iterable[bytes]) -> None:
    # Several ranks or workers may write the same file at once.
    with atomic_file(path, path.with_name(f"{path.name}.{os.getpid()}")) as file:
        file.writelines(content)


def _remove_spool(spool: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(spool, ignore_errors=True)
