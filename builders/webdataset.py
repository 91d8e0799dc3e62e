"""Other people's WebDataset tars, with a column for each suffix."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from datasets import (
    Array2D,
    Array3D,
    Array4D,
    Array5D,
    Audio,
    ClassLabel,
    Features,
    Image,
    List,
    Value,
    Video,
)

from shardsmith import Builder, Media, Record, Reject, ShardsmithError
from shardsmith.corpus import load_member, member_kind, tar_samples, tar_suffixes, tars_by_split

FEATURE_OF = {
    "image": Image(),
    "audio": Audio(),
    "video": Video(),
    "text": Value("string"),
    "json": Value("string"),
}
ARRAYS = {2: Array2D, 3: Array3D, 4: Array4D, 5: Array5D}
# Class numbers above this are ids of some other sort, and a list of names for them would be huge.
MOST_CLASSES = 30_000
# An array column's type is the commonest among this many of its first arrays.
ARRAYS_COMPARED = 200


class WebDataset(Builder):
    @classmethod
    def detect(cls, source: Path) -> int:
        return 30 if tar_suffixes(source) else 0

    def splits(self) -> list[str]:
        return list(tars_by_split(self.source))

    def columns(self) -> Features:
        return Features(dict(self._columns.values()))

    def records(self, split: str) -> Iterator[Record | Reject]:
        absent = dict.fromkeys(self.columns())
        for sample in tar_samples(tars_by_split(self.source)[split], self.source):
            if isinstance(sample, Reject):
                yield sample
                continue
            fields: dict[str, Any] = dict(absent)
            try:
                for suffix, member in sample.fields.items():
                    column, feature = self._columns[suffix]
                    fields[column] = self._value(member, member_kind(suffix), feature)
            except Reject as reject:
                yield reject.at(sample.key, sample.source)
            else:
                yield Record(sample.key, fields, sample.source)

    def _value(self, member: Media, kind: str, feature: Any) -> Any:
        if kind == "text":
            return load_member(member)
        if kind == "label":
            return str(load_member(member)) if feature == Value("string") else load_member(member)
        if kind == "json":
            load_member(member)
            # As it was written: samples need not agree on their fields, and numbers keep their digits.
            return as_written(member)
        if kind == "pickle":
            # Kept as it is, once it is known to hold nothing that would run.
            load_member(member)
        if isinstance(feature, List):
            array = load_member(member)
            if array.ndim != 1 or array.dtype.name != feature.feature.dtype:
                reason = "wrong_shape" if array.ndim != 1 else "wrong_dtype"
                found = f"{array.dtype.name} of shape {array.shape}"
                raise Reject(
                    reason, f"{member.name} holds {found}, and the rest {feature.feature.dtype} vectors"
                )
            return array.tolist()
        return b"" if feature == Value("binary") and not member.size else member

    @cached_property
    def _columns(self) -> dict[str, tuple[str, Any]]:
        """The name and type of each suffix's column. Every sample is looked at, so no member is missed."""
        members: dict[str, list[Media]] = {}
        labels: dict[str, set[Any]] = {}
        doubled: set[str] = set()
        every = [tar for tars in tars_by_split(self.source).values() for tar in tars]
        for sample in tar_samples(every, self.source):
            if isinstance(sample, Reject):
                continue
            if len(set(names := list(map(column_of, sample.fields)))) < len(names):
                doubled.update(name for name in names if names.count(name) > 1)
            for suffix, member in sample.fields.items():
                if len(first := members.setdefault(suffix, [])) < ARRAYS_COMPARED:
                    first.append(member)
                if member_kind(suffix) == "label":
                    with suppress(Reject):
                        labels.setdefault(suffix, set()).add(load_member(member))
        if not members:
            raise ShardsmithError(f"The tars in {self.source} hold no members named KEY.SUFFIX.")
        columns: dict[str, tuple[str, Any]] = {}
        for suffix, first in members.items():
            kind, name = member_kind(suffix), column_of(suffix)
            feature = FEATURE_OF.get(kind, Value("binary"))
            if kind == "label":
                feature = label_feature(labels.get(suffix, set()))
            elif kind == "array":
                feature = self._array_feature(first)
            # KEY.jpg in one sample and KEY.png in another share a column, unless some sample has both.
            name = re.sub(r"\W", "_", suffix) if name in doubled else name
            while name == "key" or any(
                name == taken and (column_of(other) in doubled or feature != its)
                for other, (taken, its) in columns.items()
            ):
                name += "_"
            columns[suffix] = name, feature
        return columns

    def _array_feature(self, members: list[Media]) -> Any:
        forms: Counter[tuple[str, int, tuple[int, ...]]] = Counter()
        for member in members:
            with suppress(Reject):
                array: np.ndarray = load_member(member)
                forms[
                    array.dtype.name if array.dtype.kind in "biuf" else "", array.ndim, array.shape[1:]
                ] += 1
        (dtype, axes, width), count = forms.most_common(1)[0] if forms else (("", 0, ()), 0)
        # Masks and depth maps differ in every size, and stay the .npy files that they are.
        if not dtype or not 1 <= axes <= max(ARRAYS) or 0 in width or count <= forms.total() / 2:
            return Value("binary")
        return List(Value(dtype)) if axes == 1 else ARRAYS[axes]((None, *width), dtype)


def column_of(suffix: str) -> str:
    """`jpg` is `image`, `left.jpg` is `left`, and a suffix of no known kind keeps its name."""
    kind, role = member_kind(suffix), suffix.removesuffix(".gz").rpartition(".")[0]
    is_named_by_kind = kind in ("image", "audio", "video", "text", "label")
    return re.sub(r"\W", "_", role or kind if is_named_by_kind or (role and kind) else suffix)


def label_feature(labels: set[Any]) -> Any:
    if not all(isinstance(label, int) and abs(label) < 2**63 for label in labels):
        return Value("string")
    is_class = labels and min(labels) >= 0 and max(labels) < MOST_CLASSES
    return ClassLabel(num_classes=max(labels) + 1) if is_class else Value("int64")


def as_written(member: Media) -> str:
    try:
        return member.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Reject("bad_member", f"{member.name} is not UTF-8") from None
