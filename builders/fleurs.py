"""FLEURS: a language's train.tsv, dev.tsv and test.tsv, with the clips in audio/, packed or not."""

import re
from collections.abc import Iterator
from functools import cached_property, partial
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
    open_archive,
    some,
)

# The sentence's number; the clip; the text as written, normalised and spelled out; samples; gender.
COLUMNS = ["1", "2", "3", "4", "5", "6", "7"]
CELLS = ["sentence_id", "path", "raw_transcription", "transcription", "characters", "num_samples", "gender"]
ROW = r'^[ "\ufeff]*[\d.]+[ "]*([\t,;|])[ "]*\d+\.wav(?>.*?\1){5}.*(MALE|FEMALE|OTHER)\W*$'
LISTS = Landmark(r"(train|dev|test)\.tsv", 2, start=ROW)
# Such as hi_in, es_419 and cmn_hans_cn.
LOCALE = re.compile(r"[a-z]{2,3}(_han[st])?_([a-z]{2}|419)")


class Fleurs(SpeechList, Builder):
    default_processor = "whisper"
    layout_needs: ClassVar = {
        "clips in audio/dev": r"audio/(train|dev|test)\b",
        "a dev.tsv of seven columns": None,
    }
    usual_columns = "2", "3"

    @classmethod
    def detect(cls, source: Path) -> int:
        return 60 if LISTS.is_in(source) else 0

    def list_columns(self) -> list[str]:
        return COLUMNS

    def splits(self) -> list[str]:
        return list(self._splits.usual)

    def other_splits(self) -> list[str]:
        return list(self._splits.others)

    def records(self, split: str) -> Iterator[Record | Reject]:
        paths = self._splits.places(split)
        return Parts([partial(self._records_in, path, self._folders(path)) for path in paths])

    def _records_in(self, path: Path, folders: list[Path]) -> Iterator[Record | Reject]:
        language = path.parent.name if LOCALE.fullmatch(path.parent.name) else None
        for row in numbered_table(path, self.label(path), self.encoding, len(COLUMNS)):
            if isinstance(row, Reject):
                yield row
                continue
            clip = find_clip(self.find_media, name := self.audio_of(row), *folders)
            # The row's own `values` would count every column as read.
            cells = dict(zip(CELLS, dict.values(row.cells), strict=False))
            fields = self.fields_of(row, clip, language)
            yield Record(name.removesuffix(".wav"), fields, row.source, cells=cells)

    def _folders(self, path: Path) -> list[Path]:
        home, split = path.parent, path.stem
        own, packed = home / "audio" / split, home / "audio" / f"{split}.tar.gz"
        if packed.is_file() and not own.is_dir():
            return [(unpacked := open_archive(packed)) / split, unpacked]
        return [own, home / split, *(home / name for name in ("audio", "wavs", "wav", "clips")), home]

    @cached_property
    def _splits(self) -> Splits:
        if not (paths := [self.source] if self.source.is_file() else LISTS.find(self.source)):
            raise ShardsmithError(f"{self.source} holds no dev.tsv of FLEURS. Name a language's folder.")
        if len(languages := sorted({path.parent.name for path in paths})) > 1:
            guess(f"The splits are made of {some(languages)}. Name one folder as SOURCE for it alone.")
        if not self.text_column:
            guess("The text is column 3, as written. --text-column 4 takes the normalised text.")
        return group_by_split(paths, self.source)
