"""Reads samples that are byte ranges: one by one from a disk, and many at once from a server."""

import os
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from tenacity import retry, retry_if_not_exception_type, stop_after_attempt, wait_exponential

from ..errors import ShardsmithError
from ..storage.columns import Sample
from ..storage.paths import filesystem, is_remote
from ..storage.stamps import StampedFile

_MAX_OPEN_FILES = 4096
_SAMPLES_AT_ONCE, _BYTES_AT_ONCE, _REQUESTS_AT_ONCE = 256, 16 << 20, 64

Restore = Callable[[list[bytes]], Sample]
Located = tuple[StampedFile, Sequence[tuple[int, int]], Restore]
"""A sample's file, the offset and size of each of its ranges, and what makes the sample of their bytes."""


def changed(file: StampedFile) -> ShardsmithError:
    return ShardsmithError(f"{file} was cut, changed or removed while it was being read. Open the mix again.")


class OpenFiles:
    """The files that one process read last, for all sources together."""

    def __init__(self) -> None:
        self._open: OrderedDict[str, int] = OrderedDict()
        self._max_open = max(4, min(os.sysconf("SC_OPEN_MAX") // 4, _MAX_OPEN_FILES))

    def read(self, file: StampedFile, offset: int, size: int) -> bytes:
        if (descriptor := self._open.get(name := str(file.path))) is None:
            if len(self._open) >= self._max_open:
                os.close(self._open.popitem(last=False)[1])
            descriptor = self._open[name] = _open_unchanged(file)
        content = os.pread(descriptor, size, offset)
        # One read gives at most 2 GB.
        while len(content) < size:
            if not (more := os.pread(descriptor, size - len(content), offset + len(content))):
                raise changed(file)
            content += more
        return content

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])


def _open_unchanged(file: StampedFile) -> int:
    try:
        descriptor = os.open(file.path, os.O_RDONLY)
    except FileNotFoundError:
        raise changed(file) from None
    status = os.fstat(descriptor)
    if (status.st_size, status.st_mtime_ns) != (file.size, file.stamp[0]):
        os.close(descriptor)
        raise changed(file)
    return descriptor


class RangeReader:
    def __init__(self, locate: Callable[[int], Located], files: OpenFiles, has_remote: bool) -> None:
        self._locate, self._files, self._has_remote = locate, files, has_remote
        self._expected: deque[int] = deque()
        self._fetched: deque[tuple[Restore, list[bytes]]] = deque()
        self._filesystem = cache(lambda file: filesystem(file.path))

    def expect(self, rows: np.ndarray) -> None:
        if self._has_remote:
            self._expected.extend(rows.tolist())

    def read(self, row: int) -> Sample:
        if not self._has_remote:
            file, ranges, restore = self._locate(row)
            return restore([self._files.read(file, offset, size) for offset, size in ranges])
        if not self._fetched:
            self._fetch_next()
        restore, contents = self._fetched.popleft()
        return restore(contents)

    def _fetch_next(self) -> None:
        requests: dict[Any, list[_Request]] = {}
        room = _BYTES_AT_ONCE
        while self._expected and room > 0 and len(self._fetched) < _SAMPLES_AT_ONCE:
            file, ranges, restore = self._locate(self._expected.popleft())
            self._fetched.append((restore, contents := list[bytes]()))
            room -= sum(size for _, size in ranges)
            if not is_remote(file.path):
                contents += (self._files.read(file, offset, size) for offset, size in ranges)
                continue
            server, name = self._filesystem(file)
            requests.setdefault(server, []).extend(_Request(file, name, *span, contents) for span in ranges)
        for server, own in requests.items():
            for request, answer in zip(own, _fetch(server, own), strict=True):
                request.contents.append(answer)


class _Request(NamedTuple):
    file: StampedFile
    name: str
    offset: int
    size: int
    contents: list[bytes]


@retry(
    retry=retry_if_not_exception_type((ShardsmithError, PermissionError, KeyboardInterrupt, SystemExit)),
    stop=stop_after_attempt(6),
    wait=wait_exponential(0.25),
    reraise=True,
)
def _fetch(server: Any, requests: Sequence[_Request]) -> list[bytes]:
    answers: list[bytes] = server.cat_ranges(
        [request.name for request in requests],
        [request.offset for request in requests],
        [request.offset + request.size for request in requests],
        on_error="return",
        **({"batch_size": _REQUESTS_AT_ONCE} if server.async_impl else {}),
    )
    for (file, _, _, size, _), answer in zip(requests, answers, strict=True):
        if isinstance(answer, BaseException):
            raise changed(file) if isinstance(answer, FileNotFoundError) else answer
        if len(answer) > size:
            raise ShardsmithError(f"The server of {file} does not serve byte ranges. Download the files.")
        if len(answer) < size:
            raise changed(file)
    return answers
