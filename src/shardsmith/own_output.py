"""Keeps a build from listing its own OUT, as the second `shardsmith build . out` would."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from .errors import UsageError
from .locations import is_remote

_spellings: ContextVar[tuple[str, ...]] = ContextVar("own_output", default=())


@contextmanager
def hiding_output(source: Path, out: Path) -> Iterator[None]:
    real_source, real_out = (_closed(path if is_remote(path) else path.resolve()) for path in (source, out))
    if real_source == real_out:
        raise UsageError(
            f"SOURCE and OUT are both {out}, and a build never replaces its input. Name another OUT."
        )
    is_inside = real_out.startswith(real_source)
    as_listed = _closed(source) + real_out.removeprefix(real_source)
    token = _spellings.set((real_out, as_listed) if is_inside else ())
    try:
        yield
    finally:
        _spellings.reset(token)


def is_own_output(path: str) -> bool:
    """Whether a path under SOURCE is the running build's OUT, or lies in it."""
    return bool(spellings := _spellings.get()) and _closed(path).startswith(spellings)


def _closed(path: Path | str) -> str:
    return str(path).replace(os.sep, "/").rstrip("/") + "/"
