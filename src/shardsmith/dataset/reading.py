"""Reads a built dataset by position or key, the same from every format."""

import os
from collections.abc import Mapping
from typing import Any

from ..formats.receipts import STATE_FOLDER
from ..storage.columns import Sample
from ..storage.paths import is_remote
from .manifest import Manifest
from .mmpt_folder import MmptRows, mmpt_splits
from .opening import opened
from .records import SplitRecords
from .rows import Rows
from .stored import StoredDataset, StoredRows, StoredSplit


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


class BuiltRows(StoredRows):
    def __init__(self, stored: StoredSplit) -> None:
        # Padding an array reads it, and that must not go through a mapping.
        super().__init__(stored, maps_arrays=not stored.dataset.manifest.padded)

    def as_corpus(self) -> SplitRecords:
        """For a builder: the split's `columns`, `padded_columns` and `records()`."""
        return SplitRecords(self._stored)

    def _row(self, shard: int, at: int) -> Sample:
        return self._stored.finish(super()._row(shard, at), shard)
