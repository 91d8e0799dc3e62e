"""Reads a built dataset by position or key, the same from every format."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ..formats.base import Block, ShardReader
from ..formats.receipts import STATE_FOLDER
from ..storage.columns import Sample, value_at
from ..storage.paths import is_remote
from .manifest import Manifest
from .mmpt_folder import MmptRows, mmpt_splits
from .opening import opened
from .rows import OPEN_SHARDS, Rows, cached_method, locate
from .stored import StoredDataset, StoredSplit


def read(
    out: str | os.PathLike[str],
    split: str = "train",
    *,
    decode: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Rows:
    """The rows of one split of the dataset in `out`. With `decode=False`, media stay bytes.

    `out` may be a URL. It may also be a local folder of MMPT's shards, whatever wrote them.
    """
    with opened(out, storage_options) as folder:
        if not is_remote(folder) and not (folder / STATE_FOLDER).exists():
            for shards in filter(mmpt_splits, [folder, folder / "data"]):
                if (shards.parent / STATE_FOLDER).is_dir():
                    # Raises if these shards are those of a build that has not finished.
                    Manifest.of(shards.parent)
                return MmptRows(shards, split)
        return BuiltRows(StoredDataset(folder).split(split, decode))


class BuiltRows(Rows):
    def __init__(self, stored: StoredSplit) -> None:
        super().__init__(stored.out, stored.name, (receipt.rows for receipt in stored.receipts))
        self._stored = stored

    def _row(self, shard: int, at: int) -> Sample:
        try:
            reader, blocks, starts = self._open_shard(shard)
            block, at = locate(starts, at)
            if reader.reads_rows:
                stored = reader.row(blocks[block], at)
            else:
                features, arrays = self._stored.features, self._stored.array_columns
                stored = {
                    name: value_at(column, at, features[name]) if name in arrays else column[at].as_py()
                    for name, column in self._read_block(shard, block).items()
                }
        except Exception as error:
            self._stored.fail(shard, error)
        return self._stored.finish(stored, shard)

    def _get(self, key: str) -> Sample | None:
        hashes, positions = self._key_hashes
        # A key is its name with some characters percent-encoded. The row with that very key comes first.
        for name, spell in ((unquote(key), str), (key, unquote)):
            for at in positions[hashes.searchsorted(hash(name)) : hashes.searchsorted(hash(name), "right")]:
                if spell((row := self[at])["key"]) == key:
                    return row
        return None

    @cached_property
    def _key_hashes(self) -> tuple[np.ndarray, np.ndarray]:
        indexes = map(self._stored.index, range(len(self._stored.receipts)))
        keys = (key for index in indexes for _, keys in index for key in keys)
        hashes = np.fromiter(map(hash, map(unquote, keys)), np.int64, len(self))
        self._stored.dataset.check_not_rebuilt()
        positions = hashes.argsort()
        return hashes[positions], positions

    @cached_method(OPEN_SHARDS)
    def _open_shard(self, shard: int) -> tuple[ShardReader, list[Block], list[int]]:
        blocks = [block for block, _ in self._stored.index(shard)]
        # Padding an array reads it, and that must not go through a mapping.
        reader = self._stored.open(shard, maps_arrays=not self._stored.dataset.manifest.padded)
        return reader, blocks, [block.first for block in blocks]

    @cached_method(2)
    def _read_block(self, shard: int, block: int) -> dict[str, pa.Array]:
        reader, blocks, _ = self._open_shard(shard)
        batch = reader.block(blocks[block])
        return {name: batch[name] for name in self._stored.features}
