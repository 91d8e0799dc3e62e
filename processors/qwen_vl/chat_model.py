"""A chat model's tokenizer and template: from a conversation to its token ids and labels."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from shardsmith import ModelFiles, Reject, ShardsmithError
from shardsmith.corpus import Conversation, logger

from .answers import ChatTemplate, Piece
from .budgets import OpenSizing
from .pictures import Shown
from .rules import Sizing
from .template import DATE

_FILES = (
    *("config.json", "processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"),
    *("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt"),
    *("added_tokens.json", "special_tokens_map.json"),
)


class Tokens(NamedTuple):
    ids: np.ndarray
    is_trained: np.ndarray
    visual: int


class ChatModel:
    """A model of text alone. Subclasses add the tokens of images and videos."""

    libraries: tuple[str, ...] = ("jinja2", "tokenizers", "transformers")
    video_settings: Mapping[str, Any] = {}
    """Those of its video processor."""

    def __init__(
        self,
        files: ModelFiles,
        tokenizer: Tokenizer,
        special_tokens: Mapping[str, str],
        templates: str | Mapping[str, str] | None,
        placeholders: Mapping[str, str] | None = None,
    ) -> None:
        """`placeholders` are the tokens that stand for an `image` and a `video`, if the model takes them."""
        self._tokenizer, self._placeholders = tokenizer, dict(placeholders or {})
        tokenizer.no_truncation()
        tokenizer.no_padding()
        config = files.read_json("config.json")
        self.type: str = config.get("model_type", "unknown")
        self.context: int | None = config.get("text_config", config).get("max_position_embeddings")
        named = {"default": templates} if isinstance(templates, str) else templates or {}
        if not named.get("default"):
            raise ShardsmithError(
                f"--model {files.name} has no chat template. Name an instruction-tuned model, or a folder "
                "with the model's files and a chat_template.jinja."
            )
        self._template = self._checked(named["default"], special_tokens, files.name)
        tool_use = named.get("tool_use")
        self._tool_template = (
            self._checked(tool_use, special_tokens, files.name) if tool_use else self._template
        )
        digest = hashlib.sha256(repr([named, list(map(version, self.libraries))]).encode())
        for path in filter(None, map(files.find, _FILES)):
            digest.update(path.read_bytes())
        self.fingerprint = digest.hexdigest()

    @property
    def takes_tools(self) -> bool:
        return self._tool_template.takes_tools

    def sizing(self, min_pixels: int | None, max_pixels: int | None) -> Sizing:
        return OpenSizing(1, min_pixels, max_pixels)

    def check(self, conversation: Conversation) -> None:
        """Of all that can be told before any media are decoded."""
        for number, message in enumerate(conversation.messages, 1):
            for kind in (part["type"] for part in message["content"] if part["type"] != "text"):
                if kind not in self._placeholders:
                    taken = " and ".join(["text", *self._placeholders])
                    raise Reject(
                        "unsupported_media", f"turn {number} has {kind}, and the model takes {taken}"
                    )
                if message["role"] == "assistant":
                    raise Reject("unsupported_media", f"turn {number} is an answer, and holds {kind}")
            text = Conversation.text_of(message)
            if typed := next((token for token in self._placeholders.values() if token in text), None):
                raise Reject(
                    "tag_mismatch", f"turn {number} spells out {typed}, which the model keeps for media"
                )

    def tokens(self, conversation: Conversation, shown: Shown) -> Tokens:
        template = self._tool_template if conversation.tools else self._template
        pieces = template.pieces(conversation)
        text = "".join([piece.text for piece in pieces])
        for kind, token in self._placeholders.items():
            if (places := text.count(token)) != (count := len(getattr(shown, f"{kind}s"))):
                problem = f"the model's template makes room for {places} of the row's {count} {kind}s"
                raise Reject("tag_mismatch", problem)
        return self._with_media(pieces, shown) if self._placeholders else self._encode(pieces)

    def _with_media(self, pieces: list[Piece], shown: Shown) -> Tokens:
        raise NotImplementedError

    def _encode(self, pieces: Sequence[Piece]) -> Tokens:
        """A token is trained on if any of its characters is, as in transformers."""
        encoding = self._tokenizer.encode("".join([piece.text for piece in pieces]), add_special_tokens=False)
        is_trained, places, at = np.zeros(len(encoding), bool), range(len(encoding)), 0
        chars_of = encoding.token_to_chars
        for text, is_answer in pieces:
            if is_answer and text:
                first = bisect_right(places, at, key=lambda place: chars_of(place)[1])
                end = bisect_left(places, at + len(text), first, key=lambda place: chars_of(place)[0])
                is_trained[first:end] = True
            at += len(text)
        return Tokens(np.array(encoding.ids, np.int32), is_trained, 0)

    def _checked(self, source: str, special_tokens: Mapping[str, str], name: str) -> ChatTemplate:
        try:
            template = ChatTemplate(source, special_tokens, takes_parts=bool(self._placeholders))
        except Reject as reject:
            raise ShardsmithError(
                f"The chat template of {name} is of no use: {reject.detail.rstrip('.')}. Pass --model with a "
                "folder whose chat_template.jinja works, and has its answers within {% generation %}."
            ) from None
        if not template.has_end_mark:
            logger.warning(
                "The chat template of %s ends an answer with no mark, so none is trained on.", name
            )
        if "strftime_now" in source:
            logger.warning("The chat template of %s asks for the date, and is given %s.", name, DATE.date())
        return template
