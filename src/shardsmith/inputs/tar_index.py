"""Indexes other people's tars, once and in parallel, into a cache.

An index is a JSON line for each sample, the offsets of those lines, a JSON summary, and that summary's size.
"""

import hashlib
import json
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
from datasets import config
from filelock import FileLock
from tqdm import tqdm

from ..errors import Filtered, Reject, ShardsmithError
from ..limits import current_limits, using_limits
from ..locations import filesystem, for_each, is_remote, open_stream
from ..record import Media, Record
from .archives import TarMember, list_open_tar
from .tar_files import DAMAGED_STREAM, decompressed, key_and_suffix, public_name

_VERSION = 2
_MAX_PROCESSES = 32
_CHUNK = 4 << 20
# A compressed shard may be of any size. Only one that also grows this many times over is past the limit.
_USUAL_GROWTH = 100
# This much of each end of a tar goes into its fingerprint.
_PROBE = 1 << 16
_VERSION_FIELDS = (
    "ETag",
    "etag",
    "generation",
    "LastModified",
    "Last-Modified",
    "mtime",
    "created",
    "blob_id",
)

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
class StampedFile:
    """A local or remote file, as it was when it was found."""

    path: Path
    size: int
    stamp: tuple[int, int]

    @classmethod
    def find(cls, path: Path) -> "StampedFile | None":
        if not is_remote(path):
            media = Media.at(str(path), path.name)
            return cls(path, media.size, media.stamp) if media.stamp else None
        remote, name = filesystem(path)
        try:
            facts = remote.info(name)
        except FileNotFoundError:
            return None
        if facts["size"] is None:
            raise ShardsmithError(f"The server gives no size for {public_name(str(path))}. Download it.")
        version = _digest([str(facts.get(field)) for field in _VERSION_FIELDS])
        return cls(path, facts["size"], (int(version[:15], 16), 0))

    @classmethod
    def at(cls, path: Path) -> "StampedFile":
        if (file := cls.find(path)) is None:
            raise ShardsmithError(f"{public_name(str(path))} does not exist. Check the path or the pattern.")
        return file

    def __str__(self) -> str:
        return public_name(str(self.path))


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
    if missing := [entry for entry in entries if not entry.is_made()]:
        progress = partial(tqdm, desc="Indexing", unit=" tars", delay=2, disable=None, leave=False)
        with _workers(len(missing)) as workers:
            list(progress(workers.map(_Entry.make, missing), total=len(missing)))
    return [entry.load() for entry in entries]


def indexed_records(paths: Sequence[Path], label: Callable[[Path], str]) -> Iterator[Record | Reject]:
    """Each sample with its members as `Media` by suffix, and after each tar what belongs to no sample."""
    for index in index_tars(paths, copy_remote=True):
        name, content = label(index.tar.path), str(index.content.path)
        with open(index.file.path, "rb") as lines:
            for _ in range(len(index)):
                key, _, places = json.loads(lines.readline())
                members = {
                    suffix: TarMember(content, f"{name}/{key}.{suffix}", size, index.tar.stamp, offset=offset)
                    for suffix, (offset, size) in places.items()
                }
                yield Record(key, members, f"{name}/{key}")
        for reason, detail, key in index.rejects:
            yield Reject(reason, detail, key=key, source=f"{name}/{key}")


@contextmanager
def _workers(tasks: int) -> Iterator[Executor]:
    # Any start but a fork would run the user's script again.
    if tasks > 1 and sys.platform == "linux" and not multiprocessing.current_process().daemon:
        count = min(tasks, len(os.sched_getaffinity(0)), _MAX_PROCESSES)
        workers: Executor = ProcessPoolExecutor(count, multiprocessing.get_context("fork"))
    else:
        workers = ThreadPoolExecutor(min(tasks, os.cpu_count() or 1))
    try:
        yield workers
    finally:
        workers.shutdown(cancel_futures=True)


