"""Lets the engine see the bytes that a processor reads, so that statistics need not read them again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import TypeVar

M = TypeVar("M")


class Reads:
    """The content of each `Media` that was read. It goes by identity, since not every kind is hashable."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[object, bytes]] = {}

    def add(self, media: object, content: bytes) -> None:
        # The media is kept, so that no other object takes its id.
        self._seen[id(media)] = media, content

    def get(self, media: object) -> bytes | None:
        return seen[1] if (seen := self._seen.get(id(media))) else None

    def clear(self) -> None:
        self._seen.clear()


_reads: ContextVar[Reads | None] = ContextVar("media_reads", default=None)


def watched(read: Callable[[M], bytes]) -> Callable[[M], bytes]:
    """Decorates the `read` method of a kind of `Media`."""

    @wraps(read)
    def read_and_note(media: M) -> bytes:
        content = read(media)
        if reads := _reads.get():
            reads.add(media, content)
        return content

    return read_and_note


@contextmanager
def watching_reads() -> Iterator[Reads]:
    token = _reads.set(reads := Reads())
    try:
        yield reads
    finally:
        _reads.reset(token)
