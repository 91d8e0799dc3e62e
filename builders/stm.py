"""TED-LIUM, releases 1 to 3, or any STM transcripts with their recordings."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import ClassVar

from datasets import Audio, Features, Value

from shardsmith import Builder, Filtered, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import Landmark, Parts, Splits, find_clip, group_by_split, guess, list_folder, read_stm
from shardsmith.media import segment

TRANSCRIPTS = Landmark(r"(?i).+\.stm", 3, start=r"^\s*(\S+[ \t]+){3}[\d.]+[ \t]+[\d.]+")
AUDIO_FOLDERS = ("sph", "wav", "audio", "")
FILES_IN_A_PART = 16


class Stm(Builder):
    default_processor = "whisper"
    layout_needs: ClassVar = {"recordings": r"\.sph$", "STM transcripts": r"\.stm$"}

    keep_tags = Option(False, "Keep tags such as <COMMA> and <sil> in the text, as written.")

    @classmethod
    def detect(cls, source: Path) -> int:
        # Less than a table, which may be the user's own choice of these rows.
        return 45 if TRANSCRIPTS.is_in(source) else 0

    def columns(self) -> Features:
        return Features({"audio": Audio(), "text": Value("string"), "language": Value("string")})

    def splits(self) -> list[str]:
        return list(self._splits.usual)

    def other_splits(self) -> list[str]:
        return list(self._splits.others)

    def records(self, split: str) -> Iterator[Record | Reject | Filtered]:
        paths = [path for place in self._splits.places(split) for path in transcripts_at(place)]
        return Parts.batched(paths, FILES_IN_A_PART).pipe(self._records_in)

    def _records_in(self, paths: Iterable[Path]) -> Iterator[Record | Reject | Filtered]:
        for path in paths:
            yield from self._segments(path)

    def _segments(self, path: Path) -> Iterator[Record | Reject | Filtered]:
        folders = [home / name for home in (path.parent, path.parent.parent) for name in AUDIO_FOLDERS]
        recording = cache(lambda name: find_clip(self.find_media, f"{name}.sph", *folders))
        language = "en" if re.search(r"ted[-_ ]?lium", str(path), re.IGNORECASE) else None
        for line in read_stm(path, self.label(path), self.encoding):
            if isinstance(line, Reject):
                yield line
                continue
            name, side, start, end = line.recording, line.side, line.start, line.end
            key = "_".join([name, *([side] if line.is_one_of_sides else []), re.sub(r"\W", "_", start)])
            stretch = partial(segment, recording(name), start, end=end, channel=line.channel)
            try:
                text = line.text(self.keep_tags)
                fields = {"audio": stretch(), "text": text, "language": language}
            except (Reject, Filtered) as dropped:
                named = dropped.at(key, line.source)
                with suppress(Reject):
                    named = named.during(stretch()) if line.may_hold_speech else named
                yield named
                continue
            cells = {"recording_id": name, "channel": side, "start": start, "end": end, "label": line.label}
            yield Record(key, fields, line.source, line.speaker, cells)

    @cached_property
    def _splits(self) -> Splits:
        if not (paths := [self.source] if self.source.is_file() else TRANSCRIPTS.find(self.source)):
            raise ShardsmithError(f"{self.source} holds no *.stm file. Name TED-LIUM's folder.")
        if not self.keep_tags:
            guess("Tags such as <sil>, {NOISE} and (2) are left out of the text. --keep-tags keeps them.")
        if self.source.is_file():
            return group_by_split(paths, self.source)
        # In a folder called stm, a file's name is a talk's and says nothing of splits.
        places = list(dict.fromkeys(path.parent if path.parent.name == "stm" else path for path in paths))
        data = places[0].parent
        if data.name == "data" and data.parent.is_relative_to(self.source):
            places = self._release_3(data) or places
        return group_by_split(places, self.source)

    def _release_3(self, data: Path) -> list[Path]:
        """Its legacy/train only links to data/, and a copy may have lost the links."""
        folders = [data.parent / "legacy" / split / "stm" for split in ("dev", "test")]
        if not (held_out := [folder for folder in folders if folder.is_dir()]):
            return []
        guess("The splits are those of legacy/. Name speaker-adaptation/ as SOURCE for the others.")
        return [data / "stm", *held_out]


def transcripts_at(place: Path) -> list[Path]:
    if place.is_file():
        return [place]
    return [place / name for name, _ in list_folder(place) if name.lower().endswith(".stm")]