class _Entry:
    """A tar's place in the cache."""

    def __init__(self, tar: StampedFile, expansion: Expansion | None, wants_copy: bool) -> None:
        self._tar, self._expansion, self._wants_copy = tar, expansion, wants_copy
        self._limits = current_limits()
        # One name can mean a bucket on either of two servers.
        server = getattr(tar.path, "storage_options", {}).get("endpoint_url")
        self._folder = Path(config.HF_DATASETS_CACHE, "shardsmith-tars", _digest([str(tar), server]))
        self._version = _digest([_VERSION, tar.size, tar.stamp])
        self._copy = self._folder / f"{self._version}.tar"
        expanded = None if expansion is None else expansion.fingerprint
        recipe = _digest([wants_copy, expanded, self._limits.max_record_bytes])
        self._index = self._folder / f"{self._version}.{recipe}.index"

    def is_made(self) -> bool:
        try:
            return not self._summary()["is_copied"] or self._copy.is_file()
        except (OSError, ValueError, LookupError, TypeError):
            return False

    def load(self) -> TarIndex:
        summary = self._summary()
        starts = np.fromfile(self._index, "<i8", summary["samples"] + 1, offset=summary["lines_end"])
        content = StampedFile.at(self._copy) if summary["is_copied"] else self._tar
        self._check_unpacked(content.size)
        file = StampedFile.at(self._index)
        return TarIndex(self._tar, content, file, starts, summary["fingerprint"], summary["rejects"])

    def _summary(self) -> Any:
        with open(self._index, "rb") as file:
            file.seek(-8, os.SEEK_END)
            size = int.from_bytes(file.read(), "little")
            file.seek(-8 - size, os.SEEK_END)
            return json.loads(file.read(size))

    def make(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        # The ranks of a training job all arrive at once.
        with FileLock(self._folder.with_suffix(".lock")), using_limits(self._limits), ExitStack() as files:
            if self.is_made():
                return
            file = files.enter_context(open_stream(self._tar.path))
            stream = decompressed(file) or (file if self._wants_copy else None)
            if stream is not None:
                if not self._copy.is_file():
                    self._write_copy(stream)
                file = files.enter_context(self._copy.open("rb"))
            with _whole_or_absent(self._index) as index:
                self._write_index(file, index, is_copied=stream is not None)

    def _write_copy(self, stream: BinaryIO) -> None:
        def chunk() -> bytes:
            try:
                return stream.read(_CHUNK)
            except DAMAGED_STREAM as error:
                raise ShardsmithError(f"{self._tar} is cut or damaged ({error}). Fetch it again.") from None

        with _whole_or_absent(self._copy) as copy:
            for content in iter(chunk, b""):
                self._check_unpacked(copy.tell() + len(content))
                copy.write(content)

    def _check_unpacked(self, size: int) -> None:
        if size > max(self._limits.max_unpacked_bytes, _USUAL_GROWTH * self._tar.size):
            raise ShardsmithError(
                f"{self._limits.exceeded('max_unpacked_bytes', str(self._tar))}, and to over {_USUAL_GROWTH} "
                "times its own size. If it is sound, unpack it or raise the limit."
            )

    def _write_index(self, file: BinaryIO, index: BinaryIO, is_copied: bool) -> None:
        size = self._copy.stat().st_size if is_copied else self._tar.size
        fingerprint = hashlib.sha256(file.read(_PROBE))
        samples, rejects = _samples(file, Media(str(self._tar), str(self._tar), size, self._tar.stamp))
        file.seek(max(0, size - _PROBE))
        fingerprint.update(file.read(_PROBE))
        starts = [0]
        for key, places in samples:
            for part in self._parts(file, key, places, rejects):
                line = json.dumps([key, part, places], separators=(",", ":")).encode() + b"\n"
                starts.append(starts[-1] + index.write(line))
                fingerprint.update(line)
        index.write(np.array(starts, "<i8").tobytes())
        counts = {"samples": len(starts) - 1, "lines_end": starts[-1], "is_copied": is_copied}
        summary = json.dumps({**counts, "fingerprint": fingerprint.hexdigest(), "rejects": rejects}).encode()
        index.write(summary + len(summary).to_bytes(8, "little"))

    def _parts(self, file: BinaryIO, key: str, places: Places, rejects: list[list[str]]) -> list[int]:
        if self._expansion is None:
            return [0]
        source = f"{self._tar.path.name}/{key}"
        members = {
            suffix: _OpenMember(str(self._tar), f"{source}.{suffix}", size, self._tar.stamp, offset, file)
            for suffix, (offset, size) in places.items()
        }
        try:
            return list(map(int, self._expansion.parts(Record(key, members, source))))
        except Reject as reject:
            rejects.append([reject.reason, reject.detail, key])
        except Filtered:
            pass
        return []


@dataclass(frozen=True, slots=True)
class _OpenMember(TarMember):
    """A member of the tar that is being indexed, which may be remote."""

    file: Any = None

    def read(self) -> bytes:
        if not self.size:
            raise Reject("empty_media", f"{self.name} is empty")
        self.file.seek(self.offset)
        content: bytes = self.file.read(self.size)
        return content


def _samples(file: BinaryIO, tar: Media) -> tuple[list[tuple[str, Places]], list[list[str]]]:
    """Members join their key's sample wherever they lie, until one that it has already begins another."""
    samples: list[tuple[str, Places]] = []
    latest: dict[str, Places] = {}
    rejects = []
    broken: dict[int, str] = {}
    for path, member in list_open_tar(file, tar):
        if not (named := key_and_suffix(path)):
            continue
        key, suffix = named
        if not suffix:
            rejects.append(["no_suffix", "its name has no suffix, so it is part of no sample", path])
            continue
        if key not in latest or suffix in latest[key]:
            latest[key] = {}
            samples.append((key, latest[key]))
        last = latest[key]
        if isinstance(member, TarMember):
            last[suffix] = member.offset, member.size
        else:
            last[suffix], broken[id(last)] = (0, 0), path
    whole, limits = [], current_limits()
    for key, places in samples:
        if id(places) in broken:
            rejects.append(["missing_media", f"{broken[id(places)]} links to a file outside the tar", key])
        elif sum(size for _, size in places.values()) > limits.max_record_bytes:
            reject = limits.exceeded("max_record_bytes", "the sample")
            rejects.append([reject.reason, reject.detail, key])
        else:
            whole.append((key, places))
    return whole, rejects


@contextmanager
def _whole_or_absent(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f"{path.name}.part")
    try:
        with open(draft, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
