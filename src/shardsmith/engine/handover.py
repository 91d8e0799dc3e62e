"""Carries encoded blocks from the workers to the writer.

Blocks wait for their turn in files, so that a slow one ahead costs no memory. The files are written over in
place: making and deleting one for each task would cost more than the copying.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .listing import Listing
from .shards import EncodedBlock
from .workers import ordered_map

Encoder = Callable[[Listing], Iterable[EncodedBlock]]


@dataclass(frozen=True)
class _Task:
    records: Listing
    path: Path

    def __str__(self) -> str:
        return str(self.records)


@contextmanager
def encoded_by_workers(
    encode: Encoder, listings: Iterable[Listing], workers: int, scratch: Path
) -> Iterator[Iterator[EncodedBlock]]:
    """The blocks of each of `listings`, in order."""
    spare: list[Path] = []

    def tasks() -> Iterator[_Task]:
        for number, records in enumerate(listings):
            if not spare:
                spare.append(scratch / f"blocks-{number}")
                spare[-1].touch()
            yield _Task(records, spare.pop())

    def blocks(filled: Iterable[tuple[Path, int]]) -> Iterator[EncodedBlock]:
        for path, size in filled:
            with open(path, "rb") as file:
                while file.tell() < size:
                    yield pickle.load(file)
            spare.append(path)

    with ordered_map(partial(_fill, encode), tasks(), workers) as filled:
        yield blocks(filled)


def _fill(encode: Encoder, task: _Task) -> tuple[Path, int]:
    with open(task.path, "r+b") as file:
        for block in encode(task.records):
            pickle.dump(block, file, pickle.HIGHEST_PROTOCOL)
        return task.path, file.tell()
