"""Which files the listed records use. The workers note it for their runs of rows, and the parent adds up."""

import os
import posixpath
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..dataset.statistics import text_hash
from ..media.segments import likely_seconds
from ..record import Media, Record
from ..storage.files import slashed
from ..storage.paths import is_url

_SAMPLES, _SAMPLES_OF_A_RUN, _ROWS_COMPARED = 128, 16, 1000
# It is guessed from the size, which can be ten times too much.
_LONG_SECONDS = 300


@dataclass
class Spread:
    """Up to `most` records, at even steps through all that are offered."""

    most: int
    records: list[Record] = field(default_factory=list)
    _offered: int = 0
    _step: int = 1

    def offer(self, record: Record) -> None:
        if self._offered % self._step == 0:
            fields = {name: value for name, value in record.fields.items() if type(value) in (str, Media)}
            self.records.append(Record(record.key, fields, record.source))
            if len(self.records) > self.most:
                self.records, self._step = self.records[::2], 2 * self._step
        self._offered += 1


@dataclass
class Usage:
    hashes: "array[int]" = field(default_factory=lambda: array("Q"))
    """Of the files, each by its real folder and its name."""
    folders: dict[str, str] = field(default_factory=dict)
    """The real folders that hold them, each with the path of one."""
    samples: Spread = field(default_factory=lambda: Spread(_SAMPLES))
    """Of the records that have media, with just their texts and whole files."""
    shared_recording: str = ""
    """A recording that rows with different texts take from its start, or to its end."""
    long_recording: str = ""
    """A long one that a row takes so."""
    endless_recording: str = ""
    """One that a row takes from a later start to its end."""
    whole_video: str = ""
    has_ends: bool = False

    def add(self, other: "Usage") -> None:
        self.hashes += other.hashes
        for folder, path in other.folders.items():
            self.folders.setdefault(folder, path)
        for record in other.samples.records:
            self.samples.offer(record)
        self.has_ends |= other.has_ends
        self.whole_video = self.whole_video or other.whole_video
        self.endless_recording = self.endless_recording or other.endless_recording
        self.shared_recording = self.shared_recording or other.shared_recording
        self.long_recording = self.long_recording or other.long_recording


class UsageWatch:
    """Makes the `Usage` of a run of rows."""

    def __init__(self) -> None:
        self.usage = Usage(samples=Spread(_SAMPLES_OF_A_RUN))
        self._seeds: dict[str, int] = {}
        self._texts: dict[tuple[object, ...], object] = {}
        self._rows, self._last = 0, ""

    def note(self, record: Record, media: Iterable[Media]) -> None:
        for one in media:
            # The segments of a recording, like the members of a tar, follow each other.
            if one.stamp and (path := one.path) and path != self._last:
                self.note_file(path)
                self._last = path
        self.usage.samples.offer(record)
        if self._rows < _ROWS_COMPARED:
            self._rows += 1
            fields = record.fields
            self._note_recording(fields.get("audio", fields.get("video")), fields.get("text"))
            if "audio" not in fields and type(video := fields.get("video")) is Media and video.found:
                self.usage.whole_video = self.usage.whole_video or video.name
                # The rows that named it have been joined.
                if isinstance(captions := fields.get("captions"), list) and captions[1:]:
                    self.usage.shared_recording = self.usage.shared_recording or video.name

    def note_file(self, path: str) -> None:
        folder, _, name = (path := slashed(path)).rpartition("/")
        if (seed := self._seeds.get(folder)) is None:
            self.usage.folders.setdefault(real := real_folder(folder), path)
            seed = self._seeds[folder] = text_hash(real)
        self.usage.hashes.append(text_hash(name, seed))
        # A link may lead out of the corpus.
        if os.path.islink(path) and os.path.exists(path):
            self.note_file(os.path.realpath(path))

    def _note_recording(self, clip: Any, text: object) -> None:
        recording = getattr(clip, "recording", clip)
        if type(recording) is not Media or not recording.found:
            return
        is_open_ended = getattr(clip, "end", None) is None
        for side in ["end"] * is_open_ended + ["start"] * (not getattr(clip, "start", 0)):
            place = recording.path, getattr(clip, "channel", None), side
            if place in self._texts and (text is None or text != self._texts[place]):
                self.usage.shared_recording = self.usage.shared_recording or recording.name
            self._texts[place] = text
        self.usage.has_ends |= not is_open_ended
        if is_open_ended and getattr(clip, "start", None):
            self.usage.endless_recording = self.usage.endless_recording or recording.name
        if is_open_ended and likely_seconds(recording) > _LONG_SECONDS:
            self.usage.long_recording = self.usage.long_recording or recording.name


def usage_of(paths: Iterable[str]) -> Usage:
    watch = UsageWatch()
    for path in sorted(paths):
        watch.note_file(path)
    return watch.usage


class FileSet:
    """Millions of files, in 8 bytes each."""

    def __init__(self, *usages: Usage) -> None:
        # The 0 is there so that a search always has something to land on.
        self._parts = [*(usage.hashes for usage in usages), array("Q", [0])]

    def holds(self, folder: str, names: Sequence[str]) -> np.ndarray:
        """For each of the names in a real folder, whether it is one of them."""
        seed, known = text_hash(folder), self._sorted
        hashes = np.fromiter((text_hash(name, seed) for name in names), np.uint64, len(names))
        return np.equal(known.take(known.searchsorted(hashes), mode="clip"), hashes)  # type: ignore[no-any-return]

    @cached_property
    def _sorted(self) -> np.ndarray:
        hashes = np.concatenate([np.frombuffer(part, np.uint64) for part in self._parts])
        hashes.sort()
        return hashes


def real_folder(folder: object) -> str:
    """One spelling for all that lead to it."""
    if not is_url(text := str(folder)):
        return slashed(os.path.realpath(text or "/"))
    protocol, _, path = text.partition("://")
    return f"{protocol}://{posixpath.normpath(path)}"
