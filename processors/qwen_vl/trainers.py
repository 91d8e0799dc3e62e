"""Rows in the layouts that other trainers read as they are."""

import json
import math
from collections.abc import Mapping
from typing import Any, ClassVar

from datasets import Features, Image, Json, List, Value

from shardsmith import Reject
from shardsmith.corpus import Conversation, note_row

from .answers import ROLES
from .preferences import REJECTED, Turns, answer_in, note_if_undesirable, split_preference
from .trainer_turns import alternating, as_json

_TOKENS = ("input_ids", "labels")
_TURN = {"role": Value("string"), "content": Value("string")}
# What LLaMA-Factory's `video_fps` is unless the user sets it.
_ASSUMED_FPS = 2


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


class _ForTrainer(Layout):
    """Has the trainer's columns of turns in place of `messages`, and `tools` as JSON text."""

    turn_columns: ClassVar[dict[str, Any]]
    """One for the conversation, or three for a prompt and its chosen and rejected answers."""
    left_out: ClassVar[tuple[str, ...]] = ()

    def features(self, columns: Features) -> Features:
        features: dict[str, Any] = {}
        for name, kind in columns.items():
            if name == "messages":
                features |= {**self.turn_columns, "tools": Value("string")}
            elif name not in self.left_out:
                features[name] = kind
        return Features(features)

    def check(self, fields: dict[str, Any]) -> None:
        self._columns(fields, Conversation.of(fields), Conversation.extra_of(fields))

    def row(self, sample: dict[str, Any], source: str) -> dict[str, Any]:
        conversation, extra = Conversation.of(sample), Conversation.extra_of(sample)
        columns = self._columns(sample, conversation, extra)
        if len(self.turn_columns) == 1:
            note_if_undesirable(extra, source)
            if ("labels" not in sample or "labels" in self.left_out) and conversation.exempt:
                note_row("Rows that exempt an answer from the loss, which the trainer is not told", source)
        kept = {name: value for name, value in sample.items() if name not in ("messages", *self.left_out)}
        return kept | columns

    def _columns(
        self, row: Mapping[str, Any], conversation: Conversation, extra: Mapping[str, Any]
    ) -> dict[str, Any]:
        messages = conversation.messages
        if len(self.turn_columns) > 1:
            lists = list(split_preference(messages, extra))
        elif answer_in(extra, "chosen", *REJECTED) and messages[-1]["role"] != "assistant":
            raise Reject("preference_row", "its answers are chosen and rejected. Pass a --trainer with dpo")
        elif all(message["role"] != "assistant" for message in messages):
            raise Reject("nothing_to_train", "the row has no turn of the assistant")
        else:
            lists = [messages]
        if unknown := {turn["role"] for turns in lists for turn in turns} - ROLES:
            raise Reject("unsupported_turn", f"the trainer knows no role {min(unknown)[:40]}")
        tools = json.dumps(conversation.tools, ensure_ascii=False) if conversation.tools else ""
        return dict(zip(self.turn_columns, self._stored(row, *lists), strict=True)) | {"tools": tools}

    def _stored(self, row: Mapping[str, Any], turns: Turns, *answers: Turns) -> list[Any]:
        """The values of `turn_columns`."""
        raise NotImplementedError


class _TrlSft(_ForTrainer):
    # A struct would give every turn and part every key, and templates ask which keys there are.
    turn_columns: ClassVar = {"messages": List(Json())}
    # With images, TRL makes its own ids.
    left_out: ClassVar = ("videos", "audios", *_TOKENS)

    def row(self, sample: dict[str, Any], source: str) -> dict[str, Any]:
        row = super().row(sample, source)
        if row["tools"] and "images" in row and "messages" in row:
            note_row(
                "Rows with tools, which TRL batches only with the same tools. Train with a batch size of 1, "
                "or pass --trainer trl-sft-text if there are no images",
                source,
            )
        # TRL parses any text.
        return row | {"tools": row["tools"] or None}

    def _stored(self, row: Mapping[str, Any], turns: Turns, *answers: Turns) -> list[Any]:
        for kind in ("video", "audio"):
            if row[f"{kind}s"]:
                way_out = "use ChatCollator without --trainer, or " if kind == "video" else ""
                raise Reject(
                    "unsupported_media",
                    f"TRL's trainers take no {kind}. To train on it, {way_out}pass --trainer llama-factory",
                )
        if row["images"] and "images" in self.left_out:
            raise Reject("unsupported_media", "this layout is for text. Pass the --trainer without -text")
        # TRL passes over an image in a tool's turn, and Qwen3-VL's template over one in any other.
        _check_tags(row, [turn for turn in turns if turn["role"] == "user"], "outside the user's turns")
        return [[as_json(self._turn(turn)) for turn in each] for each in (turns, *answers)]

    def _turn(self, turn: dict[str, Any]) -> dict[str, Any]:
        """The templates of text models take no parts."""
        return turn | {"content": Conversation.text_of(turn)} if "images" in self.left_out else turn


