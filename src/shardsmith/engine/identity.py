"""Hashes what a row was made from, so that the report can find duplicates and leaks between splits."""

import json
import pickle
from functools import lru_cache
from io import SEEK_END, BytesIO
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from ..errors import Reject
from ..media_reads import Reads
from ..record import Media, Record

# These name a row, so they differ between its copies.
_NAMES = frozenset({"id", "idx", "imgname"})
_PIECES, _PIECE_BYTES = 16, 16 << 10


class Identity(NamedTuple):
    """The hash columns of `row_statistics`, in their order."""

    content: int
    media: int
    speaker: int
    files: list[int]
    recordings: list[int]


class Identifier:
    def __init__(self) -> None:
        self._to_json = json.JSONEncoder(default=self._note, check_circular=False).encode
        self._reads = Reads()
        self._files: list[int] = []
        self._recordings: list[int] = []

    def identify(self, record: Record, reads: Reads) -> Identity:
        """`reads` holds what the processor read of the record's media."""
        self._reads, self._files, self._recordings = reads, [], []
        fields = record.fields
        if isinstance(fields.get("audio"), Media) and "text" in fields:
            # Votes, age and accent say nothing that a model learns from the clip.
            values = {name: part for name, part in fields.items() if name == "text" or _may_hold_media(part)}
        else:
            values = {name: part for name, part in fields.items() if name not in _NAMES} or dict(fields)
        content = _of_text(self._to_json(values))
        files = self._files
        media = _of_text(repr(files)) if files else 0
        speaker = _of_text(str(record.speaker)) if record.speaker else 0
        return Identity(content, media, speaker, files, self._recordings)

    def _note(self, value: Any) -> int:
        """What stands for a value that JSON cannot hold."""
        if isinstance(value, Media):
            self._files.append(self._of_media(value))
        elif isinstance(value, bytes):
            self._files.append(xxh3_64_intdigest(value))
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return xxh3_64_intdigest(value.tobytes(), _of_text(f"{value.dtype}{value.shape}"))
        else:
            return xxh3_64_intdigest(pickle.dumps(value, 5))
        return self._files[-1]

    def _of_media(self, media: Any) -> int:
        if (recording := getattr(media, "recording", None)) is not None:
            content = self._reads.get(recording)
            whole = _of_recording(recording) if content is None else _of_pieces(BytesIO(content))
            self._recordings.append(whole)
            return _of_text(f"{whole} {media.start} {media.end} {media.channel}")
        if (content := self._reads.get(media)) is not None:
            return xxh3_64_intdigest(content)
        # A video is decoded straight from its file, and is too large to read twice.
        return _of_local_file(media) or _of_name(media)


def _may_hold_media(value: Any) -> bool:
    return isinstance(value, Media | bytes | list | dict)


def _of_text(text: str) -> int:
    return xxh3_64_intdigest(text.encode(errors="surrogatepass"))


def _of_name(media: Media) -> int:
    """For a file that the processor had no use for."""
    return _of_text(f"{media.name} {media.size}")


@lru_cache(4096)
def _of_recording(recording: Media) -> int:
    try:
        return _of_local_file(recording) or _of_pieces(BytesIO(recording.read()))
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
