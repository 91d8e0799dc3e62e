"""Per-video arrays to MMPT's shards: Shardsmith, checksums included, against plain NumPy, on two cores."""

import argparse
import sys
from pathlib import Path

import numpy as np
from measure import SHARDSMITH, alternate, arguments, dry_run_target, prepared, report

PEER = Path(__file__).with_name("video_features_peers.py")
WIDTH = 512
# HowTo100M's videos last six and a half minutes on average, and its S3D features have a row a second.
MEAN_ROWS = 390


def make_corpus(folder: Path, megabytes: int, mean_rows: int) -> None:
    """Random float16 features, in files of ragged lengths."""
    random = np.random.default_rng(0)
    values = random.standard_normal((20 * mean_rows, WIDTH)).astype(np.float16)
    (folder / "features").mkdir(parents=True)
    ids, size = [], megabytes * 10**6
    while size > 0:
        start, rows = random.integers(18 * mean_rows), random.integers(1, 2 * mean_rows)
        ids.append(f"video{len(ids)}")
        np.save(folder / "features" / f"{ids[-1]}.npy", values[start : start + rows])
        size -= values[:rows].nbytes
    (folder / "train.lst").write_text("\n".join(ids) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=2_000)
    parser.add_argument("--mean-rows", type=int, default=MEAN_ROWS)
    given = arguments(parser, rounds=5)
    corpus = prepared(given.work / "features", make_corpus, given.megabytes, given.mean_rows)
    if given.prepare:
        return
    commands = {
        "shardsmith": lambda out: [SHARDSMITH, "build", corpus, out, "--format=mmpt", "--num-proc=2"],
        "numpy": lambda out: [sys.executable, PEER, corpus, out],
    }
    runs = alternate(commands, given.work, given.rounds)
    ours = runs["shardsmith"]
    report(
        [
            ("speed over NumPy's", runs["numpy"].seconds / ours.seconds, ">=", 1),
            ("MB in the largest process", ours.peak_bytes / 1e6, "<=", 300),
            dry_run_target(commands["shardsmith"], given.work, ours),
        ]
    )


if __name__ == "__main__":
    main()
