"""Megatron-Energon's `.nv-meta` folder, as `energon prepare` would leave it."""

import errno
import hashlib
import json
import os
import sqlite3
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..corpus.splits import VALIDATION_NAMES
from ..storage.paths import open_stream
from .receipts import StoredFile

CRUDE_DATASET = {"__module__": "megatron.energon", "__class__": "CrudeWebdataset"}

_ROWS_AT_ONCE = 1024
# The engine syncs the file, and throws it away after a crash.
_TABLES = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    PRAGMA page_size = 4096;
    PRAGMA cache_size = -32768;
    CREATE TABLE samples (
        tar_file_id INTEGER NOT NULL, sample_key TEXT NOT NULL UNIQUE, sample_index INTEGER NOT NULL,
        byte_offset INTEGER, byte_size INTEGER
    );
    CREATE TABLE sample_parts (
        tar_file_id INTEGER, sample_index INTEGER, part_name TEXT,
        content_byte_offset INTEGER, content_byte_size INTEGER
    );
    CREATE INDEX idx_samples_by_tar_and_idx ON samples (tar_file_id, sample_index);
    CREATE INDEX idx_sample_parts_seq ON sample_parts (tar_file_id, sample_index, content_byte_offset);
    CREATE TEMP TABLE listed (key TEXT);
    CREATE TEMP TABLE shared (key TEXT PRIMARY KEY) WITHOUT ROWID;
"""
# Energon wants keys unique in the dataset. Every holder of a shared key is listed under its split, so that
# the bare key finds nothing rather than another split's row.
_ADD_SAMPLE = (
    "INSERT INTO samples VALUES (?, CASE WHEN ?2 IN shared THEN ?3 || '/' || ?2 ELSE ?2 END, ?, ?, ?)"
)


@dataclass(frozen=True)
class Tar:
    split: str
    file: StoredFile
    offsets: Path
    members: Path
    """Its shard's list of members, a line for each sample. It holds `count` from `first` on."""
    first: int
    count: int

    def samples(self) -> Iterator[list[tuple[str, dict[str, list[int]]]]]:
        """Each sample's key and its members' places, some at a time."""
        with open_stream(self.members) as file:
            lines = islice(file, self.first, self.first + self.count)
            while some := b",".join(islice(lines, _ROWS_AT_ONCE)):
                yield json.loads(b"[%b]" % some)


def write_metadata(dataset_folder: Path, tars: Sequence[Tar], dataset: Mapping[str, Any]) -> list[str]:
    """Write `.nv-meta`, with `dataset` as its dataset.yaml. Gives the suffixes that the samples have."""
    (folder := dataset_folder / ".nv-meta").mkdir()
    # Energon rebuilds its join indexes and local copies when this changes, so it follows the content.
    content = hashlib.sha256("".join(tar.file.path + tar.file.sha256 for tar in tars).encode()).digest()
    texts = {
        ".info.json": json.dumps({"shard_counts": {tar.file.path: tar.count for tar in tars}}, indent=2),
        "dataset.yaml": yaml.safe_dump(dict(dataset), sort_keys=False),
        "split.yaml": yaml.safe_dump({"split_parts": _split_parts(tars), "exclude": []}, sort_keys=False),
        "index.uuid": str(uuid.UUID(bytes=content[:16], version=4)),
    }
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())
    try:
        with closing(sqlite3.connect(folder / "index.sqlite")) as database:
            return _write_index(database, tars)
    except sqlite3.OperationalError as error:
        cause = os.strerror(errno.ENOSPC) if error.sqlite_errorcode == sqlite3.SQLITE_FULL else error
        raise OSError(f"Energon's index could not be written: {cause}") from error


def _split_parts(tars: Sequence[Tar]) -> dict[str, list[str]]:
    splits = {tar.split for tar in tars}
    validation = next((name for name in VALIDATION_NAMES if name in splits), None)
    parts: dict[str, list[str]] = {"train": [], "val": [], "test": []}
    for tar in tars:
        parts.setdefault("val" if tar.split == validation else tar.split, []).append(tar.file.path)
    return parts


def _write_index(database: sqlite3.Connection, tars: Sequence[Tar]) -> list[str]:
    database.executescript(_TABLES)
    if len({tar.split for tar in tars}) > 1:
        keys = ((key,) for tar in tars for samples in tar.samples() for key, _ in samples)
        database.executemany("INSERT INTO listed VALUES (?)", keys)
        database.execute("INSERT INTO shared SELECT key FROM listed GROUP BY key HAVING count(*) > 1")
    suffixes: set[str] = set()
    for tar_id, tar in enumerate(tars):
        offsets, done = np.frombuffer(tar.offsets.read_bytes(), "<u8"), 0
        for samples in tar.samples():
            starts = offsets[done : done + len(samples) + 1].tolist()
            rows, parts = [], []
            for at, (key, places) in enumerate(samples):
                index, start = done + at, starts[at]
                rows.append((tar_id, key, tar.split, index, start, starts[at + 1] - start))
                parts += [(tar_id, index, name, start + skip, size) for name, (skip, size) in places.items()]
                suffixes.update(places)
            database.executemany(_ADD_SAMPLE, rows)
            database.executemany("INSERT INTO sample_parts VALUES (?, ?, ?, ?, ?)", parts)
            done += len(samples)
    database.commit()
    return sorted(suffixes, key=_counting_order)


def _counting_order(suffix: str) -> list[str]:
    return [step.zfill(12) if step.isdecimal() else step for step in suffix.split(".")]
