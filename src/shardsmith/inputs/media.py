"""Finds the file that an annotation names, though it was written on another machine."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..locations import location
from ..record import Media
from .inline import from_bare_base64, from_data_url
from .remote import from_url

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_LONGEST_PATH = 4096
_FILE_URL = re.compile(r"file:(//(localhost(?=/))?)?(/(?=[A-Za-z]:))?", re.IGNORECASE)


def media_folder(value: Any) -> Path:
    if not (folder := location(value)).is_dir():
        raise ValueError("there is no such folder")
    return folder


class MediaFinder:
    def __init__(self, source: Path, roots: Sequence[Path]) -> None:
        self._corpus = os.path.join(str(source if source.is_dir() else source.parent), "")
        self._roots = tuple(roots)

    def find(self, reference: str, folders: Sequence[Path]) -> Media:
        return from_data_url(reference) or from_url(reference) or self._find_file(reference, folders)

    def _find_file(self, reference: str, folders: Sequence[Path]) -> Media:
        if len(reference) > _LONGEST_PATH:
            return from_bare_base64(reference) or Media(reference[:100], f"{reference[:100]}...")
        first_tried = None
        for path, relative in _candidates(reference, (*self._roots, *folders) or (location(self._corpus),)):
            name = path.removeprefix(self._corpus) if path.startswith(self._corpus) else relative
            media = Media.at(path, name)
            if media.found:
                return media
            first_tried = first_tried or media
        assert first_tried is not None
        return from_bare_base64(reference) or first_tried


def _candidates(reference: str, folders: Sequence[Path]) -> Iterator[tuple[str, str]]:
    """Paths to try, likeliest first, each with a name for it that is not absolute."""
    for spelling in _spellings(reference):
        if not _ABSOLUTE.match(spelling):
            for folder in folders:
                yield os.path.join(str(folder), spelling), spelling
            continue
        parts = spelling.split("/")
        yield spelling, parts[-1]
        # The corpus has moved since its paths were written: look for ever shorter tails.
        for start in range(1, len(parts)):
            for folder in folders:
                yield os.path.join(str(folder), *parts[start:]), "/".join(parts[start:])


def _spellings(reference: str) -> Iterator[str]:
    url = _FILE_URL.match(reference)
    path = reference[url.end() :] if url else reference
    yield path
    # People put file:// before a path as it is, and programs escape the path first.
    slashed = (unquote(path) if url else path).replace("\\", "/").strip()
    others = [slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)]
    yield from (spelling for spelling in dict.fromkeys(others) if spelling != path)
