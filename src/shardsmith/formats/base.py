"""What a format does.

A shard is a run of blocks. Any worker encodes any block, and one writer appends them in order. So all cores
work on a single shard, and its bytes do not depend on how many there are.
"""

import abc
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from datasets import Features

from ..storage.columns import Sample
from ..storage.files import HashedFile
from ..storage.open_files import RangeFile
from .open_block import OpenBlock
from .receipts import Receipt

Create = Callable[[str], HashedFile]
"""Opens a new shard's file of that role."""
Locate = Callable[[Receipt, str], Path]
"""Where a finished shard's file of that role lies, before it is published."""
ShardsBySplit = Mapping[str, Sequence[Receipt]]
Spans = Iterator[tuple[int, int]]
"""The offset and size of each block in a shard's data file."""


@dataclass(frozen=True)
class Block:
    """A line of a shard's index: where a block lies in the data file."""

    number: int
    first: int
    """The position of its first row in the shard."""
    rows: int
    offset: int
    size: int


class ShardReader(abc.ABC):
    """An open shard. Threads may share it. On damage it may raise anything: its caller names the file."""

    reads_rows = False
    """Whether `row` works. If not, rows come from `open_block`."""

    def __init__(self, selected: Features) -> None:
        self._selected = selected

    @abc.abstractmethod
    def block(self, block: Block) -> pa.RecordBatch: ...

    def row(self, block: Block, at: int) -> Sample:
        raise NotImplementedError

    def open_block(self, block: Block) -> OpenBlock:
        """A format that can leaves the bulky values in the file."""
        return OpenBlock.of_batch(self.block(block), self._selected)

    def rest(self) -> None:  # noqa: B027
        """Free what is large and can be read again."""


class Format(abc.ABC):
    extension: ClassVar[str]
    compresses: ClassVar[bool] = False
    size_factor: ClassVar[int] = 1
    row_overhead: ClassVar[int] = 0
    """The plan expects a row to take its estimated size times `size_factor`, and this many bytes more."""
    shard_samples: ClassVar[int | None] = None
    """Rows in a shard, if the format's readers expect a number and the user names no size."""
    max_shard_bytes: ClassVar[float] = math.inf
    """A size that the plan keeps shards under, however many rows are asked for."""
    processor_defaults: ClassVar[Mapping[str, Any]] = {}
    """Defaults that suit the format, for those of the processor's attributes that exist."""
    own_prefix: ClassVar[str] = ""
    """Goes before the names of the card and the reject list, where readers take every file for a shard."""
    card_text: ClassVar[str] = ""
    """What the card says about the format's layout, in Markdown."""
    opens_in_datasets: ClassVar[bool] = True
    """Whether stock `load_dataset` reads its shards."""

    def __init__(self, features: Features, recipe: Mapping[str, Any]) -> None:
        """Raises ShardsmithError if the format cannot hold these features. `recipe` is the manifest's."""
        self.features = features

    def shard_path(self, split: str, number: int, role: str) -> str:
        """Where a shard's file lies within the dataset."""
        return self.shard_glob(split).replace("*", f"{number:05d}")

    def shard_glob(self, split: str) -> str:
        """The data files of a split, for the card."""
        return f"data/{split}/{split}-*{self.extension}"

    def card_features(self, notes: Mapping[str, Any]) -> Features:
        """The columns that stock `load_dataset` finds, given what `write_dataset_files` noted."""
        return self.features

    def write_dataset_files(
        self, splits: ShardsBySplit, locate: Locate, folder: Path
    ) -> dict[str, Any] | None:
        """Write the files that describe all shards together under `folder`, laid out as in the dataset.

        Plain JSON that it returns is kept in the manifest.
        """
        return None

    @abc.abstractmethod
    def encode(self, samples: Sequence[Sample]) -> Any:
        """One block, as anything that pickles. It runs in a worker, so the costly part belongs here."""

    @abc.abstractmethod
    def write(self, blocks: Iterable[Any], create: Create, estimates: np.ndarray) -> Spans:
        """Write a shard of what `encode` returned, and yield each block's span before taking the next.

        Its rows are about as large as `estimates` say.
        """

    @abc.abstractmethod
    def reader(self, files: Mapping[str, RangeFile], selected: Features) -> ShardReader:
        """Open a shard, given its data files by role. It may give more columns than are `selected`."""
