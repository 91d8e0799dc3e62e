"""The stages before and after an engine builds the shards."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

from datasets import Features

from ..dataset.account import ACCOUNT_PATH
from ..dataset.manifest import Manifest
from ..dataset.recipe import RECIPE_PATH, recipe_text
from ..errors import ShardsmithError, logger, plural
from ..formats import format_named
from ..formats.base import Format
from ..formats.receipts import CHANGES, RETRY, Receipt
from ..media.changes import notices
from . import publish
from .fitting import fit_steps
from .job import Job
from .lister import list_corpus
from .plan import Plan, PlannedShard, plan_shards
from .rejects import none_held_out
from .reuse import reusable, with_receipt
from .settings import BuildSettings
from .tally import Tally
from .workspace import Workspace


def list_and_plan(
    job: Job, shard_format: Format, settings: BuildSettings, workspace: Workspace
) -> tuple[Plan, dict[PlannedShard, Receipt]]:
    """The plan, and the receipts of the shards that need no building."""
    publish.check_card(workspace)
    listings, account = list_corpus(job, workspace.scratch)
    job, processor_files = fit_steps(job, listings)
    shards = [shard for listing in listings for shard in plan_shards(listing, job, settings)]
    publish.refuse_foreign_shards(workspace, shard_format, [listing.split for listing in listings])
    publish.refuse_foreign_processor(workspace, processor_files)
    workspace.forget_plan()
    receipts = reusable(shards, workspace, settings)
    if not workspace.manifest_path.exists():
        publish.block_stock_readers(workspace)
    recipe = {
        **job.recipe,
        "options": {**job.recipe["options"], "limit": settings.limit, **settings.curation()},
    }
    # As they will read back, with lists for tuples, so that an unchanged manifest compares equal.
    features = json.loads(json.dumps(job.chain.features.to_dict()))
    shards = [with_receipt(shard, receipts.get(shard), job.chain, workspace) for shard in shards]
    receipts = {shard: receipts[shard] for shard in shards if shard.is_reused}
    padded = job.chain.padded_columns(job.padded_in_source)
    held_out = [one.split for one in settings.holdout]
    plan = Plan(settings.format, features, padded, recipe, settings.max_rejects, shards, account, held_out)
    plan = replace(plan, processor_files=processor_files, remote_rows=job.chain.remote_rows(listings))
    return plan, receipts


def tally_of(plan: Plan, receipts: Mapping[PlannedShard, Receipt], workspace: Workspace) -> Tally:
    """Of a whole build, in which the shards of `receipts` are finished."""
    tally = Tally(
        plan.shards, plan.tolerance, workspace.locate, workspace.reject_list_of_failure, workspace.scratch
    )
    tally.finish_all(receipts)
    return tally


def finish(plan: Plan, tally: Tally, workspace: Workspace) -> dict[str, Any]:
    """Publish the plan, whose shards are all in `tally`. Gives what `shardsmith build --json` prints."""
    workspace.look_at_staging()
    tally.check_whole()
    shard_format = format_named(plan.format)(Features.from_dict(plan.features), plan.recipe)
    splits = {
        split: list(publish.placed(split, map(tally.receipts.__getitem__, shards), shard_format))
        for split, shards in groupby(plan.shards, lambda shard: shard.records.split)
    }
    manifest = Manifest(plan.format, plan.features, plan.padded, plan.recipe, splits)
    for split in plan.held_out:
        if not (counts := manifest.summary()["splits"][split])["rows"]:
            raise ShardsmithError(
                none_held_out(split, counts["rejected_by_reason"] | counts["filtered_by_reason"])
            )
    manifest = publish.with_dataset_files(workspace, manifest, shard_format, plan.processor_files)
    workspace.write(workspace.out / ACCOUNT_PATH, json.dumps(plan.account, indent=1) + "\n")
    if plan.local_recipe:
        workspace.write(workspace.out / RECIPE_PATH, recipe_text(plan.local_recipe, manifest))
    publish.publish(workspace, manifest, shard_format)
    for notice in notices(receipt.notes.get(CHANGES, {}) for receipt in manifest.receipts()):
        logger.warning("%s", notice)
    if to_retry := sum(one.notes[RETRY]["rows"] for one in manifest.receipts() if RETRY in one.notes):
        logger.warning("%s failed for the moment, which another run retries.", plural(to_retry, "download"))
    built = sum(tally.receipts[shard].parts for shard in plan.to_build)
    total = sum(receipt.parts for receipt in manifest.receipts())
    return {
        **manifest.summary(),
        **plan.account,
        "shards_built": built,
        "shards_reused": total - built,
    }
