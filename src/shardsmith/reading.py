"""Reads a built dataset by position or key, the same from every format."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from datasets import Features

from .columns import LIST_FEATURES, MEDIA_FEATURES, Sample, value_at
from .errors import ShardsmithError, suggest
from .formats import FORMATS, format_named
from .formats.base import Block, Format, SampleReader, ShardReader
from .formats.mmpt_folder import MmptRows, mmpt_splits
from .index import read_index
from .locations import filesystem, is_remote, open_random_access, reconnected
from .manifest import INDEX, LOCAL_ROLES, MANIFEST_PATH, STATE_FOLDER, Manifest, Receipt, StoredFile
from .opening import opened
from .registry import installed
from .rows import OPEN_SHARDS, Rows, locate

_VALIDATION = ("validation", "val", "valid", "dev")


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
        return _BuiltRows(folder, split, decode)


@dataclass(frozen=True)
class _OpenShard:
    reader: ShardReader
    sample_reader: SampleReader | None
    blocks: list[Block]
    starts: list[int]


class _BuiltRows(Rows):
    def __init__(self, out: Path, split: str, decode: bool) -> None:
        self._out, self._decode = out, decode
        self._manifest_stamp = self._stamp()
        self._manifest = Manifest.of(out)
        split, self._shards = split_shards(out, self._manifest, split)
        self._features = _stored_features(out, self._manifest)
        super().__init__(out, split, (receipt.rows for receipt in self._shards))

    def _row(self, shard: int, at: int) -> Sample:
        return finish_row(self._stored_row(shard, at), self._features, self._manifest.padded, self._decode)

    def _stored_row(self, shard: int, at: int) -> Sample:
        found = self._open_shard(shard)
        if found.sample_reader:
            return found.sample_reader.read_sample(at)
        block, at = locate(found.starts, at)
        batch = self._read_block(shard, block)
        return {name: value_at(batch[name], at, feature) for name, feature in self._features.items()}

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
        indexes = (read_index(self._checked_path(receipt.files[INDEX])) for receipt in self._shards)
        keys = (key for index in indexes for _, keys in index for key in keys)
        hashes = np.fromiter(map(hash, map(unquote, keys)), np.int64, len(self))
        self._check_not_rebuilt()
        positions = hashes.argsort()
        return hashes[positions], positions

    @cached_property
    def _open_shard(self) -> Callable[[int], _OpenShard]:
        shard_format = format_named(self._manifest.format)(self._features, self._manifest.recipe)

        def open_shard(number: int) -> _OpenShard:
            stored = self._shards[number].files
            paths = {role: self._checked_path(stored[role]) for role in stored.keys() - LOCAL_ROLES}
            files = {role: open_random_access(paths[role]) for role in paths.keys() - {INDEX}}
            blocks = [block for block, _ in read_index(paths[INDEX])]
            self._check_not_rebuilt()
            reader = shard_format.reader(files)
            starts = [0, *accumulate(block.rows for block in blocks)]
            return _OpenShard(reader, reader if isinstance(reader, SampleReader) else None, blocks, starts)

        return lru_cache(OPEN_SHARDS)(open_shard)

    @cached_property
    def _read_block(self) -> Callable[[int, int], pa.RecordBatch]:
        def read_block(shard: int, block: int) -> pa.RecordBatch:
            found = self._open_shard(shard)
            return found.reader.read_block(found.blocks[block])

        return lru_cache(2)(read_block)

    def _checked_path(self, file: StoredFile) -> Path:
        path = reconnected(self._out) / file.path
        if not path.is_file() or path.stat().st_size != file.bytes:
            self._check_not_rebuilt()
            raise ShardsmithError(f"{path} is missing or cut. Run the build again to repair it.")
        return path

    def _stamp(self) -> object:
        """Changes whenever the manifest is written, which saves reading it again each time."""
        path = self._out / MANIFEST_PATH
        try:
            if not is_remote(path):
                return (status := path.stat()).st_mtime_ns, status.st_ctime_ns
            remote, name = filesystem(path)
            return remote.ukey(name)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _check_not_rebuilt(self) -> None:
        if self._stamp() != self._manifest_stamp and Manifest.of(reconnected(self._out)) != self._manifest:
            raise ShardsmithError(f"{self._out} was rebuilt while it was being read. Open it again.")


def split_shards(out: Path, manifest: Manifest, split: str) -> tuple[str, list[Receipt]]:
    """The split's name in the manifest, and its shards that have rows."""
    spellings = [split, *_VALIDATION] if split in _VALIDATION else [split]
    names = [name for name in spellings if name in manifest.splits]
    if not names:
        raise ShardsmithError(f"{out} has no split {split}. {suggest(split, manifest.splits)}")
    stored_format(out, manifest)
    return names[0], [receipt for receipt in manifest.splits[names[0]] if receipt.rows]


def stored_format(out: Path, manifest: Manifest) -> type[Format]:
    if manifest.format not in FORMATS:
        raise ShardsmithError(f"{out} is in the format {manifest.format}. Upgrade shardsmith.")
    return format_named(manifest.format)


def open_format(out: Path, manifest: Manifest) -> Format:
    return stored_format(out, manifest)(_stored_features(out, manifest), manifest.recipe)


def _stored_features(out: Path, manifest: Manifest) -> Features:
    try:
        return Features.from_dict(manifest.features)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ShardsmithError(
            f"The columns in {out / MANIFEST_PATH} cannot be read: {str(error).partition('. ')[0]}. Upgrade "
            "datasets, or run the build again to repair it."
        ) from None


def finish_row(stored: Sample, features: Features, padded: Mapping[str, Any], decode: bool) -> Sample:
    """A stored row as users get it: media decoded or as bytes, and compact arrays padded again."""
    row = {name: _with_media(stored[name], feature, decode) for name, feature in features.items()}
    for name, compact in padded.items():
        frames, fill = row.pop(compact["frames"]), row.pop(compact["fill"])
        row[name] = np.full((frames.shape[1], compact["length"]), fill, frames.dtype)
        row[name][:, : len(frames)] = frames.T
    return row


def _with_media(value: Any, feature: Any, decode: bool) -> Any:
    if value is None:
        return None
    if isinstance(feature, MEDIA_FEATURES):
        return media_decoder(type(feature).__name__)(value["bytes"], feature) if decode else value["bytes"]
    if isinstance(feature, dict):
        return {name: _with_media(value[name], part, decode) for name, part in feature.items()}
    if isinstance(feature, LIST_FEATURES) and value and isinstance(value[0], dict | list):
        return [_with_media(item, feature.feature, decode) for item in value]
    return value


@cache
def media_decoder(feature_type: str) -> Callable[[bytes, Any], Any]:
    if feature_type == "Image":
        return _decode_image
    point = installed("decoders").get(feature_type)
    return point.load() if point else lambda content, _: content


def _decode_image(content: bytes, feature: Any) -> Any:
    import PIL.Image

    image = PIL.Image.open(BytesIO(content))
    image.load()
    return image.convert(feature.mode) if feature.mode and feature.mode != image.mode else image
