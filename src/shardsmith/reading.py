"""Reads a built dataset by position or key, the same from every format."""

import operator
import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import Any, SupportsIndex, overload

import numpy as np
import pyarrow as pa
from datasets import Features

from .columns import LIST_FEATURES, MEDIA_FEATURES, Sample, value_at
from .errors import ShardsmithError, suggest
from .formats import FORMATS, format_named
from .formats.base import Block, ShardReader
from .index import read_index
from .manifest import INDEX, MANIFEST_PATH, REJECTS, Manifest, StoredFile
from .options import local_path
from .record import Media
from .registry import installed

_OPEN_SHARDS = 256


def read(out: str | os.PathLike[str], split: str = "train", *, decode: bool = True) -> "Rows":
    """The rows of one split of the dataset in `out`. With `decode=False`, media stay bytes."""
    return Rows(local_path(out), split, decode)


@dataclass(frozen=True)
class _OpenShard:
    reader: ShardReader
    blocks: list[Block]
    starts: list[int]


class Rows(Sequence[Sample]):
    """A split: `len(rows)`, `rows[i]`, `rows.get(key)` and iteration. It serves as a PyTorch dataset."""

    def __init__(self, out: Path, split: str, decode: bool) -> None:
        self._out, self._split, self._decode = out, split, decode
        self._manifest_stamp = self._stamp()
        self._manifest = Manifest.of(out)
        if split not in self._manifest.splits:
            raise ShardsmithError(f"{out} has no split {split}. {suggest(split, self._manifest.splits)}")
        if self._manifest.format not in FORMATS:
            raise ShardsmithError(f"{out} is in the format {self._manifest.format}. Upgrade shardsmith.")
        self._features = Features.from_dict(self._manifest.features)
        self._shards = [receipt for receipt in self._manifest.splits[split] if receipt.rows]
        self._starts = [0, *accumulate(receipt.rows for receipt in self._shards)]

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, position: SupportsIndex) -> Sample: ...
    @overload
    def __getitem__(self, position: slice) -> list[Sample]: ...
    def __getitem__(self, position: SupportsIndex | slice) -> Sample | list[Sample]:
        if isinstance(position, slice):
            return [self[at] for at in range(len(self))[position]]
        at = operator.index(position)
        if not -len(self) <= at < len(self):
            raise IndexError(f"There is no row {at}: {self._split} has {len(self)}.")
        shard, at = _locate(self._starts, at % len(self))
        block, at = _locate(self._open_shard(shard).starts, at)
        return self._row(self._read_block(shard, block), at)

    def __iter__(self) -> Iterator[Sample]:
        return (self[at] for at in range(len(self)))

    def get(self, key: str, default: Any = None) -> Any:
        """The row with this key, or `default`."""
        hashes, positions = self._key_hashes
        for at in positions[hashes.searchsorted(hash(key)) : hashes.searchsorted(hash(key), "right")]:
            if (row := self[at])["key"] == key:
                return row
        return default

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {self._split} in {self._out}>"

    def __getstate__(self) -> dict[str, Any]:
        # Open files and string hashes hold only in this process.
        local = ("_open_shard", "_read_block", "_key_hashes")
        return {name: value for name, value in vars(self).items() if name not in local}

    @cached_property
    def _key_hashes(self) -> tuple[np.ndarray, np.ndarray]:
        indexes = (read_index(self._checked_path(receipt.files[INDEX])) for receipt in self._shards)
        keys = (key for index in indexes for _, keys in index for key in keys)
        hashes = np.fromiter(map(hash, keys), np.int64, len(self))
        self._check_not_rebuilt()
        positions = hashes.argsort()
        return hashes[positions], positions

    @cached_property
    def _open_shard(self) -> Callable[[int], _OpenShard]:
        shard_format = format_named(self._manifest.format)(self._features, self._manifest.recipe)

        def open_shard(number: int) -> _OpenShard:
            paths = {role: self._checked_path(file) for role, file in self._shards[number].files.items()}
            files = {role: pa.memory_map(str(paths[role])) for role in paths.keys() - {INDEX, REJECTS}}
            blocks = [block for block, _ in read_index(paths[INDEX])]
            self._check_not_rebuilt()
            return _OpenShard(shard_format.reader(files), blocks, [0, *accumulate(b.rows for b in blocks)])

        return lru_cache(_OPEN_SHARDS)(open_shard)

    @cached_property
    def _read_block(self) -> Callable[[int, int], pa.RecordBatch]:
        def read_block(shard: int, block: int) -> pa.RecordBatch:
            opened = self._open_shard(shard)
            return opened.reader.read_block(opened.blocks[block])

        return lru_cache(2)(read_block)

    def _checked_path(self, file: StoredFile) -> Path:
        path = self._out / file.path
        if not path.is_file() or path.stat().st_size != file.bytes:
            self._check_not_rebuilt()
            raise ShardsmithError(f"{path} is missing or cut. Run the build again to repair it.")
        return path

    def _stamp(self) -> tuple[int, int] | None:
        return Media.at(str(self._out / MANIFEST_PATH), MANIFEST_PATH).stamp

    def _check_not_rebuilt(self) -> None:
        if self._stamp() != self._manifest_stamp and Manifest.of(self._out) != self._manifest:
            raise ShardsmithError(f"{self._out} was rebuilt while it was being read. Open it again.")

    def _row(self, batch: pa.RecordBatch, at: int) -> Sample:
        row = {
            name: self._with_media(value_at(batch[name], at, feature), feature)
            for name, feature in self._features.items()
        }
        for name, padded in self._manifest.padded.items():
            frames, fill = row.pop(padded["frames"]), row.pop(padded["fill"])
            row[name] = np.full((frames.shape[1], padded["length"]), fill, frames.dtype)
            row[name][:, : len(frames)] = frames.T
        return row

    def _with_media(self, value: Any, feature: Any) -> Any:
        if value is None:
            return None
        if isinstance(feature, MEDIA_FEATURES):
            return (
                _decoder(type(feature).__name__)(value["bytes"], feature) if self._decode else value["bytes"]
            )
        if isinstance(feature, dict):
            return {name: self._with_media(value[name], part) for name, part in feature.items()}
        if isinstance(feature, LIST_FEATURES) and value and isinstance(value[0], dict | list):
            return [self._with_media(item, feature.feature) for item in value]
        return value


def _locate(starts: list[int], position: int) -> tuple[int, int]:
    part = bisect_right(starts, position) - 1
    return part, position - starts[part]


@cache
def _decoder(feature_type: str) -> Callable[[bytes, Any], Any]:
    if feature_type == "Image":
        return _decode_image
    point = installed("decoders").get(feature_type)
    return point.load() if point else lambda content, _: content


def _decode_image(content: bytes, feature: Any) -> Any:
    import PIL.Image

    image = PIL.Image.open(BytesIO(content))
    image.load()
    return image
