"""Ordinary WebDataset tars for any columns, with no pickle.

Media, arrays and binary values are members, named by their path in the row. The member `json` is the row with
each of those replaced by its suffix.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Features, Value
from datasets.features.features import generate_from_arrow_type, get_nested_type

from ..errors import ShardsmithError
from ..storage.arrays import npy_header, parse_npy
from ..storage.columns import ARRAY_FEATURES, LIST_FEATURES, MEDIA_FEATURES, Sample, as_array, to_batch
from ..storage.open_files import RangeFile
from ..storage.tar import RECORD
from .base import Create, Spans
from .tar_extensions import UNKNOWN, true_extension
from .tar_shards import Contents, Run, TarFormat, TarReader, lay_out, write_tars

ROW, CLASS = "json", "cls"

Members = dict[str, bytes]
_Route = Any
"""The way to those values within a feature that JSON cannot hold as they are.

For a struct it is `{name: (step, route)}`, where a step is that field's part of a suffix, as `images.` is.
For a list it is `[route]`. It ends at the value's own feature.
"""

_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_decode_json = json.JSONDecoder().decode


class WebDatasetFormat(TarFormat):
    # The headers and padding of two members.
    row_overhead = 3 * RECORD
    card_text = (
        "In the tars, a row is its `json` member, in which media and arrays stand as the suffixes of the "
        "sample's other members. Stock `load_dataset` gives a column for each suffix; `shardsmith.read` "
        "gives the columns above. Megatron-Energon opens the folder as it is."
    )

    def __init__(self, features: Features, recipe: Mapping[str, Any]) -> None:
        super().__init__(features, recipe)
        in_json, self._route = _split(features)
        self._in_json = Features(in_json)
        # A lone picture and its class get the names that WebDataset recipes expect: KEY.jpg and KEY.cls.
        self._lone = None
        for name, feature in features.items():
            if isinstance(feature, MEDIA_FEATURES) and _count_media(self._route) == 1:
                self._lone, self._route[name] = feature, ("", feature)
        labels = [name for name, feature in features.items() if isinstance(feature, ClassLabel)]
        self._label = labels[0] if len(labels) == 1 else None

    def card_features(self, notes: Mapping[str, Any]) -> Features:
        # Left to itself, `datasets` knows only the members and fields of the first five samples.
        members = {suffix: self._feature_of(suffix) for suffix in notes.get("suffixes", [])}
        return Features({**members, "__key__": Value("string"), "__url__": Value("string")})

    def encode(self, samples: Sequence[Sample]) -> list[Run]:
        run = lay_out(self._members(samples))
        # One process writes for all workers, so it gets a single piece.
        run.pieces = [b"".join(run.pieces)]
        return [run]

    def write(self, blocks: Iterable[list[Run]], create: Create, estimates: np.ndarray) -> Spans:
        return write_tars(blocks, create)

    def reader(self, files: Mapping[str, RangeFile], selected: Features) -> TarReader:
        return TarReader(files, self.features, self.restore, selected)

    def restore(self, position: int, contents: Contents) -> Sample:
        row: Sample = _restore(_decode_json(str(contents[ROW], "utf-8")), self._route, contents)
        return row

    def _members(self, samples: Sequence[Sample]) -> Iterator[tuple[str, Members]]:
        """Each sample's key, and its contents by suffix."""
        members: list[Members] = [{} for _ in samples]
        rows = [_store(sample, self._route, "", own) for sample, own in zip(samples, members, strict=True)]
        # By way of Arrow, so that values are checked and rounded as in every other format.
        for row, own in zip(to_batch(rows, self._in_json).to_pylist(), members, strict=True):
            if self._label and row[self._label] is not None:
                own[CLASS] = b"%d" % row[self._label]
            yield row["key"], {ROW: _encode_json(row).encode(), **own}

    def _feature_of(self, suffix: str) -> Any:
        """What the member with this suffix holds."""
        if "." not in suffix:
            return {ROW: self._in_json, CLASS: self._in_json.get(self._label)}.get(suffix) or self._lone
        route = self._route
        for step in suffix.split(".")[:-1]:
            route = route[0] if isinstance(route, list) else dict(route.values())[f"{step}."]
        return route


