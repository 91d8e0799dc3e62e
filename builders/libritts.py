"""LibriTTS or LibriTTS-R, whole or in part: each *.trans.tsv, with the audio beside it."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from shardsmith import Builder, Record, Reject, ShardsmithError
from shardsmith.corpus import (
    Landmark,
    Parts,
    SpeechList,
    Splits,
    find_clip,
    group_by_split,
    guess,
    numbered_table,
    walk,
)

TRANSCRIPT = ".trans.tsv"
# From the folder above LibriTTS, through a subset and a speaker, to a chapter.
TRANSCRIPTS = Landmark(r"\d+_\d+\.trans\.tsv", 4)
TRANSCRIPTS_IN_A_PART = 32


class LibriTts(SpeechList, Builder):
    default_processor = "whisper"
    layout_needs: ClassVar = {
        "a *.trans.tsv": r"\.trans\.tsv$",
        "clips beside it": r"\d+_\d+_\d{6}_\d{6}\.wav$",
    }
    usual_columns = "1", "2"

    @classmethod
    def detect(cls, source: Path) -> int:
        return 60 if TRANSCRIPTS.is_in(source) else 0

    def list_columns(self) -> list[str]:
        return ["1", "2", "3"]

    def splits(self) -> list[str]:
        return list(self._splits.usual)

    def other_splits(self) -> list[str]:
        return list(self._splits.others)

    def records(self, split: str) -> Iterator[Record | Reject]:
        return Parts.batched(self._splits.places(split), TRANSCRIPTS_IN_A_PART).pipe(self._records_in)

    def _records_in(self, paths: Iterable[Path]) -> Iterator[Record | Reject]:
        for path in paths:
            for row in numbered_table(path, self.label(path), self.encoding, 3):
                if isinstance(row, Reject):
                    yield row
                    continue
                key = self.audio_of(row)
                clip = find_clip(self.find_media, f"{key}.wav", path.parent)
                speaker, _, rest = key.partition("_")
                # The row's own `get` would count the column as read.
                cells = {"chapter_id": rest.partition("_")[0], "text_normalized": dict.get(row.cells, "3")}
                yield Record(key, self.fields_of(row, clip, "en"), row.source, speaker, cells)

    @cached_property
    def _splits(self) -> Splits:
        folders = [] if self.source.is_file() else walk(self.source)
        paths = [
            folder.path / name for folder in folders for name in folder.files if name.endswith(TRANSCRIPT)
        ]
        if not paths and not self.source.is_file():
            raise ShardsmithError(f"{self.source} holds no *{TRANSCRIPT} file. Name LibriTTS's folder.")
        if len({path.name for path in paths}) < len(paths):
            raise ShardsmithError(
                f"{self.source} holds chapters twice, as LibriTTS beside LibriTTS-R does. Name one's folder."
            )
        if not self.text_column:
            guess("The text is column 2, as in the book. --text-column 3 takes the normalised text.")
        return group_by_split(paths or [self.source], self.source)
