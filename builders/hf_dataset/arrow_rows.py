"""The rows of a prepared `datasets` split. An embedded file is listed by its place in the Arrow file."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Array2D, Array3D, Array4D, Array5D, Features, LargeList, List, Value

from shardsmith import Media, Reject, ShardsmithError
from shardsmith.corpus import FileRange, InlineMedia
from shardsmith.media import as_wav

_FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_NAMELESS = "the embedded file"
_HIGHEST_RATE = 10**7


@dataclass(frozen=True, slots=True)
class Embedded(FileRange):
    def stored(self, content: bytes) -> dict[str, Any]:
        return {"bytes": content, "path": None if self.name == _NAMELESS else self.name}


@dataclass(frozen=True, slots=True)
class EmbeddedSamples(Embedded):
    """Floats, which read as a mono WAV file."""

    dtype: str = "float32"
    rate: int = 0

    def read(self) -> bytes:
        if not 0 < self.rate <= _HIGHEST_RATE:
            raise Reject("undecodable_audio", f"{self.name} has the sampling rate {self.rate}")
        samples = np.frombuffer(FileRange.read(self), self.dtype)
        return as_wav(samples.astype(np.float32)[:, None], self.rate)

    def stored(self, content: bytes) -> dict[str, Any]:
        return {"bytes": content, "path": None}


def read_rows(
    path: str, features: Features, stamp: tuple[int, int], find: Callable[[str], Media]
) -> Iterator[dict[str, Any]]:
    """`stamp` changes with the file's content, and `find` looks for a file that a row only names."""
    with pa.memory_map(path) as file:
        whole = file.read_buffer()
        columns = _Columns(path, whole, stamp, find)
        for batch in pa.ipc.open_stream(whole):
            values = [columns.values(batch[name], feature) for name, feature in features.items()]
            yield from (dict(zip(features, row, strict=True)) for row in zip(*values, strict=True))


@dataclass(frozen=True)
class _Columns:
    path: str
    whole: pa.Buffer
    stamp: tuple[int, int]
    find: Callable[[str], Media]

    def values(self, array: pa.Array, feature: Any) -> list[Any]:
        values: list[Any]
        if _is_file(feature):
            is_decoded = pa.types.is_struct(array.type) and "array" in array.type.names
            return self._samples(array) if is_decoded else self._files(array)
        if isinstance(feature, Array2D | Array3D | Array4D | Array5D):
            return [
                _array_at(array, at, feature) if valid else None for at, valid in enumerate(_valid(array))
            ]
        if not _holds_bytes(feature):
            values = array.to_pylist()
            return values
        if isinstance(feature, Value):
            # Reading an empty `Media` rejects the row.
            return [media if not media or media.size else b"" for media in self._files(array)]
        if isinstance(feature, dict):
            parts = {name: self.values(array.field(name), part) for name, part in feature.items()}
            values = [dict(zip(parts, row, strict=True)) for row in zip(*parts.values(), strict=True)]
        else:
            items = self.values(array.flatten(), feature.feature)
            ends = accumulate(array.value_lengths().fill_null(0).to_pylist(), initial=0)
            values = [items[start:end] for start, end in pairwise(ends)]
        return [value if is_valid else None for value, is_valid in zip(values, _valid(array), strict=True)]

    def _files(self, array: pa.Array) -> list[Media | None]:
        """From paths, from bytes, or from structs of both."""
        if pa.types.is_struct(array.type):
            parts = dict(zip(array.type.names, array.flatten(), strict=True))
        else:
            parts = {"bytes" if "binary" in str(array.type) else "path": array}
        names = parts["path"].to_pylist() if "path" in parts else [None] * len(array)
        contents = parts.get("bytes", pa.nulls(len(array)))
        spans = self._spans(contents)
        files: list[Media | None] = []
        for at, (name, is_embedded) in enumerate(zip(names, _valid(contents), strict=True)):
            short = posixpath.basename((name or "").replace("\\", "/")) or _NAMELESS
            if not is_embedded:
                files.append(self.find(name) if name else None)
            elif spans:
                files.append(Embedded(self.path, short, spans[at + 1] - spans[at], self.stamp, spans[at]))
            else:
                content = contents[at].as_py()
                files.append(InlineMedia("", short, len(content), self.stamp, content))
        return files

    def _samples(self, array: pa.Array) -> list[Media | None]:
        """From the `array` and `sampling_rate` that `Dataset.map` leaves of decoded audio."""
        parts = dict(zip(array.type.names, array.flatten(), strict=True))
        lists, floats = parts["array"], parts["array"].values
        width, start = floats.type.byte_width, self._place(floats.buffers()[1]) if len(floats) else 0
        if start is None:
            raise ShardsmithError(f"{self.path} is compressed. Write it again with save_to_disk.")
        spans = pairwise(start + width * (floats.offset + at) for at in lists.offsets.to_pylist())
        return [
            EmbeddedSamples(self.path, "the array", end - at, self.stamp, at, f"f{width}", rate or 0)
            if is_valid
            else None
            for (at, end), rate, is_valid in zip(
                spans, parts["sampling_rate"].to_pylist(), _valid(lists), strict=True
            )
        ]

    def _place(self, buffer: pa.Buffer | None) -> int | None:
        """Where in the file it lies, unless Arrow had to unpack it."""
        start = buffer.address - self.whole.address if buffer is not None else -1
        return start if 0 <= start < self.whole.size else None

    def _spans(self, contents: pa.Array) -> list[int]:
        """Where in the file each value starts and the last one ends, if they lie there as they are."""
        if contents.type not in (pa.binary(), pa.large_binary()):
            return []
        _, offsets, data = contents.buffers()
        if (start := self._place(data)) is None:
            return []
        places = np.frombuffer(offsets, np.int32 if contents.type == pa.binary() else np.int64)
        return [start + place for place in places[contents.offset :][: len(contents) + 1].tolist()]


def _array_at(column: pa.Array, at: int, feature: Any) -> Any:
    values = pc.list_flatten(column.storage[at : at + 1], recursive=True)
    return values.to_numpy(zero_copy_only=False).reshape(-1, *feature.shape[1:])


def _valid(array: pa.Array) -> list[bool]:
    return list(array.is_valid().to_pylist())


def _is_file(feature: Any) -> bool:
    """Audio, Image, Video, Pdf and the like."""
    return bool(getattr(feature, "pa_type", None) == _FILE)


def _holds_bytes(feature: Any) -> bool:
    if isinstance(feature, dict):
        return any(map(_holds_bytes, feature.values()))
    if isinstance(feature, List | LargeList):
        return _holds_bytes(feature.feature)
    return _is_file(feature) or (isinstance(feature, Value) and feature.dtype in ("binary", "large_binary"))
