"""Matches the tags of a conversation with the files that its row lists."""

import re
from typing import Any

from shardsmith import Reject
from shardsmith.corpus import guess
from shardsmith.media import IMAGE_SUFFIXES

from .fields import Fields
from .turns import KINDS, SOURCE_FIELDS, Slots, has_settings

MEDIA_FIELDS = frozenset({*KINDS, *(f"{kind}s" for kind in KINDS)})
_STILL_SUFFIXES = "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES if suffix not in (".gif", ".apng"))
STILL_IMAGE = re.compile(rf"\Adata:image|\.({_STILL_SUFFIXES})(\?.*)?\Z", re.IGNORECASE)


def tagged_sources(messages: list[dict[str, str]], slots: Slots, row: Fields) -> dict[str, list[Any]]:
    """By kind, the source of each tag in order. Tags are added to `messages`, or corrected there."""
    listed = {kind: listed_sources(kind, row, slots.count((kind, None))) for kind in KINDS}
    pictures = [slot for slot in slots if slot[0] != "audio"]
    if pictures == [("image", None)] and len(listed["video"]) == 1 and not listed["image"]:
        guess("In a row with one video and no image, <image> is read as <video>, as LLaVA-Video means it.")
        slots = [("video" if kind == "image" else kind, source) for kind, source in slots]
        for message in messages:
            message["content"] = message["content"].replace("<image>", "<video>")
    # Reversed, because missing tags are put in front: images come first.
    return {kind: match_tags(kind, messages, slots, listed[kind]) for kind in reversed(KINDS)}


def match_tags(kind: str, messages: list[dict[str, str]], slots: Slots, listed: list[Any]) -> list[Any]:
    """The source of each tag of one kind, in order. Media that have no tag at all are given theirs."""
    named = [source for slot, source in slots if slot == kind]
    if listed and not named:
        first = next((message for message in messages if message["role"] == "user"), None)
        if first is None:
            raise Reject("tag_mismatch", f"the row has no <{kind}> tag, and no user turn to put one in")
        first["content"] = f"<{kind}>" * len(listed) + first["content"]
        return listed
    # Some corpora name each file twice: in its turn, and in the row's list.
    if named.count(None) != len(listed) and named != listed:
        files = len(listed) + len(named) - named.count(None)
        raise Reject("tag_mismatch", f"<{kind}> tags and {kind}s differ in number: {len(named)} and {files}")
    remaining = iter(listed)
    return [next(remaining) if source is None else source for source in named]


def listed_sources(kind: str, row: Fields, tags: int) -> list[Any]:
    sources: list[Any] = []
    for name in (kind, f"{kind}s"):
        if (value := row.take(name, skip_empty=True)) is None:
            continue
        items = [item for item in (value if isinstance(value, list) else [value]) if item not in (None, "")]
        # Images are the frames of one video, unless each has a tag: a WebP or a PNG may be animated.
        if kind == "video" and items and len(items) != tags and all(map(is_still, items)):
            items = [items]
        elif kind == "video":
            items = [[item] if is_still(item) else item for item in items]
        sources += items if items != sources else []
    return sources


def listed_settings(kind: str, sources: list[Any]) -> list[dict[str, Any]]:
    """Of files that are listed as objects, such as `{"path": "a.mp4", "fps": 1}`."""
    return [
        {name: value for name, value in source.items() if name not in SOURCE_FIELDS}
        | {f"{kind}_index": number}
        for number, source in enumerate(sources)
        if isinstance(source, dict) and has_settings(source)
    ]


def is_still(source: Any) -> bool:
    return isinstance(source, str) and bool(STILL_IMAGE.search(source))
