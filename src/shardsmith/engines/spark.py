"""Builds shards on Apache Spark, one to a task.

An executor reads the media, writes the shard under a name of its own attempt, and sends back the receipt.
Only the driver stages a shard, so a retried or speculative attempt can overwrite nothing.
"""

import os
import pickle
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..building.plan import PlannedShard
from ..building.run import Build
from ..building.shards import ShardBuilder
from ..errors import ShardsmithError, UsageError, with_notes
from ..formats.receipts import Receipt
from ..storage.files import move
from ..storage.paths import for_each, is_remote, open_stream
from ..workers import scripts

_POLL_SECONDS = 0.1


def build_on_spark(build: Build, shards: list[PlannedShard]) -> None:
    from pyspark import accumulators, cloudpickle

    settings, folder = build.settings, build.workspace.shared_scratch
    rows = {shard.fingerprint: len(shard.records) for shard in shards}
    # Tasks are files, so that the driver's JVM holds a number for each shard, and no record.
    for_each(folder, lambda at: _write_task(shards[at], folder / f"task-{at}"), range(len(shards)))
    with spark_context(settings.master, settings.num_proc) as context, ThreadPoolExecutor(1) as submitter:
        work = context.broadcast((scripts.loaded_sources(), cloudpickle.dumps((build.shard_builder, folder))))
        # An accumulator reaches the driver when each task ends; a result only when all have.
        outcomes = context.accumulator([], accumulators.AddingAccumulatorParam([]))
        group = f"shardsmith-{uuid.uuid4().hex}"

        def submit() -> None:
            context.setJobGroup(group, f"Build {len(shards):,} shards", interruptOnCancel=True)
            context.range(len(shards), numSlices=len(shards)).foreach(partial(_run_task, work, outcomes))

        job = submitter.submit(submit)
        try:
            with build.progress(shards) as bar:
                for receipt in _as_they_finish(job, outcomes):
                    build.keep(receipt, folder)
                    bar.show_rejects(build.rejected)
                    bar.update(rows[receipt.fingerprint])
        finally:
            # A job that is only just being submitted escapes the first cancellation.
            while not job.done():
                context.cancelJobGroup(group)
                wait([job], _POLL_SECONDS)
            work.destroy()


def _write_task(shard: PlannedShard, path: Path) -> None:
    with path.open("wb") as task:
        pickle.dump(shard, task)
        # On a shared disk the listing is in reach as it is.
        if is_remote(path):
            task.writelines(map(pickle.dumps, shard.records.spooled_rows()))


def _read_task(path: Path, scratch: Path) -> PlannedShard:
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


# An executor's Python serves task after task, and a tokenizer takes a tenth of a second to load.
_unpickle_once = lru_cache(1)(pickle.loads)


def _run_task(work: Any, outcomes: Any, number: int) -> None:
    sources, pickled = work.value
    scripts.provide(sources)
    try:
        builder, folder = _unpickle_once(pickled)
        outcomes.add([_build_shard(builder, folder, number)])
    except ShardsmithError as error:
        # Another attempt would end the same way. Any other error is left for Spark to retry.
        outcomes.add([with_notes(error)])


def _build_shard(builder: ShardBuilder, folder: Path, number: int) -> Receipt:
    """`folder` is where the driver and the executors leave files for each other."""
    if not (task := folder / f"task-{number}").exists():
        raise ShardsmithError(
            f"An executor cannot see {folder}. OUT and SOURCE must be on storage that all share."
        )
    with tempfile.TemporaryDirectory(dir=None if is_remote(folder) else folder) as scratch:
        # In a worker process, or a decoder's crash would fail every attempt, and then the job.
        (written,) = builder.build([_read_task(task, Path(scratch))], 1, Path(scratch))
        receipt = written.seal()
        for file in receipt.files.values():
            move(Path(scratch, file.path), folder / file.path)
        return receipt


def _as_they_finish(job: Future[None], outcomes: Any) -> Iterator[Receipt]:
    """Each shard's first receipt. `outcomes` accumulates receipts and error messages."""
    taken, seen, is_over = 0, set(), False
    while not is_over:
        is_over = bool(wait([job], _POLL_SECONDS).done)
        for outcome in outcomes.value[taken:]:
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


def check_spark_is_installed() -> None:
    if not find_spec("pyspark"):
        raise ShardsmithError("--engine spark needs pyspark. Install it with: pip install pyspark")
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=home and os.path.join(home, "bin"))
    # Under spark-submit, Java is running already.
    if not java and "PYSPARK_GATEWAY_PORT" not in os.environ:
        raise ShardsmithError(
            "--engine spark needs Java 17 or later. Install it (on Debian: apt install default-jre), "
            "and put it on PATH or set JAVA_HOME."
        )


@contextmanager
def spark_context(master: str | None, cores: int | None) -> Iterator[Any]:
    from pyspark import SparkConf, SparkContext

    if theirs := SparkContext._active_spark_context:
        if master not in (None, theirs.master):
            raise UsageError(f"A Spark session on {theirs.master} is running. Stop it, or drop --master.")
        yield theirs
        return

    is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    master = master or (f"local[{cores}]" if cores and not is_submitted else None)
    settings = SparkConf().setIfMissing("spark.app.name", "shardsmith")
    settings.setIfMissing("spark.ui.showConsoleProgress", "false")
    if master:
        settings.setMaster(master)
    try:
        context = SparkContext(conf=settings)
    except Exception as error:  # py4j has no common base for what Java raises
        reason = next(iter(str(error).splitlines()[1:2] or [str(error)])).strip(": ")
        raise ShardsmithError(
            f"Spark did not start: {reason}. Check --master, and that Java is 17 or later."
        ) from None
    # Spark runs `python3`, which on this machine may be another Python than the one that has Shardsmith.
    if context.master.startswith("local") and "PYSPARK_PYTHON" not in os.environ:
        context.pythonExec = sys.executable
    try:
        yield context
    finally:
        context.stop()
