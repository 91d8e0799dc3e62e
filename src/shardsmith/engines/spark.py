"""Runs each part as a task of Apache Spark."""

import os
import re
import shutil
import sys
import uuid
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark import SparkConf, SparkContext, TaskContext, accumulators

from ..building.parts import Part
from ..building.settings import BuildSettings
from ..errors import ShardsmithError, UsageError
from .cluster import CONTINUE, POLL_SECONDS, lasting_failure


def check() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=home and os.path.join(home, "bin"))
    # Under spark-submit, Java is running already.
    if not java and "PYSPARK_GATEWAY_PORT" not in os.environ:
        raise ShardsmithError(
            "--engine spark needs Java 17 or later. Install it (on Debian: apt install default-jre), "
            "and put it on PATH or set JAVA_HOME."
        )


def default_parts(shards: int) -> int:
    return shards


def run(parts: Sequence[Part], settings: BuildSettings, uses_gpu: bool) -> Generator[None, None, None]:
    with _context(settings.master, settings.num_proc) as context, ThreadPoolExecutor(1) as submitter:
        # An accumulator reaches the driver when each task ends; a result only when all have.
        errors = context.accumulator([], accumulators.AddingAccumulatorParam([]))
        group = f"shardsmith-{uuid.uuid4().hex}"

        def submit() -> None:
            context.setJobGroup(group, f"Build {parts[0].out}", interruptOnCancel=True)
            context.range(len(parts), numSlices=len(parts)).foreach(partial(_task, parts[0], errors))

        job = submitter.submit(submit)
        try:
            while not (errors.value or wait([job], POLL_SECONDS).done):
                yield
        finally:
            # A job that is only just being submitted escapes the first cancellation.
            while not job.done():
                context.cancelJobGroup(group)
                wait([job], POLL_SECONDS)
        if errors.value:
            raise ShardsmithError(errors.value[0])
    if error := job.exception():
        causes = re.findall(r"^\w*Error: .*|Job aborted.*", str(error), re.MULTILINE)
        cause = next((line for line in causes if not line.startswith("Job")), causes[0] if causes else error)
        raise ShardsmithError(
            f"The Spark job failed: {cause}. Executors need Shardsmith, SOURCE and OUT. {CONTINUE}"
        ) from error


def _task(first: Part, errors: Any, number: int) -> None:
    task = TaskContext.get()
    if gpus := task.resources().get("gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus.addresses)
    if failure := lasting_failure(replace(first, number=number, workers=task.cpus(), is_task=True)):
        errors.add([failure])


@contextmanager
def _context(master: str | None, cores: int | None) -> Iterator[Any]:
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
