"""What rows are compared by: hashes of their media files, of their class labels, and of all the rest."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from datasets import Audio, ClassLabel, Features, Image
from xxhash import xxh3_64_intdigest

from ...errors import Reject
from ...record import Media, Record
from ..identity import Identifier
from .measures import CONTENT, PICTURE, SOUND, Measurer, media_in
from .neighbours import LIKENESS

ROW = np.dtype([("rest", "<u8"), ("labels", "<u8")])
"""`rest` is 0 for a row that is not compared."""
FILE = np.dtype([("row", "<u4"), ("content", "<u8"), ("has_likeness", "?")])
_LIKENESS_OF = {Image: PICTURE, Audio: SOUND}


class Contents(NamedTuple):
    rows: np.ndarray
    files: np.ndarray
    """In the order of their rows."""
    likenesses: np.ndarray
    """Of the files that have one."""


class ContentsWriter(Identifier):
    """The rest of a row is what the report compares too, with blanks for its files."""

    def __init__(self, columns: Features, measurer: Measurer, length: int, is_near: bool) -> None:
        super().__init__()
        self._columns, self._measurer, self._is_near = columns, measurer, is_near
        self._labels = [
            name for name, kind in columns.items() if isinstance(kind, ClassLabel) or name == "cls"
        ]
        # There the text is only the class's name.
        self._labels += ["noun_id", "text"] if "noun_id" in columns else []
        self._rows, self._blanks = np.zeros(length, ROW), set[int]()
        self._all_files: list[tuple[int, int, bool]] = []
        self._likenesses: list[tuple[np.ndarray, list[float]]] = []

    def add(self, at: int, fields: Mapping[str, Any]) -> None:
        media = list(media_in(fields, self._columns))
        self._blanks = {id(one) for one, _ in media}
        labels = self._labels if media else ()
        try:
            measures = [self._measure(one, feature) for one, feature in media]
            rest, *_ = self.identify(
                Record("", {name: fields[name] for name in fields if name not in labels})
            )
        except Reject:
            # The steps say what is wrong with it.
            return
        self._rows[at] = rest or 1, xxh3_64_intdigest(ascii([fields.get(name) for name in labels]).encode())
        for content, *likeness in measures:
            self._all_files.append((at, content, bool(likeness)))
            if likeness:
                self._likenesses.append((np.frombuffer(bytes.fromhex(likeness[0]), "<u8"), likeness[1]))

    def contents(self) -> Contents:
        return Contents(self._rows, np.array(self._all_files, FILE), np.array(self._likenesses, LIKENESS))

    def of_media(self, media: Any) -> int:
        return 0 if id(media) in self._blanks else int(self._measurer.of(media, CONTENT))

    def _measure(self, media: Media, feature: Any) -> list[Any]:
        if self._is_near and (likeness := _LIKENESS_OF.get(type(feature))):
            # A file that does not decode can still have exact copies.
            with suppress(Reject):
                return list(self._measurer.of(media, likeness))
        return [self._measurer.of(media, CONTENT)]
