"""Common Voice Spontaneous Speech: ss-corpus-LOCALE.tsv, with the clips in audios/."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from shardsmith import Builder, Filtered, Record, Reject, ShardsmithError
from shardsmith.corpus import (
    Landmark,
    Parts,
    Row,
    SpeechList,
    Table,
    clip_key,
    find_clip,
    guess,
    peeking,
    some,
    split_called,
)

NAME = re.compile(r"ss-corpus-([\w-]+)\.(tsv|csv)(\.gz)?")
LISTS = Landmark(NAME.pattern, 2)
# Its clips have no transcript yet, or one that nobody has checked.
UNASSIGNED = "unassigned"


class SpontaneousSpeech(SpeechList, Builder):
    default_processor = "whisper"
    layout_needs: ClassVar = {
        "an ss-corpus-LOCALE.tsv": r"ss-corpus-.*\.tsv$",
        "its clips": "spontaneous-speech-",
    }
    usual_columns = "audio_file", "transcription"

    @classmethod
    def detect(cls, source: Path) -> int:
        return 60 if LISTS.is_in(source) else 0

    def list_columns(self) -> list[str]:
        return [column for table in self._tables.values() for column in table.columns]

    def splits(self) -> list[str]:
        return self._assigned or ["train"]

    def other_splits(self) -> list[str]:
        return [UNASSIGNED] if self._assigned and UNASSIGNED in self._named_splits else []

    def records(self, split: str) -> Iterator[Record | Reject | Filtered]:
        wanted, takes_rejects = split if self._assigned else UNASSIGNED, split == self.splits()[0]
        return Parts.chain(
            table.parts().pipe(self._records_in, path, wanted, takes_rejects)
            for path, table in self._tables.items()
        )

    def _records_in(
        self, rows: Iterable[Row | Reject], path: Path, split: str, takes_rejects: bool
    ) -> Iterator[Record | Reject | Filtered]:
        locale = found[1] if (found := NAME.fullmatch(path.name)) else None
        folders = [path.parent / "audios", path.parent / "clips", path.parent]
        for row in rows:
            if isinstance(row, Reject):
                yield from [row] if takes_rejects else []
            elif split_of_row(row) == split:
                key = clip_key(name := self.audio_of(row))
                fields = self.fields_of(row, find_clip(self.find_media, name, *folders), locale)
                if split == UNASSIGNED and fields.get("text") == "":
                    yield Filtered("not_transcribed", "it has no transcript yet", key=key, source=row.source)
                else:
                    yield Record(key, fields, row.source, row.get("client_id"), row.cells)

    @cached_property
    def _tables(self) -> dict[Path, Table]:
        if not (paths := [self.source] if self.source.is_file() else LISTS.find(self.source)):
            raise ShardsmithError(f"{self.source} holds no ss-corpus-LOCALE.tsv. Name a language's folder.")
        if len({path.name.partition(".")[0] for path in paths}) < len(paths):
            raise ShardsmithError(f"{self.source} holds several lists of one language. Name one as SOURCE.")
        if len(paths) > 1:
            guess(f"The splits are made of {some([path.name for path in paths])}. Name one for it alone.")
        return {path: self.read_table(path, [self.usual_columns[0]]) for path in paths}

    @cached_property
    def _named_splits(self) -> list[str]:
        with peeking():
            rows = (row for table in self._tables.values() for row in table if isinstance(row, Row))
            return list(dict.fromkeys(map(split_of_row, rows)))

    @cached_property
    def _assigned(self) -> list[str]:
        assigned = sorted((split for split in self._named_splits if split != UNASSIGNED), key="train".__ne__)
        if not assigned:
            guess("No row has a split, so the unchecked ones are built as train.")
        elif UNASSIGNED in self._named_splits:
            guess(f"Rows with no checked transcript are built only with --split {UNASSIGNED}.")
        return assigned


def split_of_row(row: Row) -> str:
    return split_called(row.get("split")) or UNASSIGNED
