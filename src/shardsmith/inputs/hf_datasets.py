"""Has stock `datasets` prepare a dataset on the Hub or in a folder, as Arrow files in its cache."""

import copy
import glob
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from functools import cache, cached_property, partialmethod
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import datasets
from datasets.utils.py_utils import temporary_assignment
from huggingface_hub import constants

from ..errors import ShardsmithError, UsageError
from ..locations import is_remote
from ..own_output import is_own_output
from ..plugin import scripts
from ..record import Media
from .audio_lists import named_as
from .hf_rows import read_rows

_HUB = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(.+))?")
_IN_ZIP = re.compile(r"zip://(.+?)::(.+)")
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
        return bool(self._repo) or not is_remote(self._source)

    @property
    def is_saved(self) -> bool:
        """Whether `save_to_disk` wrote it."""
        folder = self._source
        return not is_remote(folder) and (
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
        return named_as(role, list(self.features))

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
        with self._explaining(), _without_codecs():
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
        if script := scripts.locate(str(folder)):
            raise ShardsmithError(
                f"{self.name} is loaded by the script {script.name}, which hf_dataset never runs. Move the "
                "script away, or pass it as --builder if it is a Shardsmith builder that you trust."
            )
        with self._explaining(), _without_own_output():
            return datasets.load_dataset_builder(
                str(folder), self._config, data_files=files, cache_dir=str(self._root)
            )

    @contextmanager
    def _explaining(self, *, may_be_a_path: bool = False) -> Iterator[None]:
        try:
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
                near = get_close_matches(self.name, _paths_like(self.name), n=1, cutoff=0.8)
                remedy = "Check the path or the name. A private dataset needs `hf auth login`."
                raise ShardsmithError(
                    f"{self.name} does not exist here, and the Hub does not give it: {problem}. "
                    + (f"Did you mean {near[0]}?" if near else remedy)
                ) from None
            raise ShardsmithError(
                f"{self.name} does not open with load_dataset: {problem}. "
                "Mend that, or pass another --builder."
            ) from None


def _paths_like(name: str) -> list[str]:
    """The local paths that `owner/name` would be with another first folder."""
    return glob.glob(f"*/{glob.escape(name.partition('/')[2])}")


def _without_own_output() -> Any:
    """`datasets` would prefer the shards in an OUT within the folder, since their names say a split."""
    stock = datasets.data_files.resolve_pattern

    def resolve(pattern: str, *args: Any, **kwargs: Any) -> list[str]:
        if files := [path for path in stock(pattern, *args, **kwargs) if not is_own_output(path)]:
            return files
        raise FileNotFoundError(f"Unable to find '{pattern}'")

    return temporary_assignment(datasets.data_files, "resolve_pattern", resolve)


@contextmanager
def _without_codecs() -> Iterator[None]:
    """`datasets` imports torchcodec even to note a file's path, and a path into a zip is of no use later."""
    with ExitStack() as stack:
        open_zip = cache(lambda path: stack.enter_context(ZipFile(path)))

        def encode(feature: Any, stock: Callable[[Any, Any], Any], value: Any) -> Any:
            if isinstance(value, str):
                inside = _IN_ZIP.fullmatch(value)
                content = inside and open_zip(inside[2]).read(inside[1].lstrip("/"))
                return {"bytes": content, "path": inside[1] if inside else value}
            if isinstance(value, dict) and value.keys() <= {"bytes", "path"}:
                return {"bytes": value.get("bytes"), "path": value.get("path")}
            return stock(feature, value)

        for kind in (datasets.Audio, datasets.Image, datasets.Video):
            replacement = partialmethod(encode, kind.encode_example)
            stack.enter_context(temporary_assignment(kind, "encode_example", replacement))
        yield


def _digest(*parts: Any) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
