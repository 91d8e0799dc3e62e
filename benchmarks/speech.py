"""Common Voice to Whisper features: Shardsmith against the usual `datasets.map` recipe, on two cores."""

import argparse
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from measure import Command, alternate, real_data, report

MODEL = "openai/whisper-tiny"
PEERS = Path(__file__).with_name("speech_peers.py")
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def make_corpus(folder: Path, clips: int) -> Path:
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
    return folder


def shardsmith(corpus: Path, *flags: str) -> Command:
    command = Path(sys.executable).with_name("shardsmith")
    return lambda out: [command, "build", corpus, out, "--model", MODEL, "--num-proc", "2", *flags]


def peer(name: str, corpus: Path) -> Command:
    return lambda out: [sys.executable, PEERS, name, corpus, out, MODEL]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    if not find_spec("torchcodec"):
        raise SystemExit('The recipe needs torch and torchcodec: pip install ".[bench]", and FFmpeg.')

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        one, usual, large = (make_corpus(work / str(clips) / "hi", clips) for clips in (1, 2_000, 20_000))
        print("One clip")
        start = alternate(
            {
                "shardsmith": shardsmith(one),
                "import datasets": lambda _: [sys.executable, "-c", "import datasets"],
            },
            work,
            rounds * 3,
        )
        print("2,000 clips")
        commands = {
            "shardsmith": shardsmith(usual),
            "recipe": peer("recipe", usual),
            "floor": peer("floor", usual),
            "shardsmith, compact": shardsmith(usual, "--mel-storage", "compact"),
            "shardsmith, arrow": shardsmith(usual, "--format", "arrow"),
        }
        runs = alternate(commands, work, rounds, {"recipe": ONE_THREAD, "floor": ONE_THREAD})
        print("20,000 clips")
        tenfold = alternate({"shardsmith": shardsmith(large)}, work, 1)["shardsmith"]

    ours, recipe = runs["shardsmith"], runs["recipe"]
    print(f"The floor is {recipe.seconds / runs['floor'].seconds:.3g} times as fast as the recipe.")
    report(
        [
            ("speed over the recipe's", recipe.seconds / ours.seconds, ">=", 5),
            ("MB in the largest process", ours.peak_bytes / 1e6, "<=", 500),
            ("memory at 20,000 clips over 2,000", tenfold.peak_bytes / ours.peak_bytes, "<=", 1.2),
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
