"""A built split, as `read`, `Mix` and the report all open it."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib.metadata import entry_points
from itertools import accumulate
from pathlib import Path
from typing import Any, NoReturn, cast
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from datasets import Features

from ..corpus.splits import find_split
from ..errors import Damage, ShardsmithError, StorageError, is_machine_fault, needs_repair, storage_error
from ..formats import FORMATS, format_named
from ..formats.base import Block, Format, ShardReader
from ..formats.open_block import OpenBlock
from ..formats.receipts import DATA, INDEX, LOCAL_ROLES, STATE_FOLDER, StoredFile
from ..media.audio import decode_stored
from ..media.images import loaded, open_image
from ..storage.columns import ARRAY_FEATURES, LIST_FEATURES, MEDIA_FEATURES, Sample, has_feature
from ..storage.files import sha256_of
from ..storage.open_files import open_ranges
from ..storage.paths import for_each, is_remote, public_name, reconnected
from ..storage.stamps import StampedFile
from .block_cache import BlockCache
from .column_types import Column, ColumnType, column_types
from .index import read_index
from .labels import ClassNames, Table, label_tables, translated
from .manifest import MANIFEST_PATH, Manifest
from .rows import OPEN_SHARDS, Rows, cached_method, locate
from .view import WHOLE_ROWS, View, check_column

CACHE_BYTES = 16 << 20
"""How much a split keeps of the blocks that it has opened, unless it is told another number."""
# Of the open shards, so many keep all that makes their next block quick to open.
_AWAKE_SHARDS = 256


class StoredDataset:
    """What all of its splits share."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self._manifest_file = find_file(out / MANIFEST_PATH)
        self.manifest = Manifest.of(out)
        self.format = open_format(out, self.manifest)

    def split(self, name: str, decode: bool, view: View = WHOLE_ROWS) -> "StoredSplit":
        found = find_split(name, self.manifest.splits, self.out, ShardsmithError)
        return StoredSplit(self, found, decode, view)

    def check_not_rebuilt(self) -> None:
        out = reconnected(self.out)
        # The manifest's stamp saves reading it again each time.
        if (file := find_file(out / MANIFEST_PATH)) == self._manifest_file:
            return
        if file is None and not (out / STATE_FOLDER).is_dir():
            raise StorageError(
                f"{public_name(out)} is gone since it was opened. Is its storage still mounted?"
            )
        if Manifest.of(out) != self.manifest:
            raise ShardsmithError(f"{self.out} was rebuilt while it was being read. Open it again.")

    def found(self, stored: StoredFile) -> StampedFile:
        file = find_file(path := reconnected(self.out) / stored.path)
        if file is None or file.size != stored.bytes:
            self.check_not_rebuilt()
            raise needs_repair(public_name(path), "missing or cut")
        return file


