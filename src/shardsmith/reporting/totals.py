"""Adds up the statistics of every shard in one pass."""

import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from datasets import ClassLabel

from ..dataset.manifest import Manifest
from ..dataset.statistics import CLASS_PREFIX, HASH_FIELDS, MEASURE_PREFIX, checked_statistics
from ..errors import ShardsmithError
from ..formats.receipts import STATISTICS, Receipt
from ..storage.columns import LIST_FEATURES
from ..storage.database import connect, interruptible
from ..storage.paths import for_each, is_remote
from .overlaps import Finding, overlaps

# A column with more different values than this holds no classes.
_MAX_CLASSES = 100_000
# It keeps 14 significant bits, so whole numbers up to 16,384 stay exact and others move by under 0.013%.
_KEPT_BITS = np.uint32(0xFFFFFC00)
_ROWS_IN_A_BATCH = 1 << 16
_FETCHED_AT_ONCE_BYTES = 32 << 20
# Many conversations are about one image, and many people are in one photo.
_COLUMNS_OF_SHARED_MEDIA = {"messages", "chosen", "keypoints_2d"}
# Splits go by number, so none of the user's text reaches DuckDB.
_HASHES = pa.schema([*HASH_FIELDS, ("split", pa.int64())])
# With under 100 MB, large joins run out of memory instead of spilling.
_MEMORY = "256MB"


class Distribution:
    """A measure's rounded values, counted in bounded memory. The count, sum and extremes are exact."""

    def __init__(self) -> None:
        self.count, self.total, self.min, self.max = 0, 0.0, math.inf, -math.inf
        self.values, self.counts = np.empty(0, np.float32), np.empty(0, np.int64)
        """The distinct values in order, and how often each came."""

    def add(self, values: np.ndarray) -> None:
        if not len(values := values[np.isfinite(values)]):
            return
        self.count += len(values)
        self.total += float(values.sum(dtype=np.float64))
        self.min, self.max = min(self.min, float(values.min())), max(self.max, float(values.max()))
        values, counts = np.unique(_rounded(values), return_counts=True)
        self.values, places = np.unique(np.concatenate([self.values, values]), return_inverse=True)
        self.counts = np.bincount(places, np.concatenate([self.counts, counts]))

    def quantile(self, share: float) -> float:
        """The smallest value that this share of all are no greater than."""
        return max(self.min, float(self.values[self.counts.cumsum().searchsorted(share * self.count)]))

    def binned(self, edges: np.ndarray) -> list[int]:
        """How many values lie between each edge and the next. The outer bins also take what lies beyond."""
        places = _rounded(edges[1:-1]).searchsorted(self.values, "right")
        return list(map(int, np.bincount(places, self.counts, len(edges) - 1)))


def _rounded(values: np.ndarray) -> np.ndarray:
    return (values.astype(np.float32).view(np.uint32) & _KEPT_BITS).view(np.float32)


Measures = dict[str, dict[str, Distribution]]
"""By measure and split."""
Classes = dict[str, dict[str, Counter[str]]]
"""By column and split."""


class Totals(NamedTuple):
    measures: Measures
    classes: Classes
    findings: dict[str, Finding]
    db: duckdb.DuckDBPyConnection
    folder: str
    """The only one that `db` can read."""
    splits: list[str]
    """By their numbers in `db`."""


def add_up(out: Path, manifest: Manifest) -> tuple[Measures, Classes, dict[str, Finding]]:
    """All three are empty if the dataset has no statistics, as after a push."""
    with totals_of(out, manifest) as totals:
        return totals[:3] if totals else ({}, {}, {})


@contextmanager
def totals_of(out: Path, manifest: Manifest, *, keeps_members: bool = False) -> Iterator[Totals | None]:
    """`keeps_members` is for `overlaps.every_group`."""
    shards = {split: [shard for shard in own if shard.rows] for split, own in manifest.splits.items()}
    if not all(STATISTICS in shard.files for shard in chain(*shards.values())):
        yield None
        return
    split_rows = {split: sum(shard.rows for shard in own) for split, own in shards.items() if own}
    shares_media = not _COLUMNS_OF_SHARED_MEDIA.isdisjoint(manifest.features)
    shares_media |= bool(manifest.recipe["options"].get("row_per_caption"))
    measures: Measures = defaultdict(lambda: defaultdict(Distribution))
    classes: Classes = defaultdict(lambda: defaultdict(Counter))
    with tempfile.TemporaryDirectory() as folder, _database(folder) as db:
        path = f"{folder}/hashes.parquet"
        with pq.ParquetWriter(path, _HASHES, compression="none", use_dictionary=False) as hashes:
            for number, split in enumerate(split_rows):
                for batch in _joined(_batches(out, shards[split])):
                    _add(measures, classes, split, batch)
                    numbered = batch.append_column("split", pa.repeat(number, len(batch)))
                    hashes.write(numbered.select(_HASHES.names))
        db.read_parquet(path).select("*, file_row_number AS row").create_view("hashes")
        findings = overlaps(db, split_rows, shares_media, keeps_members)
        classes = {column: own for column, own in classes.items() if _holds_classes(own)}
        yield Totals(measures, classes, findings, db, folder, list(split_rows))


@contextmanager
def _database(folder: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """It spills into `folder`, and can open nothing outside it."""
    try:
        with (
            interruptible(),
            connect(temp_directory=folder, memory_limit=_MEMORY, preserve_insertion_order=False) as db,
        ):
            yield db
    except duckdb.OperationalError as error:
        raise ShardsmithError(f"Rows cannot be compared in the temporary folder: {error}") from None


def _add(measures: Measures, classes: Classes, split: str, batch: pa.RecordBatch) -> None:
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if name.startswith(MEASURE_PREFIX):
            measures[name.removeprefix(MEASURE_PREFIX)][split].add(column.flatten().to_numpy())
        elif name.startswith(CLASS_PREFIX):
            counts = classes[name.removeprefix(CLASS_PREFIX)]
            if _holds_classes(counts):
                values, numbers = (part.to_pylist() for part in pc.value_counts(column.flatten()).flatten())
                counts[split].update(dict(zip(values, numbers, strict=True)))


def names_by_number(feature: Any) -> dict[str, str] | None:
    """Of a column of `ClassLabel`s, by the numbers that the statistics hold as text."""
    label = feature.feature if isinstance(feature, LIST_FEATURES) else feature
    return {str(at): name for at, name in enumerate(label.names)} if isinstance(label, ClassLabel) else None


def _holds_classes(counts: dict[str, Counter[str]]) -> bool:
    return all(len(own) <= _MAX_CLASSES for own in counts.values())


def _batches(out: Path, shards: list[Receipt]) -> Iterator[pa.RecordBatch]:
    # Each request to a store mostly waits, so several small files are fetched at once. Local ones stream.
    fetch: Any = list if is_remote(out) else iter
    step = max(1, _FETCHED_AT_ONCE_BYTES // max(shard.files[STATISTICS].bytes for shard in shards))
    for at in range(0, len(shards), step):
        fetched = for_each(out, lambda shard: fetch(checked_statistics(out, shard)), shards[at : at + step])
        yield from chain(*fetched)


def _joined(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """So that many small shards cost no more than a few large ones."""
    waiting, rows = [], 0
    for batch in batches:
        waiting.append(batch)
        if (rows := rows + len(batch)) >= _ROWS_IN_A_BATCH:
            yield pa.concat_batches(waiting)
            waiting, rows = [], 0
    if waiting:
        yield pa.concat_batches(waiting)
