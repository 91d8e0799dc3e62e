"""Built datasets as sources: the webdataset format by the sample, and every other by the block."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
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
from .ranges import Located, OpenFiles, changed, read_local, read_remote

_MAX_OPEN_SHARDS = 8
_OpenShard = Callable[[int], ShardReader]


def open_built(out: Path, split: str, decode: bool) -> Store:
    stored = StoredSplit(out, split, decode)
    # Which formats go by the sample is part of the order that a checkpoint fixes.
    return _Samples(stored, stored.format) if isinstance(stored.format, WebDatasetFormat) else _Blocks(stored)


def _fingerprint(stored: StoredSplit) -> str:
    files = (item for shard in stored.receipts for item in sorted(shard.files.items()))
    checksums = "".join(file.sha256 for role, file in files if role not in LOCAL_ROLES)
    return hashlib.sha256(checksums.encode()).hexdigest()


class _Samples:
    def __init__(self, stored: StoredSplit, shard_format: WebDatasetFormat) -> None:
        self._stored, self._format = stored, shard_format
        self.shape, self.fingerprint = Shape(stored.starts[-1]), _fingerprint(stored)
        self._files = for_each(stored.out, stored.files, range(len(stored.receipts)))
        contents = for_each(stored.out, lambda files: files[OFFSETS].path.read_bytes(), self._files)
        self._offsets = [np.frombuffer(content, "<i8") for content in contents]
        self._has_arrays = has_feature(stored.features, ARRAY_FEATURES)

    def samples(self, planned: deque[int], files: OpenFiles) -> Iterator[Sample]:
        return (read_remote if is_remote(self._stored.out) else read_local)(self._locate, planned, files)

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
        self._stored, self.fingerprint = stored, _fingerprint(stored)
        self._files = for_each(stored.out, stored.files, shards := range(len(stored.receipts)))
        indexes = for_each(stored.out, lambda shard: [block for block, _ in stored.index(shard)], shards)
        self._blocks = [(shard, block) for shard, index in enumerate(indexes) for block in index]
        block_rows = np.array([block.rows for _, block in self._blocks], np.int64)
        self._starts = np.concatenate([[0], np.cumsum(block_rows)])
        rows, size = int(self._starts[-1]), sum(receipt.arrow_bytes for receipt in stored.receipts)
        self.shape = Shape(rows, size // max(rows, 1), block_rows)
        self._arrays = {name for name, kind in stored.features.items() if has_feature(kind, ARRAY_FEATURES)}

    def samples(self, planned: deque[int], files: OpenFiles) -> Iterator[Sample]:
        """Reads a block when a row of it is due, and keeps just those of its rows that are planned."""
        open_shard = lru_cache(_MAX_OPEN_SHARDS)(self._open_shard)
        due: deque[int] = deque()
        uses: dict[int, int] = {}
        unread: defaultdict[int, list[int]] = defaultdict(list)
        held: dict[int, Sample] = {}
        while True:
            if planned:
                blocks = self._starts.searchsorted(planned, "right") - 1
                for row, block in zip(planned, blocks.tolist(), strict=True):
                    if not (count := uses.get(row, 0)):
                        unread[block].append(row)
                    uses[row] = count + 1
                due += planned
                planned.clear()
            if (row := due.popleft()) not in held:
                block = int(self._starts.searchsorted(row, "right")) - 1
                self._hold(block, unread.pop(block), open_shard, held)
            if count := uses.pop(row) - 1:
                uses[row] = count
            yield self._stored.finish(_detached(held[row]) if count else held.pop(row))

    def _hold(self, number: int, rows: list[int], open_shard: _OpenShard, held: dict[int, Sample]) -> None:
        """Add those rows of that block to `held`."""
        shard, block = self._blocks[number]
        try:
            batch = open_shard(shard)(block)
        except (pa.ArrowException, EOFError, OSError) as error:
            files = self._files[shard]
            raise ShardsmithError(
                f"A block of {files.get(DATA, files[INDEX])} cannot be read ({error}). "
                "If it is cut or damaged, run the build again to repair it."
            ) from error
        places, features = np.array(rows) - self._starts[number], self._stored.features
        columns = [
            [_detached(value_at(batch[name], at, feature)) for at in places.tolist()]
            if name in self._arrays
            else batch[name].take(places).to_pylist()
            for name, feature in features.items()
        ]
        names = list(features)
        for row, values in zip(rows, zip(*columns, strict=True), strict=True):
            held[row] = dict(zip(names, values, strict=True))

    def _open_shard(self, shard: int) -> ShardReader:
        for role, now in self._stored.files(shard).items():
            if now.stamp[0] != self._files[shard][role].stamp[0]:
                raise changed(now)
        # Mapped pages would count as the worker's memory. The other formats' readers rely on a mapping.
        if self._stored.manifest.format in ("parquet", "arrow") and not is_remote(self._stored.out):
            return self._stored.open(shard, lambda path: pa.OSFile(str(path)))
        return self._stored.open(shard)


def _detached(value: Any) -> Any:
    """A copy that a transform may change, and that keeps no block alive."""
    if isinstance(value, dict):
        return {name: _detached(item) for name, item in value.items()}
    if isinstance(value, list):
        return value[:] if value and isinstance(value[0], int | float | str) else list(map(_detached, value))
    return value.copy() if isinstance(value, np.ndarray) else value
