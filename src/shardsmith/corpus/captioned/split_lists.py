"""Files such as train.txt and val.txt, which divide a corpus by naming its files."""

import re
from functools import cached_property
from pathlib import Path

from ..folders import Folder, label, nearest_files
from ..landmarks import start_of
from ..splits import SPLITS, split_of_folder, splits_in
from ..text import filled_lines
from ..trace import guess
from .items import UNASSIGNED, stem_of
from .search import PEEKED_NAMES, MediaSearch

_NAME = re.compile(r"(?i)\A(?:flickr\w*\.)?([a-z]+?)_?(?:images|list|files|ids|split)?\.(?:txt|list)\Z")
_LINES_TRIED = 16


class SplitLists:
    def __init__(self, search: MediaSearch, encoding: str | None = None) -> None:
        self._search, self._encoding = search, encoding
        self._file = re.compile(rf"(?i).+?({'|'.join(map(re.escape, search.suffixes))})\b|[^\s\",;|]*")

    @cached_property
    def paths(self) -> dict[Path, str]:
        """The nearest that name files which are here, each with its split."""
        search = self._search
        levels = nearest_files(search.home, lambda folder: folder.files_named(_NAME), PEEKED_NAMES)
        if search.source.is_file():
            levels = iter([[search.home / name for name in Folder(search.home, None).files_named(_NAME)]])
        for level in levels if search.seen_suffixes else ():
            named = {path: split for path in level if (split := split_of_folder(_NAME.sub(r"\1", path.name)))}
            if found := [path for path in named if self._first_files(path)]:
                return {path: named[path] for path in sorted(found, key=lambda one: SPLITS.index(named[one]))}
        return {}

    @property
    def divide_classes(self) -> bool:
        """Whether they hold out files of class folders, which no folder of a split does."""
        return any(
            "/" in name and split not in splits_in(f"{self._search.home.name}/{file}")
            for path, split in (self.paths.items() if self._search.class_folders else ())
            for name, file in (self._first_files(path) if split != "train" else ())
        )

    def split_of(self, path: str) -> str:
        splits = self._splits
        rest = UNASSIGNED if "train" in self.paths.values() else "train"
        return splits.get(_key(path)) or splits.get(stem_of(path), rest)

    def read(self) -> None:
        """Before the workers do, so that it is done once and said aloud."""
        _ = self._splits

    @cached_property
    def _splits(self) -> dict[str, str]:
        """A file that two lists name is held out."""
        splits: dict[str, str] = {}
        for path, split in self.paths.items():
            guess(f"{(name := label(path, self._search.source))} names the files of split {split}.")
            splits |= {
                _key(self._named_by(line)): split for _, line in filled_lines(path, name, self._encoding)
            }
        return splits

    def _first_files(self, path: Path) -> list[tuple[str, str]]:
        """What the list calls each, and where it is."""
        rows = [
            [name] for line in start_of(path).split("\n")[:_LINES_TRIED] if (name := self._named_by(line))
        ]
        folders = self._search.folders_of(rows, path, ("",))
        found = (self._search.find(names, folders) for names in rows if folders)
        return [(name, file.name) for name, file in filter(None, found)]

    def _named_by(self, line: str) -> str:
        found = self._file.match(line.strip(' "\ufeff')[:1000])
        return found[0].replace("\\", "/") if found else ""


def _key(path: str) -> str:
    """A file's folder and name: lists differ in how much more of its path they give."""
    return "/".join([*(one for one in path.split("/")[-2:-1] if one != "."), stem_of(path)])
