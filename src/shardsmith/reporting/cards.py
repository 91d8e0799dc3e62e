"""How one row is shown. The names and types of its columns decide; what none claims is listed as text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from datasets import Audio, ClassLabel, Image, Video

from ..errors import plural
from ..storage.columns import LIST_FEATURES, Sample
from . import previews
from .charts import number
from .previews import Picture

_MAX_ITEMS, _MAX_TURNS, _MAX_CAPTIONS, _MAX_FIELDS = 4, 8, 8, 24
_LONGEST_TEXT, _LONGEST_VALUE = 600, 160
_SMALLEST_DRAWN = 8
_TEXT_COLUMNS = ("text", "txt", "sentence", "caption", "transcript", "transcription")
_TAG = re.compile(r"<(image|video|audio)>")


@dataclass
class Exhibit:
    """An image, a sound, an array or a video's frames."""

    column: str
    pictures: list[Picture] = field(default_factory=list)
    sound: str = ""
    note: str = ""
    is_video: bool = False

    @property
    def bytes(self) -> int:
        return len(self.sound) + sum(len(picture.address) for picture in self.pictures)


class Turn(NamedTuple):
    role: str
    text: str
    exhibits: list[Exhibit]


@dataclass
class Card:
    key: str
    exhibits: list[Exhibit] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    more: str = ""
    """What was left out of `texts` or `turns`."""
    fields: list[tuple[str, str]] = field(default_factory=list)

    @property
    def headline(self) -> str:
        return next(filter(None, [*self.labels, *self.texts, *(turn.text for turn in self.turns)]), "")

    def all_exhibits(self) -> list[Exhibit]:
        return [*self.exhibits, *(exhibit for turn in self.turns for exhibit in turn.exhibits)]


def shortened(text: str, length: int = _LONGEST_VALUE) -> str:
    return text if len(text) <= length else text[:length].rstrip() + "…"


def card_of(row: Sample, features: Mapping[str, Any]) -> Card:
    """`row` holds its media as bytes."""
    card = Card(row["key"])
    values = {name: value for name, value in row.items() if name != "key" and not _is_empty(value)}
    captions = values.pop("captions") if _is_list_of(values.get("captions"), str) else []
    if captions and captions[0] == values.get("text"):
        del values["text"]
    for column, value in values.items():
        feature = features.get(column)
        if exhibits := _exhibits(column, value, feature):
            card.exhibits += exhibits
        elif isinstance(feature, ClassLabel):
            card.labels.append(shortened(feature.names[value]) if value >= 0 else "no label")
        elif column in _TEXT_COLUMNS and isinstance(value, str):
            card.texts.append(shortened(value, _LONGEST_TEXT))
        elif column in _TEXT_COLUMNS and _is_list_of(value, str | None):
            card.texts += [shortened(text or "") for text in value[:_MAX_ITEMS]]
            card.more = _more(len(value) - _MAX_ITEMS, "caption")
        elif not (column == "messages" and _is_conversation(value)):
            card.fields.append((column, _described(value)))
    if captions:
        card.texts += [shortened(caption, _LONGEST_TEXT) for caption in captions[:_MAX_CAPTIONS]]
        card.more = _more(len(captions) - _MAX_CAPTIONS, "caption")
    if _is_conversation(messages := values.get("messages", ())):
        card.turns = [_turn(message, card.exhibits) for message in messages[:_MAX_TURNS]]
        card.more = _more(len(messages) - _MAX_TURNS, "turn")
    if any(exhibit.column == "input_features" for exhibit in card.exhibits):
        # One spectrogram is enough, and it is the one that the model sees.
        for exhibit in filter(lambda exhibit: exhibit.sound, card.exhibits):
            exhibit.pictures = []
        card.exhibits.sort(key=lambda exhibit: exhibit.column != "input_features")
    card.texts = [text for text in card.texts if text not in card.labels]
    del card.fields[_MAX_FIELDS:]
    return card


