"""Any CSV, TSV, Excel or JSON list of audio and text: NeMo, LJSpeech, audiofolder."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from datasets import Audio, Features, Value

from shardsmith import Builder, Media, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import (
    Parts,
    Row,
    Segments,
    Splits,
    TimeColumns,
    clip_key,
    group_by_split,
    guess,
    logger,
    peeking,
    some,
)
from shardsmith.media import AUDIO_SUFFIXES, segment

from .lists import AudioList, AudioLists

TAKEN = ("key", "audio", "text", "language", "duration", "id")
LJSPEECH_ID = re.compile(r"LJ\d{3}-\d{4}")
ROWS_TO_FIND_A_SUFFIX = 100


def column(help: str) -> Option[str | None]:
    return Option(None, help, metavar="NAME")


class SpeechTable(TimeColumns, Builder):
    default_processor = "whisper"
    layout_needs: ClassVar = {
        "audio files": rf"({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\Z",
        "a table or JSON list that names them with their text": None,
    }

    audio_column = column("The column of audio: its name, or its number if there is no header.")
    text_column = column("The column of text, or none.")
    channel_column = column("The column of the channel that each clip takes, or none.")
    speaker_column = column("The column of speakers, or none. If named, it is stored as speaker.")
    keep_columns = Option(False, "Keep the list's other columns, as text.")

    @classmethod
    def detect(cls, source: Path) -> int:
        if AudioLists(source).peek():
            return 50
        # So that --audio-column can say what the guess missed.
        return 5 if source.is_file() and source.suffix.lower() in (".csv", ".tsv", ".xlsx") else 0

    def choose_processor(self) -> str:
        return "audio" if self.text_column == "none" else self.default_processor

    def columns(self) -> Features:
        texts = ["language"] if self.text_column == "none" else ["text", "language"]
        texts += ["id"] if any("id" in table.roles for table in self._tables.values()) else []
        texts += ["speaker"] if self.speaker_column not in (None, "none") else []
        return Features({"audio": Audio(), **dict.fromkeys([*texts, *self._kept_columns], Value("string"))})

    def splits(self) -> list[str]:
        return [split for split in self._parts if split not in self._by_name.others]

    def other_splits(self) -> list[str]:
        return list(self._by_name.others)

    def records(self, split: str) -> Iterator[Record | Reject]:
        return Parts.chain(self._records_of(table, cells) for table, cells in self._parts[split])

    def _records_of(self, table: AudioList, split_cells: set[str] | None) -> Parts[Record | Reject]:
        folders = self._folders(table)
        suffixes = self._suffixes(table, folders)
        segments = table.segments(self.time_unit) if self.segments else None
        return table.parts().pipe(self._records_in, table, split_cells, segments, folders, suffixes)

    def _records_in(
        self,
        rows: Iterable[Row | Reject],
        table: AudioList,
        split_cells: set[str] | None,
        segments: Segments | None,
        folders: list[Path],
        suffixes: list[str],
    ) -> Iterator[Record | Reject]:
        columns, has_speaker = self.columns(), self.speaker_column not in (None, "none")
        for row in rows:
            cells = {} if isinstance(row, Reject) else table.cells(row)
            if split_cells is not None and cells.get("split", "") not in split_cells:
                continue
            if isinstance(row, Reject):
                yield row
                continue
            if not cells["audio"]:
                yield Reject(
                    "missing_media", "the row names no audio", key=cells.get("id", ""), source=row.source
                )
                continue
            name = clip_key(cells["audio"])
            fields: dict[str, Any] = self._kept(row) if self._kept_columns else {}
            fields["audio"] = self._clip(cells["audio"], folders, suffixes)
            fields["language"] = cells.get("language") or ("en" if LJSPEECH_ID.fullmatch(name) else None)
            fields |= {"text": cells.get("text")} if "text" in columns else {}
            fields |= {"id": cells.get("id") or None} if "id" in columns else {}
            fields |= {"speaker": cells["speaker"] or None} if has_speaker else {}
            try:
                if segments and (times := segments.of(row)):
                    name += segments.in_key(row)
                    fields["audio"] = segment(fields["audio"], **times)
            except Reject as reject:
                yield reject.at(cells.get("id") or name, row.source)
                continue
            yield Record(cells.get("id") or name, fields, row.source, cells.get("speaker", ""), row.cells)

    def _kept(self, row: Row) -> dict[str, Any]:
        # To carry a column of times along is not to read it.
        with peeking():
            return {name: row.get(name) for name in self._kept_columns}

    def _folders(self, table: AudioList) -> list[Path]:
        """A list's paths start at its own folder, the corpus's, or the one above, where a script ran."""
        home = table.path.parent
        starts = [home, self.source, home.parent] if self.source.is_dir() else [home, home.parent]
        inner = [start / name for start in starts[:2] for name in AudioLists.folders]
        # As in FLEURS, whose dev.tsv lists audio/dev.
        own = home / "audio" / table.path.stem
        return [folder for folder in dict.fromkeys([*inner, own, *starts]) if folder.is_dir()]

    def _suffixes(self, table: AudioList, folders: list[Path]) -> list[str]:
        """The extensions to try for a name that has none. That of the first such clip comes first."""
        suffixes = list(AudioLists.suffixes)
        for row in table.first_rows[:ROWS_TO_FIND_A_SUFFIX]:
            if (name := row.get(table.roles["audio"])) and not name.lower().endswith(AudioLists.suffixes):
                for suffix in suffixes:
                    if self.find_media(name + suffix, *folders).found:
                        return sorted(suffixes, key=suffix.__ne__)
        return suffixes

    def _clip(self, name: str, folders: list[Path], suffixes: list[str]) -> Media:
        """The extension may be left out."""
        clip = self.find_media(name, *folders)
        if clip.found or name.lower().endswith(AudioLists.suffixes):
            return clip
        for suffix in suffixes:
            if (longer := self.find_media(name + suffix, *folders)).found:
                return longer
        return self.find_media(name + suffixes[0], *folders)

    @cached_property
    def _tables(self) -> dict[Path, AudioList]:
        more = {
            role: getattr(self, f"{role}_column")
            for role in ("start", "end", "duration", "channel", "speaker")
        }
        self.check_cutting("start", "end", "duration", "channel")
        tables = AudioLists(self.source).open(self.encoding, self.audio_column, self.text_column, **more)
        if not tables:
            raise ShardsmithError(
                f"{self.source} holds no list of audio files. Name the list itself as SOURCE."
            )
        needed = {"audio"} if self.text_column == "none" else {"audio", "text"}
        if usable := {table.path: table for table in tables if needed <= table.roles.keys()}:
            if left_out := [table.name for table in tables if table.path not in usable]:
                logger.warning("Left out, since they lack audio or text: %s.", some(left_out))
            for table in usable.values():
                table.say_guesses()
            return usable
        raise tables[0].lack_of_columns()

    @cached_property
    def _by_name(self) -> Splits:
        return group_by_split(self._tables, self.source)

    @cached_property
    def _parts(self) -> dict[str, list[tuple[AudioList, set[str] | None]]]:
        """Each split's lists, with the values of their split column that belong to it, or None for all."""
        parts: dict[str, list[tuple[AudioList, set[str] | None]]] = {}
        for split, paths in (self._by_name.usual | self._by_name.others).items():
            if len(paths) > 1:
                guess(f"Split {split} is made of {some([*map(self.label, paths)])}.")
            for table in map(self._tables.__getitem__, paths):
                is_divided = table.names_splits and split in self._by_name.usual
                for name, cells in (table.split_cells(split) if is_divided else {split: None}).items():
                    parts.setdefault(name, []).append((table, cells))
        return parts

    @cached_property
    def _kept_columns(self) -> list[str]:
        tables = self._tables.values() if self.keep_columns or self.text_column == "none" else []
        used = {table.roles.get(role) for table in tables for role in TAKEN}
        names = dict.fromkeys(name for table in tables for name in table.columns)
        return [name for name in names if name not in used and name not in TAKEN]
