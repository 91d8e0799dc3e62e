"""Progress on stderr. `datasets.disable_progress_bars()` turns it off, like that library's own."""

import sys
from typing import Any

from datasets.utils import are_progress_bars_disabled
from tqdm.auto import tqdm

from ..errors import escaped
from .stderr import Stderr

_SECONDS_BETWEEN_LOG_LINES = 30


class Bar(tqdm):  # type: ignore[type-arg]
    # tqdm's monitor is a thread, and forking beside a thread is not safe.
    monitor_interval = 0

    def __init__(self, iterable: Any = None, unit: str = " rows", **options: Any) -> None:
        file: Any = Stderr(sys.stderr)
        watched = file.isatty() or "ipykernel" in sys.modules
        super().__init__(
            iterable,
            file=file,
            unit=unit,
            miniters=1,
            mininterval=0.1 if watched else _SECONDS_BETWEEN_LOG_LINES,
            smoothing=0.05,
            dynamic_ncols=watched,
            disable=are_progress_bars_disabled(),
            **options,
        )

    def __str__(self) -> str:
        return escaped(super().__str__())
