"""Batches Whisper rows for `Seq2SeqTrainer`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ShardsmithError

_FRAMES = "mel_frames"
_PADDING = "mel_padding"
_IGNORED_BY_LOSS = -100


@dataclass(frozen=True, kw_only=True)
class WhisperCollator:
    """Turns rows of the `whisper` processor, full or compact, into `input_features` and `labels` tensors."""

    frames: int = 3000
    """What compact rows are padded to: 30 s."""

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        import torch

        # The model puts its own start token before the labels, so ours would be a second.
        targets = [torch.from_numpy(np.asarray(row["labels"])[1:].astype(np.int64)) for row in rows]
        labels = torch.nn.utils.rnn.pad_sequence(targets, batch_first=True, padding_value=_IGNORED_BY_LOSS)
        features = np.stack([self._features(row) for row in rows])
        return {"input_features": torch.from_numpy(features), "labels": labels}

    def _features(self, row: Mapping[str, Any]) -> np.ndarray:
        if "input_features" in row:
            return np.asarray(row["input_features"], np.float32)
        if _FRAMES not in row or _PADDING not in row:
            raise ShardsmithError(
                f"The row has neither input_features nor {_FRAMES} and {_PADDING}. Trainer drops "
                "the compact columns: pass remove_unused_columns=False, or train on shardsmith.read(OUT)."
            )
        unpadded = np.asarray(row[_FRAMES], np.float32).T
        features = np.full((len(unpadded), self.frames), float(row[_PADDING]), np.float32)
        features[:, : unpadded.shape[1]] = unpadded
        return features
