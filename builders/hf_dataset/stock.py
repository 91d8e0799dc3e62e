"""Has stock `datasets` prepare a dataset on the Hub or in a folder, as Arrow files in its cache."""

import copy
import glob
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

import datasets
from huggingface_hub import constants

from shardsmith import Media, ShardsmithError, UsageError, stock_datasets
from shardsmith.corpus import columns_for

from .arrow_rows import read_rows

_HUB = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(.+))?")
_WITHIN_REPO = re.compile(r"(?!.*\.\.)\w[^:]*|https?://.*")


class StockDataset:
    def __init__(self, source: Path, config: str | None, revision: str | None) -> None:
        self._source, self._config = source, config
        hub = _HUB.fullmatch(str(source))
        self._repo: str | None = hub[1] if hub else None
        self._revision: str | None = revision or (hub[2] if hub else None)
        self.name = self._repo or source.name

    @property
    def can_open(self) -> bool:
        return bool(self._repo) or "://" not in str(self._source)

    @property
    def is_saved(self) -> bool:
        """Whether `save_to_disk` wrote it."""
        folder = self._source
        return "://" not in str(folder) and (
            (folder / "dataset_dict.json").is_file()
            or all((folder / name).is_file() for name in ("state.json", "dataset_info.json"))
        )

    @property
    def splits(self) -> list[str]:
        return list(map(str, self._builder.config.data_files if self._is_lazy else self._whole))

    @cached_property
    def features(self) -> datasets.Features:
        features = self._builder.info.features if self._is_lazy else next(iter(self._whole.values())).features
        return datasets.Features(features)

    def columns_for(self, role: str) -> list[str]:
        """Those with a usual name for audio, text, id, speaker or language, the likeliest first."""
        return columns_for(role, list(self.features))

    def rows(
        self, split: str, features: datasets.Features, find: Callable[[str], Media]
    ) -> Iterator[dict[str, Any]]:
        """`features` may call a column of paths or bytes `Audio` or `Image`. `find` looks up a path."""
        dataset = self._prepare(split)[split] if self._is_lazy else self._whole[split]
        if dataset.features.arrow_schema.types != self.features.arrow_schema.types:
            raise ShardsmithError(
                f"The splits of {self.name} differ in their columns. Name one split's folder."
            )
        for file in dataset.cache_files:
            path = file["filename"]
            stamp = Media.at(path, path).stamp if self.is_saved else (int(self._state, 16), 0)
            yield from read_rows(path, features, stamp or (0, 0), self._on_hub(find) if self._repo else find)

    def _on_hub(self, find: Callable[[str], Media]) -> Callable[[str], Media]:
        caches = (str(constants.HF_HUB_CACHE), str(self._root))

        def find_download(path: str) -> Media:
            name = os.path.basename(path)
            if any(Path(os.path.normpath(path)).is_relative_to(cache) for cache in caches):
                return Media.at(path, name)
            # A stranger's rows must not get this machine's files into the output.
            return find(path) if _WITHIN_REPO.fullmatch(path) else Media(path, name)

        return find_download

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
            builder.config.data_files = datasets.data_files.DataFilesDict(
                {split: builder.config.data_files[split]}
            )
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

    @property
    def _root(self) -> Path:
        return Path(datasets.config.HF_DATASETS_CACHE, "shardsmith-sources")

    @cached_property
    def _builder(self) -> Any:
        source = self._source
        if not self.can_open:
            raise ShardsmithError(
                f"load_dataset does not open {source}. Name a Hub dataset or a local folder."
            )
        if self._repo:
            with self._explaining(may_be_a_path=True):
                return datasets.load_dataset_builder(
                    f"hf://datasets/{self._repo}", self._config, revision=self._revision
                )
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
            return datasets.load_dataset_builder(
                str(folder), self._config, data_files=files, cache_dir=str(self._root)
            )

    @contextmanager
    def _explaining(self, *, may_be_a_path: bool = False) -> Iterator[None]:
        try:
            with stock_datasets():
                yield
        except MemoryError:
            raise
        except Exception as error:  # each of its loaders raises its own library's errors
            cause = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else None
            problem = str(cause or error).partition("Example of usage")[0].strip()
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


def _digest(*parts: Any) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
