"""Arrow IPC streams, as in the `datasets` cache: uncompressed, so that reading maps them into memory."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from ..storage.columns import Sample, to_batch
from .base import Block, Create, Format, Spans
from .receipts import DATA

END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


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

    def reader(self, files: Mapping[str, pa.NativeFile]) -> "_Reader":
        return _Reader(files[DATA], self.features.arrow_schema)


class _Reader:
    def __init__(self, file: pa.NativeFile, schema: pa.Schema) -> None:
        self._file, self._schema = file, schema

    def read_block(self, block: Block) -> pa.RecordBatch:
        message = self._file.get_stream(block.offset, block.size).read_buffer(block.size)
        return pa.ipc.read_record_batch(message, self._schema)
