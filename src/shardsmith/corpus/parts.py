"""Rows that come in parts, so that a build can list them on every core."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from inspect import GEN_CREATED, getgeneratorstate
from itertools import chain, islice
from operator import getitem
from typing import Any, Generic, TypeVar

from ..errors import ShardsmithError
from ..options import using
from ..workers.pool import Link, WorkerFailure, ordered_map
from ..workers.starting import can_fork_workers

T = TypeVar("T", covariant=True)
U = TypeVar("U")
R = TypeVar("R")

Part = Callable[[], Iterable[U]]

_ROWS_IN_A_RUN = 1 << 14
_workers = ContextVar("listing_workers", default=1)
using_workers = partial(using, _workers)
"""Within this, so many processes may list parts."""


class Parts(Generic[T]):
    """What `Builder.records` may return: an iterator over the rows of all `parts`, in their order.

    A part is a function that takes no argument and gives its rows. A build may call it in a forked worker,
    so it must not depend on the other parts, and what it changes is lost. If it is a generator it may return
    a value, such as a count for a notice: `finish` then gets the list of these, in the build's own process.
    """

    def __init__(self, parts: Iterable[Part[T]], finish: Callable[[list[Any]], object] | None = None) -> None:
        self.parts, self.finish = parts, finish or (lambda _: None)
        # No method, since a reference cycle would keep the file of an abandoned part open.
        self._rows = _one_by_one(self.parts, self.finish)

    @staticmethod
    def of(rows: Iterable[U]) -> "Parts[U]":
        """`rows` if they come in parts, and otherwise as one part."""
        return rows if isinstance(rows, Parts) and not rows.is_begun else Parts([lambda: rows])

    @staticmethod
    def batched(items: Sequence[U], size: int) -> "Parts[U]":
        """`size` of them in each part, such as small files that a `pipe` then reads."""
        return Parts(partial(getitem, items, slice(at, at + size)) for at in range(0, len(items), size))

    @staticmethod
    def chain(several: Iterable[Iterable[U]]) -> "Parts[U]":
        """The rows of each in turn, such as those of a split's files."""
        counted: list[tuple[Parts[U], int]] = []

        def parts() -> Iterator[Part[U]]:
            for one in map(Parts.of, several):
                count = 0
                for part in one.parts:
                    count += 1
                    yield part
                counted.append((one, count))

        def finish(results: list[Any]) -> None:
            remaining = iter(results)
            for one, count in counted:
                one.finish(list(islice(remaining, count)))

        return Parts(parts(), finish)

    def pipe(self, function: Callable[..., Iterable[U]], *arguments: Any) -> "Parts[U]":
        """What `function(rows, *arguments)` makes of the rows of each part."""

        def piped(part: Part[T]) -> Generator[U, None, Any]:
            results: list[Any] = []
            yield from function(_one_by_one([part], results.extend), *arguments)
            return results[0] if results else None

        rest = Parts.of(self)
        return Parts((partial(piped, part) for part in rest.parts), rest.finish)

    def collect(self) -> list[T]:
        """All rows, listed by the workers if there are any. `pipe` them to a summary of each part first."""
        return [row for run in map_runs(list, self) for row in run]

    @property
    def is_begun(self) -> bool:
        return getgeneratorstate(self._rows) != GEN_CREATED

    def close(self) -> None:
        self._rows.close()

    def __iter__(self) -> Iterator[T]:
        return self._rows

    def __next__(self) -> T:
        return next(self._rows)


def map_runs(function: Callable[[Iterable[U]], R], rows: Iterable[U]) -> Generator[R, None, None]:
    """`function` of each run of `rows`, in order: in the workers, if they come in parts."""
    # Only a fork hands a worker the builder with all that it has opened and worked out.
    if _workers.get() > 1 and can_fork_workers():
        whole = Parts.of(rows)
        if len(parts := list(whole.parts)) > 1:
            whole.finish((yield from _in_workers(function, parts)))
            return
        rows = Parts(parts, whole.finish)
    remaining = iter(rows)
    for first in remaining:
        yield function(chain([first], islice(remaining, _ROWS_IN_A_RUN)))


def _in_workers(function: Callable[[Iterable[U]], R], parts: list[Part[U]]) -> Generator[R, None, list[Any]]:
    """Returns what the parts do."""

    def list_part(number: int, _: Link) -> tuple[R, list[Any]]:
        returned: list[Any] = []
        return function(_one_by_one([parts[number]], returned.extend)), returned

    results = []
    with ordered_map(list_part, range(len(parts)), _workers.get()) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, WorkerFailure):
                raise ShardsmithError(f"A worker {outcome} while it listed the corpus, and so did the next.")
            yield outcome[0]
            results += outcome[1]
    return results


def _one_by_one(parts: Iterable[Part[U]], finish: Callable[[list[Any]], object]) -> Generator[U, None, None]:
    results: list[Any] = []
    for part in parts:
        results.append((yield from part()))  # type: ignore[func-returns-value]
    finish(results)
