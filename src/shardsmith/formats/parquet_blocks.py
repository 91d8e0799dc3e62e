"""Row groups of a Parquet file, as pyarrow decodes them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features

from ..storage.open_files import RangeFile
from .base import Block, ShardReader
from .parquet_footer import ChunkPlace, ChunkPlaces


class RowGroupReader(ShardReader):
    """Parquet stores each leaf of a column by itself, as a chunk of each row group."""

    def __init__(self, file: RangeFile, selected: Features) -> None:
        super().__init__(selected)
        self._file = file
        # pyarrow's reader has a position and locks, so threads that read at once take one each.
        self._idle: list[tuple[_Source, pq.ParquetFile]] = []
        self._chunks: ChunkPlaces | None = None
        self._metadata: pq.FileMetaData = None
        with self._borrowed() as (_, parquet):
            self._metadata = parquet.metadata
            self.paths: list[list[str]] = parquet.reader.column_paths
            """Of each leaf: its column's name, and the steps within that."""
        if missing := selected.keys() - {path[0] for path in self.paths}:
            raise ValueError(f"it has no column {min(missing)}")
        self._leaves = [leaf for leaf, path in enumerate(self.paths) if path[0] in selected]
        if self._file.is_remote and len(self._leaves) < len(self.paths):
            # Now, or each thread would fetch them.
            self._chunks = ChunkPlaces(self._file)

    def block(self, block: Block) -> pa.RecordBatch:
        return self.decode(block, self._leaves)

    def rest(self) -> None:
        """pyarrow's view of a footer takes about a megabyte."""
        self._idle, self._metadata = [], None

    def chunk(self, block: Block, leaf: int) -> ChunkPlace:
        self._chunks = self._chunks or ChunkPlaces(self._file)
        return self._chunks.of(block.number, leaf)

    def decode(self, block: Block, leaves: Sequence[int]) -> pa.RecordBatch:
        with self._borrowed() as (source, parquet):
            runs = self._runs(block, leaves)
            source.ahead = [(start, self._file.buffer(start, end - start)) for start, end in runs]
            # Without threads, because training reads in forked workers, one to a core.
            table = parquet.reader.read_row_group(block.number, column_indices=leaves, use_threads=False)
            source.ahead = []
        (batch,) = table.combine_chunks().to_batches()
        if len(batch) != block.rows:
            raise ValueError(f"a row group has {len(batch):,} rows, and its index says {block.rows:,}")
        return batch

    def _runs(self, block: Block, leaves: Sequence[int]) -> list[tuple[int, int]]:
        """The ranges to read ahead, since each read of a remote file is a request."""
        if len(leaves) == len(self.paths):
            return [(block.offset, block.offset + block.size)]
        runs: list[tuple[int, int]] = []
        for leaf in leaves if self._file.is_remote else ():
            start, size, *_ = self.chunk(block, leaf)
            runs.append((runs.pop()[0] if runs and runs[-1][1] == start else start, start + size))
        return runs

    @contextmanager
    def _borrowed(self) -> Iterator[tuple["_Source", pq.ParquetFile]]:
        try:
            source, parquet = self._idle.pop()
        except IndexError:
            file = pa.PythonFile(source := _Source(self._file), "r")
            parquet = pq.ParquetFile(file, metadata=self._metadata, pre_buffer=False)
        yield source, parquet
        self._idle.append((source, parquet))


class _Source:
    """A file as pyarrow wants it. It asks for each chunk, and gets most out of what was read ahead."""

    closed = False

    def __init__(self, file: RangeFile) -> None:
        self._file, self._position = file, 0
        self.ahead: list[tuple[int, pa.Buffer]] = []

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._position = offset + (0, self._position, self._file.size)[whence]

    def tell(self) -> int:
        return self._position

    def read_buffer(self, size: int) -> pa.Buffer:
        at = self._position
        self._position += size
        for start, content in self.ahead:
            if start <= at and at + size <= start + content.size:
                return content.slice(at - start, size)
        return self._file.buffer(at, size)

    def read(self, size: int) -> bytes:
        return bytes(self.read_buffer(size))
