"""Spark and Ray against the local engine on the same two cores, once their clusters are up."""

import argparse
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from datasets import disable_progress_bars
from huggingface_hub import snapshot_download
from measure import arguments, prepared, report
from speech import MODEL, make_corpus

import shardsmith

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.clusters import ray_cluster, spark_cluster

SHARDS = 8


def seconds_to_build(corpus: Path, **options: Any) -> float:
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        shardsmith.build(corpus, out, num_proc=2, **options)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=2_000)
    given = arguments(parser, rounds=5)
    clips, corpus = given.clips, prepared(given.work / "speech", make_corpus, given.clips)
    if given.prepare:
        return
    disable_progress_bars()
    model = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt"])
    build = partial(seconds_to_build, corpus, model=model, shard_samples=max(1, clips // SHARDS))
    targets = []
    for engine, cluster in {"spark": spark_cluster, "ray": ray_cluster}.items():
        with cluster({}):
            # The cluster's processes come up, and import Shardsmith.
            build(engine=engine)
            pairs = [(build(), build(engine=engine)) for _ in range(given.rounds)]
        local, theirs = map(statistics.median, zip(*pairs, strict=True))
        print(f"{clips:,} clips: {clips / local:.0f} a second locally, {clips / theirs:.0f} on {engine}")
        targets.append((f"{engine}'s rate over the local engine's", local / theirs, ">=", 0.85))
    report(targets)


if __name__ == "__main__":
    main()
