"""What a format does.

A shard is a run of blocks. Any worker encodes any block, and one writer appends them in order. So all cores
work on a single shard, and its bytes do not depend on how many there are.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

import pyarrow as pa
from datasets import Features

from ..columns import Sample
from ..manifest import Manifest, Receipt


class Sink(Protocol):
    """A file that can only be appended to."""

    def write(self, content: bytes, /) -> object: ...
    def tell(self) -> int: ...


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

    def __init__(self, features: Features, recipe: Mapping[str, Any]) -> None:
        """Raises ShardsmithError if the format cannot hold these features. `recipe` is the manifest's."""
        self.features = features

    def shard_path(self, split: str, number: int, role: str) -> str:
        """Where a shard's file lies within the dataset."""
        return f"data/{split}/{split}-{number:05d}{self.extension}"

    def shard_glob(self, split: str) -> str:
        """The data files of a split, for the card."""
        return f"data/{split}/{split}-*{self.extension}"

    def write_dataset_files(  # noqa: B027
        self, manifest: Manifest, locate: Callable[[Receipt, str], Path], folder: Path
    ) -> None:
        """Write the files that describe all shards together under `folder`, laid out as in the dataset.

        The shards are finished but not yet in place: `locate(receipt, role)` gives a file's present path.
        """

    @abc.abstractmethod
    def encode(self, samples: Sequence[Sample]) -> Any:
        """One block, as anything that pickles. It runs in a worker, so the costly part belongs here."""

    @abc.abstractmethod
    def writer(self, create: Callable[[str], Sink]) -> ShardWriter:
        """Start a shard. `create(role)` opens one of its files."""

    @abc.abstractmethod
    def reader(self, files: Mapping[str, pa.NativeFile]) -> ShardReader:
        """Open a shard, given its data files by role."""
