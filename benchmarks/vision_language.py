"""Conversations with photos or videos to tars: Shardsmith against NeMo's script's way, on two cores."""

import argparse
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from measure import Command, alternate, report

INPUTS = Path(__file__).with_name("vision_language_inputs.py")
PEER = Path(__file__).with_name("vision_language_peer.py")
PEER_ENVIRONMENT = {"script": {"FORCE_QWENVL_VIDEO_READER": "torchcodec"}}

Target = tuple[str, float, str, float]


def shardsmith(corpus: Path, *flags: str) -> Command:
    command = [Path(sys.executable).with_name("shardsmith"), "build", corpus / "dataset.json"]
    return lambda out: [*command, out, "--format", "webdataset", "--num-proc", "2", *flags]


def script(corpus: Path) -> Command:
    return lambda out: [sys.executable, PEER, corpus, out]


def input_bytes(corpus: Path) -> int:
    return sum(path.stat().st_size for path in corpus.iterdir())


def photos(corpus: Path, work: Path, rounds: int) -> list[Target]:
    print(f"5,000 photos of about 500x375, {input_bytes(corpus) / 1e6:.0f} MB")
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
    ]


def videos(corpus: Path, work: Path, rounds: int) -> list[Target]:
    print(f"Ten 20-second 720p H.264 videos, {input_bytes(corpus) / 1e6:.0f} MB")
    commands = {"shardsmith": shardsmith(corpus), "script": script(corpus)}
    ours, theirs = alternate(commands, work, rounds, PEER_ENVIRONMENT).values()
    return [
        ("videos: speed over the script's", theirs.seconds / ours.seconds, ">=", 4),
        ("videos: bytes on disk over the script's", ours.output_bytes / theirs.output_bytes, "<=", 1 / 20),
    ]


def long(corpus: Path, work: Path, rounds: int) -> list[Target]:
    print(f"One 10-minute 720p H.264 video, {input_bytes(corpus) / 1e6:.0f} MB")
    ours = alternate({"shardsmith": shardsmith(corpus)}, work, 1)["shardsmith"]
    return [("10-minute video: MB in the largest process", ours.peak_bytes / 1e6, "<=", 1_000)]


def main() -> None:
    parts = {part.__name__: part for part in (photos, videos, long)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=list(parts), action="append")
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the corpora between runs")
    arguments = parser.parse_args()
    names = arguments.only or list(parts)
    if "videos" in names and not find_spec("torchcodec"):
        raise SystemExit('The script needs torch and torchcodec: pip install ".[dev,bench]", and FFmpeg.')

    targets = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            corpus = (arguments.inputs or Path(folder)) / name
            if not (corpus / "dataset.json").exists():
                # In a process of its own, since a child's peak memory starts from its parent's.
                subprocess.run([sys.executable, INPUTS, name, corpus], check=True)
            targets += parts[name](corpus, Path(folder), arguments.rounds)
    report(targets)


if __name__ == "__main__":
    main()
