"""Arrow IPC streams, as in the `datasets` cache: uncompressed, so that reading maps them into memory."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ..storage.columns import Sample, to_batch
from .base import Block, Create, Format, Sink
from .receipts import DATA

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class ArrowFormat(Format):
    extension = ".arrow"
    compresses = False

    def encode(self, samples: Sequence[Sample]) -> pa.Buffer:
        return to_batch(samples, self.features).serialize()

    def writer(self, create: Create, estimates: np.ndarray) -> "_Writer":
        return _Writer(create(DATA), self.features.arrow_schema)

    def reader(self, files: Mapping[str, pa.NativeFile]) -> "_Reader":
        return _Reader(files[DATA], self.features.arrow_schema)


class _Writer:
    def __init__(self, sink: Sink, schema: pa.Schema) -> None:
        self._sink = sink
        sink.write(schema.serialize())

    def append(self, encoded: pa.Buffer) -> tuple[int, int]:
        offset = self._sink.tell()
        self._sink.write(encoded)
        return offset, len(encoded)

    def finish(self) -> None:
        self._sink.write(_END_OF_STREAM)


class _Reader:
    def __init__(self, file: pa.NativeFile, schema: pa.Schema) -> None:
        self._file, self._schema = file, schema

    def read_block(self, block: Block) -> pa.RecordBatch:
        message = self._file.get_stream(block.offset, block.size).read_buffer(block.size)
        return pa.ipc.read_record_batch(message, self._schema)
