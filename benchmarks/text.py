"""Text conversations in JSON Lines: Shardsmith against `load_dataset("json")` and `to_parquet`."""

import argparse
import sys
from itertools import islice
from pathlib import Path

from large_json import rows
from measure import SHARDSMITH, alternate, arguments, prepared, report

FILE, ROW_BYTES = "conversations.jsonl", 1_500
STOCK = """
import sys
from datasets import load_dataset

file, out = sys.argv[1:]
rows = load_dataset("json", data_files=file, cache_dir=f"{out}/cache", split="train")
rows.to_parquet(f"{out}/all.parquet")
"""
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}


def make_corpus(folder: Path, count: int) -> None:
    with open(folder / FILE, "w") as file:
        file.writelines(f"{row}\n" for row in islice(rows(sys.maxsize, ROW_BYTES), count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    given = arguments(parser, rounds=7)
    file = prepared(given.work / "text", make_corpus, given.rows) / FILE
    if given.prepare:
        return
    commands = {
        "shardsmith": lambda out: [SHARDSMITH, "build", file, out, "--num-proc", "2"],
        "datasets": lambda out: [sys.executable, "-c", STOCK, file, out],
    }
    ours, stock = alternate(commands, given.work, given.rounds, {"datasets": OFFLINE}).values()
    report(
        [
            ("time over that of datasets", ours.seconds / stock.seconds, "<=", 2),
            ("MB in the largest process", ours.peak_bytes / 1e6, "<=", 500),
        ]
    )


if __name__ == "__main__":
    main()
