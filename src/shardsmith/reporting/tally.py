"""Adds up the statistics of every shard in one pass."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..dataset.manifest import Manifest
from ..dataset.statistics import CLASS_PREFIX, HASH_FIELDS, MEASURE_PREFIX, read_statistics
from ..errors import ShardsmithError
from ..formats.receipts import STATISTICS, Receipt
from ..storage.paths import for_each, is_remote
from .distribution import Distribution
from .overlaps import Finding, overlaps

# A column with more different values than this holds no classes.
_MOST_CLASSES = 100_000
_ROWS_IN_A_BATCH = 1 << 16
_FETCHED_AT_ONCE_BYTES = 32 << 20
# Many conversations are about one image, and many people are in one photo.
_COLUMNS_OF_SHARED_MEDIA = {"messages", "keypoints_2d"}
# Splits go by number, so none of the user's text reaches DuckDB.
_HASHES = pa.schema([*HASH_FIELDS, ("split", pa.int64())])
_DUCKDB_SETTINGS: dict[str, Any] = {
    # With under 100 MB, large joins run out of memory instead of spilling. Each thread needs its own share.
    "memory_limit": "256MB",
    "threads": 1,
    "preserve_insertion_order": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


@dataclass
class Tally:
    measures: dict[str, dict[str, Distribution]] = field(default_factory=dict)
    """By measure and split."""
    classes: dict[str, dict[str, Counter[str]]] = field(default_factory=dict)
    """By column and split."""
    findings: dict[str, Finding] = field(default_factory=dict)


def tally(out: Path, manifest: Manifest) -> Tally | None:
    """None if the dataset has no statistics, as after a push."""
    shards = {
        split: [shard for shard in receipts if shard.rows] for split, receipts in manifest.splits.items()
    }
    if not all(STATISTICS in shard.files for shard in chain(*shards.values())):
        return None
    split_rows = {split: sum(shard.rows for shard in own) for split, own in shards.items() if own}
    shares_media = not _COLUMNS_OF_SHARED_MEDIA.isdisjoint(manifest.features)
    result = Tally()
    with tempfile.TemporaryDirectory() as folder, _database(folder) as db:
        path = f"{folder}/hashes.parquet"
        with pq.ParquetWriter(path, _HASHES, compression="none", use_dictionary=False) as hashes:
            for number, split in enumerate(split_rows):
                for batch in _joined(_batches(out, shards[split])):
                    _add(result, split, batch)
                    numbered = batch.append_column("split", pa.repeat(number, len(batch)))
                    hashes.write(numbered.select(_HASHES.names))
        db.read_parquet(path).select("*, file_row_number AS row").create_view("hashes")
        result.findings = overlaps(db, split_rows, shares_media)
    result.classes = {column: counts for column, counts in result.classes.items() if _holds_classes(counts)}
    return result


@contextmanager
def _database(folder: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """It spills into `folder`, and can open nothing outside it."""
    try:
        with duckdb.connect(config={"temp_directory": folder, **_DUCKDB_SETTINGS}) as db:
            yield db.execute("SET enable_external_access = false")
    except duckdb.OperationalError as error:
        raise ShardsmithError(f"Rows cannot be compared in the temporary folder: {error}") from None
    except RuntimeError as error:
        # This is what DuckDB makes of Ctrl-C.
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise


def _add(result: Tally, split: str, batch: pa.RecordBatch) -> None:
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if name.startswith(MEASURE_PREFIX):
            measure = result.measures.setdefault(name.removeprefix(MEASURE_PREFIX), defaultdict(Distribution))
            measure[split].add(column.flatten().to_numpy())
        elif name.startswith(CLASS_PREFIX):
            counts = result.classes.setdefault(name.removeprefix(CLASS_PREFIX), defaultdict(Counter))
            if _holds_classes(counts):
                values, numbers = (part.to_pylist() for part in pc.value_counts(column.flatten()).flatten())
                counts[split].update(dict(zip(values, numbers, strict=True)))


def _holds_classes(counts: dict[str, Counter[str]]) -> bool:
    return all(len(own) <= _MOST_CLASSES for own in counts.values())


def _batches(out: Path, shards: list[Receipt]) -> Iterator[pa.RecordBatch]:
    if not is_remote(out):
        for shard in shards:
            yield from _checked_batches(out, shard)
        return
    # Each request to a store mostly waits, so several small files are fetched at once.
    largest = max((shard.files[STATISTICS].bytes for shard in shards), default=1)
    step = max(1, _FETCHED_AT_ONCE_BYTES // largest)
    for at in range(0, len(shards), step):
        yield from chain(
            *for_each(out, lambda shard: [*_checked_batches(out, shard)], shards[at : at + step])
        )


def _checked_batches(out: Path, shard: Receipt) -> Iterator[pa.RecordBatch]:
    path, rows = out / shard.files[STATISTICS].path, 0
    damaged = ShardsmithError(f"{path} is missing or damaged. Run the build again to repair it.")
    try:
        for batch in read_statistics(path):
            batch.validate(full=True)
            if (rows := rows + len(batch)) > shard.rows:
                break
            yield batch
    except (OSError, pa.ArrowException) as error:
        # Arrow's own OSError, for a cut stream, has no number. Any other is the storage's.
        if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
            raise
        raise damaged from None
    if rows != shard.rows:
        raise damaged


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
