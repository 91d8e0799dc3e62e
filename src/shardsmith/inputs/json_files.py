"""Finds the JSON files of a corpus among its other files."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import ShardsmithError
from .folders import peek
from .text import open_text

_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.gz)?\Z", re.IGNORECASE)
_DEEPEST = 2
# A folder with more is one of media or classes, and would be slow to look through.
_MOST_SUBFOLDERS = 100
_PIECE = 1 << 16
_OVERLAP = 256
# Enough to get past a picture that is written out in the first row.
_HEAD = 1 << 24
# Every build asks every builder whether it fits, so a folder of many or large files gets only a glance.
_FILES_AT_A_GLANCE = 200
_FILES_READ_FAR_AT_A_GLANCE = 4


def has_json(source: Path, pattern: str) -> bool:
    """Whether `find_json` would find something, as far as a quick look can tell."""
    for files in _candidates(source):
        for number, path in enumerate(files[:_FILES_AT_A_GLANCE]):
            with suppress(OSError, ShardsmithError):
                if _head_matches(path, pattern, _HEAD if number < _FILES_READ_FAR_AT_A_GLANCE else _PIECE):
                    return True
    return False


def find_json(source: Path, pattern: str) -> tuple[list[Path], list[Path]]:
    """The JSON files nearest to `source` in whose start `pattern` occurs, and the others beside them."""
    for files in _candidates(source):
        fits = {path: _head_matches(path, pattern, _HEAD) for path in files}
        if any(fits.values()):
            return [path for path in files if fits[path]], [path for path in files if not fits[path]]
    return [], []


def _head_matches(path: Path, pattern: str, length: int) -> bool:
    # Searched and not parsed, so that a file with broken JSON or in another encoding is not passed over.
    text = ""
    with open_text(path, path.name, None) as file:
        while length > 0 and (piece := file.read(_PIECE)):
            text, length = text[-_OVERLAP:] + piece, length - len(piece)
            if re.search(pattern, text):
                return True
    return False


def _candidates(source: Path) -> Iterator[list[Path]]:
    """A file whatever its name; or a folder's JSON files, then those one folder down, and so on."""
    if source.is_file():
        yield [source]
        return
    folders = [source]
    for _ in range(_DEEPEST + 1):
        files: list[Path] = []
        inner: list[Path] = []
        for folder in folders:
            found = peek(folder, sys.maxsize)
            files += [folder / name for name, is_folder in found if _JSON_NAME.search(name) and not is_folder]
            subfolders = [folder / name for name, is_folder in found if is_folder]
            inner += subfolders if len(subfolders) <= _MOST_SUBFOLDERS else []
        yield sorted(files, key=lambda path: _natural(path.relative_to(source).as_posix()))
        folders = inner


def _natural(name: str) -> tuple[list[str | int], str]:
    """So that part-2 comes before part-10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if number % 2 else part for number, part in enumerate(parts)], name
