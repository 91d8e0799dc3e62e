"""Listed records on disk: a spool holds their pickles, and an entry of a few numbers stands for each."""

import copyreg
import json
import pickle
import re
import struct
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from ..corpus.remote import is_remote
from ..corpus.tables import column_name
from ..corpus.trace import peeking
from ..errors import Dropped, Reject, ShardsmithError
from ..limits import Limits
from ..record import Media, Record
from ..storage.web_rules import DeadLink
from .code import Code
from .keys import key_hash, safe_key, unique_key
from .usage import Usage, UsageWatch

ENTRY = np.dtype(
    [
        ("offset", "<i8"),
        ("size", "<u4"),
        ("estimate", "<i8"),
        ("digest", "<u8"),  # of the record, with its media by name and size
        ("stamps", "<u8"),  # of its media's times; 0 if it has none
        ("key", "<u8"),  # see `key_hash`
        ("flags", "u1"),
        # A part of a listing knows none of these.
        ("spool", "<u2"),
        ("position", "<u4"),
        ("repeats", "<u4"),
    ]
)
_PACKED_ENTRY = struct.Struct("<qIqQQQB10x")
DROPPED, NO_KEY, NO_SOURCE = 1, 2, 4
JOINED = 8
"""It is to share a window with the entry before it, so nothing may come between them."""
REMOTE = 16
"""It names media by address."""
RESPOOLED = 0xFFFF
"""Stands for the number of a spool that `respool` wrote to in a worker, which does not know it."""

_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")
# No value is this many times longer in JSON than in a pickle.
_JSON_GROWTH = 8

# A dataclass's own way of pickling would take half of the listing's time. For that reason too, a record is
# spooled as a tuple.
copyreg.pickle(Media, lambda media: (Media, (media.path, media.name, media.size, media.stamp)))


@dataclass(frozen=True)
class Spooled:
    """A run of records."""

    spool: Path
    entries: bytearray
    any_found: bool
    first_missing: Media | None
    """Of their media files."""
    usage: Usage
    cell_names: set[str]


class _Pickler(pickle.Pickler):
    """Gives equal bytes for equal values."""

    def __init__(self) -> None:
        self._pieces: list[Any] = []
        super().__init__(SimpleNamespace(write=self._pieces.append), protocol=4)
        # With a memo, the bytes would depend on which equal values are one object.
        self.fast = True
        self.media: list[Media] = []

    def dumps(self, value: Any) -> bytes:
        self._pieces.clear()
        self.media.clear()
        self.dump(value)
        return b"".join(self._pieces)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Media):
            self.media.append(value)
        return NotImplemented


class _PlaceFreePickler(_Pickler):
    """Leaves out where media files lie and their times, which a copy of the corpus changes."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Media):
            return NotImplemented
        kind: Any = type(value)
        return tuple, ((value.name, value.size, value.found, code_of(kind)),)


@cache
def code_of(kind: Any) -> str:
    """A builder's own kind of `Media` reads in its own way."""
    return "" if kind is Media else Code(kind).digest


