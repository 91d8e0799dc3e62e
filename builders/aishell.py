"""AISHELL-1: one transcript, with each speaker's clips in wav/, packed or not."""

import re
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

from datasets import Audio, Features, Value

from shardsmith import Builder, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import (
    SPLITS,
    Landmark,
    Parts,
    filled_lines,
    find_clip,
    guess,
    list_folder,
    open_archive,
    split_of,
    walk,
)

TRANSCRIPT = Landmark(r"aishell_transcript.*\.txt", 3)
# Its name is also in the ids, as in BAC009S0002W0122.
SPEAKER = re.compile(r"S\d{4}")
PACKED = re.compile(rf"({SPEAKER.pattern})\.(tar|tar\.gz|tgz)")


class Aishell(Builder):
    default_processor = "whisper"
    layout_needs: ClassVar = {
        "an aishell_transcript_v0.8.txt": "aishell_transcript",
        "speakers in wav/": r"wav/.*S\d{4}",
    }

    keep_spaces = Option(False, "Keep the spaces that the transcript has between words.")

    @classmethod
    def detect(cls, source: Path) -> int:
        # Less than a table, which may be the user's own choice of these rows.
        return 45 if TRANSCRIPT.is_in(source) else 0

    def columns(self) -> Features:
        return Features({"audio": Audio(), "text": Value("string"), "language": Value("string")})

    def splits(self) -> list[str]:
        found = {self._place_of(speaker)[0] for speaker in self._lines}
        return [split for split in SPLITS if split in found] or ["train"]

    def records(self, split: str) -> Iterator[Record | Reject]:
        speakers = [speaker for speaker in self._lines if self._place_of(speaker)[0] == split]
        return Parts(partial(self._said_by, speaker) for speaker in speakers)

    def _said_by(self, speaker: str) -> Iterator[Record | Reject]:
        name, folder = self.label(self._transcript), self._place_of(speaker)[1]
        for number, line in self._lines[speaker]:
            key, *words = line.split()
            text, source = (" " if self.keep_spaces else "").join(words), f"{name} line {number}"
            if speaker:
                clip = find_clip(self.find_media, f"{key}.wav", folder)
                yield Record(key, {"audio": clip, "text": text, "language": "zh"}, source, speaker)
            else:
                yield Reject("malformed_row", "the id names no speaker, such as S0002", source=source)

    def _place_of(self, speaker: str) -> tuple[str, Path]:
        """The split and the folder. Only the folder tells the split, so a missing one counts as train."""
        return self._speakers.get(speaker) or ("train", self._wav / "train" / speaker)

    @cached_property
    def _transcript(self) -> Path:
        if len(paths := [self.source] if self.source.is_file() else TRANSCRIPT.find(self.source)) != 1:
            raise ShardsmithError(f"{self.source} does not hold one aishell_transcript*.txt. Name that file.")
        return paths[0]

    @cached_property
    def _wav(self) -> Path:
        home = self._transcript.parent
        folders = [*self.media_root, home.parent / "wav", home / "wav"]
        return next((folder for folder in folders if folder.is_dir()), home)

    @cached_property
    def _lines(self) -> dict[str, list[tuple[int, str]]]:
        """By speaker."""
        if not self.keep_spaces:
            guess("The spaces between words are left out of the text. --keep-spaces keeps them.")
        lines: dict[str, list[tuple[int, str]]] = {}
        for number, line in filled_lines(self._transcript, self.label(self._transcript), self.encoding):
            speaker = found[0] if (found := SPEAKER.search(line.split()[0])) else ""
            lines.setdefault(speaker, []).append((number, line))
        return lines

    @cached_property
    def _speakers(self) -> dict[str, tuple[str, Path]]:
        speakers = speakers_in(self._wav)
        # People unpack the tars where they lie, and keep them.
        for name, _ in list_folder(self._wav):
            if (packed := PACKED.fullmatch(name)) and packed[1] not in speakers:
                speakers = speakers_in(open_archive(self._wav / name)) | speakers
        return speakers


def speakers_in(folder: Path) -> dict[str, tuple[str, Path]]:
    """The split and the folder of each, as in train/S0002."""
    paths = (found.path for found in walk(folder, 3) if found.above and SPEAKER.fullmatch(found.path.name))
    return {path.name: (split_of(path.parent.name) or "train", path) for path in paths}
