"""What a format does.

A shard is a run of blocks. Any worker encodes any block, and one writer appends them in order. So all cores
work on a single shard, and its bytes do not depend on how many there are.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa
from datasets import Features

from ..storage.columns import Sample
from .receipts import Receipt


class Sink(Protocol):
    """A file that is written from start to end, but for a head that may come last."""

    def write(self, content: bytes, /) -> object: ...
    def tell(self) -> int: ...

    def reserve_head(self, size: int, guess: bytes | None = None, /) -> None:
        """Start with a gap, for a header that counts what follows. A right `guess` saves a second pass."""

    def fill_head(self, content: bytes, /) -> None:
        """Fill that gap, after the last `write`."""


Create = Callable[[str], Sink]
"""Opens a new shard's file of that role."""
Locate = Callable[[Receipt, str], Path]
"""Where a finished shard's file of that role lies, before it is published."""
ShardsBySplit = Mapping[str, Sequence[Receipt]]


@dataclass(frozen=True)
class Block:
    """A line of a shard's index: where a block lies in the data file."""

    number: int
    rows: int
    offset: int
    size: int


class ShardWriter(Protocol):
    def append(self, encoded: Any) -> tuple[int, int]:
        """Write what `Format.encode` returned, and give its offset and size in the data file."""

    def finish(self) -> None: ...


class ShardReader(Protocol):
    def read_block(self, block: Block) -> pa.RecordBatch: ...


class Format(abc.ABC):
    extension: ClassVar[str]
    compresses: ClassVar[bool]
    shard_samples: ClassVar[int | None] = None
    """Rows in a shard, if the format's readers expect a number and the user names no size."""
    max_shard_bytes: ClassVar[int | None] = None
    """A size that the plan keeps shards under, however many rows are asked for."""
    processor_defaults: ClassVar[Mapping[str, Any]] = {}
    """Values for options of the processor that suit the format, where the user gives none.

    A name that the processor lacks is passed over.
    """
    own_prefix: ClassVar[str] = ""
    """Goes before the names of the card and the reject list, where readers take every file for a shard."""
    card_text: ClassVar[str] = ""
    """What the card says about the format's layout, in Markdown."""
    opens_in_datasets: ClassVar[bool] = True
    """Whether stock `load_dataset` reads its shards."""

    def __init__(self, features: Features, recipe: Mapping[str, Any]) -> None:
        """Raises ShardsmithError if the format cannot hold these features. `recipe` is the manifest's."""
        self.features = features

    @classmethod
    def stored_bytes(cls, estimates: np.ndarray) -> np.ndarray:
        """About how large rows of these estimated sizes are in a shard."""
        return estimates

    def shard_path(self, split: str, number: int, role: str) -> str:
        """Where a shard's file lies within the dataset."""
        return f"data/{split}/{split}-{number:05d}{self.extension}"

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
    def writer(self, create: Create, estimates: np.ndarray) -> ShardWriter:
        """Start a shard, whose rows are about as large as `estimates` say."""

    @abc.abstractmethod
    def reader(self, files: Mapping[str, pa.NativeFile]) -> ShardReader:
        """Open a shard, given its data files by role."""
