"""What a builder has read and guessed. The readers note it, and the listing tells the user what is left."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import logger
from ..options import using

_WATCHED_ROWS = 32
_EXAMPLES, _EXAMPLE_LENGTH = 8, 80


@dataclass
class Trace:
    is_aloud: bool = True
    """False in a worker, whose guesses the build's own process says, each once."""
    process: int = field(default_factory=os.getpid)
    guesses: list[str] = field(default_factory=list)
    files: set[str] = field(default_factory=set)
    opened: set[Path] = field(default_factory=set)
    """The folders that stand for archives."""
    seen: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    """The first filled cells of each column, by the names of its list and of itself."""
    taken: set[tuple[str, str]] = field(default_factory=set)
    languages: set[str] = field(default_factory=set)

    def guess(self, text: str) -> None:
        if text not in self.guesses:
            self.guesses.append(text)
            if self.is_aloud:
                logger.warning("%s", text)

    def add(self, other: "Trace") -> None:
        for text in other.guesses:
            self.guess(text)
        self.files |= other.files
        self.opened |= other.opened
        self.taken |= other.taken
        self.seen |= {column: cells for column, cells in other.seen.items() if not self.seen.get(column)}

    def unread_columns(self) -> dict[tuple[str, str], list[str]]:
        return {column: cells for column, cells in self.seen.items() if column not in self.taken}


_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)
_is_peeking = ContextVar("is_peeking", default=False)


def tracing(trace: Trace) -> AbstractContextManager[object]:
    return using(_trace, trace)


def current_trace() -> Trace:
    return _trace.get() or Trace()


@contextmanager
def tracing_apart() -> Iterator[Trace]:
    """What a forked worker notes within this, for its parent to `add`. In the parent it stays empty."""
    whole, part = _trace.get(), Trace(is_aloud=False)
    with using(_trace, part if whole and whole.process != os.getpid() else whole):
        yield part


def guess(text: str) -> None:
    """Tell the user, once, what was taken for granted, and which flag changes it."""
    current_trace().guess(text)


def listed_languages() -> set[str]:
    """A builder that joins languages adds them in `columns`, so a processor can refuse one at the start."""
    return current_trace().languages


def peeking() -> AbstractContextManager[object]:
    """Within this, a file or column that is looked at does not count as read."""
    return using(_is_peeking, True)


def mark_read(path: Path | str | bytes) -> None:
    """For a file that a builder reads by other means than this toolkit."""
    if (trace := _trace.get()) and not _is_peeking.get() and not isinstance(path, bytes):
        trace.files.add(str(path))


def mark_opened(archive: Path, folder: Path) -> None:
    if (trace := _trace.get()) and not _is_peeking.get():
        trace.files.add(str(archive))
        trace.opened.add(folder)


class ColumnWatch:
    """Finds the columns of the list called `name` that a builder never asks for. Pass each row through it."""

    def __init__(self, name: str) -> None:
        self._name, self._trace = name, None if _is_peeking.get() else _trace.get()
        self._known: set[str] = set()
        self._left = _WATCHED_ROWS

    def __call__(self, cells: dict[str, Any]) -> dict[str, Any]:
        # Only the first rows, and one that brings a new column, pay for being watched.
        if not (trace := self._trace) or (self._left <= 0 and self._known.issuperset(cells)):
            return cells
        self._left -= 1
        self._known.update(cells)
        for column, cell in cells.items():
            examples = trace.seen.setdefault((self._name, column), [])
            if len(examples) < _EXAMPLES and cell not in (None, ""):
                examples.append(str(cell)[:_EXAMPLE_LENGTH])
        return _WatchedCells(cells, self._name, trace.taken)


class _WatchedCells(dict[str, Any]):
    def __init__(self, cells: Mapping[str, Any], name: str, taken: set[tuple[str, str]]) -> None:
        super().__init__(cells)
        self._name, self._taken = name, taken

    def _take(self, *columns: str) -> None:
        if not _is_peeking.get():
            self._taken.update((self._name, column) for column in columns)

    def __getitem__(self, column: str) -> Any:
        self._take(column)
        return super().__getitem__(column)

    def get(self, column: str, default: Any = None, /) -> Any:
        self._take(column)
        return super().get(column, default)

    def pop(self, column: str, /, *default: Any) -> Any:
        self._take(column)
        return super().pop(column, *default)

    def __iter__(self) -> Iterator[str]:
        # With this overridden, `dict(cells)` and `**cells` go through `__getitem__`.
        return super().__iter__()

    def items(self) -> Any:
        self._take(*self)
        return super().items()

    def values(self) -> Any:
        self._take(*self)
        return super().values()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
