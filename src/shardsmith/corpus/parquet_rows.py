"""A Parquet file as the rows of a table, whose cells are text."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import damaged, is_machine_fault
from ..storage.paths import open_stream
from .parts import Parts
from .tables import Row, column_name
from .trace import ColumnWatch, mark_read

_ROWS_AT_ONCE, _BUFFER_BYTES = 1024, 1 << 20


class ParquetTable:
    """Columns that hold bytes or typed arrays are `left_out`. A list or a struct comes as JSON."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        with self._opened() as file:
            schema, groups = file.schema_arrow, range(file.num_row_groups)
            self._sizes = [file.metadata.row_group(group).num_rows for group in groups]
        self._read = [field.name for field in schema if not _is_opaque(field.type)]
        self.columns = list(map(column_name, self._read))
        self.left_out = [name for name in schema.names if name not in self._read]

    def parts(self) -> Parts[Row]:
        """One for each row group."""
        parts, first = [], 1
        for group, size in enumerate(self._sizes):
            parts.append(partial(self._rows, group, first))
            first += size
        return Parts(parts)

    def _rows(self, group: int, number: int) -> Iterator[Row]:
        mark_read(self._path)
        watched = ColumnWatch(self._name)
        with self._opened() as file:
            # Arrow's threads do not survive a fork.
            for batch in file.iter_batches(_ROWS_AT_ONCE, [group], self._read, use_threads=False):
                for cells in zip(*map(_as_text, batch.columns), strict=True):
                    yield Row(
                        watched(dict(zip(self.columns, cells, strict=True))), f"{self._name} row {number}"
                    )
                    number += 1

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with open_stream(self._path) as stream:
            try:
                yield pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
                if is_machine_fault(error):
                    raise
                raise damaged(self._name, str(error).partition("\n")[0].rstrip(".")) from None


def _is_opaque(kind: Any) -> bool:
    is_bytes = str(kind).startswith(("binary", "large_binary", "fixed_size_binary"))
    inner = (kind.field(at).type for at in range(kind.num_fields))
    return is_bytes or isinstance(kind, pa.BaseExtensionType) or any(map(_is_opaque, inner))


def _as_text(column: Any) -> list[str]:
    if pa.types.is_nested(column.type):
        return ["" if cell is None else json.dumps(cell, default=str) for cell in column.to_pylist()]
    cells = [cell.strip() if cell else "" for cell in column.cast(pa.large_string()).to_pylist()]
    return list(map(_plain_number, cells)) if pa.types.is_floating(column.type) else cells


def _plain_number(cell: str) -> str:
    """pandas stores ids as doubles if one is missing, and Arrow prints large ones with an exponent."""
    return "" if cell == "nan" else f"{Decimal(cell):f}" if "e+" in cell else cell
