"""The rows of a dataset on the Hub or in a folder, out of the Arrow files that stock `datasets` prepares."""

import copy
import glob
import hashlib
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Array2D, Array3D, Array4D, Array5D, Features, LargeList, List, Value
from datasets.data_files import DataFilesDict
from huggingface_hub import constants

from shardsmith import Media, Reject, ShardsmithError, UsageError, stock_datasets
from shardsmith.corpus import FileRange, InlineMedia, columns_for
from shardsmith.media import as_wav

_HUB = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(.+))?")
_WITHIN_REPO = re.compile(r"(?!.*[/\\]\.\.[/\\])\w[^:]*|https?://.*", re.DOTALL)
# What `save_to_disk` writes for a `DatasetDict`, and for a `Dataset`.
_SAVED = (["dataset_dict.json"], ["state.json", "dataset_info.json"])
_FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_NAMELESS = "the embedded file"
_MAX_RATE = 10**7


class StockDataset:
    def __init__(self, source: Path, config: str | None = None, revision: str | None = None) -> None:
        self._source, self._config = source, config
        hub = _HUB.fullmatch(str(source))
        self._repo: str | None = hub[1] if hub else None
        self._revision: str | None = revision or (hub[2] if hub else None)
        self.name = self._repo or source.name
        is_local = "://" not in str(source)
        self.can_open = bool(self._repo) or is_local
        self.is_saved = not self._repo and any(
            all((source / name).is_file() for name in names) for names in _SAVED
        )
        self._root = Path(datasets.config.HF_DATASETS_CACHE, "shardsmith-sources")

    @property
    def splits(self) -> list[str]:
        return list(map(str, self._builder.config.data_files if self._is_lazy else self._whole))

    @cached_property
    def features(self) -> Features:
        features = self._builder.info.features if self._is_lazy else next(iter(self._whole.values())).features
        return Features(features)

    def lists(self) -> list[str]:
        """The local files that the rows come from, but for the media that they name."""
        if self._repo:
            return []
        if self.is_saved:
            return [str(path) for name in set().union(*_SAVED) for path in self._source.rglob(name)]
        # A folder's loader takes all its media as data files, and then leaves out those that no row names.
        media = tuple(getattr(self._builder, "EXTENSIONS", ()))
        files = (str(path) for paths in self._builder.config.data_files.values() for path in paths)
        return [path for path in files if not path.lower().endswith(media)]

    @property
    def is_built(self) -> bool:
        """Whether Shardsmith wrote it, or pushed it."""
        if not self._repo:
            return any((self._source / name).is_dir() for name in (".shardsmith", "__shards__"))
        files = self._builder.config.data_files or {}
        return any("/__shards__/" in str(path) for paths in files.values() for path in paths[:1])

    def columns_for(self, role: str) -> list[str]:
        """Those with a usual name for audio, text, id, speaker or language, the likeliest first."""
        return columns_for(role, list(self.features))

    def rows(self, split: str, features: Features, find: Callable[[str], Media]) -> Iterator[dict[str, Any]]:
        """`features` may call a column of paths or bytes `Audio` or `Image`. `find` looks up a path."""
        dataset = self._prepare(split)[split] if self._is_lazy else self._whole[split]
        if dataset.features.arrow_schema.types != self.features.arrow_schema.types:
            raise ShardsmithError(
                f"The splits of {self.name} differ in their columns. Name one split's folder."
            )
        find = partial(self._find_on_hub, find) if self._repo else find
        for path in (file["filename"] for file in dataset.cache_files):
            stamp = Media.at(path, path).stamp if self.is_saved else (int(self._state, 16), 0)
            yield from ArrowFile(path, stamp or (0, 0), find).rows(features)

    def _find_on_hub(self, find: Callable[[str], Media], path: str) -> Media:
        """A stranger's rows must not get this machine's files, or another repo's, into the output."""
        name = os.path.basename(path)
        if self._is_downloaded(path):
            return Media.at(path, name)
        return find(path) if _WITHIN_REPO.fullmatch(path) else Media(path, name)

    def _is_downloaded(self, path: str) -> bool:
        """Whether it is where the Hub's cache keeps this repo's files."""
        return Path(path).is_relative_to(self._snapshots) and ".." not in Path(path).parts

    @cached_property
    def _snapshots(self) -> Path:
        # Resolved, as in the paths that the Hub's client gives.
        cache = Path(constants.HF_HUB_CACHE).expanduser().resolve()
        return cache / f"datasets--{self.name.replace('/', '--')}" / "snapshots"

    def _check_data_files(self, builder: Any) -> None:
        """The card says which files hold the rows, and `datasets` 5.0 takes any path or URL from it."""
        for path in (path for paths in (builder.config.data_files or {}).values() for path in paths):
            if not posixpath.normpath(path).startswith(f"hf:/datasets/{self.name}@"):
                raise ShardsmithError(
                    f"The card names {path}, which does not belong to {self.name}. If you want that file's "
                    "rows, name it or its repo as SOURCE."
                )

    @cached_property
    def _is_lazy(self) -> bool:
        """Whether the card gives the columns, so that a split need only be downloaded if it is built."""
        if not self._repo or self._is_cached:
            return False
        return isinstance(self._builder, datasets.ArrowBasedBuilder) and bool(self._builder.info.features)

    @property
    def _is_cached(self) -> bool:
        """A folder's stock cache outlives changes to its files. That of a repo goes by the commit."""
        return bool(self._repo) and os.path.isfile(os.path.join(self._builder.cache_dir, "dataset_info.json"))

    @cached_property
    def _whole(self) -> Any:
        with self._explaining():
            if self.is_saved:
                saved = datasets.load_from_disk(str(self._source), keep_in_memory=False)
                return saved if isinstance(saved, dict) else {"train": saved}
            if self._is_cached:
                return self._builder.as_dataset()
        return self._prepare(None)

    def _prepare(self, split: str | None) -> Any:
        builder = copy.copy(self._builder)
        builder.config, builder.info = copy.copy(builder.config), builder.info.copy()
        if split:
            builder.config.data_files = DataFilesDict({split: builder.config.data_files[split]})
        if split or not self._repo:
            # The card's sizes are those of all splits, and of the files as they once were.
            builder.info.splits = builder.info.size_in_bytes = None
        versions = self._root / _digest(str(self._source), self._config, self._revision)
        for old in versions.glob("*"):
            if old.name != self._state:
                shutil.rmtree(old, ignore_errors=True)
        with self._explaining():
            builder.download_and_prepare(str(versions / self._state / _digest(split)))
            return builder.as_dataset()

    @cached_property
    def _state(self) -> str:
        """Changes with the commit, or with any of a folder's files."""
        if self._repo:
            return _digest(self._builder.config.name, os.path.basename(self._builder.cache_dir))
        files = [(str(split), *map(str, paths)) for split, paths in self._builder.config.data_files.items()]
        paths = [str(self._source / "README.md"), *(path for _, *some in files for path in some)]
        return _digest(files, [Media.at(path, "") for path in paths])

    @cached_property
    def _builder(self) -> Any:
        source, load = self._source, datasets.load_dataset_builder
        if not self.can_open:
            raise ShardsmithError(
                f"load_dataset does not open {source}. Name a Hub dataset or a local folder."
            )
        if self._repo:
            with self._explaining(may_be_a_path=True):
                builder = load(f"hf://datasets/{self._repo}", self._config, revision=self._revision)
            self._check_data_files(builder)
            return builder
        if self._revision:
            raise UsageError(
                f"--dataset-revision applies only to a dataset on the Hub, and {source} is local."
            )
        folder, files = (source.parent, [glob.escape(source.name)]) if source.is_file() else (source, None)
        # With Shardsmith imported, `load_dataset` would run it, and the folder may be a stranger's.
        if (script := folder / f"{folder.name}.py").is_file():
            raise ShardsmithError(
                f"{self.name} is loaded by the script {script.name}, which hf_dataset never runs. Move the "
                "script away, or pass it as --builder if it is a Shardsmith builder that you trust."
            )
        with self._explaining():
            return load(str(folder), self._config, data_files=files, cache_dir=str(self._root))

    @contextmanager
    def _explaining(self, *, may_be_a_path: bool = False) -> Iterator[None]:
        try:
            with stock_datasets(self._is_downloaded if self._repo else None):
                yield
        except MemoryError:
            raise
        except Exception as error:  # each of its loaders raises its own library's errors
            cause = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else None
            problem = str(cause or error).partition("Example of usage")[0]
            problem = " ".join(problem.split())[:600].rstrip(".")
            if "config" in problem.lower() and isinstance(error, ValueError):
                raise UsageError(f"{self.name}: {problem}. Pass --dataset-config NAME.") from None
            if may_be_a_path:
                # The local paths that `owner/name` would be with another first folder.
                alike = glob.glob(f"*/{glob.escape(self.name.partition('/')[2])}")
                near = get_close_matches(self.name, alike, n=1, cutoff=0.8)
                remedy = "Check the path or the name. A private dataset needs `hf auth login`."
                raise ShardsmithError(
                    f"{self.name} does not exist here, and the Hub does not give it: {problem}. "
                    + (f"Did you mean {near[0]}?" if near else remedy)
                ) from None
            raise ShardsmithError(
                f"{self.name} does not open with load_dataset: {problem}. "
                "Fix that, or pass another --builder."
            ) from None


