"""Indexes other people's tars, once and in parallel, into a cache.

An index holds a JSON line that sums it up, a `.npy` array of line offsets, and a JSON line for each sample.
"""

import hashlib
import json
import multiprocessing
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from ..errors import Filtered, Reject
from ..limits import current_limits, using_limits
from ..record import Record
from ..storage.compression import check_growth, compression_of, unpacked
from ..storage.files import atomic_file, digest
from ..storage.neighbours import tar_cache
from ..storage.paths import for_each, is_remote, open_stream
from ..storage.stamps import StampedFile
from ..storage.tar import USUAL_GROWTH, Member, list_members
from ..workers.machine import usable_cores
from ..workers.starting import can_fork_workers
from .archives import name_in_cache
from .folders import label
from .tars import FileRange, key_and_suffix
from .trace import mark_read

_VERSION = 2
_MAX_PROCESSES = 32
# This much of each end of a tar goes into its fingerprint.
_PROBE = 1 << 16

Places = dict[str, tuple[int, int]]
"""By suffix, the offset and size of a member's content."""


class Expansion(Protocol):
    """Makes any number of samples of each in a tar. It must pickle."""

    @property
    def fingerprint(self) -> str:
        """Text that changes whenever `parts` would."""

    def parts(self, record: Record) -> Sequence[int]:
        """A number for each sample to make. It runs once, at indexing, and may raise `Reject`."""

    def load(self, key: str, contents: dict[str, bytes], part: int) -> dict[str, Any]:
        """That sample, given the members' contents by suffix. It runs in training."""


@dataclass(frozen=True)
class TarIndex:
    tar: StampedFile
    content: StampedFile
    """What the offsets refer to: the tar itself, or its plain copy in the cache."""
    file: StampedFile
    line_starts: np.ndarray
    fingerprint: str
    """Of the samples' names and places and the tar's two ends, so a copy has the same one."""
    rejects: list[list[str]]
    """The reason, detail and key of each."""

    def __len__(self) -> int:
        return len(self.line_starts) - 1


def index_tars(
    paths: Sequence[Path], expansion: Expansion | None = None, *, copy_remote: bool = False
) -> list[TarIndex]:
    tars = for_each(paths[0], StampedFile.at, paths) if paths else []
    entries = [_Entry(tar, expansion, copy_remote and is_remote(tar.path)) for tar in tars]
    cached = {entry: entry.cached() for entry in entries}
    if missing := [entry for entry in entries if cached[entry] is None]:
        with _workers(len(missing)) as workers:
            made = workers.map(_Entry.make, missing)
            list(tqdm(made, "Indexing", len(missing), unit=" tars", delay=2, disable=None, leave=False))
    return [entry.load() if index is None else index for entry, index in cached.items()]


def tar_samples(paths: Sequence[Path], source: Path) -> Iterator[Record | Reject]:
    """Each sample with its members as `Media` by suffix, and after each tar what belongs to no sample."""
    for index in index_tars(paths, copy_remote=True):
        mark_read(index.tar.path)
        name, content = label(index.tar.path, source), str(index.content.path)
        with open(index.file.path, "rb") as lines:
            lines.seek(index.line_starts[0])
            for key, _, places in map(json.loads, lines):
                members = {
                    suffix: FileRange(content, f"{name}/{key}.{suffix}", size, index.tar.stamp, offset=offset)
                    for suffix, (offset, size) in places.items()
                }
                yield Record(key, members, f"{name}/{key}")
        for reason, detail, key in index.rejects:
            yield Reject(reason, detail, key=key, source=f"{name}/{key}")


def _workers(tasks: int) -> Executor:
    count = min(tasks, usable_cores())
    # Any start but a fork would run the user's script again.
    if tasks > 1 and can_fork_workers():
        return ProcessPoolExecutor(min(count, _MAX_PROCESSES), multiprocessing.get_context("fork"))
    return ThreadPoolExecutor(count)


