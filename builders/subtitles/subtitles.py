"""Audio or video files, each with its SRT, WebVTT, STM, Whisper's JSON or plain text."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path
from typing import ClassVar

from datasets import Audio, Features, Value

from shardsmith import Builder, Filtered, Media, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import Parts, group_by_split, guess, listed_languages, peeking, split_called, split_of

from .choosing import choose, wanted_language
from .detection import is_named, score
from .names import FORMATS, RECORDINGS, SUBTITLES, Transcript, extension, stem
from .pairing import Loose, Recording, pair, places_around, places_in
from .rows import Row, rows_of
from .transcripts import Content, Reader, is_transcript

# Whole names only: a folder of recordings may be called Dev Talks.
SPLIT_FOLDER = re.compile(r"(?i)([a-z]+)([-_ ](set|data|clean|other|\d+))*")
UNSPLIT = "other"
# A transcript with times holds about as many rows as so many clips.
ROWS_IN_A_PART, ROWS_OF_SUBTITLES = 512, 64

Entry = Recording | Loose


class Subtitles(Builder):
    default_processor = "whisper"
    processor_defaults: ClassVar = {"timestamps": 0.5, "previous_text": 0.5, "max_gap": 30.0}
    layout_needs: ClassVar = {
        "subtitles": r"\.(srt|vtt)$",
        "recordings of the same names (--media-root names their folder)": None,
    }

    subtitle_language: Option[tuple[str, ...]] = Option(
        (),
        "Read the transcripts in this language. Repeatable, the preferred one first.",
        parse=wanted_language,
        multiple=True,
        metavar="CODE",
    )
    subtitle_format: Option[str | None] = Option(
        None, "Read only these files. [default: the first that a recording has]", choices=FORMATS
    )
    untranscribed = Option(False, "Also list each recording that has no transcript, whole and with no text.")
    keep_tags = Option(False, "Keep speakers' names, sound descriptions and songs in the text, as written.")

    @classmethod
    def detect(cls, source: Path) -> int:
        return score(source)

    def columns(self) -> Features:
        # Where there is a choice, it is made while the rows are listed.
        for one in () if self.subtitle_language else self._paired[0]:
            if len(one.transcripts) == 1 and (language := one.transcripts[0].language):
                listed_languages().add(language)
        return Features({"audio": Audio(), "text": Value("string"), "language": Value("string")})

    def splits(self) -> list[str]:
        return list(self._splits[0])

    def other_splits(self) -> list[str]:
        return list(self._splits[1])

    def records(self, split: str) -> Iterator[Row]:
        entries = (self._splits[0] | self._splits[1])[split]
        return Parts(partial(self._rows_in, batch) for batch in batches(entries))

    def _rows_in(self, entries: Sequence[Entry]) -> Iterator[Row]:
        for entry in entries:
            if isinstance(entry, Recording):
                yield from self._rows_of(entry)
            else:
                detail = "no recording has its name. If they lie elsewhere, pass --media-root"
                key = "/".join([*entry.place.shelf, stem(entry.name)])
                yield Reject(
                    "missing_media", detail, key=key, source=self.label(entry.place.path / entry.name)
                )

    def _rows_of(self, recording: Recording) -> Iterator[Row]:
        key, path = recording.key, recording.path
        media = Media.at(str(path), "/".join([*recording.place.parts, recording.name]))
        if not (transcripts := list(filter(is_transcript, recording.transcripts))):
            if self.untranscribed:
                yield Record(key, {"audio": media, "text": None, "language": None}, self.label(path))
            return
        try:
            chosen = choose(media.name, transcripts, self.subtitle_language, self._stated_language)
        except Filtered as dropped:
            yield dropped.at(key, self.label(path))
            return
        try:
            cues, language = self._read(chosen, stem(recording.name))
        except Reject as reject:
            yield reject.at(key, self.label(chosen.path))
            return
        if chosen.format != "txt" and not self.keep_tags:
            guess("Speakers' names and sound descriptions are left out of the text. --keep-tags keeps them.")
        yield from rows_of(media, key, cues, chosen.language or language)

    def _read(self, transcript: Transcript, recording: str = "") -> Content:
        """A file that cannot be read costs only its recording."""
        name = self.label(path := transcript.path)
        try:
            content = Reader(path, name, self.encoding, self.keep_tags).read(transcript.format, recording)
        except (FileNotFoundError, PermissionError) as error:
            raise Reject("unreadable_transcript", f"{name} cannot be read: {error.strerror}") from None
        except ShardsmithError as error:
            if isinstance(error, OSError):
                raise
            raise Reject("unreadable_transcript", str(error).rstrip(".")) from None
        if not content.cues:
            raise Reject("unreadable_transcript", f"{name} holds no cue")
        return content

    def _stated_language(self, transcript: Transcript) -> str | None:
        with peeking(), suppress(Reject):
            return self._read(transcript).language if transcript.format in ("vtt", "json") else None
        return None

    @cached_property
    def _paired(self) -> tuple[list[Recording], list[Loose]]:
        """The recordings that give rows, and the subtitles that lack theirs."""
        source, is_file = self.source, self.source.is_file()
        places = list(places_around(source) if is_file else places_in(source))
        known = {place.path for place in places}
        for place in chain.from_iterable(map(places_in, self.media_root)):
            if place.path not in known:
                place.files = [name for name in place.files if extension(name) in RECORDINGS]
                places.append(place)
        for place in places:
            place.files = [name for name in place.files if self._is_wanted(place.path, name)]
        recordings, loose = pair(places)
        if is_file:
            recordings, loose = [one for one in recordings if is_named(source, one)], []
        if not (recordings := [one for one in recordings if one.transcripts or self.untranscribed]):
            raise ShardsmithError(
                f"{source} gives no recording with a transcript of the same name, such as talk.mp3 with "
                f"talk.{self.subtitle_format or 'srt'}. If the recordings lie elsewhere, "
                "pass --media-root. --untranscribed lists recordings that have no transcript."
            )
        return recordings, [file for file in loose if extension(file.name) in SUBTITLES]

    def _is_wanted(self, folder: Path, name: str) -> bool:
        """A file that is the SOURCE is read in place of any other of its kind."""
        kinds = FORMATS if (kind := extension(name)) in FORMATS else RECORDINGS
        if self._named_kind in kinds:
            return folder / name == self.source
        return kind in RECORDINGS or kind in ([self.subtitle_format] if self.subtitle_format else FORMATS)

    @cached_property
    def _named_kind(self) -> str:
        return extension(self.source.name) if self.source.is_file() else ""

    @cached_property
    def _splits(self) -> tuple[dict[str, list[Entry]], dict[str, list[Entry]]]:
        """The usual ones, and those that are built only when asked for."""
        top = self.source.parent if self.source.is_file() else self.source
        by_folder: dict[Path | None, list[Entry]] = {}
        folder_of = cache(partial(split_folder, top))
        for entry in chain[Entry](*self._paired):
            own = entry.transcripts[0].folder if isinstance(entry, Recording) and entry.transcripts else None
            by_folder.setdefault(folder_of(entry.place.path) or (own and folder_of(own)), []).append(entry)
        unnamed = by_folder.pop(None, [])
        if not by_folder:
            by_folder, unnamed = {top: unnamed}, []
        usual, others = (
            {
                split: [entry for folder in folders for entry in by_folder[folder]]
                for split, folders in its.items()
            }
            for its in group_by_split(filter(None, by_folder), self.source)
        )
        if unnamed and any(split.startswith("train") for split in usual):
            guess(f"Recordings outside the splits' folders are built only with --split {UNSPLIT}.")
            others[UNSPLIT] = unnamed
        elif unnamed:
            usual = {"train": unnamed, **usual}
        return usual, others


def split_folder(top: Path, folder: Path) -> Path | None:
    """The first on the way from `top` that is called as a split is."""
    parts = folder.parts[len(top.parts) :] if folder.is_relative_to(top) else ()
    for depth, part in enumerate(parts, 1):
        if (found := SPLIT_FOLDER.fullmatch(part)) and (
            split_of(found[1]) or split_called(found[1]) == "eval"
        ):
            return top.joinpath(*parts[:depth])
    return None


def batches(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    start, rows = 0, 0
    for stop, entry in enumerate(entries, 1):
        has_times = isinstance(entry, Recording) and any(one.format != "txt" for one in entry.transcripts)
        rows += ROWS_OF_SUBTITLES if has_times else 1
        if rows >= ROWS_IN_A_PART or stop == len(entries):
            yield entries[start:stop]
            start, rows = stop, 0
