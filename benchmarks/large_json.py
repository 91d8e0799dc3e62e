"""A 1 GB file of conversations, as a JSON array and as JSON Lines, must build in under 500 MB."""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from measure import Command, alternate, report


def rows(total_bytes: int, row_bytes: int) -> Iterator[str]:
    generator = random.Random(0)
    words = ["".join(generator.choices("etaoinshrdlucm", k=generator.randint(2, 9))) for _ in range(5_000)]
    prose = " ".join(generator.choices(words, k=1_000_000))
    length = max(1, (row_bytes - 180) // 4)
    for number in count():
        starts = [generator.randrange(len(prose) - length) for _ in range(4)]
        turns = [
            {"from": ("human", "gpt")[turn % 2], "value": prose[start : start + length]}
            for turn, start in enumerate(starts)
        ]
        yield (row := json.dumps({"id": f"{number:09d}", "conversations": turns, "score": number % 100 / 10}))
        if (total_bytes := total_bytes - len(row) - 1) <= 0:
            return


def make_files(folder: Path, total_bytes: int, row_bytes: int) -> tuple[dict[str, Path], int]:
    """The array is all on one line, which is the hardest form to stream."""
    paths = {"array": folder / "array.json", "lines": folder / "lines.jsonl"}
    with open(paths["array"], "w") as array, open(paths["lines"], "w") as lines:
        for number, row in enumerate(rows(total_bytes, row_bytes)):
            array.write(("," if number else "[") + row)
            lines.write(row + "\n")
        array.write("]")
    return paths, number + 1


def shardsmith(path: Path) -> Command:
    command = Path(sys.executable).with_name("shardsmith")
    return lambda out: [command, "build", path, out, "--num-proc", "2", "--on-error", "fail"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1_000)
    parser.add_argument(
        "--row-bytes", type=int, default=1_500, help="about LLaVA's; memory grows with the rows"
    )
    parser.add_argument("--only", choices=["array", "lines"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths, written = make_files(Path(folder), arguments.megabytes * 10**6, arguments.row_bytes)
        print(f"{written:,} rows in {arguments.megabytes:,} MB", flush=True)
        commands = {form: shardsmith(path) for form, path in paths.items() if arguments.only in (None, form)}
        runs = alternate(commands, Path(folder), rounds=1)
    report(
        [
            (f"MB in the largest process, {form}", run.peak_bytes / 1e6, "<=", 500)
            for form, run in runs.items()
        ]
    )


if __name__ == "__main__":
    main()
