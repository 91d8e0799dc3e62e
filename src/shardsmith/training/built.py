"""Built datasets as sources: the webdataset format by the sample, and every other by the block."""

import hashlib
from collections import Counter, defaultdict
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..dataset.rows import locate
from ..dataset.stored import StoredSplit
from ..errors import ShardsmithError
from ..formats.base import ShardReader
from ..formats.receipts import DATA, INDEX, LOCAL_ROLES
from ..formats.tar_shards import OFFSETS, restored
from ..formats.webdataset import WebDatasetFormat
from ..storage.columns import ARRAY_FEATURES, Sample, has_feature, value_at
from ..storage.paths import for_each, is_remote
from ..storage.stamps import StampedFile
from .feed import Store
from .order import Shape
from .ranges import Located, OpenFiles, RangeReader, changed

_OPEN_SHARDS = 8


def open_built(out: Path, split: str, decode: bool) -> Store:
    stored = StoredSplit(out, split, decode)
    # Which formats go by the sample is part of the order that a checkpoint fixes.
    return _Samples(stored, stored.format) if isinstance(stored.format, WebDatasetFormat) else _Blocks(stored)


def _fingerprint(stored: StoredSplit) -> str:
    files = (item for shard in stored.receipts for item in sorted(shard.files.items()))
    return hashlib.sha256(
        "".join(file.sha256 for role, file in files if role not in LOCAL_ROLES).encode()
    ).hexdigest()


class _Samples:
    def __init__(self, stored: StoredSplit, shard_format: WebDatasetFormat) -> None:
        self._stored, self._format = stored, shard_format
        self.shape, self.fingerprint = Shape(stored.starts[-1]), _fingerprint(stored)
        self._files = for_each(stored.out, stored.files, range(len(stored.receipts)))
        contents = for_each(stored.out, lambda files: files[OFFSETS].path.read_bytes(), self._files)
        self._offsets = [np.frombuffer(content, "<i8") for content in contents]
        self._has_arrays = has_feature(stored.features, ARRAY_FEATURES)

    def reader(self, files: OpenFiles) -> RangeReader:
        return RangeReader(self._locate, files, is_remote(self._stored.out))

    def _locate(self, row: int) -> Located:
        shard, at = locate(self._stored.starts, row)
        start, stop = self._offsets[shard][at : at + 2].tolist()
        tar = self._files[shard][DATA]
        return tar, [(start, stop - start)], partial(self._restore, tar, at)

    def _restore(self, tar: StampedFile, at: int, pieces: list[bytes]) -> Sample:
        row = restored(self._format.restore, at, memoryview(pieces[0]), tar)
        return self._stored.finish(_detached(row) if self._has_arrays else row)


class _Blocks:
    def __init__(self, stored: StoredSplit) -> None:
        self.stored, self.fingerprint = stored, _fingerprint(stored)
        self.files = for_each(stored.out, stored.files, shards := range(len(stored.receipts)))
        indexes = for_each(stored.out, lambda shard: [block for block, _ in stored.index(shard)], shards)
        self.blocks = [(shard, block) for shard, index in enumerate(indexes) for block in index]
        block_rows = np.array([block.rows for _, block in self.blocks], np.int64)
        self.starts = np.concatenate([[0], np.cumsum(block_rows)])
        rows = int(self.starts[-1])
        self.shape = Shape(rows, sum(receipt.arrow_bytes for receipt in stored.receipts) // rows, block_rows)

    def reader(self, files: OpenFiles) -> "_BlockReader":
        return _BlockReader(self)

    def open_shard(self, shard: int) -> ShardReader:
        for role, now in self.stored.files(shard).items():
            if now.stamp[0] != self.files[shard][role].stamp[0]:
                raise changed(now)
        # Mapped pages would count as the worker's memory. The other formats' readers rely on a mapping.
        if self.stored.manifest.format in ("parquet", "arrow") and not is_remote(self.stored.out):
            return self.stored.open(shard, lambda path: pa.OSFile(str(path)))
        return self.stored.open(shard)


class _BlockReader:
    """Reads a block when a row of it is due, and keeps just those of its rows that are expected."""

    def __init__(self, store: _Blocks) -> None:
        self._store, self._features, self._finish = store, store.stored.features, store.stored.finish
        self._open_shard = lru_cache(_OPEN_SHARDS)(store.open_shard)
        self._array_columns = {
            name for name, kind in self._features.items() if has_feature(kind, ARRAY_FEATURES)
        }
        self._uses: Counter[int] = Counter()
        self._wanted: defaultdict[int, list[int]] = defaultdict(list)
        self._held: dict[int, Sample] = {}

    def expect(self, rows: np.ndarray) -> None:
        blocks = self._store.starts.searchsorted(rows, "right") - 1
        for row, block in zip(rows.tolist(), blocks.tolist(), strict=True):
            if not (uses := self._uses.get(row, 0)):
                self._wanted[block].append(row)
            self._uses[row] = uses + 1

    def read(self, row: int) -> Sample:
        if row not in self._held:
            self._hold(int(self._store.starts.searchsorted(row, "right")) - 1)
        if uses := self._uses.pop(row) - 1:
            self._uses[row] = uses
            return self._finish(_detached(self._held[row]))
        return self._finish(self._held.pop(row))

    def _hold(self, number: int) -> None:
        shard, block = self._store.blocks[number]
        try:
            batch = self._open_shard(shard).read_block(block)
        except (pa.ArrowException, EOFError, OSError) as error:
            files = self._store.files[shard]
            raise ShardsmithError(
                f"A block of {files.get(DATA, files[INDEX])} cannot be read ({error}). "
                "If it is cut or damaged, run the build again to repair it."
            ) from error
        rows = self._wanted.pop(number)
        places = np.array(rows) - self._store.starts[number]
        columns = [
            [_detached(value_at(batch[name], at, feature)) for at in places.tolist()]
            if name in self._array_columns
            else batch[name].take(places).to_pylist()
            for name, feature in self._features.items()
        ]
        names = list(self._features)
        for row, values in zip(rows, zip(*columns, strict=True), strict=True):
            self._held[row] = dict(zip(names, values, strict=True))


def _detached(value: Any) -> Any:
    """A copy that a transform may change, and that keeps no block alive."""
    if isinstance(value, dict):
        return {name: _detached(item) for name, item in value.items()}
    if isinstance(value, list):
        return value[:] if value and isinstance(value[0], int | float | str) else list(map(_detached, value))
    return value.copy() if isinstance(value, np.ndarray) else value
