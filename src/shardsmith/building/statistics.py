"""Gathers a shard's statistics in the workers, from what they hold in memory anyway."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Array2D, ClassLabel, Features, Image, List, Value, Video

from ..dataset.statistics import (
    CLASS_PREFIX,
    CLASS_TYPE,
    CLIPS,
    CLIPS_TYPE,
    HASH_FIELDS,
    MEASURE_PREFIX,
    MEASURE_TYPE,
)
from ..media.images import image_size
from ..media.video import stated_video_seconds
from ..record import Media, Record, content_read
from ..storage.columns import LIST_FEATURES, Sample
from .identity import Identifier, Identity, of_piece

# Blocks can be a few rows each, and a reader pays for every batch.
_ROWS_IN_A_BATCH = 1 << 15
Measure = Callable[[Any], list[Any]]
"""From a column's value, which is not None."""

_NUMBER = ("int", "uint", "float", "double")
_TEXT = ("string", "large_string")
_SIDES = ("width", "height")
_CLASS_COLUMNS = ("label", "cls", "language")


class Gatherer:
    """Takes a note of each sample as it is made, and turns the notes of a block into its statistics."""

    def __init__(self, features: Features, builder_columns: Mapping[str, Any]) -> None:
        self._identifier = Identifier()
        self._record: Record | None = None
        self._notes: list[tuple[Identity, list[tuple[int, int]]]] = []
        self._stored_images = _image_columns(features)
        self._source_images = [] if self._stored_images else _image_columns(builder_columns)
        self._has_clips = features.get(CLIPS) == List(Value("string"))
        self._classes = {name: found for name, kind in features.items() if (found := _classes(name, kind))}
        self._measures: dict[str, tuple[str, Measure]] = {}
        """By name, each with the first column that allows it."""
        for column, feature in features.items():
            for name, measure in _measures(column, feature):
                self._measures.setdefault(name, (column, measure))
        if "messages" in features and features.get("labels") == List(Value("int32")):
            self._measures["trained_tokens"] = ("labels", lambda labels: [_trained(labels)])
            self._measures["trained_share"] = ("labels", _trained_share)
        if "noun_id" in features:
            # There the text is only the class's name.
            self._measures.pop("characters", None)

    def note(self, record: Record, sample: Sample) -> None:
        """Of its hashes, and the sizes of its images. `record` is the listed one."""
        if record is not self._record:
            self._record, self._identity = record, self._identifier.identify(record)
            self._sizes = _sizes_in(record.fields, self._source_images)
        suffix = sample["key"][len(record.key) :]
        sizes = self._sizes or _sizes_in(sample, self._stored_images)
        self._notes.append((of_piece(self._identity, suffix) if suffix else self._identity, sizes))

    def note_again(self, statistics: Mapping[str, Any]) -> None:
        """For a sample that has its statistics from an earlier run, and whose source is not at hand."""
        identity: Any = tuple(statistics[field.name] for field in HASH_FIELDS)
        sides = (statistics.get(MEASURE_PREFIX + name, ()) for name in _SIDES)
        self._notes.append((identity, list(zip(*sides, strict=True))))

    def statistics(self, samples: Sequence[Sample]) -> pa.RecordBatch:
        """Of the samples that were noted since the last call. They must fit their features."""
        identities, sizes = zip(*self._notes, strict=True)
        self._notes = []
        hashes = zip(HASH_FIELDS, zip(*identities, strict=True), strict=True)
        columns = {field.name: pa.array(values, field.type) for field, values in hashes}
        for name, (column, measure) in self._measures.items():
            columns[MEASURE_PREFIX + name] = _numbers(_apply(measure, column, samples))
        if self._stored_images or self._source_images:
            for axis, name in enumerate(_SIDES):
                columns[MEASURE_PREFIX + name] = _numbers([[size[axis] for size in row] for row in sizes])
        for column, classes in self._classes.items():
            columns[CLASS_PREFIX + column] = pa.array(_apply(classes, column, samples), CLASS_TYPE)
        if self._has_clips:
            columns[CLIPS] = pa.array([sample[CLIPS] for sample in samples], CLIPS_TYPE)
        return pa.record_batch(columns)


