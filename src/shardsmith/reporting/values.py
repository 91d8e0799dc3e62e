"""A row's values as plain data for people, with media and arrays described and classes named."""

import math
from io import BytesIO
from typing import Any, TypeGuard

import av
import numpy as np
from datasets import Audio, ClassLabel, Image, Video

from ..errors import plural, size_text
from ..media.audio_tracks import declared_seconds, sound_of
from ..media.ffmpeg import open_container
from ..media.images import open_image
from ..storage.columns import LIST_FEATURES, MEDIA_FEATURES

_MOST_NUMBERS, _MOST_FILES = 16, 4


def described(value: Any, feature: Any) -> Any:
    """Fit for JSON. `value` holds its media as bytes. What is not given in full is text in angle brackets."""
    if isinstance(value, bytes):
        return f"<{_file(value, feature)}>"
    if isinstance(value, np.ndarray):
        return f"<{value.dtype} array, {' x '.join(map(str, value.shape))}>"
    if isinstance(feature, ClassLabel) and isinstance(value, int):
        return feature.names[value] if 0 <= value < len(feature.names) else None
    if isinstance(value, dict):
        parts = feature if isinstance(feature, dict) else {}
        return {name: described(part, parts.get(name)) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return _list(value, feature.feature if isinstance(feature, LIST_FEATURES) else None)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def holds_tokens(value: Any, feature: Any) -> TypeGuard[list[Any]]:
    """A list of ids, or one for each caption. Several classes are also called labels."""
    if not (isinstance(value, list) and value and isinstance(feature, LIST_FEATURES)):
        return False
    if isinstance(feature.feature, LIST_FEATURES):
        return all(_are_ids(ids, feature.feature.feature) for ids in value)
    return _are_ids(value, feature.feature)


def _are_ids(value: Any, feature: Any) -> bool:
    is_plain = isinstance(value, list) and not isinstance(feature, ClassLabel)
    return is_plain and all(type(one) is int for one in value)


def _list(items: Any, feature: Any) -> Any:
    is_long = len(items) > _MOST_NUMBERS and not isinstance(feature, ClassLabel)
    if is_long and all(isinstance(item, int | float) for item in items):
        return f"<{len(items):,} numbers from {min(items):.4g} to {max(items):.4g}>"
    if len(items) > _MOST_FILES and all(isinstance(item, bytes) for item in items):
        return f"<{len(items):,} files, the first: {_file(items[0], feature)}>"
    return [described(item, feature) for item in items]


def _file(content: bytes, feature: Any) -> str:
    """From its header alone."""
    size = size_text(len(content))
    if not isinstance(feature, MEDIA_FEATURES):
        return f"bytes, {size}"
    kind = type(feature).__name__.lower()
    try:
        return ", ".join([kind, *_facts(content, feature), size])
    except Exception:  # `--processor none` stores files unchecked, and decoders raise many kinds
        return f"{kind} that does not open, {size}"


def _facts(content: bytes, feature: Any) -> list[str]:
    if isinstance(feature, Image):
        image = open_image(content)
        return [str(image.format), f"{image.width} x {image.height}", image.mode]
    if not isinstance(feature, Audio | Video):
        return []
    with open_container(BytesIO(content)) as container:
        if isinstance(feature, Video):
            codec, seconds = (
                container.streams.video[0].codec_context,
                (container.duration or 0) / av.time_base,
            )
            facts = [codec.name, f"{codec.width} x {codec.height}"]
        else:
            sound, seconds = sound_of(container), declared_seconds(container)
            name = container.format.name.partition(",")[0].upper()
            facts = [name, f"{sound.rate / 1000:g} kHz", plural(sound.channels, "channel")]
    return [*facts, f"{seconds:.2f} s"] if seconds else facts