def spool_rows(
    rows: Iterable[Any],
    path: Path,
    estimate_bytes: Callable[[Record], int],
    limits: Limits,
    cells: Collection[str] | None = None,
) -> Spooled:
    """Append `rows` to the spool at `path`, with those of their `cells`."""
    exact, place_free, entries = _Pickler(), _PlaceFreePickler(), bytearray()
    any_found, first_missing, surely_fits = False, None, limits.max_record_bytes // _JSON_GROWTH
    watch, spellings = UsageWatch(), dict[str, str]()
    with open(path, "ab", buffering=1 << 20) as spool:
        offset = spool.tell()
        for row in rows:
            if not isinstance(row, Record):
                if not isinstance(row, Dropped):
                    raise ShardsmithError(f"The builder gave a {type(row).__name__}. Yield a Record.")
                content = pickle.dumps(row)
                entries += _PACKED_ENTRY.pack(offset, len(content), 0, _digest_of(row), 0, 0, DROPPED)
                offset += spool.write(content)
                continue
            key = "" if row.key is None else safe_key(str(row.key))
            flags = (0 if key else NO_KEY) | (0 if row.source else NO_SOURCE)
            fields = row.fields if type(row.fields) is dict else dict(row.fields)
            content = identity = exact.dumps(values := (key, fields, row.source, row.speaker))
            stamps = 0
            if exact.media:
                identity = place_free.dumps(values)
                files = list(filterfalse(is_remote, exact.media))
                flags |= REMOTE if len(files) < len(exact.media) else 0
                watch.note(row, files)
                stamps = value_hash([media.stamp for media in exact.media]) or 1
                for media in () if any_found else exact.media:
                    any_found |= media.found
                    first_missing = first_missing or media
            is_suspect = len(identity) > surely_fits or (0xED in identity and _SURROGATE.search(identity))
            if is_suspect and (reject := _refusal(key, fields, limits)):
                content, estimate = pickle.dumps((key, reject, row.source, "")), 0
                flags |= DROPPED
            else:
                estimate = int(estimate_bytes(row))
                if cells is not None and row.cells:
                    # They change no sample, so they are no part of its identity.
                    content = exact.dumps((*values, _chosen(row.cells, cells, spellings)))
            digest = xxh3_64_intdigest(identity)
            entries += _PACKED_ENTRY.pack(
                offset, len(content), estimate, digest, stamps, key_hash(key), flags
            )
            offset += spool.write(content)
    return Spooled(path, entries, any_found, first_missing, watch.usage, set(spellings.values()))


def _chosen(cells: Mapping[str, Any], wanted: Collection[str], spellings: dict[str, str]) -> dict[str, Any]:
    """By their names in `lower_snake_case`, which `spellings` gathers."""
    if not spellings.keys() >= cells.keys():
        spellings |= {spelled: column_name(str(spelled)) for spelled in cells}
    # To ask for a column of times is not to read it.
    with peeking():
        return {name: cells[spelled] for spelled in cells if (name := spellings[spelled]) in wanted}


def respool(
    path: Path,
    entries: np.ndarray,
    changes: Iterable[tuple[int, Record | Dropped, Any]],
    number: int = RESPOOLED,
) -> None:
    """Append rows to the spool at `path`, which has that `number`, and point their entries there.

    Each change is a place in `entries`, the new row, and what tells a new record from the old.
    """
    places, spooled, digests = [], [], entries["digest"].tolist()
    with open(path, "ab") as spool:
        for at, row, change in changes:
            if isinstance(row, Record):
                content = pickle.dumps((row.key, row.fields, row.source, row.speaker, row.cells))
                digest = value_hash([digests[at], row.key, change])
            else:
                content, digest = pickle.dumps(row), _digest_of(row)
                flags = DROPPED | REMOTE * isinstance(row, DeadLink)
                entries[["estimate", "stamps", "flags"]][at] = 0, 0, flags
            places.append(at)
            spooled.append((spool.tell(), spool.write(content), digest, number, 0))
    moved = entries[["offset", "size", "digest", "spool", "repeats"]]
    moved[places] = np.array(spooled, moved.dtype)


def unspool(content: bytes, split: str, position: int, repeats: int) -> Record | Dropped:
    if isinstance(row := pickle.loads(content), Dropped):
        return row
    key, fields, source, *rest = row
    key, source = unique_key(key or str(position), repeats), source or f"{split} row {position + 1}"
    return fields.at(key, source) if isinstance(fields, Dropped) else Record(key, fields, source, *rest)


def _digest_of(row: Dropped) -> int:
    return value_hash([type(row).__name__, row.reason, row.detail, row.key, row.source])


def value_hash(value: Any) -> int:
    return xxh3_64_intdigest(ascii(value).encode())


def _refusal(key: str, fields: dict[str, Any], limits: Limits) -> Reject | None:
    try:
        text = json.dumps([key, fields], ensure_ascii=False, default=lambda _: None).encode()
    except UnicodeEncodeError:
        return Reject("bad_text", "the text holds half of a character")
    return limits.exceeded("max_record_bytes", "the row") if len(text) > limits.max_record_bytes else None
