"""The Qwen family from its files alone: no pixel tensors, and neither transformers nor torch is imported."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers
from tokenizers.models import BPE

from shardsmith import ModelFiles, ShardsmithError

from .answers import Piece
from .budgets import Budgets, QwenSizing
from .chat_model import ChatModel, Tokens
from .pictures import Shown
from .rules import FRAMES_PER_TOKEN, Sizing

_PLACEHOLDERS = {"image": "<|image_pad|>", "video": "<|video_pad|>"}
_WRAPPED_VIDEO = "<|vision_start|><|video_pad|><|vision_end|>"
_VIDEO = re.compile(f"{re.escape(_WRAPPED_VIDEO)}|{re.escape(_PLACEHOLDERS['video'])}")
_TYPE_OF_PROCESSOR = {
    "Qwen2VLProcessor": "qwen2_vl",
    "Qwen2_5_VLProcessor": "qwen2_5_vl",
    "Qwen3VLProcessor": "qwen3_vl",
}
# Later types split words by other rules.
_TYPES = (None, "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "qwen3_vl_moe", *_TYPE_OF_PROCESSOR.values())
# How Qwen's vocabulary was split into words. A tokenizer.json states it, and a vocab.json does not.
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_SPECIAL_TOKENS = ("bos_token", "eos_token", "pad_token", "unk_token")


def qwen_model(files: ModelFiles) -> ChatModel | None:
    """None for another model, or for settings that only transformers knows the meaning of."""
    config, settings = files.read_json("config.json"), files.read_json("tokenizer_config.json")
    is_qwen = settings.get("tokenizer_class") in ("Qwen2Tokenizer", "Qwen2TokenizerFast")
    is_usual = not any(map(settings.get, ["add_prefix_space", "split_special_tokens", "add_bos_token"]))
    has_tokens = settings.get("added_tokens_decoder") or files.find("tokenizer.json")
    if not (is_qwen and is_usual and has_tokens and config.get("model_type") in _TYPES):
        return None
    # transformers 5 saves a whole processor's settings in one file, which comes first.
    whole, alone = files.read_json("processor_config.json"), files.read_json("preprocessor_config.json")
    if not (image := whole.get("image_processor") or alone):
        return None if "vision_config" in config else QwenText(files, settings)
    video = whole.get("video_processor") or files.read_json("video_preprocessor_config.json") or alone
    named = next(filter(None, (one.get("processor_class") for one in (whole, alone, video, settings))), "")
    family = _TYPE_OF_PROCESSOR.get(named) if named else config.get("model_type", "").removesuffix("_moe")
    side, frames_side = _side(image, 14), _side(video, 16 if family == "qwen3_vl" else 14)
    if family not in _TYPE_OF_PROCESSOR.values() or not side or side != frames_side:
        return None
    return QwenVision(files, settings, str(family), side, image, video)


def _side(settings: Mapping[str, Any], patch_size: int) -> int:
    """Of the square that becomes a token. 0 if the processor does not work in the usual way."""
    is_usual = settings.get("do_resize", True) and settings.get("temporal_patch_size", 2) == FRAMES_PER_TOKEN
    return int(settings.get("patch_size", patch_size) * settings.get("merge_size", 2)) if is_usual else 0


class QwenText(ChatModel):
    libraries = ("jinja2", "tokenizers")

    def __init__(
        self, files: ModelFiles, settings: Mapping[str, Any], placeholders: Mapping[str, str] | None = None
    ) -> None:
        special = {name: settings[name] for name in _SPECIAL_TOKENS if settings.get(name)}
        special = {name: one["content"] if isinstance(one, dict) else one for name, one in special.items()}
        templates = _templates(files, settings)
        super().__init__(files, _tokenizer(files, settings), special, templates, placeholders)


class QwenVision(QwenText):
    def __init__(
        self,
        files: ModelFiles,
        settings: Mapping[str, Any],
        family: str,
        side: int,
        image: Mapping[str, Any],
        video: Mapping[str, Any],
    ) -> None:
        super().__init__(files, settings, _PLACEHOLDERS)
        self.type, self.video_settings, self._side = family, video, side
        self._has_times = family == "qwen3_vl"
        self._budgets = Budgets.of(image, video, self._has_times)
        self._image_id, self._video_id = map(self._tokenizer.token_to_id, _PLACEHOLDERS.values())
        if None in (self._image_id, self._video_id):
            raise ShardsmithError(f"The tokenizer of {files.name} has no tokens for images and videos.")

    def sizing(self, min_pixels: int | None, max_pixels: int | None) -> Sizing:
        return QwenSizing(self._side, min_pixels, max_pixels, budgets=self._budgets)

    def _with_media(self, pieces: list[Piece], shown: Shown) -> Tokens:
        """Each placeholder is tokenized once, and then repeated."""
        image_tokens, video_tokens = ([one.tokens for one in each] for each in shown)
        if self._has_times and shown.videos:
            timed = (_timed(video.stored) for video in shown.videos)
            pieces = [
                Piece(_VIDEO.sub(lambda _: next(timed), text), is_trained) for text, is_trained in pieces
            ]
            pairs = np.array([len(video.stored["frames"]) // FRAMES_PER_TOKEN for video in shown.videos])
            video_tokens = np.repeat(video_tokens // pairs, pairs).tolist()
        ids, is_trained, _ = self._encode(pieces)
        repeats = np.ones(len(ids), np.int64)
        repeats[ids == self._image_id], repeats[ids == self._video_id] = image_tokens, video_tokens
        visual = sum(image_tokens) + sum(video_tokens)
        return Tokens(ids.repeat(repeats), is_trained.repeat(repeats), visual)


def _timed(video: Mapping[str, Any]) -> str:
    """Qwen3-VL is told the time of each pair of frames."""
    pairs = zip(video["timestamps"][::2], video["timestamps"][1::2], strict=True)
    return "".join(f"<{(first + second) / 2:.1f} seconds>{_WRAPPED_VIDEO}" for first, second in pairs)


def _templates(files: ModelFiles, settings: Mapping[str, Any]) -> str | dict[str, str] | None:
    """From the newest of the places where transformers has kept them."""
    if path := files.find("chat_template.jinja"):
        tool_use = files.find("additional_chat_templates/tool_use.jinja")
        paths = {"default": path, "tool_use": tool_use}
        return {name: one.read_text("utf-8", "replace") for name, one in paths.items() if one}
    places = (files.read_json("chat_template.json"), files.read_json("processor_config.json"), settings)
    found = next(filter(None, (place.get("chat_template") for place in places)), None)
    return {one["name"]: one["template"] for one in found} if isinstance(found, list) else found


def _tokenizer(files: ModelFiles, settings: Mapping[str, Any]) -> Tokenizer:
    try:
        if whole := files.find("tokenizer.json"):
            tokenizer = Tokenizer.from_file(str(whole))
        else:
            tokenizer = Tokenizer(BPE.from_file(*map(str, map(files.find, ["vocab.json", "merges.txt"]))))
            tokenizer.normalizer = normalizers.NFC()
            words = pre_tokenizers.Split(Regex(_WORDS), "isolated")
            letters = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, letters])
    except ShardsmithError:
        raise
    except Exception as error:  # tokenizers raises nothing more specific
        raise ShardsmithError(f"--model {files.name} has no tokenizer ({error}). Name another.") from None
    tokenizer.add_tokens(list(_added_tokens(settings)))
    return tokenizer


def _added_tokens(settings: Mapping[str, Any]) -> Iterator[AddedToken]:
    for _, token in sorted(settings.get("added_tokens_decoder", {}).items(), key=lambda item: int(item[0])):
        yield AddedToken(token["content"], **{flag: token[flag] for flag in _TOKEN_FLAGS if flag in token})
