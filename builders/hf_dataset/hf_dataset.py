"""Whatever stock load_dataset opens: a name on the Hub, or a local folder."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from datasets import ClassLabel, Features, List, Value

from shardsmith import Builder, Media, Record
from shardsmith.corpus import DatasetColumns, levels, logger, mark_read, say_columns
from shardsmith.media import AUDIO_SUFFIXES

from .stock import StockDataset

# What a file is when nothing declares it as audio or an image.
UNDECLARED_FILE = {"bytes": Value("binary"), "path": Value("string")}
FLOAT_LISTS = (List(Value("float32")), List(Value("float64")))
TABLES = (".parquet", ".arrow")
# Beside loose clips, `load_dataset` would ignore these.
TRANSCRIPTS = (".txt", ".lab", ".json", ".jsonl", ".csv", ".tsv", ".stm", ".srt", ".vtt", ".textgrid")
METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
CARD = re.compile(rb"\A---.*?^(configs|dataset_info):", re.DOTALL | re.MULTILINE)
PEEKED_NAMES, PEEKED_FOLDERS = 100, 10


class HfDataset(DatasetColumns, Builder):
    config_option = "dataset_config"
    takes_hub_names = needs_local_files = True

    @classmethod
    def detect(cls, source: Path) -> int:
        # An archive is unpacked for it.
        if not ((stock := StockDataset(source)).can_open or str(source).startswith("archive://")):
            return 0
        if source.is_file():
            return 65 if source.suffix in TABLES else 0
        if stock.is_saved:
            return 85
        folders = []
        for level in levels(source, 2, PEEKED_NAMES):
            del level[PEEKED_FOLDERS:]
            folders += level
        suffixes = {name[name.rfind(".") :].lower() for folder in folders for name, _ in folder.entries}
        has_metadata = any(b"file_name" in head(one.path / name) for one in folders for name in METADATA)
        has_card = bool(CARD.search(head(source / "README.md")))
        has_tables = not suffixes.isdisjoint(TABLES)
        # With less, a builder that knows the layout does better: it rejects a bad row, where this one stops.
        if has_card or has_tables or has_metadata:
            # But no such builder takes captions from a list beside images.
            return 65 if has_card and has_tables else 45 if has_metadata else 25
        has_clips = not suffixes.isdisjoint(AUDIO_SUFFIXES)
        return 3 if has_clips and suffixes.isdisjoint(TRANSCRIPTS) else 0

    def choose_processor(self) -> str:
        return self.processor_for(self._roles)

    def can_hold(self, role: str, feature: Any) -> bool:
        if role == "audio" and isinstance(feature, dict) and "sampling_rate" in feature:
            return feature.get("array") in FLOAT_LISTS
        return (role != "text" and feature == UNDECLARED_FILE) or super().can_hold(role, feature)

    def columns(self) -> Features:
        for path in self._stock.lists():
            mark_read(path)
        if self._stock.is_built:
            notice = "Shardsmith built %s. To keep its keys as they are, pass --builder shardsmith_dataset."
            logger.warning(notice, self._stock.name)
        return Features({ours: self._features[theirs] for theirs, ours in self._names.items()} | self._added)

    def splits(self) -> list[str]:
        return list(self._splits)

    def records(self, split: str) -> Iterator[Any]:
        return self._records(self._splits[split])

    def _records(self, split: str) -> Iterator[Record]:
        stock = self._stock
        ids = [name for name in ("key", "__key__") if name in self._features] + stock.columns_for("id")
        speakers, languages = stock.columns_for("speaker"), stock.columns_for("language")
        media = self._roles.get("audio") or self._roles.get("image", "")
        for number, row in enumerate(stock.rows(split, self._features, self.find_media)):
            fields = {ours: row[theirs] for theirs, ours in self._names.items()}
            fields |= {"language": self._text(row, languages) or None} if self._added else {}
            key = self._text(row, ids) or stem(row.get(media)) or str(number)
            yield Record(key, fields, f"{stock.name} {split} row {number + 1}", self._text(row, speakers))

    def _text(self, row: dict[str, Any], columns: list[str]) -> str:
        """What the first of `columns` says, if it is text, a number or a class."""
        if not columns or not isinstance(value := row[columns[0]], str | int):
            return ""
        if isinstance(feature := self._features[columns[0]], ClassLabel):
            return str(feature.int2str(value)) if value in range(feature.num_classes) else ""
        return str(value)

    @cached_property
    def _stock(self) -> StockDataset:
        return StockDataset(self.source, self.dataset_config, self.dataset_revision)

    @cached_property
    def _splits(self) -> dict[str, str]:
        """Theirs by ours, such as train.100 by train_100."""
        return {re.sub(r"\W", "_", split): split for split in self._stock.splits}

    @cached_property
    def _roles(self) -> dict[str, str]:
        """The columns that processors know as audio, image and text."""
        features, kinds = self._stock.features, self.media_kinds
        texts = [name for name, feature in features.items() if self.can_hold("text", feature)]
        roles: dict[str, str] = {}
        choices: dict[str, str | None] = {}
        for role in (*kinds, "text"):
            fit = [name for name, feature in features.items() if self.can_hold(role, feature)]
            chosen = choices[role] = self.chosen_column(role, fit, self._stock.name)
            if role == "text":
                usual = [*self._stock.columns_for("text"), "txt"] if roles else []
                guesses = [name for name in usual if name in fit]
            else:
                guesses = [name for name in fit if isinstance(features[name], kinds[role])]
                guesses = [role] if role in fit and role not in texts else guesses
                # Of several, none is known to be the one.
                guesses = guesses if len(guesses) == 1 else []
            if chosen != "none" and (column := chosen or next(iter(guesses), None)):
                roles[role] = column
        say_columns(self._stock.name, {role: roles[role] for role in roles if not choices[role]})
        named = [name for name in self._stock.columns_for("audio") if name in texts]
        if named and not self.audio_column and roles.keys().isdisjoint(kinds):
            notice = "%s is kept as text. If it names files, pass it as --audio-column or --image-column."
            logger.warning(notice, named[0])
        return roles

    @cached_property
    def _features(self) -> Features:
        return self.as_media(self._stock.features, self._roles)

    @cached_property
    def _added(self) -> dict[str, Any]:
        """Whisper takes the language as text, under that name."""
        has_text = self.can_hold("text", self._features.get("language"))
        is_needed = "audio" in self._roles and self._stock.columns_for("language") and not has_text
        return {"language": Value("string")} if is_needed else {}

    @cached_property
    def _names(self) -> dict[str, str]:
        return self.renamed(self._features, self._roles, *self._added)


def stem(media: Media | None) -> str:
    return re.sub(r"\.\w{2,4}$", "", media.stored(b"")["path"] or "") if media else ""


def head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4096)
