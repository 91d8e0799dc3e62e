"""A file object over anything that is read by offset and size."""

import io
import os
from collections.abc import Callable
from typing import Any


class RangeStream(io.RawIOBase):
    def __init__(self, read_at: Callable[[int, int], bytes], size: int) -> None:
        self._read_at, self.size, self._position = read_at, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self.size)[whence]) < 0:
            raise OSError("a seek leads before the start of the file")
        self._position = position
        return position

    def read(self, length: int = -1, /) -> bytes:
        left = self.size - self._position
        if (length := left if length < 0 else min(length, left)) <= 0:
            return b""
        content = self._read_at(self._position, length)
        self._position += len(content)
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)
