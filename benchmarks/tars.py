"""Reading tars against `webdataset`, and NeMo's own format against its script's way, on two cores."""

import argparse
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from measure import alternate, arguments
from vision_language import PEER_ENVIRONMENT, add_size_flags, corpus_of, script, shardsmith


def writing(corpus: Path, work: Path, rounds: int) -> None:
    commands = {name: shardsmith(corpus, "--format", name) for name in ("nemo-qwen-vl", "megatron-bridge")}
    alternate({**commands, "script": script(corpus)}, work, rounds, PEER_ENVIRONMENT)


def reading(corpus: Path, work: Path, rounds: int) -> None:
    """In one process, from the page cache, with images left as bytes."""
    import webdataset

    from shardsmith import read

    subprocess.run(shardsmith(corpus)(out := work / "read"), check=True, capture_output=True)
    rows = read(out, decode=False)
    keys = [row["key"] for row in rows]
    positions = random.Random(0).sample(range(len(rows)), len(rows))
    tars = sorted(map(str, out.glob("data/train/*.tar")))
    readers = {
        "webdataset, in order": lambda: webdataset.WebDataset(tars, shardshuffle=False),
        "read, in order": lambda: rows,
        "read, by random position": lambda: (rows[at] for at in positions),
        "read, by random key": lambda: (rows.get(keys[at]) for at in positions),
    }
    rates: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(rounds):
        for name, reader in readers.items():
            started = time.perf_counter()
            rates[name].append(sum(1 for _ in reader()) / (time.perf_counter() - started))
    for name, measured in rates.items():
        print(f"{name:28} {statistics.median(measured):8,.0f} samples/s")


def main() -> None:
    parts = {
        "write-photos": (writing, "photos"),
        "write-videos": (writing, "videos"),
        "read": (reading, "photos"),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(parts), action="append")
    add_size_flags(parser, "photos", "videos")
    given = arguments(parser)
    for name in given.only or parts:
        measure, inputs = parts[name]
        print(name)
        corpus = corpus_of(inputs, given)
        if not given.prepare:
            with tempfile.TemporaryDirectory(dir=given.work) as folder:
                measure(corpus, Path(folder), given.rounds)


if __name__ == "__main__":
    main()
