"""Files that are read by byte range, and the one pool that bounds how many a process keeps open.

The pool has no lock, so a fork can never inherit a held one. Each step on it is a single operation on a dict,
reads name their offset, and a descriptor closes only when the last read that holds it has ended.
"""

import abc
import errno
import math
import os
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import Damage, storage_error
from .paths import RemoteRanges, is_remote
from .stamps import StampedFile

_MAX_OPEN_FILES = 4096
# The limit of its C runtime, which no call tells.
_OPEN_FILES_ON_WINDOWS = 8192


def max_open_files() -> int:
    """A quarter of what the process may open, which leaves the rest to the program that reads."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else _OPEN_FILES_ON_WINDOWS
    return max(4, min(limit // 4, _MAX_OPEN_FILES)) if limit > 0 else _MAX_OPEN_FILES


def changed(file: object) -> Damage:
    return Damage(f"{file} was cut, changed or removed while it was being read. Open it again.")


class RangeFile(abc.ABC):
    """A read gives all of its bytes, or raises: `StorageError` if the fault is not the file's."""

    def __init__(self, file: StampedFile) -> None:
        self.file, self.size, self.is_remote = file, file.size, is_remote(file.path)

    def __str__(self) -> str:
        return str(self.file)

    @abc.abstractmethod
    def read(self, offset: int, size: int) -> bytes: ...

    def buffer(self, offset: int, size: int) -> pa.Buffer:
        """As `read`, for a range that may be large."""
        return pa.py_buffer(self.read(offset, size))

    def array(self, offset: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        return np.frombuffer(self.buffer(offset, math.prod(shape) * dtype.itemsize), dtype).reshape(shape)

    def nearby(self) -> "RangeFile":
        """For many small reads of a small file: a remote one is fetched whole."""
        return self

    def _check_range(self, offset: int, size: int) -> None:
        # Otherwise a damaged size would ask for all memory, and pass for a fault of the machine.
        if not 0 <= offset <= offset + size <= self.size:
            raise ValueError(f"bytes {offset:,} to {offset + size:,} lie outside {self.file.path.name}")


def open_ranges(file: StampedFile, *, maps_arrays: bool = False) -> RangeFile:
    """With `maps_arrays`, an array of a local file is a read-only view of it."""
    if is_remote(file.path):
        return _RemoteFile(file)
    return _MappedFile(file) if maps_arrays else _LocalFile(file)


class _Descriptor:
    """A place in the pool. Its reads may give fewer bytes than they are asked for."""

    number: int
    # Those of `os` themselves where it has them, since a method would cost each read a call.
    pread: Callable[[int, int, int], bytes]
    preadv: Callable[[int, list[memoryview], int], int]
    mapping: np.ndarray | None = None


class _ArrowDescriptor(_Descriptor):
    """Arrow reads at an offset on every system, but only into memory of its own."""

    def __init__(self, path: Path) -> None:
        file = pa.OSFile(str(path))

        def pread(_: int, size: int, offset: int) -> bytes:
            return bytes(file.read_at(size, offset))

        def preadv(_: int, views: list[memoryview], offset: int) -> int:
            content = file.read_at(len(views[0]), offset)
            views[0].cast("B")[: len(content)] = content
            return len(content)

        self.number, self.pread, self.preadv = file.fileno(), pread, preadv


if sys.platform != "win32":

    class _PosixDescriptor(_Descriptor):
        def __init__(self, number: int) -> None:
            self.number, self.pread, self.preadv = number, os.pread, os.preadv

        # The default outlasts the module's names at exit.
        def __del__(self, close: Any = os.close) -> None:
            close(self.number)


def _descriptor(path: Path) -> _Descriptor:
    if sys.platform != "win32" and hasattr(os, "preadv"):
        return _PosixDescriptor(os.open(path, os.O_RDONLY))
    return _ArrowDescriptor(path)


_pool: OrderedDict[object, _Descriptor] = OrderedDict()
"""By the ticket of their `_LocalFile`, the oldest first."""


def _shrink_pool(size: int) -> None:
    with suppress(KeyError):
        while len(_pool) > size:
            _pool.popitem(last=False)


def close_files() -> None:
    """Each is opened again by its next read."""
    _shrink_pool(0)


def _open(path: Path) -> _Descriptor:
    _shrink_pool(max_open_files() - 1)
    try:
        return _descriptor(path)
    except OSError as error:
        if error.errno not in (errno.EMFILE, errno.ENFILE):
            raise
    # The program holds the rest itself.
    close_files()
    return _descriptor(path)


class _LocalFile(RangeFile):
    """Never read through a mapping, where a cut file or a failing disk would be SIGBUS and no exception."""

    def __init__(self, file: StampedFile) -> None:
        # Not its id: an entry can outlive its file, and the next file at that address would inherit it.
        self._ticket = object()
        super().__init__(file)

    def __del__(self, release: Any = _pool.pop) -> None:
        release(self._ticket, None)

    def read(self, offset: int, size: int) -> bytes:
        # A mix does little else for a sample, so even the call counts.
        if not 0 <= offset <= offset + size <= self.size:
            self._check_range(offset, size)
        descriptor = _pool.get(self._ticket) or self._reopen()
        try:
            content = descriptor.pread(descriptor.number, size, offset)
        except OSError as error:
            raise storage_error(self, error) from error
        # One read gives at most 2 GB.
        return content if len(content) == size else bytes(self.buffer(offset, size))

    def buffer(self, offset: int, size: int) -> pa.Buffer:
        self._check_range(offset, size)
        descriptor = _pool.get(self._ticket) or self._reopen()
        # Arrow's allocator reuses large pieces of memory, where Python's would fault each page in anew.
        rest = memoryview(buffer := pa.allocate_buffer(size))
        while rest:
            try:
                count = descriptor.preadv(descriptor.number, [rest], offset + size - len(rest))
            except OSError as error:
                raise storage_error(self, error) from error
            if not count:
                raise changed(self)
            rest = rest[count:]
        return buffer

    def _reopen(self) -> _Descriptor:
        try:
            descriptor = _open(self.file.path)
            status = os.fstat(descriptor.number)
        except FileNotFoundError:
            raise changed(self) from None
        except OSError as error:
            raise storage_error(self, error) from error
        if (status.st_size, status.st_mtime_ns) != (self.size, self.file.stamp[0]):
            raise changed(self)
        # To replace another thread's would close it, and so let threads in halfway through the step.
        return _pool.setdefault(self._ticket, descriptor)


class _MappedFile(_LocalFile):
    """Hands out views of a mapping, whose pages it never touches itself."""

    _last_mapping: "weakref.ref[np.ndarray] | None" = None

    def array(self, offset: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        self._check_range(offset, math.prod(shape) * dtype.itemsize)
        descriptor = _pool.get(self._ticket) or self._reopen()
        try:
            if descriptor.mapping is None:
                descriptor.mapping = self._map(descriptor)
            size = os.lseek(descriptor.number, 0, os.SEEK_END)
        except OSError as error:
            raise storage_error(self, error) from error
        if not size == len(descriptor.mapping) == self.size:
            raise changed(self)
        return np.ndarray(shape, dtype, descriptor.mapping, offset)

    def _map(self, descriptor: _Descriptor) -> np.ndarray:
        # Views that the program keeps must not add a mapping each time that the file returns to the pool.
        if self._last_mapping and (mapping := self._last_mapping()) is not None:
            return mapping
        # Unlike Python's, Arrow's mapping holds no descriptor once it is closed.
        with pa.memory_map(str(self.file.path)) as file:
            if not os.path.sameopenfile(file.fileno(), descriptor.number):
                raise changed(self)
            mapping = np.frombuffer(file.read_buffer(), np.uint8)
        self._last_mapping = weakref.ref(mapping)
        return mapping


class _RemoteFile(RangeFile):
    """Makes one request for each read."""

    def __init__(self, file: StampedFile) -> None:
        super().__init__(file)
        # Each has a position, so threads that read at once take one each.
        self._idle: list[RemoteRanges] = []

    def read(self, offset: int, size: int) -> bytes:
        self._check_range(offset, size)
        try:
            ranges = self._idle.pop()
        except IndexError:
            ranges = RemoteRanges(self.file.path)
        try:
            content = ranges.read_at(offset, size) if size else b""
        except FileNotFoundError:
            raise changed(self) from None
        self._idle.append(ranges)
        if len(content) < size:
            raise changed(self)
        return content

    def nearby(self) -> RangeFile:
        return _FetchedFile(self)


class _FetchedFile(RangeFile):
    def __init__(self, remote: RangeFile) -> None:
        super().__init__(remote.file)
        self._content = remote.read(0, remote.size)

    def read(self, offset: int, size: int) -> bytes:
        self._check_range(offset, size)
        return self._content[offset : offset + size]