class _Entry:
    """A tar's place in the cache."""

    def __init__(self, tar: StampedFile, expansion: Expansion | None, wants_copy: bool) -> None:
        self._tar, self._expansion, self._wants_copy = tar, expansion, wants_copy
        self._limits = current_limits()
        self._folder = tar_cache() / name_in_cache(tar)
        version = digest([_VERSION, tar.size, tar.stamp])
        expanded = None if expansion is None else expansion.fingerprint
        recipe = digest([wants_copy, expanded, self._limits.max_record_bytes])
        self._copy = self._folder / f"{version}.tar"
        self._index = self._folder / f"{version}.{recipe}.samples"

    def cached(self) -> TarIndex | None:
        try:
            return self.load()
        except (EOFError, OSError, TypeError, ValueError):
            return None

    def load(self) -> TarIndex:
        with open(self._index, "rb") as lines:
            is_copied, fingerprint, rejects = json.loads(lines.readline())
            starts = np.load(lines) + lines.tell()
        file = StampedFile.at(self._index)
        content = StampedFile.find(self._copy) if is_copied else self._tar
        if not content or starts[-1] != file.size:
            raise OSError(f"{self._folder} is incomplete")
        check_growth(str(self._tar), content.size, self._tar.size, USUAL_GROWTH)
        return TarIndex(self._tar, content, file, starts, fingerprint, rejects)

    def make(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        # The ranks of a training job all arrive at once.
        with FileLock(self._folder.with_suffix(".lock")), using_limits(self._limits), ExitStack() as files:
            if self.cached() is not None:
                return
            file = files.enter_context(open_stream(self._tar.path))
            if is_copied := bool(compression_of(file) or self._wants_copy):
                if not self._copy.is_file():
                    with atomic_file(self._copy, self._folder / "draft") as copy:
                        shutil.copyfileobj(unpacked(file, str(self._tar), USUAL_GROWTH), copy, 4 << 20)
                file = files.enter_context(self._copy.open("rb"))
            self._write_index(file, is_copied)

    def _write_index(self, file: BinaryIO, is_copied: bool) -> None:
        size = self._copy.stat().st_size if is_copied else self._tar.size
        fingerprint = hashlib.sha256(file.read(_PROBE))
        samples, rejects = _samples(list_members(file, str(self._tar), 0, size))
        file.seek(max(0, size - _PROBE))
        fingerprint.update(file.read(_PROBE))
        lines = []
        for key, members in samples:
            try:
                lines += self._lines(file, key, members)
            except Reject as reject:
                rejects.append([reject.reason, reject.detail, key])
            except Filtered:
                pass
        fingerprint.update(content := b"".join(lines))
        with atomic_file(self._index, self._folder / "draft") as index:
            index.write(_line([is_copied, fingerprint.hexdigest(), rejects]))
            np.save(index, np.cumsum([0, *map(len, lines)]))
            index.write(content)

    def _lines(self, file: BinaryIO, key: str, members: dict[str, Member]) -> list[bytes]:
        """A sample's lines in the index: one, or one for each part that the expansion makes of it."""
        if links := [path for path, place in members.values() if not place]:
            raise Reject("missing_media", f"{links[-1]} links to a file outside the tar")
        places = {suffix: place for suffix, (_, place) in members.items() if place}
        self._limits.check("max_record_bytes", sum(size for _, size in places.values()), "the sample")
        if self._expansion is None:
            return [_line([key, 0, places])]
        source = f"{self._tar.path.name}/{key}"
        fields = {
            suffix: _OpenMember(str(self._tar), f"{source}.{suffix}", size, self._tar.stamp, offset, file)
            for suffix, (offset, size) in places.items()
        }
        parts = self._expansion.parts(Record(key, fields, source))
        return [_line([key, int(part), places]) for part in parts]


@dataclass(frozen=True, slots=True)
class _OpenMember(FileRange):
    """A member of the tar that is being indexed, which may be remote."""

    file: Any = None

    def _read_content(self) -> bytes:
        self.file.seek(self.offset)
        return bytes(self.file.read(self.size))


def _line(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"


def _samples(members: Iterator[Member]) -> tuple[list[tuple[str, dict[str, Member]]], list[list[str]]]:
    """Members join their key's sample wherever they lie, until one that it has already begins another."""
    samples, rejects = [], []
    latest: dict[str, dict[str, Member]] = {}
    for path, place in members:
        if not (named := key_and_suffix(path)):
            continue
        key, suffix = named
        if not suffix:
            rejects.append(["no_suffix", "its name has no suffix, so it is part of no sample", path])
            continue
        if key not in latest or suffix in latest[key]:
            latest[key] = {}
            samples.append((key, latest[key]))
        latest[key][suffix] = path, place
    return samples, rejects
