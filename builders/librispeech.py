"""LibriSpeech, whole or in part: each *.trans.txt, with the audio beside it."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import ClassVar

from datasets import Audio, Features, Value

from shardsmith import Builder, Record, Reject, ShardsmithError
from shardsmith.corpus import Folder, Parts, Splits, find_clip, group_by_split, walk

TRANSCRIPT = ".trans.txt"
# From the folder above LibriSpeech, through a subset and a speaker, to a chapter, and one more.
MAX_DEPTH = 5
PEEKED_FOLDERS, PEEKED_NAMES = 40, 1000
# A chapter has about fifty lines.
TRANSCRIPTS_IN_A_PART = 32


class LibriSpeech(Builder):
    default_processor = "whisper"
    layout_needs: ClassVar = {"a *.trans.txt": r"\.trans\.txt$", "clips beside it": r"\d+-\d+-\d{4}\.\w+$"}

    @classmethod
    def detect(cls, source: Path) -> int:
        if source.is_file():
            return 75 if source.name.endswith(TRANSCRIPT) else 0
        folders = islice(walk(source, MAX_DEPTH, PEEKED_NAMES), PEEKED_FOLDERS)
        # Less than a Kaldi directory, whose audio it may be.
        return 75 if transcripts_in(folders) else 0

    def columns(self) -> Features:
        return Features({"audio": Audio(), "text": Value("string"), "language": Value("string")})

    def splits(self) -> list[str]:
        return list(self._splits.usual)

    def other_splits(self) -> list[str]:
        return list(self._splits.others)

    def records(self, split: str) -> Iterator[Record | Reject]:
        return Parts.batched(self._splits.places(split), TRANSCRIPTS_IN_A_PART).pipe(self._records_in)

    def _records_in(self, paths: Iterable[Path]) -> Iterator[Record | Reject]:
        for path in paths:
            name, folder = self.label(path), path.parent
            for number, line in self.read_lines(path):
                if words := line.split(maxsplit=1):
                    key, text = words[0], "".join(words[1:]).strip()
                    clip = find_clip(self.find_media, f"{key}.flac", folder)
                    fields = {"audio": clip, "text": text, "language": "en"}
                    speaker = key.partition("-")[0] if "-" in key else ""
                    yield Record(key, fields, f"{name} line {number}", speaker)

    @cached_property
    def _splits(self) -> Splits:
        paths = [self.source] if self.source.is_file() else transcripts_in(walk(self.source))
        if not paths:
            raise ShardsmithError(f"{self.source} holds no *{TRANSCRIPT} file. Name LibriSpeech's folder.")
        return group_by_split(paths, self.source)


def transcripts_in(folders: Iterable[Folder]) -> list[Path]:
    return [folder.path / name for folder in folders for name in folder.files if name.endswith(TRANSCRIPT)]
