"""Where a row has its text: a transcript, captions, or the turns of a conversation."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from datasets import Value

from ...storage.columns import LIST_FEATURES

TEXT_COLUMNS = ("text", "sentence", "txt", "caption", "messages", "captions", "translation")
"""The first that a row has is the one that is measured."""
# A call to a tool, and its result, are JSON.
_SPEAKING_ROLES = ("system", "user", "assistant")
_MEDIA_TAG = re.compile(r"(\s*<(?:image|video|audio)>\s*)")


def text_columns(columns: Mapping[str, Any]) -> list[str]:
    return [name for name in TEXT_COLUMNS if _holds_text(columns.get(name))]


def _holds_text(feature: Any) -> bool:
    if isinstance(feature, LIST_FEATURES):
        item = feature.feature
        feature = item.get("content") if isinstance(item, dict) else item
    return isinstance(feature, Value) and feature.dtype.endswith("string")


def characters_in(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(map(characters_in, value))
    text = value.get("content") if isinstance(value, dict) else value
    return len(text.strip()) if isinstance(text, str) else 0


def rewritten(value: Any, rewrite: Callable[[str], str]) -> Any:
    if isinstance(value, list | tuple):
        return [rewritten(item, rewrite) for item in value]
    if (
        isinstance(value, dict)
        and value.get("role") in _SPEAKING_ROLES
        and isinstance(content := value.get("content"), str)
    ):
        # A turn's tags stand for its media.
        pieces = _MEDIA_TAG.split(content)
        pieces[::2] = map(rewrite, pieces[::2])
        return {**value, "content": "".join(pieces)}
    return rewrite(value) if isinstance(value, str) else value
