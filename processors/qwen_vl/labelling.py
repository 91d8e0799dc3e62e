"""Adds `input_ids`, `labels` and `length` to a row, within the budget of --max-tokens."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from datasets import List, Value

from shardsmith import Filtered, Reject
from shardsmith.corpus import Conversation, json_text, note_row, parse_json

from .answers import ROLES
from .chat_model import ChatModel, Tokens
from .pictures import Shown
from .preferences import answer_in, note_if_undesirable

COLUMNS = {"input_ids": List(Value("int32")), "labels": List(Value("int32")), "length": Value("int64")}
_IGNORED_BY_LOSS = -100
_DPO = "pass --trainer trl-dpo"


@dataclass(frozen=True)
class Labeller:
    model: ChatModel
    max_tokens: int | None
    drops_turns: bool

    def check(self, row: Mapping[str, Any]) -> None:
        """Rejects a listed row for what its text shows, before its media are decoded."""
        self._read(row)

    def check_visual(self, tokens: int) -> None:
        if self.max_tokens and not self.drops_turns and tokens > self.max_tokens:
            raise self._too_long(f"the row takes at least {tokens:,} tokens")

    def labelled(self, sample: Mapping[str, Any], shown: Shown, source: str) -> dict[str, Any]:
        """The new columns, and those that change where turns are dropped."""
        conversation, answers = self._read(sample)

        @cache
        def tokens_of(turns: int) -> Tokens:
            start = replace(conversation, messages=conversation.messages[:turns])
            return self.model.tokens(start, _shown_in(start, shown))

        turns, changed = len(conversation.messages), {}
        if self.max_tokens and (length := len(tokens_of(turns).ids)) > self.max_tokens:
            if not self.drops_turns:
                raise self._too_long(f"the row takes {length:,} tokens")
            ends, most = [answer + 1 for answer in answers], self.max_tokens
            if not (fitting := bisect_left(ends, True, key=lambda end: len(tokens_of(end).ids) > most)):
                raise self._too_long(
                    f"up to its first answer the row takes {len(tokens_of(ends[0]).ids):,} tokens"
                )
            turns = ends[fitting - 1]
            changed = _first_turns(sample, conversation, turns, shown)
            note_row("Rows that lost their last turns to --max-tokens", source)
        ids, is_trained, visual = tokens_of(turns)
        if not is_trained.any():
            raise Reject("nothing_to_train", "the model's template leaves out every answer")
        self._note(sample, conversation, len(ids), source)
        labels = np.where(is_trained, ids, _IGNORED_BY_LOSS)
        return changed | {"visual_tokens": visual, "input_ids": ids, "labels": labels, "length": len(ids)}

    def _read(self, row: Mapping[str, Any]) -> tuple[Conversation, list[int]]:
        """With the positions of the answers to learn."""
        self.model.check(conversation := Conversation.of(row))
        answers = [
            number
            for number, message in enumerate(conversation.messages)
            if message["role"] == "assistant" and number not in conversation.exempt
            if Conversation.text_of(message).strip() or "tool_calls" in message
        ]
        if not answers:
            is_preference = answer_in(Conversation.extra_of(row), "chosen")
            hint = f". For its chosen and rejected answers, {_DPO}" if is_preference else ""
            raise Reject("nothing_to_train", f"the row has no answer of the assistant's to learn{hint}")
        return conversation, answers

    def _note(self, row: Mapping[str, Any], conversation: Conversation, length: int, source: str) -> None:
        extra = Conversation.extra_of(row)
        if conversation.tools and not self.model.takes_tools:
            note_row("Rows whose tools the model is not shown, as its template has no place for them", source)
        if any(message["role"] not in ROLES for message in conversation.messages):
            note_row("Rows with a turn of an unknown role, which is not trained on", source)
        if self.model.context and length > self.model.context:
            note_row(f"Rows longer than the model's {self.model.context:,} tokens (see --max-tokens)", source)
        if answer_in(extra, "chosen"):
            note_row(f"Rows whose chosen answer is not among the labels ({_DPO})", source)
        note_if_undesirable(extra, source)

    def _too_long(self, problem: str) -> Filtered:
        return Filtered("too_many_tokens", f"{problem}, over {self.max_tokens:,}")


def _shown_in(start: Conversation, shown: Shown) -> Shown:
    kinds = [part["type"] for message in start.messages for part in message["content"]]
    return Shown(shown.images[: kinds.count("image")], shown.videos[: kinds.count("video")])


def _first_turns(sample: Mapping[str, Any], whole: Conversation, count: int, shown: Shown) -> dict[str, Any]:
    turns, shown = whole.ends[count - 1], _shown_in(Conversation(whole.messages[:count]), shown)
    changed = {"messages": sample["messages"][:turns], **shown.columns()}
    if sample.get("extra"):
        extra = parse_json(sample["extra"], "extra")
        del Conversation.details_in(extra, len(sample["messages"]))[turns:]
        changed["extra"] = json_text(extra)
    return changed
