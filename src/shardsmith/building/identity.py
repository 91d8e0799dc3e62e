"""Hashes what a row was made from, so that the report can find duplicates and leaks between splits."""

import pickle
from functools import lru_cache
from io import SEEK_END, BytesIO
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from ..dataset.statistics import speaker_hash, text_hash
from ..errors import Reject
from ..media.segments import open_whole
from ..record import Media, Record, content_read

# These name a row, so they differ between its copies.
_NAMES = frozenset({"id", "idx", "imgname"})
# And so do these, where the row has the file itself.
_FILE_NAMES = frozenset({"image_id", "source_key", "path", "file", "file_name", "filename", "url"})
# A value of any other type holds no media.
_WITH_MEDIA = (Media, bytes, list, dict)
_PIECES, _PIECE_BYTES = 16, 16 << 10

Identity = tuple[int, int, int, list[int], list[int]]
"""A row's values for the statistics' `HASH_FIELDS`."""


class Identifier(pickle.Pickler):
    """Hashes a record's pickle, which is several times quicker to make than its JSON."""

    def __init__(self) -> None:
        self._digest = xxh3_64()
        super().__init__(SimpleNamespace(write=self._digest.update), protocol=4)
        # With a memo, the bytes would depend on which equal values are one object.
        self.fast = True
        self._files: list[int] = []
        self._recordings: list[int] = []

    def identify(self, record: Record) -> Identity:
        fields = record.fields
        files = [xxh3_64_intdigest(part) for part in fields.values() if isinstance(part, bytes) and part]
        self._files, self._recordings = files, []
        if isinstance(fields.get("audio"), Media) and "text" in fields:
            # Votes, age and accent say nothing that a model learns from the clip.
            values = [one for name, one in fields.items() if name == "text" or isinstance(one, _WITH_MEDIA)]
        else:
            has_file = not _FILE_NAMES.isdisjoint(fields) and any(
                isinstance(one, Media) for one in fields.values()
            )
            names = _NAMES | _FILE_NAMES if has_file else _NAMES
            values = [item for item in fields.items() if item[0] not in names or isinstance(item[1], Media)]
            values = values or list(fields.items())
        self._digest.reset()
        self.dump(values)
        speaker = speaker_hash(record.speaker) if record.speaker else 0
        if not files:
            return self._digest.intdigest(), 0, speaker, files, files
        media = text_hash(repr(files))
        # A conversation may show one image twice, and is still one row.
        files, recordings = list(dict.fromkeys(files)), list(dict.fromkeys(self._recordings))
        return self._digest.intdigest(), media, speaker, files, recordings

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Media):
            self._files.append(self.of_media(value))
            return int, (self._files[-1],)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return tuple, ([value.dtype.str, value.shape, xxh3_64_intdigest(value.tobytes())],)
        return NotImplemented

    def of_media(self, media: Any) -> int:
        if (recording := getattr(media, "recording", None)) is not None:
            content = content_read(recording)
            whole = _of_recording(recording) if content is None else _of_pieces(BytesIO(content))
            self._recordings.append(whole)
            return text_hash(f"{whole} {media.start} {media.end} {media.channel}")
        if (content := content_read(media)) is not None:
            return xxh3_64_intdigest(content)
        # A video is decoded straight from its file, and is too large to read twice.
        return _of_local_file(media) or _of_name(media)


def of_piece(whole: Identity, suffix: str) -> Identity:
    """The rows that a record expands to are no copies of each other, but are cut from the same files."""
    content, media, speaker, files, recordings = whole
    content, media, *cuts = (one and text_hash(f"{one} {suffix}") for one in (content, media, *files))
    return content, media, speaker, cuts, recordings or files


def _of_name(media: Media) -> int:
    """For a file that the processor had no use for."""
    return text_hash(f"{media.name} {media.size}")


@lru_cache(4096)
def _of_recording(recording: Media) -> int:
    try:
        with open_whole(recording) as file:
            return _of_pieces(file)
    except Reject:
        return _of_name(recording)


def _of_local_file(media: Media) -> int | None:
    if (path := media.local_path) is None:
        return None
    with open(path, "rb") as file:
        return _of_pieces(file)


def _of_pieces(file: BinaryIO) -> int:
    """Of the size, and of pieces from the start to the end. A small file is hashed whole."""
    size = file.seek(0, SEEK_END)
    if size <= _PIECES * _PIECE_BYTES:
        file.seek(0)
        return xxh3_64_intdigest(file.read())
    digest = xxh3_64(seed=size)
    for piece in range(_PIECES):
        file.seek((size - _PIECE_BYTES) * piece // (_PIECES - 1))
        digest.update(file.read(_PIECE_BYTES))
    return digest.intdigest()
