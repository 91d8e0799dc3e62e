"""The base class of processors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from datasets import Features, Value

from .errors import Reject
from .limits import Limits
from .record import Media, Record
from .storage.arrays import parse_npy
from .storage.columns import ARRAY_FEATURES, LIST_FEATURES, has_shape

_CONTAINERS = (dict, list, tuple)


@dataclass(frozen=True, kw_only=True)
class WindowRules:
    """A processor that sets `window_rules` to these is given windows in place of single cues or clips.

    Each such record has its `audio` decoded, the fields `recording`, `start` and `clips`, and a `window`.
    """

    seconds: int
    rate: int
    max_tokens: int
    count_tokens: Callable[[Mapping[str, Any]], int]
    """Of a cue or clip, given its fields. It raises `Reject` or `Filtered` for one that is of no use."""
    text_column: str = "text"
    timestamps: float = 0
    previous_text: float = 0
    no_speech: float = 0
    max_gap: float | None = None
    pack: bool = False
    same_speaker: bool = False
    """These six are the options of the processor `whisper`."""


class Processor:
    """A step of a build: turns one record into one sample, or raises `Reject` or `Filtered`.

    In place of `process`, a subclass may have `expand(record)`, which yields any number of samples, or
    `process_batch(records)` and a `batch_size`, which gives a sample, a `Reject` or a `Filtered` for each.

    The same record and options must give the same sample. This base class is `--processor none`: it keeps
    every column, and stores media files as they are. A `.npy` file in a column that is declared as an array
    becomes that array.
    """

    version: ClassVar[int] = 1
    """Raise it when samples change for a reason outside the processor's own file."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """Installed distributions whose versions shape the samples."""

    builder_columns: Mapping[str, Any] = {}
    """What the builder declares, or the step before this one. The engine sets it before `prepare`."""
    is_last_step = True
    """If not, its results are the next step's fields, and media that it has decoded need no encoding."""
    limits = Limits()
    """The user's `--max-image-pixels` and the like. The engine sets it before `prepare`."""

    def prepare(self) -> None:
        """Check the options and load what `process` needs. It runs once; workers get a pickled copy."""

    def start(self) -> None:
        """Load a model, once in each worker. With `uses_gpu = True` there is one worker for each GPU."""

    def fingerprint(self) -> str:
        """Text that changes with any other input of the samples, such as a model's files."""
        return ""

    def features(self, columns: Features) -> Features:
        """The columns of a sample, given those of a record. The engine adds `key`."""
        return columns

    def process(self, record: Record) -> dict[str, Any]:
        self.limits.check("max_record_bytes", _size(dict(record.fields)), "the row with its media")
        columns, hands_on = self.builder_columns, not self.is_last_step
        return {
            name: value
            if hands_on and isinstance(value, Media) and value.is_decoded
            else embed_media(value, columns.get(name))
            for name, value in record.fields.items()
        }

    def estimate_bytes(self, record: Record) -> int:
        """About how large the sample is once compressed, judged without opening media. It sizes shards."""
        return _size(dict(record.fields))

    def padded_columns(self) -> dict[str, dict[str, Any]]:
        """Arrays that `read` restores from a compact form: see `manifest.Manifest.padded`."""
        return {}


def embed_media(value: Any, feature: Any) -> Any:
    if isinstance(value, Media):
        if isinstance(feature, ARRAY_FEATURES):
            return _load_array(value, feature)
        is_binary = isinstance(feature, Value) and feature.dtype in ("binary", "large_binary")
        return value.read() if is_binary else value.stored(value.read())
    if isinstance(value, list | tuple):
        item_feature = feature.feature if isinstance(feature, LIST_FEATURES) else None
        return [embed_media(item, item_feature) for item in value]
    if isinstance(value, dict):
        parts = feature if isinstance(feature, dict) else {}
        return {name: embed_media(item, parts.get(name)) for name, item in value.items()}
    return value


def _load_array(media: Media, feature: Any) -> np.ndarray:
    """The file's array, in C order and this machine's byte order. No value is ever converted."""
    array = parse_npy(media.read(), media.name)
    if not has_shape(array, feature):
        shape = ", ".join("any" if size is None else str(size) for size in feature.shape)
        raise Reject("wrong_shape", f"{media.name} has the shape {array.shape}, and the rest ({shape})")
    if array.dtype.newbyteorder("=") != np.dtype(feature.dtype):
        raise Reject("wrong_dtype", f"{media.name} holds {array.dtype.name}, and the rest {feature.dtype}")
    return np.ascontiguousarray(array, feature.dtype)


def _size(value: Any) -> int:
    if isinstance(value, _CONTAINERS):
        size = 0
        for item in value.values() if isinstance(value, dict) else value:
            # Most values are text, and a call for each would double the time.
            size += len(item) if type(item) is str else _size(item)
        return size
    if isinstance(value, Media):
        return value.size
    return len(value) if isinstance(value, str | bytes) else 8
