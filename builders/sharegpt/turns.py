"""Reads a list of turns as messages, with a tag in place of each image, video and clip."""

import re
from typing import Any

from shardsmith import Reject
from shardsmith.corpus import guess
from shardsmith.media import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES

from .fields import Fields, as_text, keyword

ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}
KINDS = ("image", "video", "audio")
TAG = re.compile("<(image|video|audio)>")
MEDIA_PART = re.compile("(?:input_)?(image|video|audio)(?:_url)?")
# What chat templates put around each kind of text.
TEXT_PARTS = {
    **dict.fromkeys(["text", "input_text", "output_text"], "{}"),
    **dict.fromkeys(["reasoning", "thinking"], "<think>\n{}\n</think>\n\n"),
    "tool_call": "<tool_call>\n{}\n</tool_call>",
}
SOURCE_FIELDS = {"url", "path", "bytes", "data"}
SETTING = re.compile("fps|frames|pixels|resized_|video_(start|end)", re.IGNORECASE)
ANY_TAG = re.compile("<(?:image|video|audio|img)>")
# Qwen-VL and ms-swift write a file between two tags. Anything else between them is HTML.
TAG_OR_FILE = re.compile(r"<(img|image|video|audio)>(?:([^<>\n]+)</\1>)?")
FILE = re.compile(r"(?i:https?://|file:|data:)|[\w.:~+=-]*[/\\]\S+\Z")
SUFFIXES = IMAGE_SUFFIXES + VIDEO_SUFFIXES + AUDIO_SUFFIXES

Slots = list[tuple[str, Any]]
"""For each tag in a conversation, its kind, and its source if the turn itself names one."""


def plain_messages(turns: Any) -> list[dict[str, str]] | None:
    """A shortcut for a conversation whose turns are all plain."""
    messages = list(map(plain_message, turns)) if type(turns) is list else None
    return messages if messages and all(messages) else None  # type: ignore[return-value]


def read_turns(turns: list[Any]) -> tuple[list[dict[str, str]], Slots, list[dict[str, Any]]]:
    """The messages, their tags, and whatever else each turn holds."""
    messages: list[dict[str, str]] = []
    details: list[dict[str, Any]] = []
    slots: Slots = []
    for number, turn in enumerate(turns, 1):
        if message := plain_message(turn):
            messages.append(message)
            details.append({})
            continue
        rest = Fields(turn, f"turn {number}")
        role, content = rest.take("from", "role"), rest.take("value", "content", "text")
        if not isinstance(role, str) or not role.strip():
            raise Reject("malformed_row", f"turn {number} has no from or role")
        if content is None and not (rest.values.get("tool_calls") or rest.values.get("function_call")):
            raise Reject("malformed_row", f"turn {number} has no value or content")
        if isinstance(content, list) or (isinstance(content, dict) and "type" in content):
            earlier = len(slots)
            parts = [read_part(part, slots) for part in (content if isinstance(content, list) else [content])]
            text = "".join(text for text, _ in parts)
            if len(TAG.findall(text)) != len(slots) - earlier:
                raise Reject("tag_mismatch", f"turn {number} has a tag that is split between two parts")
            if any(unused for _, unused in parts):
                rest.values["content"] = [unused for _, unused in parts]
        else:
            text = noting_tags("" if content is None else as_text(content), slots)
        messages.append({"role": ROLES.get(keyword(role), role), "content": text})
        details.append(rest.values)
    return messages, slots, details


def plain_message(turn: Any) -> dict[str, str] | None:
    """A shortcut for the usual turn: a known role, text without tags, and nothing else."""
    if not isinstance(turn, dict) or len(turn) != 2:
        return None
    role, text = turn.get("from") or turn.get("role"), turn.get("value") or turn.get("content")
    if (
        isinstance(role, str)
        and role in ROLES
        and isinstance(text, str)
        and not ("<" in text and ANY_TAG.search(text))
    ):
        return {"role": ROLES[role], "content": text}
    return None


def read_part(part: Any, slots: Slots) -> tuple[str, dict[str, Any]]:
    """A typed part as text, and what the text leaves out."""
    if not isinstance(part, dict):
        return noting_tags(as_text(part), slots), {}
    rest = Fields({name: value for name, value in part.items() if value is not None}, "a part")
    implied = next((name for name in (*KINDS, "image_url", "text") if name in rest.values), "")
    kind = keyword(str(rest.take("type") or implied))
    if media := MEDIA_PART.fullmatch(kind):
        source = rest.take(kind, media[1], f"{media[1]}_url", "url", "value", "path", skip_empty=True)
        if isinstance(source, dict) and source.keys() - SOURCE_FIELDS:
            rest.values[kind] = {name: source[name] for name in source if name not in SOURCE_FIELDS}
        if has_settings(rest.values):
            rest.values[f"{media[1]}_index"] = sum(kind == media[1] for kind, _ in slots)
        slots.append((media[1], source))
        return f"<{media[1]}>", rest.values
    if kind in TEXT_PARTS and (text := rest.take("text", "value", "content", kind)) is not None:
        return TEXT_PARTS[kind].format(noting_tags(as_text(text), slots)), rest.values
    if kind == "text":
        raise Reject("malformed_row", "a text part has no text or value")
    return "", part


def has_settings(values: dict[str, Any]) -> bool:
    """Such a part gets the position of its image or video in `extra`, for the processor to apply them."""
    inner = (name for value in values.values() if isinstance(value, dict) for name in value)
    return any(map(SETTING.search, [*values, *inner]))


def noting_tags(text: str, slots: Slots) -> str:
    def noted(found: re.Match[str]) -> str:
        kind, between = found[1].replace("img", "image"), (found[2] or "").strip()
        if FILE.match(between) or between.lower().endswith(SUFFIXES):
            guess(f"The text between <{found[1]}> and </{found[1]}> is read as a file, and becomes <{kind}>.")
            slots.append((kind, between))
            return f"<{kind}>"
        if found[1] != "img":
            slots.append((kind, None))
        return found[0]

    return TAG_OR_FILE.sub(noted, text)
