"""The `datasets` side of a builder. It swaps `open`, `os` and `Path` here, so files are `Load`'s job."""

import inspect
import re
import shutil
from collections.abc import Iterator
from typing import Any, ClassVar, Self, cast

import datasets
import pyarrow as pa
from datasets.builder import Key

from ..building.job import Lister
from ..building.recipes import with_recipe
from ..errors import UsageError
from .load import Load, Part

_STOCK_KEYWORDS = set(inspect.signature(datasets.DatasetBuilder).parameters) - {"config_id", "config_kwargs"}


class LoadableBuilder(datasets.ArrowBasedBuilder):
    config_option: ClassVar[str | None] = None
    """The option that `load_dataset`'s config name sets."""

    def __init__(self, **keywords: Any) -> None:
        self._keywords = dict(keywords)
        self._preparation: tuple[tuple[Any, ...], dict[str, Any]] = (), {}
        config_name = keywords.pop("config_name", None) or "default"
        source = _source(keywords.pop("data_dir", None), keywords.pop("data_files", None))
        keywords.pop("trust_remote_code", None)
        stock = {name: keywords.pop(name) for name in _STOCK_KEYWORDS & keywords.keys()}
        # A copy, because `datasets` adds its own to what it is given.
        keywords["storage_options"] = dict(stock.get("storage_options") or {})
        if self.config_option and config_name != "default":
            if keywords.get(self.config_option) not in (None, config_name):
                raise UsageError(f"The config name and {self.config_option} differ. Pass only one.")
            keywords[self.config_option] = config_name
        name = stock.get("dataset_name") or type(self).__name__
        self._load = Load(name, cast(Lister, self), source, with_recipe(keywords, source, type(self)))
        # The stock id is made of the arguments, and so misses any edit to the corpus.
        config_id = f"{config_name}-{self._load.fingerprint(stock.get('features'))}"
        super().__init__(config_name=config_name, config_id=config_id, **stock)
        # Beside the cache, which a stream does not have and `datasets` deletes on an error.
        self._rejects_folder = f"{self.cache_dir}.rejects"

    @classmethod
    def without_cache(cls) -> Self:
        """An instance for `shardsmith build`, which has no use for the folders and locks of `datasets`."""
        return cls.__new__(cls)

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(features=self._load.features)

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        is_stream = isinstance(dl_manager, datasets.StreamingDownloadManager)
        # `datasets` shares out a list among `num_proc` jobs, or among a DataLoader's workers.
        return [
            datasets.SplitGenerator(split, gen_kwargs={"parts": parts, "is_stream": is_stream})
            for split, parts in self._load.parts().items()
        ]

    def _generate_tables(self, parts: list[Part], is_stream: bool) -> Iterator[tuple[Key, pa.Table]]:
        for number, table in enumerate(self._load.tables(parts, self._rejects_folder, is_stream)):
            yield Key(0, number), table

    def _download_and_prepare(self, *args: Any, **kwargs: Any) -> None:
        shutil.rmtree(self._rejects_folder, ignore_errors=True)
        super()._download_and_prepare(*args, **kwargs)
        for split in [name for name, split in self.info.splits.items() if not split.num_examples]:
            del self.info.splits[split]
        self._load.check_outcome(self._rejects_folder, self._output_dir, self.info.splits)
        shutil.rmtree(self._rejects_folder, ignore_errors=True)

    def download_and_prepare(self, *args: Any, **kwargs: Any) -> None:
        self._preparation = args, kwargs
        if self._load.has_new_downloads(self.cache_dir):
            self.info.splits = None
            kwargs = {**kwargs, "download_mode": datasets.DownloadMode.REUSE_CACHE_IF_EXISTS}
        super().download_and_prepare(*args, **kwargs)
        self._load.warn_of_rejects(self._output_dir)
        self._load.save_processor(self.cache_dir)

    def as_dataset(self, split: Any = None, **kwargs: Any) -> Any:
        if builder := self._with_other_splits(split):
            builder.download_and_prepare(*self._preparation[0], **self._preparation[1])
            return builder.as_dataset(split, **kwargs)
        return super().as_dataset(split, **kwargs)

    def as_streaming_dataset(self, split: Any = None, **kwargs: Any) -> Any:
        if builder := self._with_other_splits(split):
            return builder.as_streaming_dataset(split, **kwargs)
        self._load.save_processor(self.cache_dir)
        return super().as_streaming_dataset(split, **kwargs)

    def _with_other_splits(self, split: Any) -> Self | None:
        """`load_dataset` tells which splits are wanted only after the default ones are built."""
        builder = cast(Lister, self)
        others = set(builder.other_splits()) - set(builder.splits())
        words = set(re.findall(r"\w+", str(split)))
        if "splits" in self._keywords or not words & others:
            return None
        return type(self)(**self._keywords, splits=sorted(words & {*others, *builder.splits()}))


def _source(data_dir: Any, data_files: Any) -> Any:
    files = data_files if isinstance(data_files, list | tuple) else [data_files]
    if data_files is not None and (data_dir or len(files) != 1 or isinstance(data_files, dict)):
        raise UsageError(
            "Name the corpus once: its folder as data_dir, or one annotation file as data_files."
        )
    if not (source := data_dir or files[0]):
        raise UsageError("Pass data_dir with the corpus's folder or annotation file.")
    return source
