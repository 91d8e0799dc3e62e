"""Lists a corpus once. The records go to a file, and memory holds a few numbers for each."""

import copyreg
import hashlib
import json
import pickle
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..corpus.splits import find_split
from ..dataset.permutation import hashed
from ..errors import Dropped, Reject, ShardsmithError, UsageError, logger
from ..limits import using_limits
from ..record import Media, Record
from ..workers.progress import Bar
from .job import Job
from .keys import count_repeats, key_hash, safe_key, unique_key

_ENTRY = np.dtype(
    [("offset", "<i8"), ("estimate", "<i8"), ("key", "<u8"), ("digest", "V16"), ("repeats", "<u4")]
)
_PACKED_ENTRY = struct.Struct("<qq8s16s4x")

# A dataclass's own way of pickling would take half of the listing's time. For that reason too, a record is
# spooled as a tuple.
copyreg.pickle(Media, lambda media: (Media, (media.path, media.name, media.size, media.stamp)))


@dataclass(frozen=True, eq=False)
class Listing:
    """The records of a split, or a slice of them. It is small enough to send to a worker."""

    split: str
    spool: Path
    entries: np.ndarray

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, rows: slice | np.ndarray) -> "Listing":
        return replace(self, entries=self.entries[rows])

    def __iter__(self) -> Iterator[Record | Dropped]:
        for row, repeats in zip(self.spooled_rows(), self.entries["repeats"], strict=True):
            yield row if isinstance(row, Dropped) else Record(unique_key(row[0], int(repeats)), *row[1:])

    def spooled_rows(self) -> Iterator[Any]:
        with open(self.spool, "rb") as spool:
            for offset in self.entries["offset"]:
                spool.seek(offset)
                yield pickle.load(spool)

    @property
    def estimates(self) -> np.ndarray:
        return self.entries["estimate"]

    def fingerprint(self) -> str:
        """Changes when a record does, or a media file that it names."""
        content = self.entries["digest"].tobytes() + self.entries["repeats"].tobytes()
        return hashlib.sha256(content).hexdigest()


def list_corpus(job: Job, folder: Path) -> list[Listing]:
    """Each wanted split that has rows, in its final order. The spool files go in `folder`."""
    media = _MediaSeen()
    listings = []
    for number, split in enumerate(wanted := _wanted_splits(job)):
        with using_limits(job.builder.limits):
            listing = _list_split(job, split, folder / f"records-{number}", media)
        if job.seed is not None:
            listing = listing[_permutation(len(listing), job.seed)[: job.settings.limit]]
        if len(listing):
            listings.append(listing)
        else:
            logger.warning("Split %s has no rows, so it is left out.", split)
    if not listings:
        others = ", ".join(split for split in job.builder.other_splits() if split not in wanted)
        remedy = f"Pass --split with one of: {others}." if others else "Check that it is the corpus's folder."
        raise ShardsmithError(f"{job.builder.source} lists no rows. {remedy}")
    if media.first_missing and not media.any_found:
        raise ShardsmithError(
            f"None of the media files that {job.builder.source} names was found. The first was looked for at "
            f"{media.first_missing.path}. Pass --media-root with the folder that holds them."
        )
    return listings


def _wanted_splits(job: Job) -> list[str]:
    usual = list(job.builder.splits())
    known = usual + [split for split in job.builder.other_splits() if split not in usual]
    wanted = [find_split(split, known, job.builder.source, UsageError) for split in job.settings.split]
    splits = [split for split in known if split in (wanted or usual)]
    for split in splits:
        if not re.fullmatch(r"\w+", split) or len(split.encode()) > 100 or split.lower() == "all":
            raise ShardsmithError(
                f"A split cannot be called {split!r}. Use 1 to 100 letters, digits or underscores, not `all`."
            )
    return splits


@dataclass
class _MediaSeen:
    any_found: bool = False
    first_missing: Media | None = None

    def identify(self, value: Any) -> Any:
        """What stands for a value that JSON cannot hold, in a record's digest."""
        if isinstance(value, Media):
            self.any_found |= value.found
            if not value.found and self.first_missing is None:
                self.first_missing = value
            return [ascii(value.name), value.size, value.stamp]
        return hashlib.sha256(value if isinstance(value, bytes) else pickle.dumps(value)).hexdigest()


def _list_split(job: Job, split: str, path: Path, media: _MediaSeen) -> Listing:
    to_json = json.JSONEncoder(ensure_ascii=False, default=media.identify).encode
    rows = islice(_rows(job, split), job.settings.limit if job.seed is None else None)
    estimate_bytes, limits = job.pipeline.processor.estimate_bytes, job.builder.limits
    packed, offset = bytearray(), 0
    with open(path, "wb", buffering=1 << 20) as spool:
        for position, row in enumerate(Bar(rows, desc=f"Listing {split}", delay=2, leave=False)):
            if isinstance(row, Record):
                key = safe_key(str(position if row.key in ("", None) else row.key))
                if key is not row.key or not row.source:
                    row = Record(key, row.fields, row.source or f"{split} row {position + 1}", row.speaker)
                try:
                    content = to_json([key, ascii(row.source), ascii(row.speaker), dict(row.fields)]).encode()
                except UnicodeEncodeError:
                    row = Reject("bad_text", "the text holds half of a character", key=key, source=row.source)
                else:
                    if len(content) > limits.max_record_bytes:
                        row = limits.exceeded("max_record_bytes", "the row", key=key, source=row.source)
            if isinstance(row, Record):
                estimate = int(estimate_bytes(row))
                spooled: Any = row.key, row.fields, row.source, row.speaker
            else:
                # No record has this key, and no two rejects share it.
                key, estimate, spooled = f"~{position}", 0, row
                content = ascii([type(row).__name__, row.reason, row.detail, row.key, row.source]).encode()
            digest = hashlib.blake2b(content, digest_size=16).digest()
            packed += _PACKED_ENTRY.pack(offset, estimate, key_hash(key), digest)
            offset += spool.write(pickle.dumps(spooled, pickle.HIGHEST_PROTOCOL))
    entries = np.frombuffer(packed, _ENTRY)
    entries["repeats"] = count_repeats(entries["key"])
    return Listing(split, path, entries)


def _rows(job: Job, split: str) -> Iterator[Record | Dropped]:
    builder = job.recipe["builder"]
    try:
        for row in job.builder.records(split):
            if not isinstance(row, Record | Dropped):
                raise ShardsmithError(f"Builder {builder} gave a {type(row).__name__}. Yield a Record.")
            yield row
    except Dropped as dropped:
        raise ShardsmithError(
            f"Builder {builder} raised a reject ({dropped}), which would lose the rows after it. Yield it."
        ) from dropped


def _permutation(length: int, seed: int) -> np.ndarray:
    """Positions sorted by SplitMix64, which unlike NumPy's generators cannot change with a release."""
    start = int.from_bytes(key_hash(str(seed)), "little")
    return hashed(start, np.arange(length)).argsort(kind="stable")
