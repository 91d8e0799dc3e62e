"""Batches speech and captioned images for transformers' trainers."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ..errors import ShardsmithError
from .padding import IGNORED_BY_LOSS, padded, tensors

_FRAMES = "mel_frames"
_PADDING = "mel_padding"
_CTC_INPUTS = ("input_values", "input_features")
_BUILD_FOR_MODEL = "Build the dataset with --processor transformers, and with the --model that you train."
# What transformers takes for a tokenizer without a limit, and the length that SigLIP 2's leaves unsaid.
_NO_LIMIT, _SIGLIP_TOKENS = 10**20, 64


@dataclass(frozen=True, kw_only=True)
class WhisperCollator:
    """Turns rows of the `whisper` processor, full or compact, into a batch for `Seq2SeqTrainer`.

    It gives `input_features`, `labels` and `decoder_input_ids`. The model reads a row's prompt, and the loss
    leaves it out.
    """

    frames: int = 3000
    """What compact rows are padded to: 30 s."""

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        sequences = [np.asarray(row["labels"]).astype(np.int64) for row in rows]
        labels = padded([tokens[1:] for tokens in sequences], IGNORED_BY_LOSS)
        batch = {"input_features": np.stack([self._features(row) for row in rows]), "labels": labels}
        starts = list(map(_transcript_start, sequences))
        # With a tokenizer of another layout, the model makes them of the labels and its own start token.
        if None not in starts:
            # Seq2SeqTrainer generates freely only if they have the shape of the labels.
            inputs = padded([tokens[:-1] for tokens in sequences], IGNORED_BY_LOSS)
            batch["decoder_input_ids"] = np.where(inputs < 0, sequences[0][-1], inputs)
            for targets, start in zip(labels, starts, strict=True):
                targets[:start] = IGNORED_BY_LOSS
        return tensors(batch)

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


@dataclass(frozen=True)
class CTCCollator:
    """Turns rows of the `transformers` processor into a batch for a CTC model."""

    processor: Any
    """The model's processor, or its feature extractor."""

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        extractor = getattr(self.processor, "feature_extractor", self.processor)
        if not (name := next((name for name in _CTC_INPUTS if name in rows[0]), None)):
            raise ShardsmithError(f"The row has neither {' nor '.join(_CTC_INPUTS)}. {_BUILD_FOR_MODEL}")
        inputs = [np.asarray(row[name], np.float32) for row in rows]
        batch = {name: padded(inputs, extractor.padding_value)}
        if "attention_mask" in rows[0] or extractor.return_attention_mask:
            # A stored mask may end in zeros, where the extractor has padded the clip itself.
            masks = [
                np.asarray(row["attention_mask"]) if "attention_mask" in row else np.ones(len(frames))
                for row, frames in zip(rows, inputs, strict=True)
            ]
            batch["attention_mask"] = padded(masks, 0).astype(np.int64)
        if "labels" in rows[0]:
            labels = [np.asarray(row["labels"]).astype(np.int64) for row in rows]
            batch["labels"] = padded(labels, IGNORED_BY_LOSS)
        return tensors(batch)


@dataclass(frozen=True)
class CLIPCollator:
    """Turns captioned images of the `transformers` processor into a batch for CLIP, SigLIP or their like."""

    processor: Any
    """The model's processor."""
    _: KW_ONLY
    return_loss: bool = False
    """Puts `return_loss=True` into the batch, which `Trainer` needs."""

    def __post_init__(self) -> None:
        if not (hasattr(self.processor, "tokenizer") and hasattr(self.processor, "image_processor")):
            raise ShardsmithError(
                f"CLIPCollator takes the model's AutoProcessor, not a {type(self.processor).__name__}."
            )

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        for name in ("pixel_values", "input_ids"):
            if any(name not in row for row in rows):
                raise ShardsmithError(f"A row has no {name}. {_BUILD_FOR_MODEL}")
        names = self.processor.image_processor.model_input_names
        images = {name: _stacked(rows, name) for name in names if name in rows[0]}
        return tensors(images | self._texts(rows)) | ({"return_loss": True} if self.return_loss else {})

    def _texts(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        tokenizer = self.processor.tokenizer
        names = [name for name in tokenizer.model_input_names if name in rows[0]]
        texts = {name: [np.asarray(row[name]).tolist() for row in rows] for name in names}
        length = max(map(len, texts["input_ids"]))
        # SigLIP takes the last position for the whole text, so it must be padded as it was trained.
        if type(self.processor).__name__.startswith("Siglip"):
            trained = tokenizer.model_max_length if tokenizer.model_max_length < _NO_LIMIT else _SIGLIP_TOKENS
            if length > trained:
                raise ShardsmithError(
                    f"A row has {length} tokens, and the model {trained}. {_BUILD_FOR_MODEL}"
                )
            length = trained
        # The tokenizer knows its pad token and its side, and whether the model has a mask.
        texts = tokenizer.pad(texts, padding="max_length", max_length=length)
        return {name: np.array(values, np.int64) for name, values in texts.items()}


def _stacked(rows: Sequence[Mapping[str, Any]], name: str) -> np.ndarray:
    arrays = [np.asarray(row[name]) for row in rows]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ShardsmithError(
            f"The rows have {name} of the shapes {min(shapes)} and {max(shapes)}. Build them with one "
            "--model, whose image processor crops or resizes to one size."
        )
    # Without a format, `datasets` gives Python's floats.
    return np.stack(arrays, dtype=np.float32 if arrays[0].dtype.kind == "f" else np.int64)


def _transcript_start(tokens: np.ndarray) -> int | None:
    """Where `<|startoftranscript|>` is, or None if the ids are not laid out as Whisper's.

    In each of OpenAI's vocabularies text comes first, then `<|endoftext|>`, which ends every row, then
    `<|startoftranscript|>`, and then the other special tokens.
    """
    if len(tokens) < 2 or not len(places := np.flatnonzero(tokens == (end := tokens[-1]) + 1)):
        return None
    start = int(places[0])
    is_prompted = min(tokens[0], tokens[start + 1]) > end + 1 and (tokens[1:start] < end).any()
    return start if start == 0 or is_prompted else None
