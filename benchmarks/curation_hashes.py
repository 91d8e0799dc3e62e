"""For curation.py: the stage select on N made-up rows, of which a tenth are near copies."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import shardsmith.api  # noqa: F401  (a build has all this in memory too)
from shardsmith.building.curation.contents import FILE, ROW, Contents
from shardsmith.building.curation.duplicates import Comparison
from shardsmith.building.curation.neighbours import LIKENESS
from shardsmith.building.curation.selection import Selection
from shardsmith.building.curation.settings import CurationSettings
from shardsmith.building.listing import Listing
from shardsmith.building.spool import ENTRY

AT_ONCE, FLIPPED_BITS = 100_000, 12
TYPES = {"rows": ROW, "files": FILE, "likenesses": LIKENESS, "entries": ENTRY}


def write_rows(folder: Path, count: int) -> None:
    chance = np.random.default_rng(0)
    for start in range(0, count, AT_ONCE):
        made = {name: np.zeros(min(AT_ONCE, count - start), kind) for name, kind in TYPES.items()}
        rows, files, likenesses, entries = made.values()
        rows["rest"], files["has_likeness"] = 1, True
        files["row"] = entries["position"] = np.arange(len(rows)) + start
        files["content"] = chance.integers(0, 2**64, len(rows), np.uint64)
        bits = chance.integers(0, 2, (len(rows), 256), np.uint8)
        bits[9::10] = bits[::10][: len(rows) // 10]
        bits[
            np.arange(9, len(rows), 10)[:, None], chance.integers(0, 256, (len(rows) // 10, FLIPPED_BITS))
        ] ^= 1
        # A copy, and a row that is near only that: this takes a second search.
        bits[1:3] = bits[0] ^ (np.arange(256) < [[16], [32]])
        likenesses["bits"] = np.packbits(bits, axis=1).view("<u8")
        for name, values in made.items():
            with open(folder / name, "ab") as file:
                file.write(values.tobytes())


def main(count: int, folder: Path) -> None:
    folder.mkdir()
    write_rows(folder, count)
    cut, settings = count - count // 100 - 5, CurationSettings()
    spans = {"train": range(cut), "test": range(cut, count)}
    listings = [Listing(split, str(folder / "entries"), (), rows) for split, rows in spans.items()]

    def contents() -> Contents:
        return Contents(
            *(np.asarray(np.memmap(folder / name, TYPES[name], "r")) for name in Contents._fields)
        )

    comparison = Comparison(contents, settings.near_distance)
    selection = Selection(SimpleNamespace(listings=listings), settings)
    selection.drop_duplicates(comparison, tries_rows=False)
    selection.drop_leaks(comparison, None)
    if (found := np.count_nonzero(~selection._is_alive)) != (made := count // 10 + count // AT_ONCE):
        raise SystemExit(f"{found:,} of {made:,} copies were found.")


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
