"""Listing and planning class folders of ImageNet's size, and of a tenth of it."""

import argparse
import os
from pathlib import Path

from measure import SHARDSMITH, Command, alternate, arguments, prepared, report

FILES_PER_CLASS = 1300
IMAGENET_FILE_BYTES = 110_000


def make_corpus(folder: Path, files: int) -> None:
    """Listing opens no file, so each is a hole of an ImageNet photo's size, which takes no disk."""
    for number in range(files):
        noun = f"n{number // FILES_PER_CLASS:08d}"
        if number % FILES_PER_CLASS == 0:
            (folder / noun).mkdir(parents=True)
        descriptor = os.open(f"{folder}/{noun}/{noun}_{number}.JPEG", os.O_CREAT | os.O_WRONLY)
        os.ftruncate(descriptor, IMAGENET_FILE_BYTES)
        os.close(descriptor)


def list_and_plan(corpus: Path) -> Command:
    return lambda out: [SHARDSMITH, "build", corpus, out, "--plan-only"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1_300_000)
    given = arguments(parser)
    sizes = (1, given.files // 10, given.files)
    corpora = {files: prepared(given.work / "holes", make_corpus, files) for files in sizes}
    if given.prepare:
        return
    commands = {f"{files:,} files": list_and_plan(corpus) for files, corpus in corpora.items()}
    start, small, large = alternate(commands, given.work, given.rounds).values()

    # Starting Python costs the same at any size, and would hide growth that is worse than linear.
    net = (large.seconds - start.seconds) / (small.seconds - start.seconds)
    print(f"Each file takes {(large.seconds - start.seconds) / given.files * 1e6:.1f} microseconds.")
    report(
        [
            ("time at ten times the files", large.seconds / small.seconds, "<=", 10),
            ("the same without start-up, allowing a fifth for noise", net, "<=", 12),
            ("memory at ten times the files", large.peak_bytes / small.peak_bytes, "<=", 10),
            (f"MB at {given.files:,} files", large.peak_bytes / 1e6, "<=", 500),
        ]
    )


if __name__ == "__main__":
    main()