class StatisticsWriter:
    """Joins the blocks' statistics into a shard's stream."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write, self._is_started = write, False
        self._waiting: list[pa.RecordBatch] = []
        self._rows = 0

    def append(self, block: pa.RecordBatch) -> None:
        if not self._is_started:
            self._write(block.schema.serialize())
            self._is_started = True
        self._waiting.append(block)
        self._rows += len(block)
        if self._rows >= _ROWS_IN_A_BATCH:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            self._write(pa.concat_batches(self._waiting).serialize())
            self._waiting, self._rows = [], 0


def _apply(measure: Measure, column: str, samples: Sequence[Sample]) -> list[list[Any]]:
    return [[] if (value := sample[column]) is None else measure(value) for sample in samples]


def _numbers(rows: list[list[Any]]) -> pa.Array:
    if None in chain.from_iterable(rows):
        rows = [[number for number in row if number is not None] for row in rows]
    # Arrow refuses an integer that a float32 cannot hold exactly, so NumPy rounds.
    numbers = np.fromiter(chain.from_iterable(rows), np.float32)
    return pa.ListArray.from_arrays([0, *accumulate(map(len, rows))], numbers, MEASURE_TYPE)


def _sizes_in(row: Mapping[str, Any], columns: list[str]) -> list[tuple[int, int]]:
    sizes = []
    for value in map(row.get, columns):
        if type(value) is not list or value:
            sizes += _image_sizes(value)
    return sizes


def _image_sizes(value: Any) -> list[tuple[int, int]]:
    if isinstance(value, list | tuple):
        return [size for item in value for size in _image_sizes(item)]
    if isinstance(value, dict) and isinstance(frames := value.get("frames"), list | tuple):
        return _image_sizes(frames[:1])
    if isinstance(value, Media):
        value = content_read(value)
    elif isinstance(value, dict):
        value = value.get("bytes")
    size = image_size(value) if isinstance(value, bytes) else None
    return [size] if size else []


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
        case "text" | "captions" if _holds(item, _TEXT):
            yield "captions", lambda texts: [len(texts)]
        case "messages" if isinstance(item, dict) and _holds(item.get("content"), _TEXT):
            yield "turns", lambda turns: [len(turns)]
            yield "characters", lambda turns: [sum(map(len, _parts(turns, "content")))]
        case "videos" if isinstance(item, dict) and {"frames", "timestamps"} <= item.keys():
            yield "video_frames", lambda videos: [len(frames) for frames in _parts(videos, "frames")]
            yield "video_seconds", lambda videos: [times[-1] for times in _parts(videos, "timestamps")]
        case "video" if isinstance(feature, dict) and {"frames", "timestamps"} <= feature.keys():
            yield "video_frames", lambda video: [len(frames) for frames in _parts([video], "frames")]
            yield "video_seconds", lambda video: [times[-1] for times in _parts([video], "timestamps")]
        case "video" if isinstance(feature, Video):
            yield "video_seconds", _file_seconds
        case "videos" if isinstance(getattr(item, "feature", None), Image):
            yield "video_frames", lambda videos: [len(frames or ()) for frames in videos]
        case _ if isinstance(feature, Array2D) and feature.shape[0] is None and column != "mel_frames":
            yield "array_rows", lambda array: [len(array)]


def _file_seconds(video: Any) -> list[float | None]:
    content = video.get("bytes") if isinstance(video, dict) else video
    return [stated_video_seconds(content)] if isinstance(content, bytes) else []


def _trained(labels: Any) -> int:
    return int(np.count_nonzero(np.asarray(labels, np.float32) >= 0))


def _trained_share(labels: Any) -> list[float]:
    return [100 * _trained(labels) / len(labels)] if len(labels) else []


def _classes(column: str, feature: Any) -> Measure | None:
    """If this column's values are counted, what gives a row's classes as text."""
    label = feature.feature if isinstance(feature, LIST_FEATURES) else feature
    if isinstance(label, ClassLabel):
        return partial(_class_numbers, label)
    if column in _CLASS_COLUMNS and _holds(feature, ("int", "uint", "bool", *_TEXT)):
        return lambda value: [str(value)[:200]]
    return None


def _class_numbers(feature: ClassLabel, value: Any) -> list[str]:
    labels = [value] if isinstance(value, str) or not hasattr(value, "__len__") else value
    return [str(feature.str2int(label) if isinstance(label, str) else label) for label in labels]


def _image_columns(features: Mapping[str, Any]) -> list[str]:
    """The columns that hold images or a video's frames. A mask would count its image's size twice."""
    return [column for column, feature in features.items() if _holds_images(feature) and column != "mask"]


def _holds_images(feature: Any) -> bool:
    if isinstance(feature, dict):
        return isinstance(frames := feature.get("frames"), LIST_FEATURES) and _holds_images(frames)
    if isinstance(feature, LIST_FEATURES):
        return _holds_images(feature.feature)
    return isinstance(feature, Image)


def _holds(feature: Any, kinds: tuple[str, ...]) -> bool:
    return isinstance(feature, Value) and feature.dtype.startswith(kinds)


def _parts(items: list[Sample | None], name: str) -> list[Any]:
    if not len(items):
        return []
    return [part for item in items if item and (part := item.get(name)) is not None and len(part)]
