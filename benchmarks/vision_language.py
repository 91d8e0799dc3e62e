"""Conversations with photos or videos to tars: Shardsmith against NeMo's script's way, on two cores."""

import argparse
import subprocess
import sys
from pathlib import Path

from measure import (
    SHARDSMITH,
    Command,
    Target,
    alternate,
    arguments,
    dry_run_target,
    prepared,
    report,
    require,
)

INPUTS = Path(__file__).with_name("vision_language_inputs.py")
PEER = Path(__file__).with_name("vision_language_peer.py")
PEER_ENVIRONMENT = {"script": {"FORCE_QWENVL_VIDEO_READER": "torchcodec"}}
SIZES = {
    "photos": (5_000, "photos of about 500x375"),
    "videos": (10, "20-second 720p H.264 videos"),
    "long": (10, "minutes in one 720p H.264 video"),
}


def shardsmith(corpus: Path, *flags: str) -> Command:
    command = [SHARDSMITH, "build", corpus / "dataset.json"]
    return lambda out: [*command, out, "--format", "webdataset", "--num-proc", "2", *flags]


def script(corpus: Path) -> Command:
    return lambda out: [sys.executable, PEER, corpus, out]


def input_bytes(corpus: Path) -> int:
    return sum(path.stat().st_size for path in corpus.iterdir())


def add_size_flags(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name}", type=int, default=SIZES[name][0], help=SIZES[name][1])


def corpus_of(name: str, given: argparse.Namespace) -> Path:
    def make(folder: Path, size: int) -> None:
        # Its imports would stay in this process.
        subprocess.run([sys.executable, INPUTS, name, folder, str(size)], check=True)

    corpus = prepared(given.work / f"conversations-{name}", make, size := getattr(given, name))
    print(f"{size:,} {SIZES[name][1]}, {input_bytes(corpus) / 1e6:.0f} MB", flush=True)
    return corpus


def photos(corpus: Path, work: Path, rounds: int) -> list[Target]:
    commands = {
        "shardsmith": shardsmith(corpus),
        "script": script(corpus),
        "shardsmith, jpeg": shardsmith(corpus, "--image-encoding", "jpeg"),
    }
    ours, theirs, jpeg = alternate(commands, work, rounds).values()
    print(f"With jpeg, it is {theirs.seconds / jpeg.seconds:.3g} times as fast as the script.")
    return [
        ("photos: speed over the script's", theirs.seconds / ours.seconds, ">=", 5),
        ("photos: bytes on disk over the input's", ours.output_bytes / input_bytes(corpus), "<=", 1.15),
        dry_run_target(commands["shardsmith"], work, ours),
    ]


def videos(corpus: Path, work: Path, rounds: int) -> list[Target]:
    require("torchcodec")
    commands = {"shardsmith": shardsmith(corpus), "script": script(corpus)}
    ours, theirs = alternate(commands, work, rounds, PEER_ENVIRONMENT).values()
    return [
        ("videos: speed over the script's", theirs.seconds / ours.seconds, ">=", 4),
        ("videos: bytes on disk over the script's", ours.output_bytes / theirs.output_bytes, "<=", 1 / 20),
        dry_run_target(commands["shardsmith"], work, ours),
    ]


def long(corpus: Path, work: Path, rounds: int) -> list[Target]:
    ours = alternate({"shardsmith": shardsmith(corpus)}, work, 1)["shardsmith"]
    return [("long video: MB in the largest process", ours.peak_bytes / 1e6, "<=", 1_000)]


def main() -> None:
    parts = {part.__name__: part for part in (photos, videos, long)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(parts), action="append")
    add_size_flags(parser, *parts)
    given = arguments(parser)

    targets = []
    for name in given.only or parts:
        corpus = corpus_of(name, given)
        if not given.prepare:
            targets += parts[name](corpus, given.work, given.rounds)
    report(targets)


if __name__ == "__main__":
    main()
