"""Finds the file that an annotation names, though it was written on another machine."""

import base64
import binascii
import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from posixpath import join
from typing import Any
from urllib.parse import unquote

from ..errors import Reject
from ..record import Media
from ..storage.files import slashed
from ..storage.paths import location
from .archives import is_archive
from .remote import RemoteMedia

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_LONGEST_PATH = 4096
# A relative path that has no other spelling.
_PLAIN = re.compile(rf"[\w.][\w./-]{{,{_LONGEST_PATH - 1}}}", re.ASCII)
_FILE_URL = re.compile(r"file:(//(localhost(?=/))?)?(/(?=[A-Za-z]:))?", re.IGNORECASE)
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
# How JPEG, PNG, GIF and RIFF (WebP, WAV) files start.
_BARE = re.compile(r"(?:/9j/|iVBORw0KGgo|R0lGOD|UklGR)[A-Za-z0-9+/_\r\n=-]{60,}\Z")
_NAME = "the base64 data"


def media_folder(value: Any) -> Path:
    if not ((folder := location(value)).is_dir() or is_archive(folder)):
        raise ValueError("there is no such folder or archive")
    return folder


class MediaFinder:
    """What is behind `Builder.find_media`. `roots` are looked in before any other folder."""

    def __init__(self, source: Path, roots: Sequence[Path] = ()) -> None:
        self._corpus = _prefix(str(source if source.is_dir() else source.parent))
        self._roots = tuple(roots)

    def find(self, reference: str, folders: Sequence[Path] = ()) -> Media:
        if remote := RemoteMedia.named_by(reference):
            return remote
        folders = (*self._roots, *folders) or (location(self._corpus),)
        if _PLAIN.fullmatch(reference):
            media = self._first_found([(_prefix(str(folder)) + reference, reference) for folder in folders])
        elif prefix := _DATA_URL.match(reference):
            return _decode(unquote(reference[prefix.end() :]))
        elif len(reference) > _LONGEST_PATH:
            media = Media(reference[:100], f"{reference[:100]}...")
        else:
            media = self._first_found(_candidates(reference, folders))
        return _decode(reference) if not media.found and _BARE.match(reference) else media

    def find_folder(self, reference: str, folders: Sequence[Path] = ()) -> tuple[Path, str] | None:
        """The folder that `reference` names, by the rules of `find`, and what messages call it."""
        if not (reference := reference.rstrip("/\\")) or len(reference) > _LONGEST_PATH:
            return None
        for path, relative in _candidates(reference, (*self._roots, *folders) or (location(self._corpus),)):
            with suppress(OSError, ValueError):
                if (folder := location(path)).is_dir():
                    return folder, self._name(path, relative)
        return None

    def _first_found(self, candidates: Iterable[tuple[str, str]]) -> Media:
        """If there is none, the likeliest path stands for it, and is rejected when it is read."""
        missing = []
        for path, relative in candidates:
            if (media := Media.at(path, self._name(path, relative))).found:
                return media
            missing.append(media)
        return missing[0]

    def _name(self, path: str, relative: str) -> str:
        return path.removeprefix(self._corpus) if path.startswith(self._corpus) else relative


@lru_cache(256)
def _prefix(folder: str) -> str:
    return join(slashed(folder), "")


def _candidates(reference: str, folders: Sequence[Path]) -> Iterator[tuple[str, str]]:
    """Paths to try, likeliest first, each with a name for it that is not absolute."""
    for spelling in _spellings(reference):
        if not _ABSOLUTE.match(spelling):
            for folder in folders:
                yield _prefix(str(folder)) + spelling, spelling
            continue
        parts = spelling.split("/")
        yield spelling, parts[-1]
        # The corpus has moved since its paths were written: look for ever shorter tails.
        for start in range(1, len(parts)):
            for folder in folders:
                yield join(slashed(folder), *parts[start:]), "/".join(parts[start:])


def _spellings(reference: str) -> Iterator[str]:
    url = _FILE_URL.match(reference)
    path = reference[url.end() :] if url else reference
    yield slashed(path)
    # People put file:// before a path as it is, and programs escape the path first.
    plain = (unquote(path) if url else path).replace("\\", "/").strip()
    others = [plain, unicodedata.normalize("NFC", plain), unicodedata.normalize("NFD", plain)]
    yield from (spelling for spelling in dict.fromkeys(others) if spelling != path)


@dataclass(frozen=True, slots=True)
class InlineMedia(Media):
    """Media that a row holds itself. `path` is empty."""

    content: bytes | None = field(default=None, repr=False)
    """None if the text is not base64."""

    def read(self) -> bytes:
        if self.content is None:
            raise Reject("unreadable_media", f"{self.name} is cut, or is not base64")
        if not self.content:
            raise Reject("empty_media", f"{self.name} is empty")
        return self.content

    def stored(self, content: bytes) -> dict[str, Any]:
        return {"bytes": content, "path": None}


def _decode(text: str) -> InlineMedia:
    # Encoders differ in line breaks, padding, and the last two letters of the alphabet.
    letters = text.encode(errors="replace").translate(None, b" \t\r\n").rstrip(b"=")
    try:
        content = base64.b64decode(letters + b"=" * (-len(letters) % 4), altchars=b"-_", validate=True)
    except binascii.Error:
        return InlineMedia("", _NAME, 0, (0, 0))
    # The stamp is what tells a shard that its media changed.
    digest = hashlib.sha256(content).digest()
    stamp = int.from_bytes(digest[:8]), int.from_bytes(digest[8:16])
    return InlineMedia("", _NAME, len(content), stamp, content)
