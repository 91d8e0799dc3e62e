"""LibriSpeech, whole or in part: each *.trans.txt, with the audio beside it."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from datasets import Audio, Features, Value

from shardsmith import Builder, Media, Record, Reject, ShardsmithError

TRANSCRIPT = ".trans.txt"
SUFFIXES = (".flac", ".wav", ".mp3", ".opus", ".ogg", ".m4a")
# From the folder above LibriSpeech, through a subset and a speaker, to a chapter, and one more.
DEEPEST = 5
FOLDERS_AT_A_GLANCE = 40
NAMES_AT_A_GLANCE = 1000


class LibriSpeech(Builder):
    default_processor = "whisper"

    @classmethod
    def detect(cls, source: Path) -> int:
        if source.is_file():
            return 75 if source.name.endswith(TRANSCRIPT) else 0
        # Less than a Kaldi directory, whose audio it may be.
        return 75 if any(islice(cls._transcripts(source, glance=True), FOLDERS_AT_A_GLANCE)) else 0

    def columns(self) -> Features:
        return Features({"audio": Audio(), "text": Value("string"), "language": Value("string")})

    def splits(self) -> list[str]:
        return list(self._splits.usual)

    def other_splits(self) -> list[str]:
        return list(self._splits.others)

    def records(self, split: str) -> Iterator[Record | Reject]:
        for path in self._splits.places(split):
            name = self.label(path)
            for number, line in self.read_lines(path):
                if words := line.strip("\x1a\0").split(maxsplit=1):
                    key, text = words[0], "".join(words[1:]).strip()
                    fields = {"audio": self._clip(key, path.parent), "text": text, "language": "en"}
                    speaker = key.partition("-")[0] if "-" in key else ""
                    yield Record(key, fields, f"{name} line {number}", speaker)

    def _clip(self, key: str, folder: Path) -> Media:
        clips = (self.find_media(key + suffix, folder) for suffix in SUFFIXES)
        return next((clip for clip in clips if clip.found), None) or self.find_media(
            key + SUFFIXES[0], folder
        )

    @cached_property
    def _splits(self) -> Any:
        if self.source.is_file():
            return self.group_by_split([self.source])
        if not (paths := [path for found in self._transcripts(self.source) for path in found]):
            raise ShardsmithError(f"{self.source} holds no *{TRANSCRIPT} file. Name LibriSpeech's folder.")
        return self.group_by_split(paths)

    @classmethod
    def _transcripts(
        cls, folder: Path, above: tuple[Any, ...] = (), *, glance: bool = False
    ) -> Iterator[list[Path]]:
        """Each folder's transcripts. Links are followed, but not in a circle."""
        if (real := folder.resolve()) in above or (glance and len(above) > DEEPEST):
            return
        found = cls.list_folder(folder, NAMES_AT_A_GLANCE if glance else None)
        yield [folder / name for name, is_folder in found if name.endswith(TRANSCRIPT) and not is_folder]
        for name in (name for name, is_folder in found if is_folder):
            yield from cls._transcripts(folder / name, (*above, real), glance=glance)
