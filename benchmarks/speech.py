"""Common Voice to Whisper features: Shardsmith against the `datasets.map` recipe and lhotse, on two cores."""

import argparse
import shutil
import sys
from pathlib import Path

from measure import (
    SHARDSMITH,
    Command,
    alternate,
    arguments,
    dry_run_target,
    prepared,
    real_data,
    report,
    require,
)

MODEL = "openai/whisper-tiny"
PEERS = Path(__file__).with_name("speech_peers.py")
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def make_corpus(folder: Path, clips: int) -> None:
    """The 100 Hindi clips over and over, each copy a file of its own."""
    source = real_data() / "commonvoice-6.1/cv-corpus-6.1-2020-12-11/hi"
    header, *rows = (source / "validated.tsv").read_text("utf-8").splitlines()
    (folder / "clips").mkdir(parents=True)
    lines = [header]
    for number in range(clips):
        speaker, name, *rest = rows[number % len(rows)].split("\t")
        shutil.copyfile(source / "clips" / name, folder / "clips" / f"{number}_{name}")
        lines.append("\t".join([speaker, f"{number}_{name}", *rest]))
    (folder / "validated.tsv").write_text("\n".join(lines) + "\n", "utf-8")


def shardsmith(corpus: Path, *flags: str) -> Command:
    return lambda out: [SHARDSMITH, "build", corpus, out, "--model", MODEL, "--num-proc", "2", *flags]


def peer(name: str, corpus: Path) -> Command:
    return lambda out: [sys.executable, PEERS, name, corpus, out, MODEL]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=2_000, help="memory is also measured at ten times this")
    given = arguments(parser)
    work, rounds, clips = given.work, given.rounds, given.clips
    one, usual, large = (prepared(work / "speech", make_corpus, count) for count in (1, clips, 10 * clips))
    if given.prepare:
        return
    require("torchcodec", "lhotse", "librosa", "torchaudio")

    print("One clip")
    importing = [sys.executable, "-c", "import datasets"]
    start = alternate(
        {"shardsmith": shardsmith(one), "import datasets": lambda _: importing}, work, rounds * 3
    )
    print(f"{clips:,} clips")
    peers = {name: peer(name, usual) for name in ("recipe", "lhotse", "floor")}
    commands = {
        "shardsmith": shardsmith(usual),
        **peers,
        "shardsmith, compact": shardsmith(usual, "--mel-storage", "compact"),
        "shardsmith, arrow": shardsmith(usual, "--format", "arrow"),
    }
    runs = alternate(commands, work, rounds, dict.fromkeys(peers, ONE_THREAD))
    print(f"{10 * clips:,} clips")
    tenfold = alternate({"shardsmith": shardsmith(large)}, work, 1)["shardsmith"]

    ours, recipe = runs["shardsmith"], runs["recipe"]
    print(f"The floor is {recipe.seconds / runs['floor'].seconds:.3g} times as fast as the recipe.")
    report(
        [
            ("speed over the recipe's", recipe.seconds / ours.seconds, ">=", 5),
            ("speed over lhotse's", runs["lhotse"].seconds / ours.seconds, ">=", 1),
            ("time over the floor's", ours.seconds / runs["floor"].seconds, "<=", 1.5),
            dry_run_target(commands["shardsmith"], work, ours),
            ("MB in the largest process", ours.peak_bytes / 1e6, "<=", 500),
            ("memory at ten times the clips", tenfold.peak_bytes / ours.peak_bytes, "<=", 1.2),
            ("bytes on disk over the recipe's", ours.output_bytes / recipe.output_bytes, "<=", 1 / 6),
            (
                "one clip over `import datasets`",
                start["shardsmith"].seconds / start["import datasets"].seconds,
                "<=",
                2.5,
            ),
        ]
    )


if __name__ == "__main__":
    main()
