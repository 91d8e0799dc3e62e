"""Other people's WebDataset tars, with a column for each suffix."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import datasets
from datasets import Audio, ClassLabel, Features, Image, List, Value, Video

from shardsmith import Builder, Media, Record, Reject, ShardsmithError
from shardsmith.corpus import Score, load_member, member_kind, tar_samples, tar_suffixes, tars_by_split

TEXT, BINARY = Value("string"), Value("binary")
FEATURE_OF = {"image": Image(), "audio": Audio(), "video": Video(), "text": TEXT, "json": TEXT}
LOADED = ("text", "label", "json", "pickle")
# Class numbers above this are ids of some other sort, and a list of names for them would be huge.
MAX_CLASSES = 30_000
# An array column's type is the most common among this many of its first arrays.
ARRAYS_COMPARED = 200


class WebDataset(Builder):
    reads_tars = True

    @classmethod
    def detect(cls, source: Path) -> int:
        return Score.ANY_TAR if tar_suffixes(source) else 0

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
            cells: dict[str, Any] | None = None
            try:
                for suffix, member in sample.fields.items():
                    column, feature = self._columns[suffix]
                    # Loading rejects a member that does not parse, and a pickle that would run code.
                    loaded = load_member(member) if (kind := member_kind(suffix)) in LOADED else None
                    fields[column] = value_of(member, kind, feature, loaded)
                    if kind == "json" and isinstance(loaded, dict):
                        cells = cells | loaded if cells else loaded
                yield Record(sample.key, fields, sample.source, cells=cells)
            except Reject as reject:
                yield reject.at(sample.key, sample.source)

    @cached_property
    def _columns(self) -> dict[str, tuple[str, Any]]:
        """The name and type of each suffix's column. Every sample is looked at, so no member is missed."""
        members: dict[str, list[Media]] = defaultdict(list)
        labels: dict[str, set[Any]] = defaultdict(set)
        doubled: set[str] = set()
        samples = tar_samples(list(chain(*tars_by_split(self.source).values())), self.source)
        for sample in (sample for sample in samples if isinstance(sample, Record)):
            if len(set(names := list(map(column_of, sample.fields)))) < len(names):
                doubled.update(name for name in names if names.count(name) > 1)
            for suffix, member in sample.fields.items():
                if len(members[suffix]) < ARRAYS_COMPARED:
                    members[suffix].append(member)
                if member_kind(suffix) == "label":
                    with suppress(Reject):
                        labels[suffix].add(load_member(member))
        if not members:
            raise ShardsmithError(f"The tars in {self.source} hold no members named KEY.SUFFIX.")
        columns: dict[str, tuple[str, Any]] = {}
        for suffix, first in members.items():
            kind, name = member_kind(suffix), column_of(suffix)
            feature = FEATURE_OF.get(kind, BINARY)
            if kind == "label":
                feature = label_feature(labels[suffix])
            elif kind == "array":
                feature = array_feature(first)
            # KEY.jpg in one sample and KEY.png in another share a column, unless some sample has both.
            name = re.sub(r"\W", "_", suffix) if name in doubled else name
            while name == "key" or any(
                name == taken and (column_of(other) in doubled or feature != its)
                for other, (taken, its) in columns.items()
            ):
                name += "_"
            columns[suffix] = name, feature
        return columns


def column_of(suffix: str) -> str:
    """`jpg` is `image`, `left.jpg` is `left`, and a suffix of no known kind keeps its name."""
    kind, role = member_kind(suffix), suffix.removesuffix(".gz").rpartition(".")[0]
    is_named_by_kind = kind in ("image", "audio", "video", "text", "label")
    return re.sub(r"\W", "_", role or kind if is_named_by_kind or (role and kind) else suffix)


def label_feature(labels: set[Any]) -> Any:
    if not all(isinstance(label, int) and abs(label) < 2**63 for label in labels):
        return TEXT
    is_class = labels and min(labels) >= 0 and max(labels) < MAX_CLASSES
    return ClassLabel(num_classes=max(labels) + 1) if is_class else Value("int64")


def array_feature(members: list[Media]) -> Any:
    forms: Counter[tuple[str, int, tuple[int, ...]]] = Counter()
    for member in members:
        with suppress(Reject):
            array = load_member(member)
            forms[array.dtype.name if array.dtype.kind in "biuf" else "", array.ndim, array.shape[1:]] += 1
    for (dtype, axes, row), count in forms.items():
        if count > forms.total() / 2 and dtype and 1 <= axes <= 5 and 0 not in row:
            return getattr(datasets, f"Array{axes}D")((None, *row), dtype) if row else List(Value(dtype))
    # Masks and depth maps differ in every size, and stay the .npy files that they are.
    return BINARY


def value_of(member: Media, kind: str, feature: Any, loaded: Any) -> Any:
    if kind in ("text", "label"):
        return str(loaded) if feature == TEXT else loaded
    if kind == "json":
        # As it was written: samples need not agree on their fields, and numbers keep their digits.
        try:
            return member.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Reject("bad_member", f"{member.name} is not UTF-8") from None
    if isinstance(feature, List):
        array, dtype = load_member(member), feature.feature.dtype
        if array.ndim != 1 or array.dtype.name != dtype:
            reason = "wrong_shape" if array.ndim != 1 else "wrong_dtype"
            found = f"{array.dtype.name} of shape {array.shape}"
            raise Reject(reason, f"{member.name} holds {found}, and the rest {dtype} vectors")
        return array.tolist()
    return b"" if not member.size and feature == BINARY else member
