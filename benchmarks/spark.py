"""The Spark engine against the local one on the same two cores, and what a huge plan costs the driver."""

import argparse
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from datasets import Features, Value, disable_progress_bars
from measure import arguments, prepared, report
from speech import MODEL, make_corpus

import shardsmith

SHARDS = 8


class Numbers(shardsmith.Builder):
    """Records of about the size of Common Voice's, which cost nothing to make."""

    rows = shardsmith.Option(0, "How many.")

    def columns(self) -> Features:
        return Features(text=Value("string"))

    def records(self, split: str) -> Iterator[shardsmith.Record]:
        for number in range(self.rows):
            fields = {
                "text": f"Sentence {number}, which is about as long as one that a volunteer would read."
            }
            yield shardsmith.Record(f"common_voice_en_{number}", fields, f"en/train.tsv line {number}")


class StopAtFirstRow(shardsmith.Processor):
    def process(self, record: shardsmith.Record) -> dict[str, Any]:
        raise shardsmith.ShardsmithError("the first task has started")


def seconds_to_build(corpus: Path, **options: Any) -> float:
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        shardsmith.build(corpus, out, model=MODEL, num_proc=2, **options)
        return time.perf_counter() - started


def measure_plan(folder: Path, rows: int) -> None:
    started = time.perf_counter()
    try:
        options = {"builder": Numbers, "processor": StopAtFirstRow, "rows": rows, "shard_samples": 4096}
        shardsmith.build(folder, folder / "out", engine="spark", **options)
    except shardsmith.ShardsmithError as error:
        if "the first task has started" not in str(error):
            raise
    python = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    java = (
        next(child for child in psutil.Process().children() if child.name() == "java").memory_info().rss / 1e6
    )
    print(
        f"{rows:,} records: {time.perf_counter() - started:.0f} s until the first task ran, "
        f"{python:,.0f} MB in the driver's Python and {java:,.0f} MB in its JVM"
    )


def main() -> None:
    from pyspark.sql import SparkSession

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=2_000)
    parser.add_argument("--records", type=int, default=10_000_000)
    given = arguments(parser)
    clips, corpus = given.clips, prepared(given.work / "speech", make_corpus, given.clips)
    if given.prepare:
        return
    disable_progress_bars()
    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", PYSPARK_PYTHON=sys.executable
    )
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    build = partial(seconds_to_build, corpus, shard_samples=max(1, clips // SHARDS))
    # Start-up: the executors come up, and their Pythons import Shardsmith.
    build(engine="spark", limit=max(2, clips // 4))
    pairs = [(build(), build(engine="spark")) for _ in range(given.rounds)]
    local, spark = map(statistics.median, zip(*pairs, strict=True))
    print(f"{clips:,} clips: {clips / local:.0f} a second locally, {clips / spark:.0f} on Spark", flush=True)
    with tempfile.TemporaryDirectory(dir=given.work) as folder:
        measure_plan(Path(folder), given.records)
    session.stop()
    report([("Spark's rate over the local engine's", local / spark, ">=", 0.8)])


if __name__ == "__main__":
    main()
