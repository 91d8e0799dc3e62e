"""Media files in Parquet, each read by itself.

A file is a struct of `bytes` and `path`. pyarrow decodes the structs without their `bytes`, and the n-th of
them gets the n-th value of that chunk. So the chunk's nesting levels need no decoding.
"""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..storage.columns import LIST_FEATURES, MEDIA_FEATURES, Sample
from ..storage.open_files import RangeFile
from .parquet_pages import (
    PAGE_BYTES,
    NewPage,
    Page,
    UnknownLayout,
    are_rows,
    chunk_of,
    run,
    unpack,
    with_length,
)
from .parquet_splicing import Chunk

Route = tuple[str | None, ...]
"""The way from a column to its files: the names of fields, and None for each item of a list."""

# Outside of lists there are no repetition levels. The struct and its field each count one.
_LEVELS = with_length(run(2, 1))


def encode_files(contents: Sequence[bytes], codec: pa.Codec | None, placeholder: Chunk) -> Chunk:
    """The chunk of a media column's `bytes`, with a page for each file."""

    def page(content: bytes) -> NewPage:
        pieces = [_LEVELS, len(content).to_bytes(4, "little"), content]
        return NewPage(1, sum(map(len, pieces)), [codec.compress(b"".join(pieces))] if codec else pieces)

    return chunk_of(map(page, contents), placeholder)


def route_to_files(steps: Sequence[str], feature: Any) -> Route | None:
    """For the chunk at those steps within a column, if it holds the `bytes` of files."""
    if isinstance(feature, dict):
        rest = route_to_files(steps[1:], feature[steps[0]])
        return None if rest is None else (steps[0], *rest)
    if isinstance(feature, LIST_FEATURES):
        # Parquet spells it `list.element`.
        rest = route_to_files(steps[2:], feature.feature)
        return None if rest is None else (None, *rest)
    return () if isinstance(feature, MEDIA_FEATURES) and list(steps) == ["bytes"] else None


class FilePages:
    """Reads the rows of what `encode_files` compressed. For any other chunk it raises UnknownLayout."""

    def __init__(self, file: RangeFile, pages: list[Page], rows: int, name: str) -> None:
        self._file, self._pages, self._name = file, pages, name
        self.nbytes = PAGE_BYTES * len(pages)
        # pyarrow too may give each row a page. That of a missing file holds only its levels.
        if not are_rows(pages, rows) or min(page.size for page in pages) < len(_LEVELS) + 4:
            raise UnknownLayout

    def fill(self, row: Sample, at: int) -> None:
        page, start = unpack(self._file, self._pages[at]), len(_LEVELS) + 4
        if int.from_bytes(page[start - 4 : start], "little") != len(page) - start:
            raise ValueError(f"a page of {self._name} does not hold one file")
        row[self._name]["bytes"] = bytes(page[start:])


class FileSpans:
    """Where the files of uncompressed pages lie, however they are nested."""

    def __init__(self, file: RangeFile, pages: list[Page], name: str, route: Route) -> None:
        self._file, self._name, self._route = file, name, route
        self._offsets, self._sizes, self._firsts = array("q"), array("q"), array("q")
        for page in pages:
            # Definition levels, and within a list also repetition levels.
            kinds_of_levels = 1 + (None in route) if page.level_bytes is None else 0
            for offset, size in _pieces(file, page)[kinds_of_levels:]:
                self._offsets.append(offset)
                self._sizes.append(size)

    @property
    def nbytes(self) -> int:
        return 8 * (len(self._offsets) + len(self._sizes) + len(self._firsts))

    def assign(self, columns: Mapping[str, pa.Array]) -> None:
        """Find each row's first file. Raises UnknownLayout if a struct has a path and no bytes."""
        firsts = np.arange(len(column := columns[self._name]) + 1)
        for step in self._route:
            if step is None:
                firsts, column = _sums(column.value_lengths().fill_null(0))[firsts], column.flatten()
            else:
                column = pc.struct_field(column, [step])
        self._firsts.extend(_sums(column.is_valid())[firsts].tolist())
        if self._firsts[-1] != len(self._offsets):
            raise UnknownLayout

    def fill(self, row: Sample, at: int) -> None:
        for number, struct in enumerate(_structs(row[self._name], self._route), self._firsts[at]):
            struct["bytes"] = self._file.read(self._offsets[number], self._sizes[number])


def _pieces(file: RangeFile, page: Page) -> list[tuple[int, int]]:
    """The offset and size of each thing that follows its length: values, and the levels of version 1."""
    pieces: list[tuple[int, int]] = []
    offset, end = page.offset + (page.level_bytes or 0), page.offset + page.stored_size
    while offset < end and len(pieces) < page.values + 2:
        size = int.from_bytes(file.read(offset, 4), "little")
        pieces.append((offset + 4, size))
        offset += 4 + size
    if offset != end:
        raise UnknownLayout
    return pieces


def _sums(counts: pa.Array) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts.to_numpy(zero_copy_only=False))])


def _structs(value: Any, route: Route) -> Iterator[dict[str, Any]]:
    if value is None:
        return
    if not route:
        yield value
        return
    for part in value if route[0] is None else [value[route[0]]]:
        yield from _structs(part, route[1:])
