"""The base class of builders.

`datasets` swaps `open`, `os` and `Path` in this module, as in every builder's, so files are read elsewhere.
"""

from __future__ import annotations

import abc
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from datasets import Features

from .errors import Filtered, Reject
from .inputs.archives import list_tar
from .inputs.audio_lists import AudioLists
from .inputs.class_tree import ClassTree
from .inputs.folders import entries, peek
from .inputs.json_files import find_json, has_json
from .inputs.json_rows import JsonRow, read_json, read_json_members, read_json_rows
from .inputs.json_values import json_text
from .inputs.media import MediaFinder, media_folder
from .inputs.remote import download_media
from .inputs.segments import cut
from .inputs.split_names import Splits, group_by_split
from .inputs.table import Table
from .inputs.text import encoding_name, label, read_lines
from .limits import Limits
from .options import Option
from .plugin.adapter import LoadableBuilder
from .record import Media, Record

if TYPE_CHECKING:
    from pathlib import Path

    from .inputs.captions import Captions
    from .inputs.hf_datasets import StockDataset
    from .inputs.people import PeopleFiles


class Builder(LoadableBuilder):
    """Lists a corpus as records, without opening its media."""

    default_processor: ClassVar[str] = "none"
    default_shuffle: ClassVar[int | None] = None
    takes_hub_names: ClassVar[bool] = False
    """Whether `owner/name`, if it is no local path, becomes the source `hf://datasets/owner/name`."""

    media_root: Option[tuple[Path, ...]] = Option(
        (), "A folder to look for media in. Repeatable.", parse=media_folder, multiple=True, metavar="DIR"
    )
    encoding: Option[str | None] = Option(
        None, "Encoding of the corpus's text files, if not Unicode.", parse=encoding_name, metavar="NAME"
    )

    source: Path
    """The folder or annotation file that the user named, as an absolute path."""
    limits = Limits()
    """The user's `--max-record-bytes` and the like."""

    @classmethod
    def detect(cls, source: Path) -> int:
        """How specifically `source` fits this builder: 0 for not at all, up to 100 for a named corpus."""
        return 0

    def choose_processor(self) -> str:
        """The processor if the user names none, for a builder that goes by what the corpus holds."""
        return self.default_processor

    @abc.abstractmethod
    def columns(self) -> Features:
        """The fields of every record. A field that holds `Media` is declared as `Audio()` or `Image()`."""

    def splits(self) -> Sequence[str]:
        """The splits that are built by default."""
        return ["train"]

    def other_splits(self) -> Sequence[str]:
        """The splits that are built only when asked for."""
        return []

    @abc.abstractmethod
    def records(self, split: str) -> Iterator[Record | Reject | Filtered]:
        """Every row of `split`, in an order that is the same on each call."""

    def read_table(
        self, path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None
    ) -> Table:
        """A CSV or TSV file whose header names the `required` columns, however it was saved."""
        return Table(path, self.label(path), required, aliases or {}, self.encoding)

    def read_lines(self, path: Path) -> Iterator[tuple[int, str]]:
        """The numbered lines of a text file, whatever its encoding and line ends."""
        return read_lines(path, self.label(path), self.encoding)

    def read_json(self, path: Path) -> Any:
        """The value in a small JSON file, whatever its encoding. `str` gives a number as it was written."""
        return read_json(path, self.label(path), self.encoding)

    def read_json_rows(self, path: Path, row_fields: Collection[str] = ()) -> Iterator[JsonRow | Reject]:
        """The objects of a JSON array or of JSON Lines, streamed. Each has `fields` and a `source`.

        `row_fields` are lower-case names of which a row has one. With them, rows inside `{"data": [...]}`
        are found, and a broken row of an array is rejected alone.
        """
        return read_json_rows(path, self.label(path), self.encoding, row_fields)

    def read_json_members(self, path: Path) -> Iterator[tuple[str, Any]]:
        """The names and values in a file that is one JSON object, streamed."""
        return read_json_members(path, self.label(path), self.encoding)

    @staticmethod
    def json_text(value: Any) -> str:
        """A value that was read from JSON as JSON again, with its numbers as they were written."""
        return json_text(value)

    @staticmethod
    def has_json(source: Path, pattern: str) -> bool:
        """For `detect`: whether a quick look shows a file that `find_json` would find."""
        return has_json(source, pattern)

    def find_json(self, pattern: str) -> list[Path]:
        """The source if it is a file; else its JSON files in whose start the regular expression occurs.

        Subfolders are looked in only if the folder itself has none. Files that are passed over are named.
        """
        if self.source.is_file():
            return [self.source]
        found, others = find_json(self.source, pattern)
        if others:
            names = ", ".join(map(self.label, others[:5])) + (" and others" if others[5:] else "")
            logging.getLogger("shardsmith").warning("Left out as another kind of JSON file: %s.", names)
        return found

    def list_tar(self, tar: Path | Media) -> Iterator[tuple[str, Media]]:
        """Each file in a tar, with its path there. Nothing is unpacked, and `tar` may be one of them."""
        return list_tar(tar if isinstance(tar, Media) else Media.at(str(tar), self.label(tar)))

    @staticmethod
    def tar_suffixes(source: Path) -> set[str]:
        """For `detect`: the suffixes of the first members of the first WebDataset tar in `source`."""
        from .inputs.tar_files import first_suffixes

        return first_suffixes(source)

    def find_tars(self) -> dict[str, list[Path]]:
        """The tars in the source, by the split that their folder or name says."""
        from .inputs.tar_files import tars_by_split

        return tars_by_split(self.source)

    def tar_samples(self, tars: Sequence[Path]) -> Iterator[Record | Reject]:
        """The WebDataset samples in `tars`, which may be compressed. Their fields are `Media` by suffix."""
        from .inputs.tar_index import indexed_records

        return indexed_records(tars, self.label)

    @staticmethod
    def load_member(media: Media) -> Any:
        """A tar member as text, a number, JSON, arrays or plain pickled data, by its name. Raises Reject."""
        from .inputs.tar_values import load_member

        return load_member(media)

    @staticmethod
    def read_people(source: Path) -> PeopleFiles:
        """HSMR's or 4D-Humans's tars, or an evaluation `.npz` file. It reads on demand."""
        from .inputs.people import PeopleFiles

        return PeopleFiles(source)

    @staticmethod
    def read_class_tree(source: Path, encoding: str | None = None) -> ClassTree:
        """Images in a folder or tar for each class: their splits, classes and names. It reads on demand."""
        return ClassTree(source, encoding)

    @staticmethod
    def read_audio_lists(source: Path) -> AudioLists:
        """Tables and manifests of audio files, whatever their columns are called. It reads on demand."""
        return AudioLists(source)

    @staticmethod
    def read_hf_dataset(source: Path, config: str | None = None, revision: str | None = None) -> StockDataset:
        """What stock `load_dataset` opens, as rows with `Media` for their files. It reads on demand."""
        from .inputs.hf_datasets import StockDataset

        return StockDataset(source, config, revision)

    def group_by_split(self, places: Iterable[Path]) -> Splits:
        """Files or folders in the source, by the split that their names say: `usual` ones and `others`."""
        return group_by_split(places, self.source)

    @staticmethod
    def segment(
        recording: Media, start: Any, *, end: Any = None, duration: Any = None, channel: int | None = None
    ) -> Media:
        """A stretch of a recording, which reads as a WAV file. Times are seconds, as numbers or as text.

        With neither `end` nor `duration` it goes on to the recording's end. A bad time raises `Reject`.
        """
        return cut(recording, start, end, duration, channel)

    def read_captions(self, path: Path, tokenizer: str | None = None) -> Captions:
        """A JSON file of id to timed captions, with `columns()` and `add_to(records, split)`."""
        from .inputs.captions import Captions

        return Captions(path, self.encoding, tokenizer)

    @staticmethod
    def list_folder(folder: Path, most: int | None = None) -> Sequence[tuple[str, bool]]:
        """The sorted names in a folder, without clutter, and whether each is a folder; or `most` of them."""
        return entries(folder) if most is None else peek(folder, most)

    def find_media(self, reference: str, *folders: Path) -> Media:
        """The file that `reference` names, looked for in `--media-root` and then in `folders`.

        It may be a path, a file:// or http(s) address, or base64. A file that is nowhere is returned too, and
        so is an address: reading it rejects the row, unless the row goes through `download_media`.
        """
        return self._media_finder.find(reference, folders)

    def download_media(self, rows: Iterable[Record | Reject]) -> Iterator[Record | Reject]:
        """`rows` with their http(s) media downloaded, several at a time. Call it only if the user agreed."""
        return download_media(rows)

    def label(self, path: Path) -> str:
        """What messages call `path`, such as `hi/train.tsv`."""
        return label(path, self.source)

    @cached_property
    def _media_finder(self) -> MediaFinder:
        return MediaFinder(self.source, self.media_root)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # DatasetBuilder.__init__ sets these, which would overwrite the user's value.
        taken = {"config", "hash", "info", "name", "source", "token", "repo_id", "base_path"}
        for name in taken & vars(cls).keys():
            if isinstance(vars(cls)[name], Option):
                raise TypeError(f"{cls.__name__} cannot have an option called {name!r}. Rename it.")
