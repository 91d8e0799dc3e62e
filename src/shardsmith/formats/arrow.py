"""Arrow IPC streams, as in the `datasets` cache: uncompressed, so that a row is read by itself."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
from datasets import Features

from ..storage.columns import Sample, to_batch
from ..storage.open_files import RangeFile
from .arrow_rows import END_OF_STREAM, Batch, Columns, read_batch
from .base import Block, Create, Format, ShardReader, Spans
from .receipts import DATA


class ArrowFormat(Format):
    extension = ".arrow"

    def encode(self, samples: Sequence[Sample]) -> pa.Buffer:
        return to_batch(samples, self.features).serialize()

    def write(self, blocks: Iterable[pa.Buffer], create: Create, estimates: np.ndarray) -> Spans:
        file = create(DATA)
        file.write(self.features.arrow_schema.serialize())
        for block in blocks:
            yield file.tell(), len(block)
            file.write(block)
        file.write(END_OF_STREAM)

    def reader(self, files: Mapping[str, RangeFile], selected: Features) -> ShardReader:
        return _ArrowReader(files[DATA], self._columns, selected)

    @cached_property
    def _columns(self) -> Columns:
        return Columns(self.features)


class _ArrowReader(ShardReader):
    def __init__(self, file: RangeFile, columns: Columns, selected: Features) -> None:
        super().__init__(selected)
        self._file, self._columns = file, columns
        self._batches: dict[int, Batch] = {}
        # A row takes several reads, and each would be a request.
        self.reads_rows = columns.reads_ranges and not file.is_remote

    def block(self, block: Block) -> pa.RecordBatch:
        return read_batch(self._file.buffer(block.offset, block.size), self._columns.schema)

    def row(self, block: Block, at: int) -> Sample:
        if (batch := self._batches.get(block.number)) is None:
            batch = self._batches[block.number] = Batch(self._file, block.offset)
        return self._columns.row(batch, at, self._selected)
