"""How a row becomes a sample's members, and back.

Media, arrays and binary values are members, named by their path in the row. The member `json` is the row with
each of those replaced by its suffix.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Features, Value
from datasets.features.features import generate_from_arrow_type, get_nested_type
from numpy.lib import format as npy

from ..errors import ShardsmithError
from ..storage.columns import ARRAY_FEATURES, LIST_FEATURES, MEDIA_FEATURES, Sample, as_array, to_batch
from .tar_extensions import UNKNOWN, true_extension

ROW, CLASS = "json", "cls"

Members = dict[str, bytes]
Contents = Mapping[str, memoryview]

_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_decode_json = json.JSONDecoder().decode


class Layout:
    def __init__(self, features: Features) -> None:
        self._row = _Struct(features)
        # A lone picture and its class get the names that WebDataset recipes expect: KEY.jpg and KEY.cls.
        media = [part for part in self._row.leaves() if isinstance(part, _Media)]
        lone = [name for name, part in self._row.parts.items() if [part] == media]
        self._row.prefixes.update(dict.fromkeys(lone, ""))
        self._lone = media[0].feature if lone else None
        labels = [name for name, feature in features.items() if isinstance(feature, ClassLabel)]
        self._label = labels[0] if len(labels) == 1 else None
        self._in_json = Features(self._row.in_json)

    def store(self, samples: Sequence[Sample]) -> Iterator[Members]:
        """Each sample's contents by suffix."""
        members: list[Members] = [{} for _ in samples]
        rows = [self._row.store(sample, "", own) for sample, own in zip(samples, members, strict=True)]
        # By way of Arrow, so that values are checked and rounded as in every other format.
        for row, own in zip(to_batch(rows, self._in_json).to_pylist(), members, strict=True):
            if self._label and row[self._label] is not None:
                own[CLASS] = b"%d" % row[self._label]
            yield {ROW: _encode_json(row).encode(), **own}

    def restore(self, contents: Contents) -> Sample:
        row: Sample = self._row.restore(_decode_json(str(contents[ROW], "utf-8")), contents)
        return row

    def feature_of(self, suffix: str) -> Any:
        """What the member with this suffix holds."""
        if "." in suffix:
            return self._row.feature_of(suffix.split("."))
        return {ROW: self._row.in_json, CLASS: self._row.in_json.get(self._label)}.get(suffix) or self._lone


class _Part:
    """A place in the row. This base class is one whose value JSON holds as it is."""

    is_plain = True

    def __init__(self, feature: Any) -> None:
        self.feature = self.in_json = feature

    def store(self, value: Any, prefix: str, members: Members) -> Any:
        """What stands for `value`, which is not None, in the JSON. Suffixes begin with `prefix`."""
        return value

    def restore(self, stored: Any, contents: Contents) -> Any:
        return stored

    def feature_of(self, steps: list[str]) -> Any:
        return self.feature

    def leaves(self) -> Iterator["_Part"]:
        yield self


def _part_for(feature: Any) -> _Part:
    if isinstance(feature, dict):
        return _Struct(feature)
    for kinds, part in [(LIST_FEATURES, _List), (MEDIA_FEATURES, _Media), (ARRAY_FEATURES, _Array)]:
        if isinstance(feature, kinds):
            return part(feature)
    if isinstance(feature, ClassLabel):
        return _Part(feature)
    arrow_type = get_nested_type(feature)
    if not isinstance(feature, Value):
        # Such as Translation or Pdf: it is stored as what it is made of.
        return _part_for(generate_from_arrow_type(getattr(arrow_type, "storage_type", arrow_type)))
    if "binary" in feature.dtype:
        return _Binary(feature)
    if pa.types.is_temporal(arrow_type):
        return _Temporal(feature)
    return _Decimal(feature) if pa.types.is_decimal(arrow_type) else _Part(feature)


