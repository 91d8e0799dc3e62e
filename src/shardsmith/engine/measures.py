"""The numbers and classes of a sample that the report charts, chosen by the names and types of columns."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from datasets import Array2D, ClassLabel, Features, Image, Value

from ..columns import LIST_FEATURES, Sample

Measure = Callable[[Any], list[Any]]
"""From a column's value, which is not None."""

_NUMBER = ("int", "uint", "float", "double")
_TEXT = ("string", "large_string")
_CLASS_COLUMNS = ("label", "cls", "language")


def measures_of(features: Features) -> dict[str, tuple[str, Measure]]:
    """Each measure that these columns allow, by name, with the column that it is taken from."""
    found: dict[str, tuple[str, Measure]] = {}
    for column, feature in features.items():
        for name, measure in _measures(column, feature):
            found.setdefault(name, (column, measure))
    if "noun_id" in features:
        # There the text is only the class's name.
        found.pop("characters", None)
    return found


def _measures(column: str, feature: Any) -> Iterator[tuple[str, Measure]]:
    item = feature.feature if isinstance(feature, LIST_FEATURES) else None
    match column:
        case "duration" | "visual_tokens" if _holds(feature, _NUMBER):
            yield column, lambda number: [number]
        case "labels" | "input_ids" if _holds(item, _NUMBER):
            yield "tokens", lambda tokens: [len(tokens)]
        case "token_ids" if isinstance(item, LIST_FEATURES):
            yield "tokens", lambda lists: [sum(len(tokens) for tokens in lists if tokens is not None)]
        case "text" | "txt" if _holds(feature, _TEXT):
            yield "characters", lambda text: [len(text)]
        case "text" if _holds(item, _TEXT):
            yield "captions", lambda texts: [len(texts)]
        case "messages" if isinstance(item, dict) and _holds(item.get("content"), _TEXT):
            yield "turns", lambda turns: [len(turns)]
            yield "characters", lambda turns: [sum(map(len, _parts(turns, "content")))]
        case "videos" if isinstance(item, dict) and {"frames", "timestamps"} <= item.keys():
            yield "video_frames", lambda videos: [len(frames) for frames in _parts(videos, "frames")]
            yield "video_seconds", lambda videos: [times[-1] for times in _parts(videos, "timestamps")]
        case _ if isinstance(feature, Array2D) and feature.shape[0] is None and column != "mel_frames":
            yield "array_rows", lambda array: [len(array)]


def classes_of(features: Features) -> dict[str, Measure]:
    """The columns whose values are counted, each with a function that gives a row's classes as text."""
    found: dict[str, Measure] = {}
    for column, feature in features.items():
        if isinstance(feature, ClassLabel):
            found[column] = partial(_class_numbers, feature)
        elif isinstance(feature, LIST_FEATURES) and isinstance(feature.feature, ClassLabel):
            found[column] = partial(_class_numbers, feature.feature)
        elif column in _CLASS_COLUMNS and _holds(feature, ("int", "uint", "bool", *_TEXT)):
            found[column] = lambda value: [str(value)[:200]]
    return found


def _class_numbers(feature: ClassLabel, value: Any) -> list[str]:
    labels = [value] if isinstance(value, str) or not hasattr(value, "__len__") else value
    return [str(feature.str2int(label) if isinstance(label, str) else label) for label in labels]


def image_columns(features: Mapping[str, Any]) -> list[str]:
    """The columns that hold images or a video's frames. A mask would count its image's size twice."""
    return [column for column, feature in features.items() if _holds_images(feature) and column != "mask"]


def _holds_images(feature: Any) -> bool:
    if isinstance(feature, dict):
        return isinstance(frames := feature.get("frames"), LIST_FEATURES) and _holds_images(frames)
    return (
        _holds_images(feature.feature) if isinstance(feature, LIST_FEATURES) else isinstance(feature, Image)
    )


def _holds(feature: Any, kinds: tuple[str, ...]) -> bool:
    return isinstance(feature, Value) and feature.dtype.startswith(kinds)


def _parts(items: list[Sample | None], name: str) -> list[Any]:
    return [part for item in items if item and (part := item.get(name)) is not None and len(part)]
