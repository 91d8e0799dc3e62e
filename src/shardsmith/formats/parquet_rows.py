"""Single rows of a local Parquet file, of which pyarrow decodes no less than a chunk of a row group.

Nearly all of a row's bytes are in its arrays and media files, and Parquet's plain encoding stores both as
they are. So those are read from their own place, and pyarrow decodes the rest, once for each row group.
"""

from contextlib import suppress

import pyarrow as pa

from .base import Block
from .open_block import InFile, OpenBlock
from .parquet_arrays import ArrayPages, layout_of
from .parquet_blocks import RowGroupReader
from .parquet_files import FilePages, FileSpans, route_to_files
from .parquet_pages import UnknownLayout, find_pages

# pyarrow decodes smaller values faster than they are read one by one.
_MIN_BYTES = 4 << 10


class RowReader(RowGroupReader):
    def open_block(self, block: Block) -> OpenBlock:
        in_file: dict[int, InFile] = {}
        for leaf in self._leaves:
            with suppress(UnknownLayout):
                in_file[leaf] = self._locate(block, leaf)
        columns = self._columns_without(in_file, block)
        spans = {leaf: values for leaf, values in in_file.items() if isinstance(values, FileSpans)}
        try:
            for values in spans.values():
                values.assign(columns)
        except UnknownLayout:
            in_file = {leaf: values for leaf, values in in_file.items() if leaf not in spans}
            columns = self._columns_without(in_file, block)
        return OpenBlock(columns, self._selected, list(in_file.values()))

    def _locate(self, block: Block, leaf: int) -> InFile:
        name, *steps = self.paths[leaf]
        layout, route = layout_of(feature := self._selected[name]), route_to_files(steps, feature)
        if layout is None and route is None:
            raise UnknownLayout
        if (chunk := self.chunk(block, leaf)).size < _MIN_BYTES * block.rows:
            raise UnknownLayout
        pages = find_pages(self._file, chunk)
        if layout is not None:
            return ArrayPages(self._file, pages, block.rows, name, layout)
        if route is not None and not any(page.is_compressed for page in pages):
            return FileSpans(self._file, pages, name, route)
        if route == ():
            return FilePages(self._file, pages, block.rows, name)
        raise UnknownLayout

    def _columns_without(self, in_file: dict[int, InFile], block: Block) -> dict[str, pa.Array]:
        if not (leaves := [leaf for leaf in self._leaves if leaf not in in_file]):
            return {}
        batch = self.decode(block, leaves)
        return dict(zip(batch.schema.names, batch.columns, strict=True))
