"""Batches conversations for transformers' trainers."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..corpus.conversations import Conversation
from ..errors import Reject, ShardsmithError
from ..media.model_inputs import processor_arguments, processor_ids
from .packed_models import PackedModel
from .padding import IGNORED_BY_LOSS, packed, padded, tensors

Row = Mapping[str, Any]

_KINDS = ("image", "video")
# A processor gives these for each token, and they depend on its id alone.
_TOKEN_TYPES = ("mm_token_type_ids", "token_type_ids")
# The start of a word that is in no tag or marker.
_WORD = re.compile(r"(?<!\S)[^\W\d_]{3,8}")
_PLAIN_ROLES = {"system", "user", "assistant"}


class ChatCollator:
    """Turns conversations that were built with `--model` into a batch for that model.

    `processor` is the model's processor, or its tokenizer if it reads text alone. The ids and labels are the
    stored ones, padded on the right. Pixels and grids are the processor's own.

    With `padding_free`, the rows are instead joined into one sequence, in which each sees only itself.
    """

    def __init__(self, processor: Any, *, padding_free: bool = False) -> None:
        self.processor = processor
        self._packed_model = PackedModel(processor) if padding_free else None
        self._tokenizer = tokenizer = getattr(processor, "tokenizer", processor)
        self._kinds = [kind for kind in _KINDS if hasattr(processor, f"{kind}_processor")]
        known = (tokenizer.pad_token_id, tokenizer.eos_token_id, 0)
        self._pad_id: int = next(one for one in known if one is not None)
        self._vocabulary_size = len(tokenizer)
        self._is_checked = False

    @property
    def padding_free(self) -> bool:
        return self._packed_model is not None

    def __call__(self, rows: Sequence[Row]) -> dict[str, Any]:
        if isinstance(rows, Mapping):
            raise ShardsmithError("ChatCollator takes a list of rows, and was given a dict of columns.")
        for row in rows:
            self._check_columns(row)
        ids, labels = (
            [np.asarray(row[name]).astype(np.int64) for row in rows] for name in ("input_ids", "labels")
        )
        for row, stored in zip(rows, ids, strict=True):
            self._check_vocabulary(row, stored)
        self._is_checked = self._is_checked or any(map(self._check_ids, rows, ids))
        if self._packed_model:
            batch = packed(ids, labels) | self._media([_joined(rows)], [np.concatenate(ids)])
            return batch | self._packed_model.positions(batch, ids)
        batch = {
            "input_ids": padded(ids, self._pad_id),
            "attention_mask": padded(list(map(np.ones_like, ids)), 0),
            "labels": padded(labels, IGNORED_BY_LOSS),
        }
        return tensors(batch) | self._media(rows, ids)

    def _check_columns(self, row: Row) -> None:
        if "input_ids" not in row or "labels" not in row:
            raise ShardsmithError(
                "The row has no input_ids and labels. Build the dataset with --model and without --trainer, "
                "and read tars through shardsmith.read."
            )
        if self._kinds and "images" not in row:
            raise ShardsmithError(
                "The row has no images column, which Trainer drops. Pass remove_unused_columns=False."
            )
        for kind in _KINDS:
            if kind not in self._kinds and len(row.get(f"{kind}s", ())):
                raise self._mismatch(row, f"it takes no {kind}s")

    def _check_vocabulary(self, row: Row, stored: np.ndarray) -> None:
        """Cheap enough for every row, which a mix of datasets needs."""
        if stored.max() >= self._vocabulary_size:
            raise self._mismatch(row, f"it has no id {stored.max()}")
        # A template may cut the reasoning out of an answer.
        asked = (_folded(turn["content"]) for turn in _turns(row) if turn["role"] == "user")
        words = [found[0] for found in map(_WORD.search, asked) if found]
        text = _folded(self._tokenizer.decode(stored.tolist(), skip_special_tokens=True))
        if words and not any(word in text for word in words):
            raise self._mismatch(row, "it reads the row's ids as another text")

    def _media(self, rows: Sequence[Row], ids: list[np.ndarray]) -> dict[str, Any]:
        """The processor is given each row's placeholders alone, and must make as many tokens of them."""
        if not self._kinds:
            return {}
        placeholders = {f"{kind}s": str(getattr(self.processor, f"{kind}_token")) for kind in self._kinds}
        texts = [
            "." + "".join(token * len(row.get(column, ())) for column, token in placeholders.items())
            for row in rows
        ]
        arguments = processor_arguments(self.processor, rows)
        if {"images", "videos"} <= arguments.keys():
            parts = self.processor.image_processor, self.processor.video_processor
            if shared := set(parts[0].model_input_names) & set(parts[1].model_input_names):
                raise ShardsmithError(
                    f"{type(self.processor).__name__} puts both images and videos in {min(shared)}, and "
                    "loses one if a batch has both. Use a batch size of 1, or a dataset for each."
                )
        made = dict(
            self.processor(text=texts, **arguments, padding=True, truncation=False, return_tensors="pt")
        )
        own = made.pop("input_ids").numpy()
        made.pop("attention_mask", None)
        for kind in self._kinds:
            marks = [mark for mark in getattr(self.processor, f"{kind}_token_ids") if mark is not None]
            for row, stored, theirs in zip(rows, ids, own, strict=True):
                if (had := np.isin(stored, marks).sum()) != (has := np.isin(theirs, marks).sum()):
                    raise self._mismatch(row, f"it makes {has:,} {kind} tokens where the row has {had:,}")
        for name in made.keys() & _TOKEN_TYPES:
            type_of = np.zeros(max(own.max(), *map(np.max, ids)) + 1, np.int64)
            type_of[own] = made[name].numpy()
            made |= tensors({name: padded([type_of[stored] for stored in ids], 0)})
        return made

    def _check_ids(self, row: Row, stored: np.ndarray) -> bool:
        """Makes a row's ids again, which shows another tokenizer or template. False if it cannot."""
        template = self.processor.chat_template
        if not template or "strftime_now" in str(template) or not _turns(row):
            return False
        try:
            conversation = Conversation.of(row)
        except Reject:
            return False
        # The build may have written tool calls as text.
        if not all(_is_plain(message) for message in conversation.messages):
            return False
        try:
            own = self._ids_of(conversation, row)
        except Exception as error:  # a template may raise anything
            raise self._mismatch(row, f"it refuses the conversation ({error})") from error
        # A user may have cut rows short.
        if own[: len(stored)] != stored.tolist():
            raise self._mismatch(row, "it gives other ids, so its tokenizer, template or sizes differ")
        return True

    def _ids_of(self, conversation: Conversation, row: Row) -> list[int]:
        render = partial(self.processor.apply_chat_template, tools=conversation.tools, tokenize=False)
        if self._kinds:
            return processor_ids(self.processor, render(conversation.messages), row)
        text = render([turn | {"content": Conversation.text_of(turn)} for turn in conversation.messages])
        return list(self.processor.encode(text, add_special_tokens=False))

    def _mismatch(self, row: Row, problem: str) -> ShardsmithError:
        return ShardsmithError(
            f"This {type(self.processor).__name__} does not match the build of row {row.get('key', '')}: "
            f"{problem}. Load the processor of the build's --model unchanged, or build again with this one."
        )


def _joined(rows: Sequence[Row]) -> Row:
    """One row with the media of all. SmolVLM would otherwise pad every row to the most images of any."""
    columns = [f"{kind}s" for kind in _KINDS]
    media = {column: [one for row in rows for one in row.get(column, ())] for column in columns}
    keys = [str(row.get("key", "")) for row in rows if any(len(row.get(column, ())) for column in columns)]
    return {"key": " + ".join(keys), **media}


def _turns(row: Row) -> list[Row]:
    """None of a layout for another trainer, where a turn is JSON text."""
    return [turn for turn in row.get("messages", ()) if isinstance(turn, Mapping)]


def _folded(text: str) -> str:
    """Without what a tokenizer may normalise."""
    return unicodedata.normalize("NFKC", text).casefold()


def _is_plain(message: Mapping[str, Any]) -> bool:
    is_call = "tool_calls" in message or "<tool_call>" in Conversation.text_of(message)
    return message["role"] in _PLAIN_ROLES and not is_call
