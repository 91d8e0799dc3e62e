"""Arrow IPC streams, as in the `datasets` cache: uncompressed, so that reading maps them into memory."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from ..storage.columns import Sample, to_batch
from .base import Create, Format, ShardReader, Spans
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

    def reader(self, files: Mapping[str, pa.NativeFile]) -> ShardReader:
        file, schema = files[DATA], self.features.arrow_schema
        return lambda block: pa.ipc.read_record_batch(block.read(file), schema)
