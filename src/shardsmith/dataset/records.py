"""A built split as the corpus of another build: its rows as records, which point at media in the shards."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from itertools import chain, repeat
from operator import getitem
from typing import Any, NamedTuple, Self

import numpy as np
from datasets import Features

from ..corpus.parts import Parts
from ..corpus.tables import columns_for
from ..corpus.trace import guess, mark_read
from ..errors import Damage, Reject, ShardsmithError, needs_repair
from ..formats.base import Block
from ..formats.parquet import ParquetFormat
from ..formats.parquet_blocks import RowGroupReader
from ..formats.receipts import DATA, STATISTICS, paths_of
from ..limits import current_limits
from ..record import Media, Record
from ..storage.arrays import npy_header, parse_npy
from ..storage.columns import LIST_FEATURES, Sample
from ..storage.files import sha256_of
from ..storage.paths import for_each, location, public_name
from .manifest import TOP_FILES
from .outlines import Outline, ParquetOutlines, Route
from .statistics import SPEAKER, read_statistics, speaker_hash, speaker_of, text_hash
from .stored import StoredDataset, StoredRows, StoredSplit, find_file

# What `building.keys` makes: an escaped name, and then the numbers of repeats and pieces.
_KEY = re.compile(r"(?!-|__)[\w%-]+([~+][0-9]+)*")
_MAX_KEY_BYTES = 220


class StoredKey(str):
    """A key that a build has made safe already, so the next one keeps it as it is."""

    __slots__ = ()

    def __new__(cls, key: str) -> Self:
        if not _KEY.fullmatch(key) or len(key.encode()) > _MAX_KEY_BYTES:
            raise ValueError(f"no build gives the key {key[:80]!r}")
        return super().__new__(cls, key)

    def __str__(self) -> str:
        # A builder's key may be a number, so the listing calls `str` on it.
        return self


class _Opening(NamedTuple):
    """A split as it was listed."""

    folder: str
    split: str
    version: int
    """Of its shards' checksums."""
    stamps: int
    """Of their times. With these, a process that builds twice does not read through stale descriptors."""


@dataclass(frozen=True, slots=True)
class StoredMedia(Media):
    """A file, or an array as a .npy file, within the shard at `path`. Its `size` may be an estimate."""

    opening: tuple[str, str, int, int] = ("", "", 0, 0)
    position: int = 0
    route: Route = ()
    file_name: str | None = None

    @property
    def local_path(self) -> None:
        return None

    def read(self) -> bytes:
        with blaming_the_source():
            value = reduce(getitem, self.route, _row(self.opening, self.position))  # type: ignore[arg-type]
        content = self._content(value)
        current_limits().check("max_record_bytes", len(content), self.name)
        return content

    def _content(self, value: Any) -> bytes:
        if isinstance(value, np.ndarray):
            return npy_header(value.dtype.str, value.shape) + value.tobytes()
        if not (content := value["bytes"] if isinstance(value, dict) else value):
            raise Reject("empty_media", f"{self.name} is empty")
        return bytes(content)

    def stored(self, content: bytes) -> dict[str, Any]:
        return {"bytes": content, "path": self.file_name}


@dataclass(frozen=True, slots=True)
class StoredNumbers(StoredMedia):
    """A long list of floats, or None."""

    def _content(self, value: Any) -> bytes:
        return b"" if value is None else StoredMedia._content(self, np.asarray(value, np.float32))

    def stored(self, content: bytes) -> Any:
        return parse_npy(content, self.name) if content else None


@lru_cache(1)
def _row(opening: tuple[str, str, int, int], position: int) -> Sample:
    """Kept, since a row may have many files."""
    return _rows(_Opening(*opening))[position]


@lru_cache(2)
def _rows(opening: _Opening) -> StoredRows:
    dataset = StoredDataset(location(opening.folder))
    split = StoredSplit(dataset, opening.split, False) if opening.split in dataset.manifest.splits else None
    if split is None or _version(split) != opening.version:
        raise ShardsmithError(
            f"{public_name(opening.folder)} was rebuilt since it was listed. Run this build again."
        )
    return StoredRows(split, maps_arrays=False)


@contextmanager
def blaming_the_source() -> Iterator[None]:
    try:
        yield
    except Damage as error:
        raise Damage(f"SOURCE needs a repair by the build that made it. {error}") from error


