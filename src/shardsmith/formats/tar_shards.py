"""What the tar formats share: shards in which a sample is a run of members called `KEY.SUFFIX`.

Beside each tar lies Energon's `.tar.idx`, the offsets of its samples, by which we read it too.
"""

import json
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from datasets import Features

from ..storage.columns import Sample, to_batch
from ..storage.files import HashedFile
from ..storage.neighbours import with_neighbours
from ..storage.open_files import RangeFile
from ..storage.tar import END_OF_ARCHIVE, header, members_in, padding
from . import energon
from .base import Block, Create, Format, Locate, ShardReader, ShardsBySplit, Spans
from .receipts import DATA, STATE_FOLDER, Receipt, part_role
from .tar_pixels import LazyPickle

OFFSETS = "offsets"
MEMBERS = "members"

Contents = Mapping[str, memoryview]
"""A sample's members, by suffix."""
Restore = Callable[[int, Contents], Sample]
"""Makes a row from its position in its shard, and its members."""


class TarFormat(Format):
    extension = ".tar"
    energon_dataset: ClassVar[dict[str, Any]] = energon.CRUDE_DATASET

    def tar_path(self, split: str, number: int) -> str:
        return super().shard_path(split, number, DATA)

    def shard_path(self, split: str, number: int, role: str) -> str:
        kind, _, part = role.partition("-")
        if kind in (DATA, OFFSETS):
            return self.tar_path(split, number + int(part or 0)) + (".idx" if kind == OFFSETS else "")
        return f"{STATE_FOLDER}/index/{split}-{number:05d}.{role}"

    def write_dataset_files(self, splits: ShardsBySplit, locate: Locate, folder: Path) -> dict[str, Any]:
        tars = [tar for split, receipts in splits.items() for tar in _tars(split, receipts, locate)]
        return {"suffixes": energon.write_metadata(folder, tars, self.energon_dataset)}


def _tars(split: str, receipts: Iterable[Receipt], locate: Locate) -> Iterator[energon.Tar]:
    for receipt in receipts:
        first = 0
        for part in range(receipt.parts):
            tar, offsets = receipt.files[part_role(DATA, part)], part_role(OFFSETS, part)
            count = receipt.files[offsets].bytes // 8 - 1
            yield energon.Tar(split, tar, locate(receipt, offsets), locate(receipt, MEMBERS), first, count)
            first += count


@dataclass
class Run:
    """Whole samples that go in one tar, laid out as they will lie there."""

    pieces: list[Any]
    """Each is bytes or a `LazyPickle`."""
    starts: list[int]
    """The offset of each sample, and then the end of the last."""
    member_lines: bytes
    """Each sample's key, and each member's offset in it and size. They spare Energon's index a pass."""


def lay_out(samples: Iterable[tuple[str, Mapping[str, bytes | LazyPickle]]]) -> Run:
    """`samples` are each a key, and contents by suffix."""
    pieces: list[bytes | LazyPickle] = []
    starts, lines = [0], []
    for key, members in samples:
        places, offset = {}, 0
        for suffix, content in members.items():
            size = len(content)
            before, after = header(f"{key}.{suffix}", size), padding(size)
            pieces += before, content, after
            places[suffix] = offset + len(before), size
            offset += len(before) + size + len(after)
        starts.append(starts[-1] + offset)
        lines.append(json.dumps([key, places], separators=(",", ":")) + "\n")
    return Run(pieces, starts, "".join(lines).encode())


def write_tars(blocks: Iterable[list[Run]], create: Create, max_bytes: float = math.inf) -> Spans:
    """Write a shard, which goes on in a new tar whenever one has reached `max_bytes`.

    The spans count as if all its samples were in one file.
    """
    members, tar, offsets = create(MEMBERS), create(DATA), create(OFFSETS)
    part = position = 0
    for runs in blocks:
        for run in runs:
            if tar.tell() >= max_bytes:
                _end_tar(tar, offsets)
                part += 1
                tar, offsets = create(part_role(DATA, part)), create(part_role(OFFSETS, part))
            offsets.write(np.add(run.starts[:-1], tar.tell()).astype("<u8").tobytes())
            members.write(run.member_lines)
            for piece in run.pieces:
                if isinstance(piece, bytes):
                    tar.write(piece)
                else:
                    piece.write_to(tar)
        size = sum(run.starts[-1] for run in runs)
        yield position, size
        position += size
    _end_tar(tar, offsets)


def _end_tar(tar: HashedFile, offsets: HashedFile) -> None:
    offsets.write(tar.tell().to_bytes(8, "little"))
    tar.write(END_OF_ARCHIVE)


class TarReader(ShardReader):
    reads_rows = True

    def __init__(
        self, files: Mapping[str, RangeFile], features: Features, restore: Restore, selected: Features
    ) -> None:
        super().__init__(selected)
        self._features, self._restore = features, restore
        parts = range(sum(role.partition("-")[0] == DATA for role in files))
        self._tars = [with_neighbours(files[part_role(DATA, part)]) for part in parts]
        offsets = [read_offsets(files[part_role(OFFSETS, part)]) for part in parts]
        # Offsets count through all the shard's tars, as the spans of `write_tars` do.
        self._tar_starts = [0, *accumulate(int(own[-1]) for own in offsets)]
        shifted = [own[:-1] + start for own, start in zip(offsets, self._tar_starts, strict=False)]
        self._starts = np.concatenate([*shifted, self._tar_starts[-1:]])

    def row(self, block: Block, at: int) -> Sample:
        start, end = self._starts[(position := block.first + at) : position + 2].tolist()
        return restored(self._restore, position, self._read(start, end))

    def block(self, block: Block) -> pa.RecordBatch:
        return to_batch(self._samples(block.first, block.first + block.rows), self._features)

    def _samples(self, first: int, stop: int) -> list[Sample]:
        """In one read for each tar that they touch."""
        starts, samples = self._starts[first : stop + 1].tolist(), []
        span, span_start = memoryview(b""), starts[0]
        for position, (start, end) in enumerate(pairwise(starts), first):
            if end > span_start + len(span):
                span, span_start = self._read(start, starts[-1]), start
            members = span[start - span_start : end - span_start]
            samples.append(restored(self._restore, position, members))
        return samples

    def _read(self, start: int, end: int) -> memoryview:
        """The bytes up to `end`, or to the end of the tar that `start` lies in."""
        part = bisect_right(self._tar_starts, start, 1, len(self._tars)) - 1
        tar_start, tar_end = self._tar_starts[part : part + 2]
        size = max(0, min(end, tar_end) - start)
        return memoryview(self._tars[part].buffer(start - tar_start, size)).cast("B")


def read_offsets(file: RangeFile) -> np.ndarray:
    return np.frombuffer(file.read(0, file.size), "<i8")


def restored(restore: Restore, position: int, span: memoryview) -> Sample:
    return restore(position, {name.partition(".")[2]: content for name, content in members_in(span)})
