"""What the tar formats share: shards in which a sample is a run of members called `KEY.SUFFIX`.

Beside each tar lies Energon's `.tar.idx`, the offsets of its samples, by which we read it too.
"""

import json
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from datasets import Features

from ..errors import ShardsmithError
from ..storage.columns import Sample, to_batch
from ..storage.tar import END_OF_ARCHIVE, members_in
from . import energon
from .base import Block, Create, Format, Locate, ShardsBySplit, Sink
from .receipts import DATA, STATE_FOLDER, Receipt, part_role

OFFSETS = "offsets"
MEMBERS = "members"

Places = dict[str, tuple[int, int]]
"""By suffix, where a member's content starts within its sample, and its size."""
Restore = Callable[[int, dict[str, memoryview]], Sample]
"""Makes the row at a position in its shard of its members' contents, by suffix."""


def members_line(key: str, places: Places) -> bytes:
    """A sample's line in its shard's list of members, which spares Energon's index a pass over the tars."""
    return json.dumps([key, places], separators=(",", ":")).encode() + b"\n"


class TarFormat(Format):
    extension = ".tar"
    compresses = False
    energon_dataset: ClassVar[dict[str, Any]] = energon.CRUDE_DATASET

    def tar_path(self, split: str, number: int) -> str:
        return super().shard_path(split, number, DATA)

    def shard_path(self, split: str, number: int, role: str) -> str:
        kind, _, part = role.partition("-")
        if kind in (DATA, OFFSETS):
            return self.tar_path(split, number + int(part or 0)) + (".idx" if kind == OFFSETS else "")
        return f"{STATE_FOLDER}/index/{split}-{number:05d}.{role}"

    def write_dataset_files(self, splits: ShardsBySplit, locate: Locate, folder: Path) -> dict[str, Any]:
        tars = [
            tar
            for split, receipts in splits.items()
            for receipt in receipts
            for tar in _tars(split, receipt, locate)
        ]
        return {"suffixes": energon.write_metadata(folder, tars, self.energon_dataset)}


def _tars(split: str, receipt: Receipt, locate: Locate) -> Iterator[energon.Tar]:
    first = 0
    for part in range(receipt.parts):
        tar, offsets = receipt.files[part_role(DATA, part)], part_role(OFFSETS, part)
        count = receipt.files[offsets].bytes // 8 - 1
        yield energon.Tar(split, tar, locate(receipt, offsets), locate(receipt, MEMBERS), first, count)
        first += count


class TarWriter:
    """Writes a shard, which goes on in a new tar whenever one has reached `max_bytes`."""

    def __init__(self, create: Create, max_bytes: int | None = None) -> None:
        self._create, self._max_bytes = create, max_bytes
        self._members = create(MEMBERS)
        self._earlier_bytes = 0
        self._start_part(0)

    def tell(self) -> int:
        """The offset, as if all the shard's samples were in one file."""
        return self._earlier_bytes + self._tar.tell()

    def begin_samples(self, starts: Iterable[int] = (0,)) -> Sink:
        """Note samples that begin this many bytes on, and give the tar to write them to."""
        if self._max_bytes and self._tar.tell() >= self._max_bytes:
            self._earlier_bytes = self.tell()
            self.finish()
            self._start_part(self._part + 1)
        self._offsets.write((np.array(starts, "<u8") + self._tar.tell()).astype("<u8").tobytes())
        return self._tar

    def list_members(self, lines: bytes) -> None:
        self._members.write(lines)

    def finish(self) -> None:
        self._offsets.write(struct.pack("<Q", self._tar.tell()))
        self._tar.write(END_OF_ARCHIVE)

    def _start_part(self, part: int) -> None:
        self._part = part
        self._tar, self._offsets = self._create(part_role(DATA, part)), self._create(part_role(OFFSETS, part))


class TarReader:
    """Reads samples by byte range."""

    def __init__(self, files: Mapping[str, pa.NativeFile], features: Features, restore: Restore) -> None:
        self._features, self._restore = features, restore
        parts = range(sum(role.partition("-")[0] == DATA for role in files))
        self._tars = [files[part_role(DATA, part)] for part in parts]
        offsets = [np.frombuffer(files[part_role(OFFSETS, part)].read_buffer(), "<i8") for part in parts]
        # Offsets count through all the shard's tars, as `TarWriter.tell` does.
        self._tar_starts = np.cumsum([0, *(own[-1] for own in offsets)])
        shifted = [own[:-1] + start for own, start in zip(offsets, self._tar_starts, strict=False)]
        self._starts = np.concatenate([*shifted, self._tar_starts[-1:]])

    def read_sample(self, position: int) -> Sample:
        return self._samples(position, position + 1)[0]

    def read_block(self, block: Block) -> pa.RecordBatch:
        first = int(self._starts.searchsorted(block.offset))
        return to_batch(self._samples(first, first + block.rows), self._features)

    def _samples(self, first: int, stop: int) -> list[Sample]:
        """In one read for each tar that they touch."""
        starts, samples = self._starts[first : stop + 1].tolist(), []
        span, span_start = memoryview(b""), starts[0]
        for position, (start, end) in enumerate(pairwise(starts), first):
            if end > span_start + len(span):
                span, span_start = self._read(start, starts[-1]), start
            samples.append(
                restored(self._restore, position, span[start - span_start : end - span_start], "a tar")
            )
        return samples

    def _read(self, start: int, end: int) -> memoryview:
        """The bytes up to `end`, or to the end of the tar that `start` lies in."""
        part = self._tar_starts[1:-1].searchsorted(start, "right")
        tar_start, tar_end = self._tar_starts[part : part + 2].tolist()
        size = max(0, min(end, tar_end) - start)
        return memoryview(self._tars[part].get_stream(start - tar_start, size).read_buffer(size)).cast("B")


def restored(restore: Restore, position: int, span: memoryview, tar: object) -> Sample:
    try:
        return restore(position, {name.partition(".")[2]: content for name, content in members_in(span)})
    except (LookupError, TypeError, ValueError) as error:
        raise ShardsmithError(
            f"Sample {position} of {tar} is damaged ({error}). Run the build again to repair it."
        ) from None