def _turn(message: Sample, unplaced: list[Exhibit]) -> Turn:
    """Takes the media that its tags stand for out of `unplaced`."""
    placed = []

    def place(tag: re.Match[str]) -> str:
        waiting = [at for at, exhibit in enumerate(unplaced) if exhibit.column == f"{tag[1]}s"]
        if not waiting:
            return tag[0]
        placed.append(unplaced.pop(waiting[0]))
        # Left in, its Latin letters would also set a right-to-left turn from the left.
        return ""

    text = _TAG.sub(place, message["content"] or "").strip()
    return Turn(shortened(message["role"] or ""), shortened(text, _LONGEST_TEXT), placed)


def _exhibits(column: str, value: Any, feature: Any) -> list[Exhibit]:
    if _is_empty(value):
        return []
    try:
        if exhibit := _exhibit(column, value, feature):
            return [exhibit]
    except Exception as error:  # `--processor none` stores files unchecked, and decoders raise many kinds
        return [Exhibit(column, note=f"This file cannot be shown ({type(error).__name__}).")]
    if isinstance(feature, dict):
        return [found for name, part in feature.items() for found in _exhibits(column, value[name], part)]
    if isinstance(feature, LIST_FEATURES) and not isinstance(value, np.ndarray):
        found = [one for item in value[:_MAX_ITEMS] for one in _exhibits(column, item, feature.feature)]
        if found and len(value) > _MAX_ITEMS:
            return [*found[:_MAX_ITEMS], Exhibit(column, note=_more(len(value) - _MAX_ITEMS, "file"))]
        return found
    return []


def _exhibit(column: str, value: Any, feature: Any) -> Exhibit | None:
    """None unless the value is shown as a whole."""
    match feature:
        case Audio():
            spectrogram, sound = previews.of_audio_file(value)
            return Exhibit(column, [spectrogram], sound)
        case Video():
            return Exhibit(column, previews.of_video_file(value), is_video=True)
        case Image():
            return Exhibit(column, [previews.of_image_file(value)])
        case {"frames": frames} if isinstance(getattr(frames, "feature", None), Image) and value["frames"]:
            shown = previews.of_frame_files(value["frames"], value.get("timestamps") or [])
            count = len(value["frames"])
            note = f"{len(shown)} of {count:,} frames" if len(shown) < count else ""
            return Exhibit(column, shown, note=note, is_video=True)
    if isinstance(value, np.ndarray):
        is_drawn = value.dtype.kind in "biuf" and (min(value.shape[:2]) >= _SMALLEST_DRAWN or value.ndim > 2)
        if is_drawn or column == "features":
            return Exhibit(column, [previews.of_array(value, column, f"{column}, {_described(value)}")])
    if column == "input_values" and _is_list_of(value, float):
        return Exhibit(column, [previews.of_sound(np.array(value), f"{column}, {len(value):,} samples")])
    return None


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{' × '.join(map(str, value.shape))} {value.dtype}"
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    if isinstance(value, float) and np.isfinite(value):
        return number(value)
    if isinstance(value, list) and len(value) > _MAX_ITEMS:
        return shortened(f"{len(value):,} values: {', '.join(map(_described, value[:_MAX_ITEMS]))}, …")
    if isinstance(value, list):
        return shortened(f"[{', '.join(map(_described, value))}]")
    if isinstance(value, dict):
        return shortened(", ".join(f"{name}: {_described(part)}" for name, part in value.items()))
    return shortened(str(value))


def _more(count: int, noun: str) -> str:
    return "and " + plural(count, f"more {noun}") if count > 0 else ""


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str | list) and not value)


def _is_list_of(value: Any, kind: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _is_conversation(value: Any) -> bool:
    return _is_list_of(value, dict) and all(
        isinstance(message.get(part, 0), str | None) for message in value for part in ("role", "content")
    )
