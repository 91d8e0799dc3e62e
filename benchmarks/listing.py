"""Listing and planning ten million records, until the first is processed, against the first release."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from measure import Command, alternate, arguments, prepared, report

RELEASE = "2a6ff34"
UNTIL_FIRST_ROW = """
import json, sys, shardsmith
try:
    shardsmith.build(*sys.argv[1:3], **json.loads(sys.argv[3]))
except shardsmith.ShardsmithError as error:
    sys.exit(0 if "the first row has come" in str(error) else error)
sys.exit("No row was processed.")
"""


def unpack_release(folder: Path, commit: str) -> None:
    """As a package that comes first on PYTHONPATH."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    for name in ("builders", "processors", "scripts"):
        (folder / name).rename(folder / "src/shardsmith" / name)


def until_first_row(records: int, **options: object) -> Command:
    script = Path(__file__).with_name("listing_rows.py")
    options |= {"builder": str(script), "rows": records, "shard_samples": 4096, "num_proc": 2}
    return lambda out: [sys.executable, "-c", UNTIL_FIRST_ROW, script, out, json.dumps(options)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000_000)
    given = arguments(parser, rounds=1)
    release = prepared(given.work / "release", unpack_release, RELEASE)
    if given.prepare:
        return
    commands = {
        RELEASE: until_first_row(given.records),
        "in parts": until_first_row(given.records, in_parts=True),
        "in parts, shuffled": until_first_row(given.records, in_parts=True, shuffle=0),
        "in one pass": until_first_row(given.records),
    }
    runs = alternate(commands, given.work, given.rounds, {RELEASE: {"PYTHONPATH": str(release / "src")}})
    released = runs.pop(RELEASE)
    report(
        [
            ("time over the release's", runs["in parts"].seconds / released.seconds, "<=", 1 / 3),
            ("MB in the largest process", max(run.peak_bytes for run in runs.values()) / 1e6, "<=", 500),
        ]
    )


if __name__ == "__main__":
    main()
