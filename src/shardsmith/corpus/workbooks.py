"""An Excel workbook's first sheet as the text of a table, so that one reader serves both."""

import csv
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import damaged
from ..storage.compression import check_growth
from ..storage.paths import open_stream
from ..storage.stamps import StampedFile

LINE_BREAK = "\x1e"
"""Stands for one within a cell, so that a line's number is its row's. XML cannot hold this character."""
# Excel writes a carriage return as _x000D_.
_LINE_END = re.compile(r"(\r|_x000D_)\n?|\n")
TEXT_GROWTH = 200
"""How many times its packed size a text may usually take."""


class Sheet(NamedTuple):
    name: str
    text: bytes
    others: list[str]
    """The further sheets that have rows."""


def is_workbook(path: Path) -> bool:
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return False
    with open_stream(path) as file:
        return file.read(2) == b"PK"


def first_sheet(path: Path, name: str) -> Sheet:
    return _first_sheet(StampedFile.at(path), name)


@lru_cache(8)
def _first_sheet(file: StampedFile, name: str) -> Sheet:
    import openpyxl

    with open_stream(file.path) as content, warnings.catch_warnings():
        # Of styles and extensions that it would not write back.
        warnings.simplefilter("ignore", UserWarning)
        try:
            size = sum(entry.file_size for entry in zipfile.ZipFile(content).infolist())
            check_growth(name, size, file.size, TEXT_GROWTH)
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            filled = [sheet for sheet in sheets if any(any(map(_text, row)) for row in _rows(sheet))]
            if not filled:
                return Sheet("", b"", [])
            return Sheet(filled[0].title, _as_table(_rows(filled[0])), [sheet.title for sheet in filled[1:]])
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            LookupError,
            SyntaxError,
            TypeError,
            ValueError,
        ) as error:
            raise damaged(name, error) from None


def _rows(sheet: Any) -> Iterable[tuple[Any, ...]]:
    # Some programs state a size that is too small, and the rows after it would be lost.
    sheet.reset_dimensions()
    return sheet.iter_rows(values_only=True)  # type: ignore[no-any-return]


def _as_table(rows: Iterable[tuple[Any, ...]]) -> bytes:
    table = []
    for row in rows:
        table.append(cells := list(map(_text, row)))
        while cells and not cells[-1]:
            cells.pop()
    width, text = max(map(len, table)), io.StringIO()
    csv.writer(text, delimiter="\t", quoting=csv.QUOTE_ALL).writerows(
        cells and cells + [""] * (width - len(cells)) for cells in table
    )
    return text.getvalue().encode("utf-16")


def _text(value: Any) -> str:
    if isinstance(value, timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if isinstance(value, float):
        # As Excel shows it: 0.1 + 0.2 is 0.3.
        return f"{value:.15g}"
    if isinstance(value, bool):
        return str(value).upper()
    return "" if value is None else _LINE_END.sub(LINE_BREAK, str(value))
