"""A closed or full stderr loses its messages, and does not end a build."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any, TextIO, cast

# The last is for a process that started with it closed, and so has None.
_BROKEN = (OSError, ValueError, AttributeError)


class Stderr:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(*_BROKEN):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(*_BROKEN):
            self._stream.flush()

    def isatty(self) -> bool:
        with suppress(*_BROKEN):
            return self._stream.isatty()
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def fill_closed_streams() -> None:
    """Or a shard would get the number of one, and a decoder's warnings would be written into it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


@contextmanager
def forgiving_stderr() -> Iterator[None]:
    fill_closed_streams()
    with redirect_stderr(cast(TextIO, Stderr(sys.stderr))):
        yield
