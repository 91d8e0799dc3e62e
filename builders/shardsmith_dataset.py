"""A dataset that Shardsmith built, with its keys, speakers and splits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from datasets import Features, Value

from shardsmith import Builder, Record, UsageError, info, read
from shardsmith.corpus import DatasetColumns, Parts, mark_read

STATE, PUSHED = ".shardsmith", "__shards__"
# A dataset with one of these has been through a model's processor.
MODEL_INPUTS = {"input_features", "mel_frames", "input_values", "pixel_values", "input_ids"}


class ShardsmithDataset(DatasetColumns, Builder):
    config_option = "dataset_config"
    takes_hub_names = needs_local_files = True

    @classmethod
    def detect(cls, source: Path) -> int:
        # Even an unfinished one, whose shards another builder would take for all there is.
        is_built = any((source / name).is_dir() for name in (STATE, PUSHED))
        return 100 if is_built or source.parent.name == PUSHED else 0

    def choose_processor(self) -> str:
        return self.processor_for(self._roles) if MODEL_INPUTS.isdisjoint(self._stored.columns) else "none"

    def columns(self) -> Features:
        columns = self.as_media(self._stored.columns, self._roles)
        return Features({ours: columns[theirs] for theirs, ours in self._names.items()})

    def padded_columns(self) -> dict[str, dict[str, Any]]:
        """Whisper's compact features stay compact, and `read` must still restore them."""
        return dict(self._stored.padded_columns)

    def splits(self) -> list[str]:
        return self._splits

    def records(self, split: str) -> Iterator[Any]:
        # In a clone of a repo, the card names the version.
        mark_read(self.source / "README.md")
        rows: Parts[Record] = self._open(split).records()
        stored = {role: self._stored.columns[column] for role, column in self._roles.items()}
        paths = [role for role in self.media_kinds if self.can_hold("text", stored.get(role))]
        if paths or any(theirs != ours for theirs, ours in self._names.items()):
            rows = rows.pipe(self._renamed, paths)
        return rows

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
        for role in (*self.media_kinds, "text"):
            fit = [name for name, feature in columns.items() if self.can_hold(role, feature)]
            chosen = self.chosen_column(role, fit, self.source.name)
            if chosen and chosen != "none":
                roles[role] = chosen
            elif not chosen and role in fit and isinstance(columns[role], self.media_kinds.get(role, Value)):
                roles[role] = role
        return roles

    @cached_property
    def _names(self) -> dict[str, str]:
        return self.renamed(self._stored.columns, self._roles)
