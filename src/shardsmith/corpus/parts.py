"""Rows that come in parts, so that a build can list them on every core."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Parts(Generic[T]):
    """What `Builder.records` may return: an iterator over the rows of all `parts`, in their order.

    A part is a function that takes no argument and gives its rows. A build may call it in a forked worker,
    so it must not depend on the other parts, and what it changes is lost. If it is a generator it may return
    a value, such as a count for a notice: `finish` then gets the list of these, in the build's own process.
    """

    def __init__(
        self, parts: Iterable[Callable[[], Iterable[T]]], finish: Callable[[list[Any]], object] | None = None
    ) -> None:
        self.parts, self.finish = parts, finish or (lambda _: None)
        self.is_begun = False
        self._rows = self._one_by_one()

    def __iter__(self) -> Iterator[T]:
        return self._rows

    def __next__(self) -> T:
        return next(self._rows)

    def _one_by_one(self) -> Iterator[T]:
        self.is_begun = True
        results: list[Any] = []
        for part in self.parts:
            results.append((yield from part()))  # type: ignore[func-returns-value]
        self.finish(results)
