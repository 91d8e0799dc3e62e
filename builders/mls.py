"""Multilingual LibriSpeech, as FLAC or Opus: each split's transcripts.txt, with the clips in audio/."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from datasets import Audio, Features, Value

from shardsmith import Builder, Record, Reject, ShardsmithError
from shardsmith.corpus import (
    Landmark,
    Parts,
    Row,
    Splits,
    filled_lines,
    find_clip,
    group_by_split,
    guess,
    list_folder,
    numbered_table,
    some,
    walk,
)

LANGUAGES = {
    "dutch": "nl",
    "english": "en",
    "french": "fr",
    "german": "de",
    "italian": "it",
    "polish": "pl",
    "portuguese": "pt",
    "spanish": "es",
}
# Parts of train, by their folders in limited_supervision.
LIMITED = {"train_1h": ["1hr"], "train_9h": ["9hr"], "train_10h": ["1hr", "9hr"]}
ID = re.compile(r"(\d+)_(\d+)_\d+")


def is_split(path: Path) -> bool:
    """Other corpora have a transcripts.txt too, but no folder for each speaker."""
    if (audio := path.parent / "audio").is_dir() and any(
        is_folder for _, is_folder in list_folder(audio, 10)
    ):
        return True
    return (path.parent / "segments.txt").is_file()


TRANSCRIPTS = Landmark(r"transcripts\.txt", 2, start=rf"^\W*{ID.pattern}\b", fits=is_split)


class Mls(Builder):
    default_processor = "whisper"
    layout_needs: ClassVar = {
        "a transcripts.txt": r"transcripts\.txt$",
        "clips in audio/SPEAKER/BOOK": r"audio/\d+/\d+/",
    }

    @classmethod
    def detect(cls, source: Path) -> int:
        return 60 if TRANSCRIPTS.is_in(source) else 0

    def columns(self) -> Features:
        return Features({"audio": Audio(), "text": Value("string"), "language": Value("string")})

    def splits(self) -> list[str]:
        return list(self._splits.usual)

    def other_splits(self) -> list[str]:
        return [*self._splits.others, *(split for split in LIMITED if self._limited(split))]

    def records(self, split: str) -> Iterator[Record | Reject]:
        if split in LIMITED:
            return Parts.chain(self._few(folder, LIMITED[split]) for folder in self._limited(split))
        return Parts.chain(map(self._all, self._splits.places(split)))

    def _all(self, folder: Path, wanted: dict[str, str] | None = None) -> Parts[Record | Reject]:
        path = folder / "transcripts.txt"
        table = numbered_table(path, self.label(path), self.encoding, 2)
        return table.parts().pipe(self._records_in, folder, wanted)

    def _few(self, folder: Path, sizes: list[str]) -> Iterator[Record | Reject]:
        inner = (found for size in sizes for found in walk(folder / "limited_supervision" / size))
        wanted = {
            key: f"{self.label(path)} line {number}"
            for path in (found.path / "handles.txt" for found in inner if "handles.txt" in found.files)
            for number, key in filled_lines(path, self.label(path), self.encoding)
        }
        yield from (rows := list(self._all(folder, wanted)))
        for key in sorted(wanted.keys() - {row.key for row in rows}):
            yield Reject("empty_text", f"{key} is not in transcripts.txt", key=key, source=wanted[key])

    def _records_in(
        self, rows: Iterable[Row | Reject], folder: Path, wanted: dict[str, str] | None
    ) -> Iterator[Record | Reject]:
        release, audio = folder.parent.name.lower(), folder / "audio"
        language = next((code for name, code in LANGUAGES.items() if name in release), None)
        suffix = ".opus" if "opus" in release else ".flac"
        for row in rows:
            if wanted is not None and (isinstance(row, Reject) or row["1"] not in wanted):
                continue
            if isinstance(row, Reject):
                yield row
            elif found := ID.fullmatch(row["1"]):
                key, speaker, book = found[0], found[1], found[2]
                clip = find_clip(self.find_media, f"{speaker}/{book}/{key}{suffix}", audio)
                fields = {"audio": clip, "text": row["2"], "language": language}
                yield Record(key, fields, row.source, speaker, {"book_id": book})
            else:
                yield Reject("malformed_row", "the id is not SPEAKER_BOOK_NUMBER", source=row.source)

    def _limited(self, split: str) -> list[Path]:
        folders = self._splits.usual.get("train", [])
        return [f for f in folders if all((f / "limited_supervision" / n).is_dir() for n in LIMITED[split])]

    @cached_property
    def _splits(self) -> Splits:
        if not (folders := [path.parent for path in TRANSCRIPTS.find(self.source)]):
            raise ShardsmithError(f"{self.source} holds no transcripts.txt of MLS. Name a language's folder.")
        # The Opus release of a language has the rows of its FLAC release.
        copies = {f"{folder.parent.name}_opus" for folder in folders}
        releases = sorted({folder.parent.name for folder in folders})
        taken = [name for name in releases if name not in copies]
        if len(releases) > 1:
            guess(f"The splits are made of {some(taken, 8)}. Name one folder as SOURCE for it alone.")
        return group_by_split([folder for folder in folders if folder.parent.name in taken], self.source)
