"""A dataset that Shardsmith built, with its keys, speakers and splits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from datasets import Audio, Features, Image, Value

from shardsmith import Builder, Option, Record, UsageError, info, read
from shardsmith.corpus import Parts, download_media, mark_read

STATE, PUSHED = ".shardsmith", "__shards__"
KINDS = {"audio": Audio, "image": Image}
TEXT_TYPES = (Value("string"), Value("large_string"))
BYTES_TYPES = (Value("binary"), Value("large_binary"))
# A dataset with one of these has been through a model's processor.
MODEL_INPUTS = {"input_features", "mel_frames", "input_values", "pixel_values", "input_ids"}


class ShardsmithDataset(Builder):
    config_option = "dataset_config"
    takes_hub_names = needs_local_files = True

    # Those of hf_dataset, which used to be detected for these folders.
    dataset_config: Option[str | None] = Option(None, "Which of a pushed dataset's configs.", metavar="NAME")
    dataset_revision: Option[str | None] = Option(
        None, "A branch, tag or commit on the Hub. [default: main]", metavar="REVISION"
    )
    audio_column: Option[str | None] = Option(None, "The column of audio, or none.", metavar="NAME")
    image_column: Option[str | None] = Option(None, "The column of images, or none.", metavar="NAME")
    text_column: Option[str | None] = Option(None, "The column of text, or none.", metavar="NAME")
    allow_remote = Option(False, "Download the media that rows name by an http(s) address.")

    @classmethod
    def detect(cls, source: Path) -> int:
        # Even an unfinished one, whose shards another builder would take for all there is.
        is_built = any((source / name).is_dir() for name in (STATE, PUSHED))
        return 100 if is_built or source.parent.name == PUSHED else 0

    def choose_processor(self) -> str:
        if not MODEL_INPUTS.isdisjoint(self._stored.columns):
            return "none"
        if "audio" in self._roles:
            return "whisper" if "text" in self._roles else "audio"
        return "image" if "image" in self._roles else "none"

    def columns(self) -> Features:
        columns = {ours: self._stored.columns[theirs] for theirs, ours in self._names.items()}
        for role, kind in KINDS.items():
            if role in self._roles and not isinstance(columns[role], kind):
                columns[role] = kind()
        return Features(columns)

    def padded_columns(self) -> dict[str, dict[str, Any]]:
        """Whisper's compact features stay compact, and `read` must still restore them."""
        return dict(self._stored.padded_columns)

    def splits(self) -> list[str]:
        return self._splits

    def records(self, split: str) -> Iterator[Any]:
        # In a clone of a repo, the card names the version.
        mark_read(self.source / "README.md")
        rows: Parts[Record] = self._open(split).records()
        paths = [role for role in KINDS if self._stored.columns.get(self._roles.get(role)) in TEXT_TYPES]
        if paths or any(theirs != ours for theirs, ours in self._names.items()):
            rows = rows.pipe(self._renamed, paths)
        return download_media(rows) if self.allow_remote else rows

    def _renamed(self, records: Iterator[Record], paths: list[str]) -> Iterator[Record]:
        for record in records:
            fields = {ours: record.fields[theirs] for theirs, ours in self._names.items()}
            fields |= {role: self.find_media(fields[role]) if fields[role] else None for role in paths}
            yield replace(record, fields=fields)

    def _open(self, split: str) -> Any:
        rows: Any = read(self._folder, split)
        return rows.as_corpus()

    @cached_property
    def _folder(self) -> Any:
        folder: Any = self.source
        if self.dataset_revision and str(folder).startswith("hf://"):
            kind, owner, name, *rest = str(folder).removeprefix("hf://").split("/")
            revision = self.dataset_revision.replace("/", "%2F")
            folder = folder.with_segments("/".join([f"hf://{kind}", owner, f"{name}@{revision}", *rest]))
        if self.dataset_config and (folder / PUSHED).is_dir():
            return folder / PUSHED / self.dataset_config
        if self.dataset_config not in (None, "default"):
            raise UsageError(f"{self.source.name} has no configs. Leave out --dataset-config.")
        return folder

    @cached_property
    def _splits(self) -> list[str]:
        return list(info(self._folder)["splits"])

    @cached_property
    def _stored(self) -> Any:
        return self._open(self._splits[0])

    @cached_property
    def _roles(self) -> dict[str, str]:
        """The columns that processors know as audio, image and text."""
        columns, roles = self._stored.columns, {}
        choices = {"audio": self.audio_column, "image": self.image_column, "text": self.text_column}
        for role, chosen in choices.items():
            fit = [name for name, feature in columns.items() if can_hold(role, feature)]
            if chosen and chosen != "none" and chosen not in fit:
                raise UsageError(
                    f"{self.source.name} has no column {chosen} that can hold {role}. Pass "
                    f"--{role}-column with one of: {', '.join([*fit, 'none'])}."
                )
            if chosen and chosen != "none":
                roles[role] = chosen
            elif not chosen and role in fit and isinstance(columns[role], KINDS.get(role, Value)):
                roles[role] = role
        return roles

    @cached_property
    def _names(self) -> dict[str, str]:
        """Ours by theirs. A column whose name is needed for another becomes source_NAME."""
        role_of, names = {column: role for role, column in self._roles.items()}, {}
        for column in self._stored.columns:
            name = column
            while name in self._roles or (name != column and name in self._stored.columns):
                name = f"source_{name}"
            names[column] = role_of.get(column, name)
        return names


def can_hold(role: str, feature: Any) -> bool:
    is_file = role in KINDS and (isinstance(feature, KINDS[role]) or feature in BYTES_TYPES)
    return is_file or feature in TEXT_TYPES