class StoredSplit:
    """Its shards that have rows. It holds no open file, so it can be forked or pickled."""

    def __init__(self, dataset: StoredDataset, name: str, decode: bool, view: View = WHOLE_ROWS) -> None:
        self.dataset, self.name, self.view, self._decode = dataset, name, view, decode
        self.out, self.format = dataset.out, dataset.format
        self.features, self._padded = _needed(dataset, view)
        """The stored columns that are read, and the compact arrays that are made of them."""
        self.receipts = [receipt for receipt in dataset.manifest.splits[name] if receipt.rows]
        self.starts = [0, *accumulate(receipt.rows for receipt in self.receipts)]
        self.array_columns = {
            name for name, kind in self.features.items() if has_feature(kind, ARRAY_FEATURES)
        }
        self._media = {
            name: kind for name, kind in self.features.items() if has_feature(kind, MEDIA_FEATURES)
        }
        self._label_tables: dict[Column, Table] = {}

    @cached_property
    def column_types(self) -> dict[Column, ColumnType]:
        return column_types(self.features, self._padded)

    def renumber(self, class_names: ClassNames) -> None:
        """From now on, its rows' labels count those classes."""
        self._label_tables = label_tables(self.column_types, class_names)

    def files(self, shard: int) -> dict[str, StampedFile]:
        """By role, those that rows are read from."""
        files = self.receipts[shard].files
        return {role: self.dataset.found(file) for role, file in files.items() if role not in LOCAL_ROLES}

    def index(self, shard: int) -> Iterator[tuple[Block, list[str]]]:
        receipt, rows = self.receipts[shard], 0
        try:
            for block, keys in read_index(self.dataset.found(receipt.files[INDEX])):
                rows += block.rows
                yield block, keys
            if rows != receipt.rows:
                raise ValueError(f"it has {rows:,} rows, and the manifest says {receipt.rows:,}")
        except Exception as error:
            self.fail(shard, error, INDEX)

    def keys(self) -> Iterator[str]:
        """Of all its rows, in order."""
        return (key for shard in range(len(self.receipts)) for _, keys in self.index(shard) for key in keys)

    def column(self, name: str) -> pa.ChunkedArray:
        """A stored column of all its rows, in order. Of Parquet, no other column is read."""
        check_column(name, self.format.features, self.out)
        features = Features({name: self.format.features[name]})
        chunks = [chunk for shard in range(len(self.receipts)) for chunk in self._chunks(shard, features)]
        return pa.chunked_array(chunks, features.arrow_schema.types[0])

    def _chunks(self, shard: int, features: Features) -> list[pa.Array]:
        def chunk(block: Block) -> pa.Array:
            # A copy, or it would keep the whole block in memory.
            return reader.block(block)[name].take(np.arange(block.rows))

        (name,), blocks = features, [block for block, _ in self.index(shard)]
        try:
            reader = self.open(shard, features)
            return [pa.concat_arrays(for_each(self.out, chunk, blocks))]
        except Exception as error:
            self.fail(shard, error)

    def open(self, shard: int, selected: Features | None = None, *, maps_arrays: bool = False) -> ShardReader:
        files = self.files(shard)
        self.dataset.check_not_rebuilt()
        del files[INDEX]
        ranges = {role: open_ranges(file, maps_arrays=maps_arrays) for role, file in files.items()}
        return self.format.reader(ranges, selected or self.features)

    def finish(self, stored: Sample, shard: int) -> Sample:
        """A stored row as users get it: media decoded or as bytes, and compact arrays padded again."""
        try:
            row = {name: stored[name] for name in self.features}
            for name, kind in self._media.items():
                row[name] = _with_media(row[name], kind, self._decode)
            for name, compact in self._padded.items():
                frames, fill = row.pop(compact["frames"]), row.pop(compact["fill"])
                row[name] = np.full((frames.shape[1], compact["length"]), fill, frames.dtype)
                row[name][:, : len(frames)] = frames.T
            for column, table in self._label_tables.items():
                row = translated(row, column, table)
        except Exception as error:
            name = self._name(shard, DATA)
            _raise_unless_damage(name, error)
            raise Damage(
                f"Row {stored.get('key')} of {name} does not decode ({str(error).rstrip('.')}). Run "
                "`shardsmith verify` to see whether the file is damaged, or pass decode=False for the bytes."
            ) from error
        return row

    def fail(self, shard: int, error: Exception, role: str = DATA) -> NoReturn:
        """Raise what came up in reading a shard, under the name of the file that is to blame."""
        _raise_unless_damage(self._name(shard, role), error)
        self.dataset.check_not_rebuilt()
        if isinstance(error, Damage):
            raise error
        # A wrong offset shows only in the file that it points into. The files that hold offsets are small.
        for other, file in self.files(shard).items():
            if DATA not in other and _differs(file, self.receipts[shard].files[other]):
                role = other
        raise needs_repair(self._name(shard, role), f"damaged ({error})") from error

    def _name(self, shard: int, role: str) -> str:
        """Where a shard goes on in further files, the first and the last."""
        files = self.receipts[shard].files
        first, *rest = (file for its, file in files.items() if role in (its, its.partition("-")[0]))
        last = max((file.path for file in rest), key=lambda path: (len(path), path), default="")
        return public_name(self.out / first.path) + (last and f" or a file up to {Path(last).name}")


