"""`shardsmith.build`: one build from start to finish."""

import json
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..errors import Reject, ShardsmithError, UsageError
from ..formats import format_named
from ..formats.base import Format
from ..locations import for_each, location, using_storage_options
from ..manifest import Manifest, Receipt
from ..own_output import hiding_output
from .fatal_rows import TIMEOUT
from .handover import blocks_of, encoded_by_workers
from .job import Job, find_corpus
from .listing import list_corpus
from .plan import PlannedShard, plan_blocks, plan_shards
from .progress import Bar, while_building
from .publish import block_stock_readers, list_rejects_of_failure, placed, publish, with_dataset_files
from .rejects import no_survivor, tolerated, too_many_rejects
from .settings import BuildSettings
from .shards import EncodedBlock, WrittenShard, encode_blocks, write_shard
from .spark import built_on_spark
from .strays import refuse_foreign_shards, set_strays_aside
from .workers import keep_freed_memory, usable_cores
from .workspace import Workspace, open_workspace


def build(source: str | os.PathLike[str], out: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
    """Build the corpus at `source` into the folder `out`, reusing what an earlier run finished there.

    The options are those of `shardsmith build`, as keywords. Returns what `shardsmith build --json` prints.
    """
    settings = BuildSettings.of(options)
    settings.check_together()
    with (
        _explaining_storage_errors(out),
        using_storage_options(settings.storage_options),
        hiding_output(location(source), folder := _writable(out)),
    ):
        name, builder_class, corpus = find_corpus(source, settings.builder)
        assemble = partial(Job.assemble, name, builder_class.without_cache(), corpus, settings, options)
        if settings.dry_run:
            from .dry_run import dry_run

            return dry_run(assemble(), settings)
        hides = format_named(settings.format).hides_own_files
        with open_workspace(folder, beside_other_files=settings.overwrite, hide_own_files=hides) as workspace:
            job = assemble()
            shard_format = format_named(settings.format)(job.pipeline.features, job.recipe)
            # After the options are checked, so that a mistyped one creates no repo.
            destination = settings.destination(shard_format)
            summary = _Build(job, shard_format, settings, workspace).run()
        return {**summary, "push": destination.push(folder)} if destination else summary


def _writable(out: str | os.PathLike[str]) -> Path:
    if str(out).startswith(("hf://", "http://", "https://")):
        raise UsageError(
            f"{out} can only be read. Build into a folder, and upload it with --push-to-hub REPO."
        )
    return location(out)


@contextmanager
def _explaining_storage_errors(out: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = " ".join([str(error).rstrip(".") + ".", *getattr(error, "__notes__", [])])
        raise ShardsmithError(
            f"The build of {out} stopped: {cause} Mend that, and run the same command again to continue."
        ) from error


class _Build:
    def __init__(self, job: Job, shard_format: Format, settings: BuildSettings, workspace: Workspace) -> None:
        self.job, self.format, self.settings, self.workspace = job, shard_format, settings, workspace
        listings = list_corpus(job, workspace.scratch)
        self.listed = sum(map(len, listings))
        self.plan = {listing.split: plan_shards(listing, job, settings) for listing in listings}
        self.shards = list(chain.from_iterable(self.plan.values()))
        self.receipts: dict[str, Receipt] = {}
        self.rejected = 0

    def run(self) -> dict[str, Any]:
        refuse_foreign_shards(self.workspace, self.format, self.plan)
        to_build = []
        finished = partial(self.workspace.finished, published_too=not self.settings.overwrite)
        receipts = for_each(self.workspace.out, finished, (shard.fingerprint for shard in self.shards))
        for shard, receipt in zip(self.shards, receipts, strict=True):
            if receipt and self._would_end_the_same(receipt):
                self._account(receipt)
            else:
                to_build.append(shard)
        if not self.workspace.manifest_path.exists():
            block_stock_readers(self.workspace)
        self._check_rejects()
        if to_build:
            (self._build_on_spark if self.settings.engine == "spark" else self._build_locally)(to_build)
        if not any(receipt.rows for receipt in self.receipts.values()):
            raise ShardsmithError(no_survivor(self._list_rejects(), self.listed))

        manifest = with_dataset_files(self.workspace, self._manifest(), self.format)
        set_strays_aside(self.workspace, manifest, self.format)
        publish(self.workspace, manifest, self.format)
        self.workspace.forget_damage()
        built = sum(self._receipt(shard).parts for shard in to_build)
        total = sum(receipt.parts for receipt in manifest.receipts())
        return {**manifest.summary(), "shards_built": built, "shards_reused": total - built}

    def _would_end_the_same(self, receipt: Receipt) -> bool:
        """These two options are in no fingerprint, since they touch only shards that have rejects."""
        if receipt.rejected and self.settings.on_error == "fail":
            return False
        return TIMEOUT not in receipt.rejected or receipt.notes == self._timeout_note()

    def _timeout_note(self) -> dict[str, Any]:
        return {"sample_timeout": str(self.settings.sample_timeout)}

    def _progress(self, to_build: list[PlannedShard]) -> Bar:
        return while_building(
            self.listed, self.listed - sum(len(shard.records) for shard in to_build), self.rejected
        )

    def _build_on_spark(self, shards: list[PlannedShard]) -> None:
        folder = self.workspace.shared_scratch
        rows = {shard.fingerprint: len(shard.records) for shard in shards}
        with (
            built_on_spark(shards, self.job.pipeline, self.format, folder, self.settings) as receipts,
            self._progress(shards) as bar,
        ):
            for receipt in receipts:
                self._keep(
                    receipt, {role: folder / file.path for role, file in receipt.files.items()}.__getitem__
                )
                bar.show_rejects(self.rejected)
                bar.update(rows[receipt.fingerprint])

    def _build_locally(self, shards: list[PlannedShard]) -> None:
        with ExitStack() as stack:
            blocks = self._encoded_blocks(shards, stack)
            bar = stack.enter_context(self._progress(shards))
            rejected = self.rejected

            def count(block: EncodedBlock) -> EncodedBlock:
                nonlocal rejected
                rejected += sum(isinstance(dropped, Reject) for dropped in block.dropped)
                bar.show_rejects(rejected)
                bar.update(len(block.keys) + len(block.dropped))
                return block

            counted = map(count, blocks)
            # A shard is synced and staged while the next one is written. An error waits for that to end.
            keeper = stack.enter_context(ThreadPoolExecutor(1))
            keeping: deque[Future[None]] = deque()
            for shard in shards:
                written = write_shard(shard, blocks_of(shard, counted), self.format, self.workspace.scratch)
                keeping.append(keeper.submit(self._seal_and_keep, written))
                is_last = shard is shards[-1] or rejected > tolerated(self.settings.max_rejects, self.listed)
                while len(keeping) > (0 if is_last else 1):
                    keeping.popleft().result()

    def _seal_and_keep(self, written: WrittenShard) -> None:
        self._keep(written.seal(self.workspace.scratch_path), self.workspace.scratch_path)

    def _keep(self, receipt: Receipt, path_of: Callable[[str], Path]) -> None:
        if TIMEOUT in receipt.rejected:
            receipt = replace(receipt, notes=self._timeout_note())
        self.workspace.stage(receipt, path_of)
        self._account(receipt)
        self._check_rejects()

    def _encoded_blocks(self, shards: Iterable[PlannedShard], stack: ExitStack) -> Iterator[EncodedBlock]:
        pipeline = self.job.pipeline
        tasks = (task for shard in shards for task in plan_blocks(shard.records, pipeline.features))
        first = list(islice(tasks, self.settings.num_proc or usable_cores()))
        encode = partial(encode_blocks, pipeline, self.format)
        keep_freed_memory()
        scratch, timeout = self.workspace.scratch, self.settings.sample_timeout
        return stack.enter_context(
            encoded_by_workers(encode, chain(first, tasks), len(first), scratch, timeout)
        )

    def _receipt(self, shard: PlannedShard) -> Receipt:
        return self.receipts[shard.fingerprint]

    def _account(self, receipt: Receipt) -> None:
        self.receipts[receipt.fingerprint] = receipt
        self.rejected += sum(receipt.rejected.values())

    def _check_rejects(self) -> None:
        # When every row is a reject, a higher limit is no remedy.
        if self.listed > self.rejected > tolerated(limit := self.settings.max_rejects, self.listed):
            raise ShardsmithError(too_many_rejects(self._list_rejects(), self.listed, limit))

    def _list_rejects(self) -> Path:
        finished = [self._receipt(shard) for shard in self.shards if shard.fingerprint in self.receipts]
        return list_rejects_of_failure(self.workspace, finished)

    def _manifest(self) -> Manifest:
        recipe = {**self.job.recipe, "options": {**self.job.recipe["options"], "limit": self.settings.limit}}
        return Manifest(
            self.settings.format,
            # As it will read back, with lists for tuples, so that an unchanged manifest compares equal.
            json.loads(json.dumps(self.job.pipeline.features.to_dict())),
            self.job.pipeline.processor.padded_columns(),
            recipe,
            {
                split: list(placed(split, map(self._receipt, shards), self.format))
                for split, shards in self.plan.items()
            },
        )
