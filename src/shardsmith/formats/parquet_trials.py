"""Compresses samples of a column's values, to choose how the column is stored."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa

from .parquet_pages import CODEC

_PROBES, _PROBE_BYTES = 8, 8 << 10
_MIN_SAVING = 0.03
_NEIGHBOURS, _NEIGHBOUR_BYTES = 6, 128 << 10
# What a column may grow by, so that a row is read faster.
_MAX_GROWTH = 1.08
# What zstd adds to a value, however little is in it.
_FRAME_BYTES = 32


def is_compressed(contents: Sequence[bytes | pa.Buffer]) -> bool:
    """Whether these are files such as JPEG or FLAC, on which zstd takes its time and saves nothing."""
    starts = [0, *accumulate(map(len, contents))]
    if starts[-1] < 4 * _PROBES * _PROBE_BYTES:
        return False
    step, probe = starts[-1] // _PROBES, b""
    for place in range(step // 2, _PROBES * step, step):
        number = bisect_right(starts, place) - 1
        piece = bytes(memoryview(contents[number])[place - starts[number] :][:_PROBE_BYTES])
        following = memoryview(contents[(number + 1) % len(contents)])
        probe += piece + following[: _PROBE_BYTES - len(piece)]
    return _size(probe) > (1 - _MIN_SAVING) * len(probe)


class Neighbours:
    """A few rows' values. Compressed together they are smallest, but none is read without the others."""

    def __init__(self, values: Sequence[bytes | np.ndarray]) -> None:
        self._sample = [_start_of(value) for value in values[:_NEIGHBOURS]]
        self._limit = _MAX_GROWTH * _size(b"".join(self._sample)) + _FRAME_BYTES * len(self._sample)

    def can_stay_as_they_are(self) -> bool:
        return sum(map(len, self._sample)) <= self._limit

    def can_be_compressed_singly(self) -> bool:
        """Not where rows repeat each other, as an image does for each of its captions."""
        return sum(map(_size, self._sample)) <= self._limit


def _start_of(value: bytes | np.ndarray) -> bytes:
    return (value if isinstance(value, bytes) else value.tobytes())[:_NEIGHBOUR_BYTES]


def _size(content: bytes) -> int:
    return int(pa.compress(content, CODEC).size)
