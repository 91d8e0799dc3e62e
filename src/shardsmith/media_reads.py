"""Lets the engine see the bytes that a processor reads, so that statistics need not read them again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

M = TypeVar("M")

_reads: ContextVar[dict[Any, bytes] | None] = ContextVar("media_reads", default=None)


def watched(read: Callable[[M], bytes]) -> Callable[[M], bytes]:
    """Decorates the `read` method of a kind of `Media`."""

    @wraps(read)
    def read_and_note(media: M) -> bytes:
        content = read(media)
        if (reads := _reads.get()) is not None:
            reads[media] = content
        return content

    return read_and_note


@contextmanager
def watching_reads() -> Iterator[dict[Any, bytes]]:
    """The content of each `Media` that is read within this."""
    reads: dict[Any, bytes] = {}
    token = _reads.set(reads)
    try:
        yield reads
    finally:
        _reads.reset(token)
