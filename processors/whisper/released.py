"""The collator under the name that a release had. New code takes it from `shardsmith.collators`."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardsmith.collators import WhisperCollator as Collator


class WhisperCollator(Collator):
    """Gives `decoder_input_ids` only for prompts, since `generate(**batch)` would continue from them."""

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        batch = super().__call__(rows)
        if not (batch["labels"][:, :1] < 0).any():
            batch.pop("decoder_input_ids", None)
        return batch