class SplitRecords:
    def __init__(self, split: StoredSplit) -> None:
        self._split, self._manifest = split, split.dataset.manifest
        self.columns = Features({name: kind for name, kind in split.features.items() if name != "key"})
        """As they are stored, so a compact array is two."""
        self.padded_columns = self._manifest.padded
        self._speaker_columns = columns_for("speaker", list(self.columns))

    def records(self) -> Parts[Record]:
        split, shards = self._split, range(len(self._split.receipts))
        for path in (*TOP_FILES, *paths_of(self._manifest.receipts())):
            mark_read(split.out / path)
        with blaming_the_source():
            stamps = for_each(split.out, self._stamp, shards)
            self._check_keys()
        has_statistics = for_each(split.out, self._has_statistics, shards)
        if not all(has_statistics):
            column = next(iter(self._speaker_columns), None)
            outcome = f"are taken from the column {column}" if column else "are unknown: no column names them"
            guess(f"SOURCE has no statistics, as after a push, so its speakers {outcome}.")
        opening = _Opening(str(split.out), split.name, _version(split), _hash(stamps))
        return Parts([partial(self._of_shard, at, opening, stamps[at], has_statistics[at]) for at in shards])

    def _stamp(self, shard: int) -> int:
        """It stops the build if a file is missing or cut."""
        stamps = [file.stamp for file in self._split.files(shard).values()]
        return _hash([self._split.receipts[shard].checksums(), stamps])

    def _check_keys(self) -> None:
        """The engine would call a repeat of `a` `a~2`, which may be the key of another row here."""
        keys = self._split.keys
        hashes = np.fromiter(map(_hash, keys()), np.uint64)
        hashes.sort()
        if suspects := set(hashes[1:][hashes[1:] == hashes[:-1]].tolist()):
            key, count = Counter(key for key in keys() if _hash(key) in suspects).most_common(1)[0]
            if count > 1:
                index = f"The index of {self._split.name} in {public_name(self._split.out)}"
                raise needs_repair(index, f"damaged (it repeats the key {key})")

    def _of_shard(self, shard: int, opening: _Opening, stamp: int, has_statistics: bool) -> Iterator[Record]:
        split, file = self._split, self._split.receipts[shard].files[DATA].path
        path, place = str(split.out / file), tuple(opening)

        def refer(block: Block, keys: list[str], row: int, route: Route, *facts: Any) -> Media:
            feature, size, file_name = facts
            name = file_name or f"the {'.'.join(map(str, route))} of {keys[row]}"
            is_list, at = isinstance(feature, LIST_FEATURES), block.first + row
            # Values share a path and may share a name and a size, so their stamps tell them apart.
            own_stamp, position = (stamp, _hash([at, route])), split.starts[shard] + at
            kind: Any = StoredNumbers if is_list else StoredMedia
            media: Media = kind(path, name, size, own_stamp, place, position, route, file_name)
            return media

        with blaming_the_source():
            speakers = self._stored_speakers(shard) if has_statistics else repeat(None)
            for block, keys, columns in self._blocks(shard, refer):
                for at, key in enumerate(keys):
                    fields = {name: values[at] for name, values in columns.items()}
                    source = f"{file} row {block.first + at + 1}"
                    yield Record(key, fields, source, self._speaker(next(speakers), fields))

    def _blocks(self, shard: int, refer: Any) -> Iterator[tuple[Block, list[StoredKey], dict[str, Any]]]:
        split = self._split
        try:
            for block, keys, outline in self._outlines(shard):
                values = partial(outline.values, refer=partial(refer, block, keys))
                if values("key", split.features["key"]) != keys:
                    raise ValueError("its keys are not those of its index")
                columns = {name: values(name, feature) for name, feature in self.columns.items()}
                yield block, list(map(StoredKey, keys)), columns
        except Exception as error:
            split.fail(shard, error)

    def _outlines(self, shard: int) -> Iterator[tuple[Block, list[str], Outline]]:
        split = self._split
        reader = split.open(shard)
        # Petastorm has row groups too, but its columns are not stored as the features say.
        if isinstance(split.format, ParquetFormat) and isinstance(reader, RowGroupReader):
            outlines = ParquetOutlines(reader, split.features)
            return ((block, keys, outlines.block(block)) for block, keys in split.index(shard))
        return ((block, keys, Outline.of_batch(reader.block(block))) for block, keys in split.index(shard))

    def _has_statistics(self, shard: int) -> bool:
        stored = self._split.receipts[shard].files.get(STATISTICS)
        return bool(stored and find_file(self._split.out / stored.path))

    def _stored_speakers(self, shard: int) -> Iterator[int]:
        receipt = self._split.receipts[shard]
        path = self._split.out / (stored := receipt.files[STATISTICS]).path
        # A changed byte would be another speaker, and nothing else would show it.
        if sha256_of(path) != stored.sha256:
            raise needs_repair(public_name(path), "damaged")
        yield from chain.from_iterable(batch[SPEAKER].to_pylist() for batch in read_statistics(path))
        raise needs_repair(public_name(path), "cut")

    def _speaker(self, stored: int | None, fields: Sample) -> str:
        """From the statistics' hash, if there is one, and the columns that may name the speaker."""
        if stored == 0:
            return ""
        names = (_as_name(fields[column], self.columns[column]) for column in self._speaker_columns)
        if stored is None:
            return next(names, "")
        if name := next((name for name in names if speaker_hash(name) == stored), None):
            return name
        guess("SOURCE keeps only hashes of its speakers' names, so they are called speaker-HASH.")
        return speaker_of(stored)


def _as_name(value: Any, feature: Any) -> str:
    if hasattr(feature, "int2str"):
        return str(feature.int2str(value)) if value in range(feature.num_classes) else ""
    return str(value) if isinstance(value, str | int) else ""


def _version(split: StoredSplit) -> int:
    return _hash([receipt.checksums() for receipt in split.receipts])


def _hash(value: Any) -> int:
    return text_hash(ascii(value)) >> 1