class StoredRows(Rows):
    """Rows as they are stored: with `bytes` and `path` for each file, and compact arrays compact."""

    def __init__(self, stored: StoredSplit, *, maps_arrays: bool, cache_bytes: int = CACHE_BYTES) -> None:
        super().__init__(stored.out, stored.name, (receipt.rows for receipt in stored.receipts), stored.view)
        self._stored, self._maps_arrays, self._cache_bytes = stored, maps_arrays, cache_bytes

    def _row(self, shard: int, at: int) -> Sample:
        try:
            reader, blocks, starts = self._open_shard(shard)
            number, at = locate(starts, at)
            if reader.reads_rows:
                stored: Sample = reader.row(blocks[number], at)
            else:
                stored = self._open_block(shard, reader, blocks[number], at).row(at)
        except Exception as error:
            self._stored.fail(shard, error)
        return stored

    def _get(self, key: str) -> Sample | None:
        hashes, positions = self._key_hashes
        # A key is its name with some characters percent-encoded. The row with that very key comes first.
        for name, spell in ((unquote(key), str), (key, unquote)):
            for at in positions[hashes.searchsorted(hash(name)) : hashes.searchsorted(hash(name), "right")]:
                if spell((row := self._row(*self._place(at)))["key"]) == key:
                    return row
        return None

    @cached_property
    def _key_hashes(self) -> tuple[np.ndarray, np.ndarray]:
        hashes = np.fromiter(map(hash, map(unquote, self._stored.keys())), np.int64, len(self))
        self._stored.dataset.check_not_rebuilt()
        positions = hashes.argsort()
        return hashes[positions], positions

    @cached_method(OPEN_SHARDS)
    def _open_shard(self, shard: int) -> tuple[ShardReader, list[Block], list[int]]:
        blocks = [block for block, _ in self._stored.index(shard)]
        reader = self._stored.open(shard, maps_arrays=self._maps_arrays)
        return reader, blocks, [block.first for block in blocks]

    def _open_block(self, shard: int, reader: ShardReader, block: Block, at: int) -> OpenBlock:
        if (opened := self._cache.get(first := self._starts[shard] + block.first)) is None:
            opened = reader.open_block(block)
            self._cache.add(range(first, first + block.rows), opened, first + at)
            self._awake[shard] = reader
            with suppress(KeyError):
                while len(self._awake) > _AWAKE_SHARDS:
                    self._awake.popitem(last=False)[1].rest()
        return opened

    @cached_property
    def _awake(self) -> OrderedDict[int, ShardReader]:
        return OrderedDict()

    @cached_property
    def _cache(self) -> BlockCache:
        return BlockCache(self._cache_bytes)


def _needed(dataset: StoredDataset, view: View) -> tuple[Features, dict[str, Any]]:
    """Users know a compact array by its own name, and not by those of the two columns that store it."""
    features, padded = dataset.format.features, dataset.manifest.padded
    if view.columns is None:
        return features, padded
    shown_as = {compact[part]: name for name, compact in padded.items() for part in ("frames", "fill")}
    names = view.needed(dict.fromkeys(shown_as.get(name, name) for name in features), dataset.out)
    stored = Features({name: kind for name, kind in features.items() if shown_as.get(name, name) in names})
    return stored, {name: compact for name, compact in padded.items() if name in names}


def find_file(path: Path) -> StampedFile | None:
    """None only if it is not there. `is_file` says so too when a store does not answer."""
    try:
        if (file := StampedFile.find(path)) is None and not is_remote(path):
            # In a folder that may not be entered, this raises.
            with suppress(FileNotFoundError, NotADirectoryError):
                path.stat()
    except (MemoryError, ShardsmithError):
        raise
    except Exception as error:  # each store's client has errors of its own
        raise storage_error(public_name(path), error) from error
    return file


def _differs(file: StampedFile, stored: StoredFile) -> bool:
    try:
        return sha256_of(file.path) != stored.sha256
    except OSError as error:
        raise storage_error(file, error) from error


def _raise_unless_damage(name: str, error: Exception) -> None:
    if isinstance(error, ShardsmithError):
        if not isinstance(error, Damage):
            raise error
    elif is_machine_fault(error):
        if isinstance(error, OSError):
            raise storage_error(name, error) from error
        error.add_note(f"This came up in reading {name}.")
        raise error


def open_format(out: Path, manifest: Manifest) -> Format:
    if manifest.format not in FORMATS:
        raise ShardsmithError(f"{out} is in the format {manifest.format}. Upgrade shardsmith.")
    try:
        features = Features.from_dict(manifest.features)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ShardsmithError(
            f"The columns in {out / MANIFEST_PATH} cannot be read: {str(error).partition('. ')[0]}. Upgrade "
            "datasets, or run the build again to repair it."
        ) from None
    return format_named(manifest.format)(features, manifest.recipe)


def _with_media(value: Any, feature: Any, decode: bool) -> Any:
    if value is None:
        return None
    if isinstance(feature, MEDIA_FEATURES):
        return _decoder(type(feature).__name__)(value["bytes"], feature) if decode else value["bytes"]
    if isinstance(feature, dict):
        return {name: _with_media(value[name], part, decode) for name, part in feature.items()}
    if isinstance(feature, LIST_FEATURES) and value and isinstance(value[0], dict | list):
        return [_with_media(item, feature.feature, decode) for item in value]
    return value


@cache
def _decoder(feature_type: str) -> Callable[[bytes, Any], Any]:
    """Another package can install one for a type of feature, such as Video."""
    if feature_type == "Image":
        return lambda content, feature: loaded(open_image(content), feature.mode)
    for point in entry_points(group="shardsmith.decoders", name=feature_type):
        return cast(Callable[[bytes, Any], Any], point.load())
    return decode_stored if feature_type == "Audio" else lambda content, _: content
