"""Which models keep the rows of a packed sequence apart, and the positions that they need for it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import ShardsmithError
from ..storage.models import ModelFiles
from .grid_positions import cells, grid_positions
from .padding import tensors

# These take a packed batch without complaint, and let a row see those before it.
_BLIND_TO_BOUNDARIES = {
    *("bloom", "cpmant", "falcon_mamba", "inkling_text", "jamba", "mamba", "minimax", "mpt"),
    *("recurrent_gemma", "rwkv", "xlstm", "zaya"),
}
# These write a time before each frame of a video, which then has the positions of an image.
_QWEN3_VL = {"qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_moe"}
_QWEN_VL = {"qwen2_vl", "qwen2_5_vl", *_QWEN3_VL}
# Any other vision-language model may have positions or masks of its own.
_KNOWN_WITH_VISION = {"idefics3", "smolvlm", *_QWEN_VL}
_TYPE_BY_PROCESSOR = {
    "Idefics3Processor": "idefics3",
    "SmolVLMProcessor": "smolvlm",
    "Qwen2VLProcessor": "qwen2_vl",
    "Qwen2_5_VLProcessor": "qwen2_5_vl",
    "Qwen3VLProcessor": "qwen3_vl",
}


class PackedModel:
    """What a processor, and the config.json beside it, tell of a model. Refuses one that cannot be packed."""

    def __init__(self, processor: Any) -> None:
        self._processor, kind = processor, type(processor).__name__
        self._name = getattr(processor, "tokenizer", processor).name_or_path
        config = _config_of(self._name)
        self._type = config.get("model_type") or _TYPE_BY_PROCESSOR.get(kind, kind)
        self._tokens_per_second = (config.get("vision_config") or {}).get("tokens_per_second")
        if self._type in _BLIND_TO_BOUNDARIES:
            raise ShardsmithError(
                f"A {self._type} model lets the rows of a packed sequence see each other. Train it without "
                "padding_free and pack."
            )
        has_vision = "vision_config" in config or hasattr(processor, "image_processor")
        if has_vision and self._type not in _KNOWN_WITH_VISION:
            raise ShardsmithError(
                "Of vision-language models, only Qwen-VL, SmolVLM and Idefics3 can be packed, and this is "
                f"{self._type}. Train it without padding_free and pack."
            )

    def positions(self, batch: Mapping[str, Any], ids: Sequence[np.ndarray]) -> dict[str, Any]:
        """What replaces the `position_ids` of a packed batch, if the model takes more than a count."""
        if self._type not in _QWEN_VL:
            return {}
        media = {}
        if "image_grid_thw" in batch:
            media[self._processor.image_token_id] = self._image_cells(batch)
        if "video_grid_thw" in batch:
            media[self._processor.video_token_id] = self._video_cells(batch)
        rotary = np.concatenate([grid_positions(row, media) for row in ids], axis=1)
        # The plain count comes first. Qwen2-VL and 2.5-VL find the rows in no other form, even in text.
        return tensors({"position_ids": np.concatenate([batch["position_ids"].numpy(), rotary])[:, None]})

    def _image_cells(self, batch: Mapping[str, Any]) -> Iterator[np.ndarray]:
        for grid in batch["image_grid_thw"].tolist():
            yield cells(grid, self._processor.image_processor.merge_size)

    def _video_cells(self, batch: Mapping[str, Any]) -> Iterator[np.ndarray]:
        merge_size = self._processor.video_processor.merge_size
        for at, (frames, *size) in enumerate(batch["video_grid_thw"].tolist()):
            if self._type in _QWEN3_VL:
                yield from [cells([1, *size], merge_size)] * frames
            else:
                yield cells([frames, *size], merge_size, self._frame_interval(batch, at))

    def _frame_interval(self, batch: Mapping[str, Any], video: int) -> float:
        """Qwen2-VL counts frames, and Qwen2.5-VL counts time."""
        if self._type == "qwen2_vl":
            return 1
        if self._tokens_per_second is None:
            raise ShardsmithError(
                "To pack videos for Qwen2.5-VL, the collator needs tokens_per_second from the model's "
                f"config.json, and found none in {self._name!r}. Save that file with the processor."
            )
        return float(self._tokens_per_second * batch["second_per_grid_ts"][video])


def _config_of(name: str) -> dict[str, Any]:
    """Empty for a processor that was saved alone, or made in code."""
    with suppress(ShardsmithError):
        return ModelFiles(name).read_json("config.json")
    return {}
