"""Duplicates within a dataset, and leaks between its splits, as queries on the hashes of its rows."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, chain, combinations, groupby, islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from ..dataset.statistics import FILES, RECORDINGS, SPEAKER

COPIES, VARIANTS, TEXTS = "copies", "variants", "texts"
LEAKS = (FILES, TEXTS, RECORDINGS, SPEAKER)

Place = tuple[str, int]
"""A row's split, and its position in that."""

# The rows of a group have the same hash, and more than one variant.
_HASH_AND_VARIANT = {
    COPIES: "content AS hash, row AS variant",
    VARIANTS: "media AS hash, content AS variant",
    FILES: "unnest(files) AS hash, split AS variant",
    TEXTS: "if(media = 0, content, 0) AS hash, split AS variant",
    RECORDINGS: "unnest(recordings) AS hash, split AS variant",
    SPEAKER: "speaker AS hash, split AS variant",
}
# Each step is a table, since a join and a group-by that spill at once run out of memory.
_GROUPS = """
    CREATE OR REPLACE TABLE candidates AS SELECT hash FROM entries {condition};
    CREATE OR REPLACE TABLE members AS FROM entries SEMI JOIN candidates USING (hash);
    CREATE OR REPLACE TABLE groups AS
        SELECT hash, count(*) AS size, min(row) AS first_row FROM members
        GROUP BY hash HAVING min(variant) != max(variant);
    SELECT count(*), coalesce(sum(size), 0) FROM groups
"""
# The 100 largest groups with 6 examples each, which the splits give in turn.
_LARGEST = """
    WITH largest AS (FROM groups ORDER BY size DESC, first_row, hash LIMIT 100)
    SELECT size, list_sort(min_by((split, row), (turn, split), 6))
    FROM (SELECT largest.*, split, min(row, 6) AS rows FROM members JOIN largest USING (hash) GROUP BY ALL),
        unnest(rows) WITH ORDINALITY AS examples(row, turn)
    GROUP BY size, first_row, hash ORDER BY size DESC, first_row, hash
"""
_PAIRS_OF_SPLITS = """
    CREATE OR REPLACE TABLE shares AS SELECT hash, split, count(*) AS rows FROM members GROUP BY ALL;
    SELECT own.split, other.split, count(*), sum(own.rows)
    FROM shares AS own JOIN shares AS other USING (hash) GROUP BY ALL
"""
_KEPT_MEMBERS = """
    CREATE TABLE members_{kind} AS
        SELECT size, first_row, hash, split, row FROM members JOIN groups USING (hash)
"""
_EVERY_MEMBER = """
    CREATE OR REPLACE TABLE named AS FROM members_{kind} JOIN keys USING (row);
    SELECT size, hash, split, key FROM named ORDER BY size DESC, first_row, hash, row
"""
_ROWS_AT_ONCE = 1 << 14


class Group(NamedTuple):
    size: int
    examples: list[Place]
    """Some of its rows, with every split that it touches among them."""


class Leak(NamedTuple):
    """`rows` of `split` share `items` files, speakers or the like with `other`."""

    split: str
    other: str
    items: int
    rows: int | None
    """None if a row can have several such items, and so might be counted twice."""


class Finding(NamedTuple):
    groups: int
    rows: int
    largest: list[Group]
    leaks: list[Leak]


def overlaps(
    db: DuckDBPyConnection, split_rows: Mapping[str, int], shares_media: bool, keeps_members: bool
) -> dict[str, Finding]:
    """A finding of each kind that the view `hashes` could have. With `shares_media`, variants are normal."""
    kinds = [COPIES] if shares_media else [COPIES, VARIANTS]
    if len(split_rows) > 1:
        kinds += LEAKS
    findings = {}
    for kind in kinds:
        entries = db.sql(f"SELECT {_HASH_AND_VARIANT[kind]}, split, row FROM hashes").filter("hash != 0")
        if entries.limit(1).fetchall():
            entries.create_view("entries")
            findings[kind] = _finding(db, kind, split_rows)
            if keeps_members:
                db.execute(_KEPT_MEMBERS.format(kind=kind))
    return findings


def store_keys(db: DuckDBPyConnection, folder: str, keys: Iterable[str]) -> None:
    """Those of all rows, in the order of `hashes`."""
    path, schema, waiting = f"{folder}/keys.parquet", pa.schema({"key": pa.string()}), iter(keys)
    with pq.ParquetWriter(path, schema, use_dictionary=False) as file:
        while some := list(islice(waiting, _ROWS_AT_ONCE)):
            file.write(pa.record_batch([some], schema))
    db.read_parquet(path).select("key, file_row_number AS row").create_view("keys")


def every_group(db: DuckDBPyConnection, kind: str) -> Iterator[tuple[int, Iterator[tuple[int, str]]]]:
    """The size of each, and its rows as a split's number and a key. It takes `store_keys` first."""
    db.execute(_EVERY_MEMBER.format(kind=kind))
    members = chain.from_iterable(iter(lambda: db.fetchmany(_ROWS_AT_ONCE), []))
    for (size, _), group in groupby(members, lambda member: member[:2]):
        yield size, (member[2:] for member in group)


def _finding(db: DuckDBPyConnection, kind: str, split_rows: Mapping[str, int]) -> Finding:
    names, sizes = list(split_rows), list(split_rows.values())
    # Cheap tests that rule out most hashes: a copy repeats, and a leak has a row outside the largest split.
    outside_largest = f"WHERE split != {sizes.index(max(sizes))} GROUP BY hash"
    condition = outside_largest if kind in LEAKS else "GROUP BY hash HAVING count(*) > 1"
    [(groups, rows)] = db.sql(_GROUPS.format(condition=condition)).fetchall()
    starts = [0, *accumulate(sizes)]
    largest = [
        Group(size, [(names[split], row - starts[split]) for split, row in examples])
        for size, examples in db.sql(_LARGEST).fetchall()
    ]
    return Finding(groups, rows, largest, _leaks(db, kind, split_rows) if kind in LEAKS else [])


def _leaks(db: DuckDBPyConnection, kind: str, split_rows: Mapping[str, int]) -> list[Leak]:
    """Each pair of splits once, seen from the one that is tested on: not train, or else the smaller."""
    names = list(split_rows)
    several = kind in (FILES, RECORDINGS) and db.sql(f"FROM hashes WHERE len({kind}) > 1 LIMIT 1").fetchall()
    leaks = {
        (names[other], names[own]): Leak(names[own], names[other], items, None if several else rows)
        for own, other, items, rows in db.sql(_PAIRS_OF_SPLITS).fetchall()
    }
    order = sorted(names, key=lambda name: (name != "train", -split_rows[name]))
    return [leaks[pair] for pair in combinations(order, 2) if pair in leaks]