class ArrowFile:
    """An embedded file is listed by its place in this one, and is not read."""

    def __init__(self, path: str, stamp: tuple[int, int], find: Callable[[str], Media]) -> None:
        """`stamp` changes with the file's content, and `find` looks for a file that a row only names."""
        self.path, self.stamp, self.find = path, stamp, find
        # The buffer keeps the mapping alive.
        with pa.memory_map(path) as file:
            self._whole = file.read_buffer()

    def rows(self, features: Features) -> Iterator[dict[str, Any]]:
        for batch in pa.ipc.open_stream(self._whole):
            yield from self._dicts(batch.column, features)

    def _dicts(self, column: Callable[[str], pa.Array], features: dict[str, Any]) -> Iterator[dict[str, Any]]:
        values = [self._values(column(name), feature) for name, feature in features.items()]
        return (dict(zip(features, row, strict=True)) for row in zip(*values, strict=True))

    def _values(self, array: pa.Array, feature: Any) -> Iterable[Any]:
        if _is_file(feature):
            is_decoded = pa.types.is_struct(array.type) and "array" in array.type.names
            return self._samples(array) if is_decoded else self._files(array)
        if isinstance(feature, Array2D | Array3D | Array4D | Array5D):
            return [
                _array_at(array, at, feature) if valid else None for at, valid in enumerate(_valid(array))
            ]
        if not _holds_bytes(feature):
            return list(array.to_pylist())
        if isinstance(feature, Value):
            # Reading an empty `Media` rejects the row.
            return [media if not media or media.size else b"" for media in self._files(array)]
        if isinstance(feature, dict):
            values: Iterable[Any] = self._dicts(array.field, feature)
        else:
            items = iter(self._values(array.flatten(), feature.feature))
            values = (list(islice(items, length or 0)) for length in array.value_lengths().to_pylist())
        return [value if is_valid else None for value, is_valid in zip(values, _valid(array), strict=True)]

    def _files(self, array: pa.Array) -> Iterator[Media | None]:
        """From paths, from bytes, or from structs of both."""
        if pa.types.is_struct(array.type):
            parts = dict(zip(array.type.names, array.flatten(), strict=True))
        else:
            parts = {"bytes" if "binary" in str(array.type) else "path": array}
        names, contents = (parts.get(part, pa.nulls(len(array))) for part in ("path", "bytes"))
        spans = self._spans(contents)
        for at, (name, is_embedded) in enumerate(zip(names.to_pylist(), _valid(contents), strict=True)):
            short = posixpath.basename((name or "").replace("\\", "/")) or _NAMELESS
            if not is_embedded:
                yield self.find(name) if name else None
            elif spans:
                yield Embedded(self.path, short, spans[at + 1] - spans[at], self.stamp, spans[at])
            else:
                content = contents[at].as_py()
                yield InlineMedia("", short, len(content), self.stamp, content)

    def _samples(self, array: pa.Array) -> Iterator[Media | None]:
        """From the `array` and `sampling_rate` that `Dataset.map` leaves of decoded audio."""
        parts = dict(zip(array.type.names, array.flatten(), strict=True))
        lists, floats, rates = parts["array"], parts["array"].values, parts["sampling_rate"].to_pylist()
        width, start = floats.type.byte_width, self._place(floats.buffers()[1]) if len(floats) else 0
        if start is None:
            raise ShardsmithError(f"{self.path} is compressed. Write it again with save_to_disk.")
        spans = pairwise(start + width * (floats.offset + at) for at in lists.offsets.to_pylist())
        for (at, end), rate, is_valid in zip(spans, rates, _valid(lists), strict=True):
            audio = EmbeddedSamples(self.path, "the array", end - at, self.stamp, at, f"f{width}", rate or 0)
            yield audio if is_valid else None

    def _place(self, buffer: pa.Buffer | None) -> int | None:
        """Where in the file it lies, unless Arrow had to unpack it."""
        start = buffer.address - self._whole.address if buffer is not None else -1
        return start if 0 <= start < self._whole.size else None

    def _spans(self, contents: pa.Array) -> list[int]:
        """Where in the file each value starts and the last one ends, if they lie there as they are."""
        if contents.type not in (pa.binary(), pa.large_binary()):
            return []
        _, offsets, data = contents.buffers()
        if (start := self._place(data)) is None:
            return []
        places = np.frombuffer(offsets, np.int32 if contents.type == pa.binary() else np.int64)
        return [start + place for place in places[contents.offset :][: len(contents) + 1].tolist()]


