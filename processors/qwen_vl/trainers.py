"""Rows in the layouts that other trainers read as they are."""

from typing import Any

from datasets import Features


class Layout:
    """Shardsmith's own, which `ChatCollator` reads."""

    is_tokenized = True
    """Whether --model makes `input_ids`, `labels` and `length` for `row`."""

    def features(self, columns: Features) -> Features:
        return columns

    def check(self, fields: dict[str, Any]) -> None:
        """Rejects a listed row that the trainer cannot take, before its media are decoded."""

    def row(self, sample: dict[str, Any], source: str) -> dict[str, Any]:
        return sample


LAYOUTS: dict[str, type[Layout]] = {"trl-sft": Layout, "trl-dpo": Layout, "llama-factory": Layout}
