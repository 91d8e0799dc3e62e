"""One build from listing to publishing. An engine builds the shards in between."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from ..dataset.manifest import Manifest
from ..errors import ShardsmithError
from ..formats.base import Format
from ..formats.receipts import Receipt
from ..storage.paths import for_each
from ..workers.progress import Bar
from . import publish
from .isolation import TIMEOUT
from .job import Job
from .listing import list_corpus
from .plan import PlannedShard, plan_shards
from .rejects import no_survivor, too_many_rejects
from .settings import BuildSettings
from .shards import ShardBuilder
from .workspace import Workspace


class Build:
    def __init__(self, job: Job, shard_format: Format, settings: BuildSettings, workspace: Workspace) -> None:
        self.job, self.format, self.settings, self.workspace = job, shard_format, settings, workspace
        listings = list_corpus(job, workspace.scratch)
        self.listed = sum(map(len, listings))
        self.plan = {listing.split: plan_shards(listing, job, settings) for listing in listings}
        self.shards = list(chain.from_iterable(self.plan.values()))
        self.receipts: dict[str, Receipt] = {}
        self.rejected = 0
        self.shard_builder = ShardBuilder(job.pipeline, shard_format, settings.sample_timeout)
        self._timeout_note = {"sample_timeout": str(settings.sample_timeout)}

    def run(self, engine: "Callable[[Build, list[PlannedShard]], None]") -> dict[str, Any]:
        """`engine` builds the shards that it is given, and hands each to `keep`."""
        publish.refuse_foreign_shards(self.workspace, self.format, self.plan)
        to_build = []
        finished = partial(self.workspace.finished, published_too=not self.settings.overwrite)
        receipts = for_each(self.workspace.out, finished, (shard.fingerprint for shard in self.shards))
        for shard, receipt in zip(self.shards, receipts, strict=True):
            if receipt and self._would_end_the_same(receipt):
                self._account(receipt)
            else:
                to_build.append(shard)
        if not self.workspace.manifest_path.exists():
            publish.block_stock_readers(self.workspace)
        self._check_rejects()
        if to_build:
            engine(self, to_build)
        if not any(receipt.rows for receipt in self.receipts.values()):
            raise ShardsmithError(no_survivor(self._list_rejects(), self.listed))

        manifest = publish.with_dataset_files(self.workspace, self._manifest(), self.format)
        publish.publish(self.workspace, manifest, self.format)
        built = sum(self.receipts[shard.fingerprint].parts for shard in to_build)
        total = sum(receipt.parts for receipt in manifest.receipts())
        return {**manifest.summary(), "shards_built": built, "shards_reused": total - built}

    def _would_end_the_same(self, receipt: Receipt) -> bool:
        """These two options are in no fingerprint, since they touch only shards that have rejects."""
        if receipt.rejected and self.settings.on_error == "fail":
            return False
        return TIMEOUT not in receipt.rejected or receipt.notes == self._timeout_note

    def progress(self, to_build: list[PlannedShard]) -> Bar:
        done = self.listed - sum(len(shard.records) for shard in to_build)
        return Bar(desc="Building", total=self.listed, initial=done, postfix=f"{self.rejected:,} rejected")

    def keep(self, receipt: Receipt, folder: Path) -> None:
        """Stage a finished shard, whose files are in `folder`."""
        if TIMEOUT in receipt.rejected:
            receipt = replace(receipt, notes=self._timeout_note)
        self.workspace.stage(receipt, folder)
        self._account(receipt)
        self._check_rejects()

    def _account(self, receipt: Receipt) -> None:
        self.receipts[receipt.fingerprint] = receipt
        self.rejected += sum(receipt.rejected.values())

    def _check_rejects(self) -> None:
        # When every row is a reject, a higher limit is no remedy.
        if self.listed > self.rejected > (limit := self.settings.max_rejects).tolerated(self.listed):
            raise ShardsmithError(too_many_rejects(self._list_rejects(), self.listed, limit))

    def _list_rejects(self) -> Path:
        finished = filter(None, (self.receipts.get(shard.fingerprint) for shard in self.shards))
        return publish.list_rejects_of_failure(self.workspace, finished)

    def _manifest(self) -> Manifest:
        pipeline = self.job.pipeline
        recipe = {**self.job.recipe, "options": {**self.job.recipe["options"], "limit": self.settings.limit}}
        # As they will read back, with lists for tuples, so that an unchanged manifest compares equal.
        features = json.loads(json.dumps(pipeline.features.to_dict()))
        splits = {
            split: list(publish.placed(split, [self.receipts[one.fingerprint] for one in plan], self.format))
            for split, plan in self.plan.items()
        }
        return Manifest(self.settings.format, features, pipeline.processor.padded_columns(), recipe, splits)
