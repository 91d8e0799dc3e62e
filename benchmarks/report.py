"""The report on millions of rows must take seconds, and about the memory that it takes on a tenth of them."""

import argparse
import subprocess
from pathlib import Path

from measure import SHARDSMITH, Command, alternate, arguments, prepared, report

BUILDER = Path(__file__).with_name("report_rows.py")


def make_dataset(folder: Path, rows: int) -> None:
    (folder / "rows.txt").write_text(str(rows))
    command = [
        SHARDSMITH,
        "build",
        folder,
        folder / "built",
        "--builder",
        BUILDER,
        "--shard-samples",
        "50000",
    ]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def report_on(folder: Path) -> Command:
    return lambda out: [SHARDSMITH, "report", folder / "built", "-o", out / "report.html"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    given = arguments(parser)
    sizes = (given.rows // 10, given.rows)
    folders = {f"{rows:,} rows": prepared(given.work / "report", make_dataset, rows) for rows in sizes}
    if given.prepare:
        return
    commands = {name: report_on(folder) for name, folder in folders.items()}
    small, large = alternate(commands, given.work, given.rounds).values()
    report(
        [
            ("time for ten times the rows", large.seconds / small.seconds, "<=", 3),
            ("memory for ten times the rows", large.peak_bytes / small.peak_bytes, "<=", 1.5),
        ]
    )


if __name__ == "__main__":
    main()
