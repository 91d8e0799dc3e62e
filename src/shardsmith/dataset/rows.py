"""What `shardsmith.read` returns, wherever the rows are stored."""

import abc
import operator
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, SupportsIndex, overload

from ..storage.columns import Sample
from .view import View

OPEN_SHARDS = 4096
"""Of how many shards a split remembers the layout. `storage.open_files` bounds their descriptors."""


def cached_method(size: int) -> Callable[[Callable[..., Any]], "cached_property[Callable[..., Any]]"]:
    """Like `lru_cache`, but each instance has a cache of its own, which is not pickled."""
    # Without a reference cycle, an instance that is dropped closes its files at once.
    return lambda method: cached_property(lambda self: lru_cache(size)(partial(method, weakref.proxy(self))))


class Rows(Sequence[Sample]):
    """A split: `len(rows)`, `rows[i]`, `rows.get(key)` and iteration. It serves as a PyTorch dataset."""

    def __init__(self, out: Path, split: str, shard_lengths: Iterable[int], view: View) -> None:
        self._out, self._split, self._view = out, split, view
        self._starts = [0, *accumulate(shard_lengths)]

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, position: SupportsIndex) -> Sample: ...
    @overload
    def __getitem__(self, position: slice) -> list[Sample]: ...
    def __getitem__(self, position: SupportsIndex | slice) -> Sample | list[Sample]:
        if isinstance(position, slice):
            return [self[at] for at in range(len(self))[position]]
        return self._shown(self._row(*self._place(position)))

    def __getitems__(self, positions: Iterable[SupportsIndex]) -> list[Sample]:
        """The rows at those positions. PyTorch's DataLoader asks for a batch so."""
        places = list(map(self._place, positions))
        # In the order of the files, so that no shard or block is opened twice.
        rows = {at: self._row(*places[at]) for at in sorted(range(len(places)), key=places.__getitem__)}
        return [self._shown(rows.pop(at)) for at in range(len(places))]

    def __iter__(self) -> Iterator[Sample]:
        return (self[at] for at in range(len(self)))

    def get(self, key: str, default: Any = None) -> Any:
        """The row with this key, or `default`. The name that a key was made from finds it too."""
        row = self._get(key) if isinstance(key, str) else None
        return default if row is None else self._shown(row)

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {self._split} in {self._out}>"

    def __getstate__(self) -> dict[str, Any]:
        # Open files and string hashes, which cached properties keep, hold only in this process.
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def _place(self, position: SupportsIndex) -> tuple[int, int]:
        """Its shard, and its position there."""
        at, length = operator.index(position), self._starts[-1]
        if not -length <= at < length:
            raise IndexError(f"There is no row {at}: {self._split} has {length}.")
        return locate(self._starts, at % length)

    def _shown(self, row: Sample) -> Sample:
        shown: Sample = self._view.show(row, self._out)
        return shown

    @abc.abstractmethod
    def _row(self, shard: int, at: int) -> Sample:
        """With its key and the view's columns, at least."""

    @abc.abstractmethod
    def _get(self, key: str) -> Sample | None: ...


def locate(starts: list[int], position: int) -> tuple[int, int]:
    """The part that holds `position`, and the position within it."""
    part = bisect_right(starts, position) - 1
    return part, position - starts[part]
