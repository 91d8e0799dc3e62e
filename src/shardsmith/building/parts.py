"""A part of a stored plan, which any scheduler can run anywhere, any number of times; and publishing them."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import ShardsmithError, explaining_os_errors, some
from ..formats.receipts import RETRY, STAMPS, STATE_FOLDER, Receipt
from ..storage.paths import for_each, is_remote, location, using_storage_options
from ..workers import scripts
from ..workers.stderr import forgiving_stderr
from .listing import Listing
from .plan import PlannedShard
from .run import finish, tally_of
from .shards import Tools
from .staging import Staging
from .stored_plan import StoredPlan
from .supervisor import Workers
from .tally import Tally
from .workspace import STAGING_FOLDER, Workspace, check_writable

_LINGER_SECONDS = 10
_PUBLISHED = {"shards_built": 0, "shards_reused": 0, "is_published": True}


@dataclass(frozen=True)
class Part:
    """Calling it builds every `count`th shard from `number` on, and tells how many it built and found."""

    out: str
    number: int
    count: int
    workers: int | None = None
    storage_options: Mapping[str, Any] | None = None
    is_task: bool = False
    """A task of Spark or Ray shows no progress, and leaves its workers for the next task in that process."""

    def __call__(self) -> dict[str, int]:
        with (
            forgiving_stderr(),
            explaining_os_errors(f"Part {self} of {self.out} stopped", "Fix that, and run it again."),
            using_storage_options(self.storage_options),
        ):
            if self.is_task and not location(self.out).exists():
                raise ShardsmithError(
                    f"A task cannot see {self.out}. OUT and SOURCE must be on shared storage."
                )
            check_writable(location(self.out))
            if not (stored := StoredPlan.find(location(self.out))):
                return _PUBLISHED
            try:
                return self._build(stored)
            except (OSError, ShardsmithError):
                if stored.is_current:
                    raise
            # Another run of this part was quicker, and its files were cleared away under this one.
            if StoredPlan.find(location(self.out)) is None:
                return _PUBLISHED
            raise ShardsmithError(f"The plan in {self.out} was replaced while part {self} ran. Run it again.")

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def _build(self, stored: StoredPlan) -> dict[str, int]:
        staging = Staging(location(self.out) / STATE_FOLDER / STAGING_FOLDER)
        shards = stored.shards_of(self.number, self.count)
        stored.environment.enter()
        found = staged_receipts(staging, shards)
        # On OUT's disk, so that a finished shard is only renamed.
        within = None if is_remote(stored.folder) else stored.folder
        with tempfile.TemporaryDirectory(
            prefix="shardsmith-", dir=within, ignore_cleanup_errors=True
        ) as name:
            scratch, reject_list = Path(name), stored.folder / f"rejects-of-part-{self.number}.jsonl"
            if not self.is_task:
                stored.note_parts(self.count, scratch)
            tally = Tally(shards, stored.plan.tolerance, staging.file_path, reject_list, scratch)
            tally.finish_all(found)
            if to_build := [_with_records(stored, shard, scratch) for shard in shards if shard not in found]:
                with _workers_for(self, stored, staging) as workers, nullcontext() if self.is_task else tally:
                    workers.build(to_build, scratch, tally)
        return {"shards_built": len(to_build), "shards_reused": len(found), "is_published": False}


def staged_receipts(staging: Staging, shards: Sequence[PlannedShard]) -> dict[PlannedShard, Receipt]:
    """Of those of `shards` that a part has finished."""

    def finished(shard: PlannedShard) -> Receipt | None:
        receipt = staging.receipt(shard.fingerprint)
        if receipt and _is_of(receipt, shard):
            # A publish may be moving the files.
            with suppress(FileNotFoundError):
                return receipt if all(staging.is_intact(receipt, role) for role in receipt.files) else None
        return None

    receipts = zip(shards, for_each(staging.folder, finished, shards), strict=True)
    return {shard: receipt for shard, receipt in receipts if receipt}


def publish_parts(stored: StoredPlan, workspace: Workspace) -> dict[str, Any]:
    def finished(shard: PlannedShard) -> Receipt | None:
        receipt = workspace.finished(shard.fingerprint, published_too=shard.is_reused)
        return receipt if receipt and _is_of(receipt, shard) else None

    plan = stored.plan
    receipts = {
        shard: receipt
        for shard, receipt in zip(plan.shards, for_each(workspace.out, finished, plan.shards), strict=True)
        if receipt
    }
    if any(shard.is_reused and shard not in receipts for shard in plan.shards):
        raise ShardsmithError(
            f"A shard that {workspace.out} held is damaged since the plan was made. Make it again."
        )
    if missing := [number for number, shard in enumerate(plan.to_build) if shard not in receipts]:
        unfinished = f"{len(missing):,} of {len(plan.shards):,} shards are not built."
        if parts := stored.noted_parts():
            names = [f"{part}/{parts}" for part in sorted({number % parts for number in missing})]
            unfinished += f" Missing parts: {some(names, 1000)}. Run each with"
        else:
            unfinished += " No part has run. Choose a number N, and for each I from 0 to N-1 run"
        raise ShardsmithError(f"{unfinished}: shardsmith work OUT --part I/N")
    return finish(plan, tally_of(plan, receipts, workspace), workspace)


def _is_of(receipt: Receipt, shard: PlannedShard) -> bool:
    """A part of an earlier plan may have been at work on files that have changed since, or met dead links."""
    is_stale = RETRY in receipt.notes and receipt.notes[RETRY]["attempt"] < shard.attempt
    return not is_stale and bool(receipt.notes.get(STAMPS, "") == shard.stamps)


def _with_records(stored: StoredPlan, shard: PlannedShard, scratch: Path) -> PlannedShard:
    path = stored.records_path(shard)
    if is_remote(path):
        with path.open("rb") as remote, open(path := scratch / path.name, "wb") as local:
            shutil.copyfileobj(remote, local)
    return replace(shard, records=Listing.packed(shard.records.split, path, len(shard.records)))


_lingering: dict[tuple[str, str], tuple[Workers, threading.Timer]] = {}


@contextmanager
def _workers_for(part: Part, stored: StoredPlan, staging: Staging) -> Iterator[Workers]:
    if lingering := _lingering.pop(key := (part.out, stored.tools_file), None):
        workers, timer = lingering
        timer.cancel()
        timer.join()
    else:
        try:
            chain, shard_format, timeout = scripts.loads((stored.folder / stored.tools_file).read_bytes())
        except (AttributeError, ImportError) as error:
            raise ShardsmithError(f"The plan's steps do not load on this machine: {error}.") from None
        chain = replace(chain, storage_options=part.storage_options, home_process=os.getpid())
        workers = Workers(Tools(chain, shard_format, staging, timeout), part.workers)
    try:
        yield workers
    finally:
        if part.is_task:

            def expire() -> None:
                _lingering.pop(key, None)
                workers.close()

            timer = threading.Timer(_LINGER_SECONDS, expire)
            timer.daemon, _lingering[key] = True, (workers, timer)
            timer.start()
        else:
            workers.close()
