"""Decides which planned shards an earlier run has built already."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ..formats.receipts import CONTENT, RETRY, SAMPLE_TIMEOUT, STAMPS, VANISHED, Receipt
from ..limits import Limits, using_limits
from ..record import Record
from ..storage.paths import for_each
from ..workers.pool import Link, ordered_map
from ..workers.progress import Bar
from .chain import Chain
from .content import Content, as_note
from .listing import Listing
from .plan import PlannedShard
from .rejects import TIMEOUT
from .retrying import EarlierShard
from .settings import BuildSettings
from .workspace import Workspace

_RECORDS_IN_A_TASK = 1024


def reusable(
    shards: list[PlannedShard], workspace: Workspace, settings: BuildSettings
) -> dict[PlannedShard, Receipt]:
    """Their receipts. Those of the others are discarded, so that any found later is of this plan."""
    finished = partial(workspace.finished, published_too=not settings.overwrite)
    found = zip(shards, for_each(workspace.out, finished, (one.fingerprint for one in shards)), strict=True)
    receipts = {
        shard: receipt for shard, receipt in found if receipt and _would_end_the_same(receipt, settings)
    }
    touched = [shard for shard, receipt in receipts.items() if receipt.notes.get(STAMPS, "") != shard.stamps]
    for shard, content in _contents(touched, workspace.scratch, settings).items():
        if content == (receipt := receipts.pop(shard)).notes.get(CONTENT):
            # With the new times, the next run need not read the files again.
            receipts[shard] = replace(receipt, notes={**receipt.notes, STAMPS: shard.stamps})
            workspace.staging.commit(receipts[shard], workspace.scratch)
    for shard in shards:
        if shard not in receipts:
            workspace.discard(shard.fingerprint)
    return receipts


def with_receipt(
    shard: PlannedShard, receipt: Receipt | None, chain: Chain, workspace: Workspace
) -> PlannedShard:
    """It is reused whole, unless some of its downloads are worth another try."""
    if not (receipt and RETRY in receipt.notes and chain.downloads and chain.downloads.retries):
        return replace(shard, is_reused=bool(receipt))
    out = workspace.out
    paths = {role: workspace.locate(receipt, role).relative_to(out).as_posix() for role in receipt.files}
    # A window is made of several records, and their files are in the cache.
    earlier = None if chain.window_rules else EarlierShard(str(out), receipt, paths)
    return replace(shard, earlier=earlier, attempt=receipt.notes[RETRY]["attempt"] + 1)


def _would_end_the_same(receipt: Receipt, settings: BuildSettings) -> bool:
    """None of this is in a fingerprint, since it touches only shards that have rejects."""
    if VANISHED in receipt.notes or (receipt.rejected and settings.on_error == "fail"):
        return False
    return TIMEOUT not in receipt.rejected or receipt.notes[SAMPLE_TIMEOUT] == str(settings.sample_timeout)


def _contents(shards: list[PlannedShard], scratch: Path, settings: BuildSettings) -> dict[PlannedShard, str]:
    """The digest of each one's media files, as they are now."""
    tasks = [
        (shard, shard.records[start : start + _RECORDS_IN_A_TASK])
        for shard in shards
        for start in range(0, len(shard.records), _RECORDS_IN_A_TASK)
    ]
    runs, totals = [records for _, records in tasks], dict.fromkeys(shards, 0)
    digest = partial(_media_digest, scratch, settings.limits())
    with (
        ordered_map(digest, runs, settings.workers) as results,
        Bar(desc="Comparing files whose times changed", total=sum(map(len, runs)), delay=2) as bar,
    ):
        for (shard, records), result in zip(tasks, results, strict=True):
            # If it failed, building the shard will tell why.
            totals[shard] += result if isinstance(result, int) else 1
            bar.update(len(records))
    return {shard: as_note(total) for shard, total in totals.items()}


def _media_digest(scratch: Path, limits: Limits, records: Listing, _: Link) -> int:
    content = Content(scratch)
    with using_limits(limits):
        for record in records:
            if isinstance(record, Record):
                content.add(record)
    return content.total
