"""Builds shards on Apache Spark, one to a task.

An executor reads the media, writes the shard under a name of its own attempt, and sends back the receipt.
Only the driver stages a shard, so a retried or speculative attempt can overwrite nothing.
"""

import pickle
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from ..errors import ShardsmithError
from ..formats.base import Format
from ..locations import for_each, is_remote, open_stream
from ..manifest import Receipt
from ..plugin import scripts
from .handover import encoded_by_workers
from .listing import Listing
from .plan import PlannedShard, plan_blocks
from .samples import Pipeline
from .settings import BuildSettings
from .shards import encode_blocks, write_shard
from .spark_session import spark_context
from .workers import keep_freed_memory

_SECONDS_BETWEEN_LOOKS = 0.1


@dataclass(frozen=True)
class _Work:
    """What all tasks share. `folder` is where the driver and the executors leave files for each other."""

    pipeline: Pipeline
    format: Format
    folder: Path
    timeout: float | None

    def build(self, number: int) -> Receipt:
        task = self.folder / f"task-{number}"
        if not task.exists():
            raise ShardsmithError(
                f"An executor cannot see {self.folder}. OUT and SOURCE must be on storage that all share."
            )
        attempt = uuid.uuid4().hex
        with tempfile.TemporaryDirectory(dir=None if is_remote(self.folder) else self.folder) as scratch:
            shard = _take_task(task, Path(scratch))
            encode = partial(encode_blocks, self.pipeline, self.format)
            tasks = plan_blocks(shard.records, self.pipeline.features)
            # In a process of its own, or a decoder's crash would fail every attempt, and then the job.
            with encoded_by_workers(encode, tasks, 1, Path(scratch), self.timeout) as blocks:
                written = write_shard(shard, blocks, self.format, Path(scratch))
            return written.seal(lambda role: self.folder / f"{attempt}.{role}")


@contextmanager
def built_on_spark(
    shards: Sequence[PlannedShard],
    pipeline: Pipeline,
    shard_format: Format,
    folder: Path,
    settings: BuildSettings,
) -> Iterator[Iterator[Receipt]]:
    """Each shard's receipt as soon as it is finished. The paths in it are names in `folder`."""
    from pyspark import cloudpickle

    _hand_out(shards, folder)
    with spark_context(settings.master, settings.num_proc) as context, ThreadPoolExecutor(1) as submitter:
        shared = _Work(pipeline, shard_format, folder, settings.sample_timeout)
        work = context.broadcast((scripts.loaded_sources(), cloudpickle.dumps(shared)))
        # An accumulator reaches the driver when each task ends; a result only when all have.
        outcomes = context.accumulator([], _Lists())
        group = f"shardsmith-{uuid.uuid4().hex}"

        def submit() -> None:
            context.setJobGroup(group, f"Build {len(shards):,} shards", interruptOnCancel=True)
            context.range(len(shards), numSlices=len(shards)).foreach(partial(_run_task, work, outcomes))

        job = submitter.submit(submit)
        try:
            yield _as_they_finish(job, lambda: outcomes.value)
        finally:
            # A job that is only just being submitted escapes the first cancellation.
            while not job.done():
                context.cancelJobGroup(group)
                wait([job], _SECONDS_BETWEEN_LOOKS)
            work.destroy()


def _hand_out(shards: Sequence[PlannedShard], folder: Path) -> None:
    """Tasks are files, so that the driver's JVM holds a number for each shard, and no record."""

    def write_task(number: int) -> None:
        with (folder / f"task-{number}").open("wb") as task:
            pickle.dump(shard := shards[number], task)
            # On a shared disk the listing is in reach as it is.
            if is_remote(folder):
                task.writelines(_pickled_records(shard.records))

    for_each(folder, write_task, range(len(shards)))


def _pickled_records(records: Listing) -> Iterator[bytes]:
    with open(records.spool, "rb") as spool:
        for offset in records.entries["offset"]:
            spool.seek(offset)
            yield pickle.dumps(pickle.load(spool), pickle.HIGHEST_PROTOCOL)


def _take_task(path: Path, scratch: Path) -> PlannedShard:
    with open_stream(path) as task:
        shard: PlannedShard = pickle.load(task)
        if not is_remote(path):
            return shard
        entries = shard.records.entries.copy()
        with open(scratch / "records", "wb") as spool:
            for entry in entries:
                entry["offset"] = spool.tell()
                pickle.dump(pickle.load(task), spool, pickle.HIGHEST_PROTOCOL)
    return replace(shard, records=replace(shard.records, spool=scratch / "records", entries=entries))


@lru_cache(1)
def _unpickled(pickled: bytes) -> _Work:
    """An executor's Python serves task after task, and a tokenizer takes a tenth of a second to load."""
    keep_freed_memory()
    work: _Work = pickle.loads(pickled)
    return work


def _run_task(work: Any, outcomes: Any, number: int) -> None:
    sources, pickled = work.value
    scripts.provide(sources)
    try:
        outcomes.add([_unpickled(pickled).build(number)])
    except ShardsmithError as error:
        # Another attempt would end the same way. Any other error is left for Spark to retry.
        outcomes.add([" ".join([str(error), *getattr(error, "__notes__", [])])])


def _as_they_finish(job: Any, outcomes: Callable[[], list[Receipt | str]]) -> Iterator[Receipt]:
    taken, seen, is_over = 0, set(), False
    while not is_over:
        is_over = bool(wait([job], _SECONDS_BETWEEN_LOOKS).done)
        for outcome in outcomes()[taken:]:
            taken += 1
            if isinstance(outcome, str):
                raise ShardsmithError(outcome)
            if outcome.fingerprint not in seen:
                seen.add(outcome.fingerprint)
                yield outcome
    if error := job.exception():
        causes = re.findall(r"^\w*Error: .*|Job aborted.*", str(error), re.MULTILINE)
        cause = next((line for line in causes if not line.startswith("Job")), causes[0] if causes else error)
        raise ShardsmithError(
            f"The Spark job failed: {cause}. Executors need Shardsmith, and access to SOURCE and OUT. "
            "Run the same command again to continue."
        ) from error


class _Lists:
    """Spark's AccumulatorParam for a list."""

    def zero(self, value: list[Any]) -> list[Any]:
        return []

    def addInPlace(self, total: list[Any], more: list[Any]) -> list[Any]:
        total.extend(more)
        return total
