"""Reads a built dataset by position or key, the same from every format."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..formats.receipts import STATE_FOLDER
from ..storage.columns import Sample
from ..storage.paths import is_remote
from .manifest import Manifest
from .mmpt_folder import MmptRows, mmpt_splits
from .opening import opened
from .records import SplitRecords
from .rows import Rows
from .stored import CACHE_BYTES, StoredDataset, StoredRows, StoredSplit
from .view import View

# A shuffled epoch comes back to each block once for each of its rows.
_SHUFFLING_CACHE_BYTES = 256 << 20


def read(
    out: str | os.PathLike[str],
    split: str = "train",
    *,
    columns: Iterable[str] | None = None,
    transform: Callable[[Sample], Any] | None = None,
    class_names: Mapping[str, Sequence[str]] | None = None,
    decode: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Rows:
    """The rows of one split of the dataset in `out`. With `decode=False`, media stay bytes.

    A row has just `columns`, if those are given. In its place comes what `transform` makes of it. With
    `class_names`, such as a mix's, labels count those classes.

    `out` may be a URL. It may also be a local folder of MMPT's shards, whatever wrote them.
    """
    view = View.of(columns, transform)
    with opened(out, storage_options) as folder:
        if not is_remote(folder) and not (folder / STATE_FOLDER).exists():
            for shards in filter(mmpt_splits, [folder, folder / "data"]):
                if (shards.parent / STATE_FOLDER).is_dir():
                    # Raises if these shards are those of a build that has not finished.
                    Manifest.of(shards.parent)
                return MmptRows(shards, split, view)
        stored = StoredDataset(folder).split(split, decode, view)
    if class_names is not None:
        stored.renumber(class_names)
    return BuiltRows(stored, _SHUFFLING_CACHE_BYTES)


class BuiltRows(StoredRows):
    def __init__(self, stored: StoredSplit, cache_bytes: int = CACHE_BYTES) -> None:
        # Padding an array reads it, and that must not go through a mapping.
        super().__init__(stored, maps_arrays=not stored.dataset.manifest.padded, cache_bytes=cache_bytes)

    def as_corpus(self) -> SplitRecords:
        """For a builder: the split's `columns`, `padded_columns` and `records()`."""
        return SplitRecords(StoredSplit(self._stored.dataset, self._split, decode=False))

    def _row(self, shard: int, at: int) -> Sample:
        return self._stored.finish(super()._row(shard, at), shard)
