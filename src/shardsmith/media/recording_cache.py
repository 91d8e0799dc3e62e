"""What a thread keeps of its recordings from one segment to the next."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class RecordingCache(threading.local, Generic[T]):
    """The most recently used values: up to `max_count`, and up to `max_weight` beside the newest."""

    def __init__(
        self,
        max_count: int,
        max_weight: int,
        weigh: Callable[[T], int],
        close: Callable[[T], object] = lambda _: None,
    ) -> None:
        self._max_count, self._max_weight, self._weigh, self._close = max_count, max_weight, weigh, close
        self._clear()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._own():
            while len(self._values) >= self._max_count or self._weight > self._max_weight:
                self.drop(next(iter(self._values)))
            self._values[key] = (made := make()), self._weigh(made)
            self._weight += self._values[key][1]
        self._values.move_to_end(key)
        return self._values[key][0]

    def drop(self, key: Hashable) -> None:
        if key in self._own():
            value, weight = self._values.pop(key)
            self._weight -= weight
            self._close(value)

    def _own(self) -> OrderedDict[Hashable, tuple[T, int]]:
        # A forked process would share the files' positions with its parent.
        if self._process != os.getpid():
            self._clear()
        return self._values

    def _clear(self) -> None:
        self._process, self._weight = os.getpid(), 0
        self._values: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
