"""What the user asked to see of each row: some of its columns, through a transform."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UsageError, suggest
from ..storage.columns import Sample
from ..storage.paths import public_name

KEY = "key"


@dataclass(frozen=True)
class View:
    columns: tuple[str, ...] | None = None
    transform: Callable[[Sample], Any] | None = None

    @classmethod
    def of(cls, columns: Iterable[str] | None, transform: Callable[[Sample], Any] | None) -> "View":
        """From the arguments of `read`."""
        if transform is not None and not callable(transform):
            raise UsageError(f"transform must be a function of a row, and is {type(transform).__name__}.")
        if columns is None:
            return cls(None, transform)
        if isinstance(columns, str) or not isinstance(columns, Iterable) or not (names := tuple(columns)):
            raise UsageError(
                f'columns must be a list of one name or more, such as ["key"], and is {columns!r}.'
            )
        return cls(names, transform)

    def needed(self, known: Collection[str], out: Path) -> list[str]:
        """Those of the known columns that have to be read. The key always is, for errors and `get`."""
        for name in self.columns or ():
            check_column(name, known, out)
        return [name for name in known if self.columns is None or name == KEY or name in self.columns]

    def show(self, row: Sample, out: Path) -> Any:
        key = row[KEY]
        if self.columns is not None:
            row = {name: row[name] for name in self.columns}
        if self.transform is None:
            return row
        try:
            return self.transform(row)
        except Exception as error:
            error.add_note(f"This came up in the transform, at row {key} of {public_name(out)}.")
            raise


WHOLE_ROWS = View()


def check_column(name: str, known: Collection[str], out: Path) -> None:
    if not isinstance(name, str) or name not in known:
        raise UsageError(f"{public_name(out)} has no column {name}. {suggest(str(name), known)}")
