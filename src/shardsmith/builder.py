"""The base class of builders.

`datasets` swaps `open`, `os` and `Path` in this module, as in every builder's, so files are read elsewhere.
"""

import abc
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from datasets import Features

from .corpus.finder import MediaFinder, media_folder
from .corpus.folders import label
from .corpus.json_rows import JsonRow, read_json, read_json_rows
from .corpus.parts import Parts
from .corpus.tables import Table
from .corpus.text import encoding_name, read_lines
from .errors import Filtered, Reject
from .limits import Limits
from .options import Option
from .plugin.adapter import LoadableBuilder
from .record import Media, Record
from .released import ReleasedMethods


class Builder(LoadableBuilder, ReleasedMethods):
    """Lists a corpus as records, without opening its media. `shardsmith.corpus` has the tools for that."""

    default_processor: ClassVar[str] = "none"
    default_shuffle: ClassVar[int | None] = None
    processor_defaults: ClassVar[Mapping[str, Any]] = {}
    """Defaults that suit this corpus, for those of our processors that have such options."""
    takes_hub_names: ClassVar[bool] = False
    """Whether `owner/name`, if it is no local path, becomes the source `hf://datasets/owner/name`."""
    reads_tars: ClassVar[bool] = False
    """Whether a tar that `detect` accepts is its SOURCE as it is. Any other archive comes as a folder."""
    needs_local_files: ClassVar[bool] = False
    """Whether an archive must be unpacked for it. For a user's script, it always is."""
    layout_needs: ClassVar[Mapping[str, str | None]] = {}
    """What its corpus holds, for the message when no builder fits: words, with a pattern of the paths that
    show it, or with None where only the content does."""

    media_root: Option[tuple[Path, ...]] = Option(
        (),
        "A folder or archive with the media. Repeatable.",
        parse=media_folder,
        multiple=True,
        metavar="DIR",
    )
    encoding: Option[str | None] = Option(
        None, "Encoding of the corpus's text files, if not Unicode.", parse=encoding_name, metavar="NAME"
    )
    allow_remote = Option(False, "Download the media that rows name by an http(s) address.")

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
        """Every row of `split`, in an order that is the same on each call.

        If it returns `corpus.Parts`, the workers list them.
        """

    def read_table(
        self, path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None
    ) -> Table:
        """A CSV or TSV file whose header names the `required` columns, however it was saved."""
        return Table(path, self.label(path), required, aliases, self.encoding)

    def read_lines(self, path: Path) -> Iterator[tuple[int, str]]:
        """The numbered lines of a text file, whatever its encoding and line ends."""
        return read_lines(path, self.label(path), self.encoding)

    def read_json(self, path: Path) -> Any:
        """The value in a small JSON file, whatever its encoding. `str` gives a number as it was written."""
        return read_json(path, self.label(path), self.encoding)

    def read_json_rows(self, path: Path, row_fields: Collection[str] = ()) -> Parts[JsonRow | Reject]:
        """The objects of a JSON array or of JSON Lines, streamed. Each has `fields` and a `source`.

        `row_fields` are lower-case names of which a row has one. With them, rows inside `{"data": [...]}`
        are found, and a broken row of an array is rejected alone.
        """
        return read_json_rows(path, self.label(path), self.encoding, row_fields)

    def find_media(self, reference: str, *folders: Path) -> Media:
        """The file that `reference` names, looked for in `--media-root` and then in `folders`.

        It may be a path, a file:// or http(s) address, or base64. A file that is nowhere is returned too, and
        so is an address: reading it rejects the row, unless the workers download it, with `--allow-remote`.
        """
        return self._media_finder.find(reference, folders)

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
