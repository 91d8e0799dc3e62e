"""The parent process's share of the CPU that further rows cost. A build can use 1 / share cores at most."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import images
import speech
import text
from huggingface_hub import snapshot_download
from measure import arguments, prepared, report

SHARDS = 16
# The imports are the same at any size, and vary by more than the rest takes.
BUILD = """
import json, resource, sys, time
import shardsmith.api
from shardsmith.building.registry import working
from shardsmith.scripts.cli import main

working("builders"), working("processors")
started = time.process_time()
try:
    main()
finally:
    print(json.dumps([time.process_time() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])]))
"""


def cpu_seconds(corpus: Path, rows: int, flags: list[str], work: Path) -> list[float]:
    """Of the parent, and of its workers."""
    with tempfile.TemporaryDirectory(dir=work) as out:
        options = ["--num-proc", "2", "--shard-samples", str(rows // SHARDS), *flags]
        command = [sys.executable, "-c", BUILD, "build", corpus, out, *options]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])


def main() -> None:
    given = arguments(argparse.ArgumentParser(description=__doc__))
    model = snapshot_download(speech.MODEL, allow_patterns=["*.json", "*.txt"])
    # The maker of the corpus, its further arguments, the two sizes, the flags and the target.
    jobs = {
        "speech": (speech.make_corpus, (), (2_000, 20_000), ["--model", model], 0.01),
        "photos": (images.make_corpus, (90,), (10_000, 40_000), [], 0.04),
        "text": (text.make_corpus, (), (50_000, 200_000), [], 0.15),
    }
    targets = []
    for name, (make, more, sizes, flags, target) in jobs.items():
        corpora = {rows: prepared(given.work / name, make, rows, *more) for rows in sizes}
        if given.prepare:
            continue
        runs = [
            [cpu_seconds(corpus, rows, flags, given.work) for rows, corpus in corpora.items()]
            for _ in range(given.rounds)
        ]
        parent, workers = (
            statistics.median(large[who] - small[who] for small, large in runs) / (sizes[1] - sizes[0])
            for who in (0, 1)
        )
        print(f"{name}: {parent * 1e6:.1f} microseconds a row in the parent, {workers * 1e6:,.0f} in workers")
        targets.append((f"the parent's share, {name}", parent / (parent + workers), "<=", target))
    report(targets)


if __name__ == "__main__":
    main()