def _split(feature: Any) -> tuple[Any, _Route]:
    """The feature of what JSON holds in place of `feature`, and a route, which is empty if it holds all."""
    if isinstance(feature, dict):
        in_json: dict[str, Any] = {}
        routes: dict[str, tuple[str, _Route]] = {}
        for name, inner in feature.items():
            in_json[name], route = _split(inner)
            if route:
                routes[name] = _step(name, [step for step, _ in routes.values()]), route
        return in_json, routes
    if isinstance(feature, LIST_FEATURES):
        item, route = _split(feature.feature)
        return replace(feature, feature=item), route and [route]
    if isinstance(feature, MEDIA_FEATURES + ARRAY_FEATURES):
        return Value("string"), feature
    if isinstance(feature, ClassLabel):
        return feature, None
    arrow_type = get_nested_type(feature)
    if not isinstance(feature, Value):
        # Such as Translation or Pdf: it is stored as what it is made of.
        return _split(generate_from_arrow_type(getattr(arrow_type, "storage_type", arrow_type)))
    if "binary" in feature.dtype or pa.types.is_decimal(arrow_type):
        return Value("string"), feature
    return (Value("int64"), feature) if pa.types.is_temporal(arrow_type) else (feature, None)


def _step(name: str, taken: list[str]) -> str:
    # Readers lower a suffix's case, and skip one that begins with two underscores.
    step = re.sub(r"[^a-z0-9_]+", "-", name.lower()).lstrip("_")[:40] or "-"
    return f"{step}~{len(taken) + 1}." if f"{step}." in taken else f"{step}."


def _count_media(route: _Route) -> int:
    if isinstance(route, dict):
        return sum(_count_media(inner) for _, inner in route.values())
    return _count_media(route[0]) if isinstance(route, list) else isinstance(route, MEDIA_FEATURES)


def _store(value: Any, route: _Route, prefix: str, members: Members) -> Any:
    """What stands for `value` in the JSON. Its members get suffixes that begin with `prefix`."""
    if value is None:
        return None
    if isinstance(route, dict):
        stored = {**value}
        for name, (step, inner) in route.items():
            stored[name] = _store(value.get(name), inner, prefix + step, members)
        return stored
    if isinstance(route, list):
        return [_store(item, route[0], f"{prefix}{at}.", members) for at, item in enumerate(value)]
    if isinstance(route, MEDIA_FEATURES):
        extension, content = _media_file(value, route)
    elif isinstance(route, ARRAY_FEATURES):
        array = as_array(value, route)
        extension, content = "npy", b"".join([npy_header(array.dtype.str, array.shape), array.data])
    elif "binary" in route.dtype:
        extension, content = UNKNOWN, _as_bytes(value)
    else:
        # A decimal is text. A date, time or duration is Arrow's count of its unit.
        scalar = pa.scalar(value, route.pa_type)
        return str(scalar.as_py()) if "decimal" in route.dtype else scalar.value
    members[suffix := prefix + extension] = content
    return suffix


def _restore(stored: Any, route: _Route, contents: Contents) -> Any:
    if stored is None:
        return None
    if isinstance(route, dict):
        for name, (_, inner) in route.items():
            stored[name] = _restore(stored[name], inner, contents)
        return stored
    if isinstance(route, list):
        return [_restore(item, route[0], contents) for item in stored]
    if isinstance(route, MEDIA_FEATURES):
        return {"bytes": contents[stored].tobytes(), "path": None}
    if isinstance(route, ARRAY_FEATURES):
        return parse_npy(contents[stored].toreadonly(), stored)
    if "binary" in route.dtype:
        return contents[stored].tobytes()
    return Decimal(stored) if "decimal" in route.dtype else pa.scalar(stored, route.pa_type).as_py()


def _media_file(value: Any, feature: Any) -> tuple[str, bytes]:
    """Its extension and content."""
    content, name = (value, None) if isinstance(value, bytes) else (value.get("bytes"), value.get("path"))
    if content is None:
        raise ShardsmithError(
            f"A tar holds media themselves, and {name} came as a path without bytes. "
            "Fix the builder or processor that gives it."
        )
    content = _as_bytes(content)
    return true_extension(content, name, feature), content


def _as_bytes(value: Any) -> bytes:
    content: bytes = value if isinstance(value, bytes) else pa.scalar(value, pa.large_binary()).as_py()
    return content
