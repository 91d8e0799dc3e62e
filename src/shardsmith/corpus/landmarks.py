"""Finds a well-known corpus by the name of a file or folder that it always has."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from ..errors import ShardsmithError
from .folders import Folder, levels
from .lists import LIST_NAME
from .speech import USUAL_SUFFIXES
from .text import open_text

# `detect` runs on every source, so it looks at no more than this: of a folder, of a level, of a file.
_PEEKED_NAMES, _PEEKED_FOLDERS, _PEEKED_FILES, _PEEKED_TEXT = 1000, 12, 8, 1 << 14
_AUDIO_CELL = re.compile(rf'\w({"|".join(map(re.escape, USUAL_SUFFIXES))})["\t|;,]', re.IGNORECASE)


class Landmark:
    """A file or folder with a name that `pattern` matches whole, in SOURCE or up to `depth` levels below it.

    `fits` looks closer at one. `start` is a pattern that the start of its text must hold.
    """

    def __init__(
        self, pattern: str, depth: int, *, start: str = "", fits: Callable[[Path], object] = bool
    ) -> None:
        self._pattern, self._depth, self._start, self._fits = pattern, depth, start, fits

    def is_in(self, source: Path) -> bool:
        """For `detect`. A list of audio files that is nearer is the user's own choice of rows, and wins."""
        if source.is_file():
            return bool(self.find(source))
        nearer: list[Folder] = []
        level = [Folder(source, _PEEKED_NAMES)]
        for _ in range(self._depth + 1):
            if any(map(self._is_it, islice(self._named(level), _PEEKED_FILES))):
                lists = (folder.path / name for folder in nearer for name in folder.files_named(LIST_NAME))
                return not any(_AUDIO_CELL.search(start_of(path)) for path in islice(lists, _PEEKED_FILES))
            nearer += level
            # Not `subfolders`, which follows the links of each of a thousand.
            inner = (folder.path / name for folder in level for name in sorted(folder._names.folders))
            level = [Folder(path, _PEEKED_NAMES) for path in islice(inner, _PEEKED_FOLDERS)]
        return False

    def find(self, source: Path) -> list[Path]:
        """Those on the nearest level that has any, or the file that `source` is."""
        if source.is_file():
            return [source] if re.fullmatch(self._pattern, source.name) and self._is_it(source) else []
        for level in levels(source, self._depth):
            # One that is damaged is still listed, so that its rows are not lost in silence.
            if any(map(self._is_it, found := list(self._named(level)))):
                return found
        return []

    def _named(self, level: list[Folder]) -> Iterator[Path]:
        matches = re.compile(self._pattern).fullmatch
        return (one.path / name for one in level for name in sorted(filter(matches, chain(*one._names))))

    def _is_it(self, path: Path) -> bool:
        return bool((not self._start or re.search(self._start, start_of(path), re.M)) and self._fits(path))


def start_of(path: Path) -> str:
    """For `detect`: the start of a text file, or nothing if it is none. It does not count as read."""
    with suppress(OSError, ShardsmithError), open_text(path, path.name) as text:
        return text.read(_PEEKED_TEXT)
    return ""