@dataclass(frozen=True, slots=True)
class Embedded(FileRange):
    def stored(self, content: bytes) -> dict[str, Any]:
        return {"bytes": content, "path": None if self.name == _NAMELESS else self.name}


@dataclass(frozen=True, slots=True)
class EmbeddedSamples(Embedded):
    """Floats, which read as a mono WAV file."""

    dtype: str = "float32"
    rate: int = 0

    def read(self) -> bytes:
        if not 0 < self.rate <= _MAX_RATE:
            raise Reject("undecodable_audio", f"{self.name} has the sampling rate {self.rate}")
        samples = np.frombuffer(FileRange.read(self), self.dtype)
        return as_wav(samples.astype(np.float32)[:, None], self.rate)

    def stored(self, content: bytes) -> dict[str, Any]:
        return {"bytes": content, "path": None}


def _array_at(column: pa.Array, at: int, feature: Any) -> Any:
    values = pc.list_flatten(column.storage[at : at + 1], recursive=True)
    return values.to_numpy(zero_copy_only=False).reshape(-1, *feature.shape[1:])


def _valid(array: pa.Array) -> list[bool]:
    return list(array.is_valid().to_pylist())


def _is_file(feature: Any) -> bool:
    """Audio, Image, Video, Pdf and the like."""
    return bool(getattr(feature, "pa_type", None) == _FILE)


def _holds_bytes(feature: Any) -> bool:
    if isinstance(feature, dict):
        return any(map(_holds_bytes, feature.values()))
    if isinstance(feature, List | LargeList):
        return _holds_bytes(feature.feature)
    return _is_file(feature) or (isinstance(feature, Value) and feature.dtype in ("binary", "large_binary"))


def _digest(*parts: Any) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
