"""What rows are compared by: hashes of their media files, of their class labels, and of all the rest."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from datasets import Audio, ClassLabel, Features, Image

from ...errors import Reject
from ...record import Media, Record
from ..identity import Identifier
from ..spool import value_hash
from .measures import CONTENT, PICTURE, SOUND, Measurer, media_in
from .neighbours import LIKENESS

ROW = np.dtype([("rest", "<u8"), ("labels", "<u8")])
"""`rest` is 0 for a row that is not compared."""
FILE = np.dtype([("row", "<u4"), ("content", "<u8"), ("has_likeness", "?")])
_LABELS = ("cls", "language")
_NO_LIKENESS = "00" * LIKENESS["bits"].itemsize, [0.0] * 3
_LIKENESS_OF = {Image: PICTURE, Audio: SOUND}


class Contents(NamedTuple):
    rows: np.ndarray
    files: np.ndarray
    """In the order of their rows."""
    likenesses: np.ndarray
    """One for each file, or none at all."""


class ContentsWriter(Identifier):
    """The rest of a row is what the report compares too, with blanks for its files."""

    def __init__(self, columns: Features, measurer: Measurer, length: int, is_near: bool) -> None:
        """Only `columns` count."""
        super().__init__()
        self._columns, self._measurer, self._is_near = columns, measurer, is_near
        self._labels = [
            name for name, kind in columns.items() if isinstance(kind, ClassLabel) or name in _LABELS
        ]
        # There the text is only the class's name.
        self._labels += ["noun_id", "text"] if "noun_id" in columns else []
        self._rows, self._blanks = np.zeros(length, ROW), set[int]()
        self._all_files: list[tuple[int, int, bool]] = []
        self._likenesses: list[tuple[np.ndarray, list[float]]] = []

    def add(self, at: int, fields: Mapping[str, Any]) -> None:
        fields = {name: value for name, value in fields.items() if name in self._columns}
        media = list(media_in(fields, self._columns))
        self._blanks = {id(one) for one, _ in media}
        labels = [fields.pop(name, None) for name in self._labels if media]
        try:
            measures = [self._measure(one, feature) for one, feature in media]
            rest, *_ = self.identify(Record("", fields))
        except Reject:
            # The steps say what is wrong with it.
            return
        if not media and fields.get("messages"):
            # Its turns leak as a file does, whatever else the row says.
            measures = [[value_hash(fields["messages"])]]
        self._rows[at] = rest or 1, value_hash(labels)
        for content, *likeness in measures:
            self._all_files.append((at, content, bool(likeness)))
            if self._is_near:
                bits, levels = likeness or _NO_LIKENESS
                self._likenesses.append((np.frombuffer(bytes.fromhex(bits), "<u8"), levels))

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
