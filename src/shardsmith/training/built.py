"""Built datasets as sources: the webdataset format by the sample, and every other by the block."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from ..dataset.rows import locate
from ..dataset.stored import StoredDataset, StoredSplit
from ..formats.base import Block, ShardReader
from ..formats.open_block import OpenBlock
from ..formats.parquet_arrays import layout_of
from ..formats.receipts import DATA
from ..formats.tar_shards import OFFSETS, read_offsets, restored
from ..formats.webdataset import WebDatasetFormat
from ..storage.columns import Sample, detached
from ..storage.open_files import changed, open_ranges
from ..storage.paths import for_each, is_remote
from .feed import Store
from .order import Shape
from .ranges import Located, OpenFiles, read_local, read_remote

_MAX_OPEN_SHARDS = 8
# Up to this part of a block, its rows are quicker to read one by one.
_FEW_ROWS = 1 / 8
_OpenShard = Callable[[int], ShardReader]
_Row = Callable[[], Sample]
_Held = dict[int, tuple[_Row, int]]
"""By row, what gives its sample, and its shard."""


def open_built(out: Path, split: str, decode: bool) -> Store:
    stored = StoredDataset(out).split(split, decode)
    # Which formats go by the sample is part of the order that a checkpoint fixes.
    return _Samples(stored, stored.format) if isinstance(stored.format, WebDatasetFormat) else _Blocks(stored)


def _fingerprint(stored: StoredSplit) -> str:
    checksums = "".join(checksum for shard in stored.receipts for checksum in shard.checksums())
    return hashlib.sha256(checksums.encode()).hexdigest()


class _Samples:
    def __init__(self, stored: StoredSplit, shard_format: WebDatasetFormat) -> None:
        self.stored, self._format = stored, shard_format
        self.shape, self.fingerprint = Shape(stored.starts[-1]), _fingerprint(stored)
        self._files = for_each(stored.out, stored.files, range(len(stored.receipts)))
        self._offsets = for_each(stored.out, self._read_offsets, range(len(stored.receipts)))

    def samples(self, planned: deque[int], files: OpenFiles) -> Iterator[Sample]:
        return (read_remote if is_remote(self.stored.out) else read_local)(self._locate, planned, files)

    def _locate(self, row: int) -> Located:
        shard, at = locate(self.stored.starts, row)
        start, stop = self._offsets[shard][at : at + 2].tolist()
        return self._files[shard][DATA], [(start, stop - start)], partial(self._restore, shard, at)

    def _read_offsets(self, shard: int) -> np.ndarray:
        files = self._files[shard]
        try:
            offsets = read_offsets(open_ranges(files[OFFSETS]))
            if (np.diff(offsets, prepend=-1, append=files[DATA].size) <= 0).any() or offsets.min() < 0:
                raise ValueError("its offsets are out of order")
        except Exception as error:
            self.stored.fail(shard, error, OFFSETS)
        return offsets

    def _restore(self, shard: int, at: int, pieces: list[bytes]) -> Sample:
        try:
            row = restored(self._format.restore, at, memoryview(pieces[0]))
        except Exception as error:
            self.stored.fail(shard, error)
        return self.stored.finish(detached(row) if self.stored.array_columns else row, shard)


class _Blocks:
    def __init__(self, stored: StoredSplit) -> None:
        self.stored, self.fingerprint = stored, _fingerprint(stored)
        self._files = for_each(stored.out, stored.files, shards := range(len(stored.receipts)))
        indexes = for_each(stored.out, lambda shard: [block for block, _ in stored.index(shard)], shards)
        self._blocks = [(shard, block) for shard, index in enumerate(indexes) for block in index]
        block_rows = np.array([block.rows for _, block in self._blocks], np.int64)
        self._starts = np.concatenate([[0], np.cumsum(block_rows)])
        rows, size = int(self._starts[-1]), sum(receipt.arrow_bytes for receipt in stored.receipts)
        self.shape = Shape(rows, size // max(rows, 1), block_rows)
        self._has_arrays = bool(stored.array_columns) or any(map(layout_of, stored.features.values()))

    def samples(self, planned: deque[int], files: OpenFiles) -> Iterator[Sample]:
        """Reads a block when a row of it is due, and keeps just those of its rows that are planned."""
        open_shard = lru_cache(_MAX_OPEN_SHARDS)(self._open_shard)
        due: deque[int] = deque()
        uses: dict[int, int] = {}
        unread: defaultdict[int, list[int]] = defaultdict(list)
        held: _Held = {}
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
            read, shard = held[row] if count else held.pop(row)
            try:
                stored = read()
            except Exception as error:
                self.stored.fail(shard, error)
            yield self.stored.finish(detached(stored) if count else stored, shard)

    def _hold(self, number: int, rows: list[int], open_shard: _OpenShard, held: _Held) -> None:
        """Add those rows of that block to `held`."""
        shard, block = self._blocks[number]
        try:
            samples = self._taken(open_shard(shard), block, np.array(rows) - self._starts[number])
        except Exception as error:
            self.stored.fail(shard, error)
        held.update((row, (sample, shard)) for row, sample in zip(rows, samples, strict=True))

    def _taken(self, reader: ShardReader, block: Block, places: np.ndarray) -> list[_Row]:
        # Arrays would be copied out of their block one by one, so they may as well be read so.
        if not self._has_arrays and len(places) > _FEW_ROWS * block.rows:
            return OpenBlock.of_batch(reader.block(block), self.stored.features).take(places)
        if reader.reads_rows:
            return [partial(reader.row, block, at) for at in places.tolist()]
        return reader.open_block(block).take(places)

    def _open_shard(self, shard: int) -> ShardReader:
        for role, now in self.stored.files(shard).items():
            if now.stamp[0] != self._files[shard][role].stamp[0]:
                raise changed(now)
        return self.stored.open(shard)
