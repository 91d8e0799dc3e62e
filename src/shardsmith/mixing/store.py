"""What mixing asks of a source, wherever its rows lie."""

from typing import Any, Protocol

import numpy as np

from ..columns import Sample
from .order import Shape
from .ranges import OpenFiles


class Reader(Protocol):
    """Lives in one process. It is told the rows before it is asked for them, in the same order."""

    def expect(self, rows: np.ndarray) -> None: ...
    def read(self, row: int) -> Sample: ...


class Store(Protocol):
    """Holds no open file, so it can be forked or pickled."""

    shape: Shape
    fingerprint: str
    """Of the content alone: a source may be moved or copied."""

    def reader(self, files: OpenFiles) -> Reader: ...


def detached(value: Any) -> Any:
    """A copy that a transform may change, and that keeps no block alive."""
    if isinstance(value, dict):
        return {name: detached(item) for name, item in value.items()}
    if isinstance(value, list):
        return value[:] if value and isinstance(value[0], int | float | str) else list(map(detached, value))
    return value.copy() if isinstance(value, np.ndarray) else value