class _Struct(_Part):
    def __init__(self, feature: Mapping[str, Any]) -> None:
        parts = {name: _part_for(inner) for name, inner in feature.items()}
        self.in_json = {name: part.in_json for name, part in parts.items()}
        self.parts = {name: part for name, part in parts.items() if not part.is_plain}
        self.is_plain = not self.parts
        self.prefixes: dict[str, str] = {}
        for name in self.parts:
            # Readers lower a suffix's case, and pass over one that begins with two underscores.
            step = re.sub(r"[^a-z0-9_]+", "-", name.lower()).lstrip("_")[:40] or "-"
            is_taken = f"{step}." in self.prefixes.values()
            self.prefixes[name] = f"{step}~{len(self.prefixes) + 1}." if is_taken else f"{step}."

    def store(self, value: Any, prefix: str, members: Members) -> Any:
        stored = {**value}
        for name, part in self.parts.items():
            if (inner := value.get(name)) is not None:
                stored[name] = part.store(inner, prefix + self.prefixes[name], members)
        return stored

    def restore(self, stored: Any, contents: Contents) -> Any:
        for name, part in self.parts.items():
            if (inner := stored[name]) is not None:
                stored[name] = part.restore(inner, contents)
        return stored

    def feature_of(self, steps: list[str]) -> Any:
        name = next(name for name, prefix in self.prefixes.items() if prefix == f"{steps[0]}.")
        return self.parts[name].feature_of(steps[1:])

    def leaves(self) -> Iterator[_Part]:
        return (leaf for part in self.parts.values() for leaf in part.leaves())


class _List(_Part):
    def __init__(self, feature: Any) -> None:
        self._item = _part_for(feature.feature)
        self.in_json = replace(feature, feature=self._item.in_json)
        self.is_plain = self._item.is_plain

    def store(self, value: Any, prefix: str, members: Members) -> Any:
        return [
            None if item is None else self._item.store(item, f"{prefix}{at}.", members)
            for at, item in enumerate(value)
        ]

    def restore(self, stored: Any, contents: Contents) -> Any:
        return [None if item is None else self._item.restore(item, contents) for item in stored]

    def feature_of(self, steps: list[str]) -> Any:
        return self._item.feature_of(steps[1:])

    def leaves(self) -> Iterator[_Part]:
        return self._item.leaves()


class _AsText(_Part):
    is_plain = False

    def __init__(self, feature: Any) -> None:
        self.feature, self.in_json = feature, Value("string")


class _Media(_AsText):
    def store(self, value: Any, prefix: str, members: Members) -> str:
        content, name = (value, None) if isinstance(value, bytes) else (value.get("bytes"), value.get("path"))
        if content is None:
            raise ShardsmithError(
                f"A tar holds media themselves, and {name} came as a path without bytes. "
                "Fix the builder or processor that gives it."
            )
        content = _as_bytes(content)
        members[suffix := prefix + true_extension(content, name, self.feature)] = content
        return suffix

    def restore(self, stored: str, contents: Contents) -> Any:
        return {"bytes": contents[stored].tobytes(), "path": None}


class _Binary(_AsText):
    def store(self, value: Any, prefix: str, members: Members) -> str:
        members[suffix := prefix + UNKNOWN] = _as_bytes(value)
        return suffix

    def restore(self, stored: str, contents: Contents) -> bytes:
        return contents[stored].tobytes()


class _Array(_AsText):
    def store(self, value: Any, prefix: str, members: Members) -> str:
        array = as_array(value, self.feature)
        members[suffix := prefix + "npy"] = b"".join([_npy_header(array.dtype.str, array.shape), array.data])
        return suffix

    def restore(self, stored: str, contents: Contents) -> np.ndarray:
        """A read-only view of the shard."""
        content = contents[stored]
        start = 10 + int.from_bytes(content[8:10], "little")
        shape = _npy_shape(content[8:start].tobytes())
        return np.frombuffer(content[start:].toreadonly(), self.feature.dtype).reshape(shape)


class _Decimal(_AsText):
    def store(self, value: Any, prefix: str, members: Members) -> str:
        return str(pa.scalar(value, self.feature.pa_type).as_py())

    def restore(self, stored: str, contents: Contents) -> Decimal:
        return Decimal(stored)


class _Temporal(_Part):
    """A date, time or duration, as Arrow's count of its unit."""

    is_plain = False

    def __init__(self, feature: Any) -> None:
        self.feature, self.in_json = feature, Value("int64")

    def store(self, value: Any, prefix: str, members: Members) -> Any:
        return pa.scalar(value, self.feature.pa_type).value

    def restore(self, stored: int, contents: Contents) -> Any:
        return pa.scalar(stored, self.feature.pa_type).as_py()


def _as_bytes(value: Any) -> bytes:
    content: bytes = value if isinstance(value, bytes) else pa.scalar(value, pa.large_binary()).as_py()
    return content


@lru_cache(4096)
def _npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    npy.write_array_header_1_0(file := BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue()


@lru_cache(4096)
def _npy_shape(header: bytes) -> tuple[int, ...]:
    return npy.read_array_header_1_0(BytesIO(header))[0]
