"""A 1 GB file of conversations, as a JSON array and as JSON Lines, must build in under 500 MB."""

import argparse
import json
import random
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from measure import SHARDSMITH, Command, alternate, arguments, prepared, report

FILES = {"array": "array.json", "lines": "lines.jsonl"}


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


def make_files(folder: Path, megabytes: int, row_bytes: int) -> None:
    """The array is all on one line, which is the hardest form to stream."""
    with open(folder / FILES["array"], "w") as array, open(folder / FILES["lines"], "w") as lines:
        for number, row in enumerate(rows(megabytes * 10**6, row_bytes)):
            array.write(("," if number else "[") + row)
            lines.write(row + "\n")
        array.write("]")


def shardsmith(path: Path) -> Command:
    return lambda out: [SHARDSMITH, "build", path, out, "--num-proc", "2", "--on-error", "fail"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1_000)
    parser.add_argument(
        "--row-bytes", type=int, default=1_500, help="about LLaVA's; memory grows with the rows"
    )
    parser.add_argument("--only", choices=list(FILES))
    given = arguments(parser, rounds=1)
    folder = prepared(given.work / "json", make_files, given.megabytes, given.row_bytes)
    if given.prepare:
        return
    with open(folder / FILES["lines"], "rb") as lines:
        print(f"{sum(1 for _ in lines):,} rows in {given.megabytes:,} MB", flush=True)
    commands = {form: shardsmith(folder / name) for form, name in FILES.items() if given.only in (None, form)}
    runs = alternate(commands, given.work, given.rounds)
    report(
        [
            (f"MB in the largest process, {form}", run.peak_bytes / 1e6, "<=", 500)
            for form, run in runs.items()
        ]
    )


if __name__ == "__main__":
    main()