class _TrlSftText(_TrlSft):
    # TRL refuses a column `images` with a text model, even an empty one.
    left_out: ClassVar = ("images", "videos", "audios", "visual_tokens")


class _TrlDpo(_TrlSft):
    is_tokenized = False
    turn_columns: ClassVar = dict.fromkeys(["prompt", "chosen", "rejected"], List(Json()))


class _TrlDpoText(_TrlDpo):
    left_out = _TrlSftText.left_out


class _LlamaFactory(_ForTrainer):
    # It has templates of its own.
    is_tokenized = False
    turn_columns: ClassVar = {"messages": List(_TURN)}

    def features(self, columns: Features) -> Features:
        # Its `map` would compress a decoded image again, and it opens audio only from a path or bytes.
        files = List(Image(decode=False))
        media = {"images": files, "videos": List(files), "audios": List(Value("binary"))}
        return Features(super().features(columns) | media)

    def row(self, sample: dict[str, Any], source: str) -> dict[str, Any]:
        row, videos = super().row(sample, source), sample["videos"]
        if videos:
            note_row("Rows with videos, which LLaMA-Factory finds only if it is started in OUT", source)
            first = next(turn for turn in row["messages"] if turn["role"] != "system")
            if len(videos) > 1 or "<video>" not in first["content"]:
                note_row(
                    "Rows with a second video or one after the first turn, which LLaMA-Factory 0.9.5's "
                    "template for Qwen3-VL mishandles",
                    source,
                )
        if not all(math.isclose(video["fps"], _ASSUMED_FPS, rel_tol=0.1) for video in videos):
            note_row("Rows whose frames are not 2 a second, as LLaMA-Factory's video_fps assumes", source)
        return row | {
            # It infers types from its first rows, so a path must not be null in some and text in others.
            "images": [image | {"path": None} for image in sample["images"]],
            "videos": [video["frames"] for video in videos],
            "audios": [audio["bytes"] for audio in sample["audios"]],
        }

    def _stored(self, row: Mapping[str, Any], turns: Turns, *answers: Turns) -> list[Any]:
        _check_tags(row, [turn for turn in turns if turn["role"] != "system"], "in a system turn or a call")
        if not answers:
            return [alternating(turns)]
        prompt = alternating([*turns, answers[0][0]])[:-1]
        wholes = [alternating(turns + answer) for answer in answers]
        if any(len(whole) > len(prompt) + 1 for whole in wholes):
            raise Reject("unsupported_turn", "LLaMA-Factory ranks single turns, and an answer has several")
        return [prompt, *(whole[-1] for whole in wholes)]


class _LlamaFactoryDpo(_LlamaFactory):
    turn_columns: ClassVar = {"messages": List(_TURN), "chosen": _TURN, "rejected": _TURN}


def _check_tags(row: Mapping[str, Any], turns: Turns, elsewhere: str) -> None:
    """That `turns` have the tags of all of the row's media."""
    kinds = [part["type"] for turn in turns for part in turn["content"]]
    for kind in ("image", "video", "audio"):
        if kinds.count(kind) != len(row[f"{kind}s"]):
            raise Reject("unsupported_media", f"the trainer takes no <{kind}> {elsewhere}")


LAYOUTS: dict[str, type[Layout]] = {
    "trl-sft": _TrlSft,
    "trl-sft-text": _TrlSftText,
    "trl-dpo": _TrlDpo,
    "trl-dpo-text": _TrlDpoText,
    "llama-factory": _LlamaFactory,
    "llama-factory-dpo": _LlamaFactoryDpo,
}
