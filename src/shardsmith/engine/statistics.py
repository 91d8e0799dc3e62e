"""Gathers a shard's statistics in the workers, from what they hold in memory anyway."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
from datasets import Features

from ..columns import Sample
from ..image_sizes import image_size
from ..media_reads import Reads
from ..record import Media, Record
from ..row_statistics import CLASS_PREFIX, CLASS_TYPE, HASH_FIELDS, MEASURE_PREFIX, MEASURE_TYPE
from .identity import Identifier, Identity
from .measures import Measure, classes_of, image_columns, measures_of

# Blocks can be a few rows each, and a reader pays for every batch.
_ROWS_IN_A_BATCH = 1 << 15


class Gatherer:
    """Is told of each sample as it is made, and gives the statistics of a block of them."""

    def __init__(self, features: Features, builder_columns: Mapping[str, Any]) -> None:
        self._measures, self._classes = measures_of(features), classes_of(features)
        self._stored_images = image_columns(features)
        self._source_images = [] if self._stored_images else image_columns(builder_columns)
        self._identifier = Identifier()
        self._identities: list[Identity] = []
        self._sizes: list[list[tuple[int, int]]] = []

    def note(self, record: Record, sample: Sample, reads: Reads) -> None:
        self._identities.append(self._identifier.identify(record, reads))
        values = [sample[column] for column in self._stored_images]
        values += [record.fields.get(column) for column in self._source_images]
        self._sizes.append([size for value in values for size in _image_sizes(value, reads)])

    def take(self, samples: Sequence[Sample]) -> pa.RecordBatch:
        """The statistics of the samples noted since the last call, which must fit their features."""
        identities, sizes, self._identities, self._sizes = self._identities, self._sizes, [], []
        hashes = zip(HASH_FIELDS, zip(*identities, strict=True), strict=True)
        columns = {field.name: pa.array(values, field.type) for field, values in hashes}
        for name, (column, measure) in self._measures.items():
            columns[MEASURE_PREFIX + name] = _numbers(_apply(measure, column, samples))
        if self._stored_images or self._source_images:
            for axis, name in enumerate(("width", "height")):
                columns[MEASURE_PREFIX + name] = _numbers([[size[axis] for size in row] for row in sizes])
        for column, classes in self._classes.items():
            columns[CLASS_PREFIX + column] = pa.array(_apply(classes, column, samples), CLASS_TYPE)
        return pa.record_batch(columns)


class StatisticsWriter:
    """Joins the blocks' statistics into a shard's stream."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write, self._is_started = write, False
        self._waiting: list[pa.RecordBatch] = []
        self._rows = 0

    def append(self, block: pa.RecordBatch) -> None:
        if not self._is_started:
            self._write(block.schema.serialize())
            self._is_started = True
        self._waiting.append(block)
        self._rows += len(block)
        if self._rows >= _ROWS_IN_A_BATCH:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            self._write(pa.concat_batches(self._waiting).serialize())
            self._waiting, self._rows = [], 0


def _apply(measure: Measure, column: str, samples: Sequence[Sample]) -> list[list[Any]]:
    return [[] if sample[column] is None else measure(sample[column]) for sample in samples]


def _numbers(rows: list[list[Any]]) -> pa.Array:
    # Arrow refuses an integer that a float32 cannot hold exactly.
    return pa.array([[float(number) for number in row if number is not None] for row in rows], MEASURE_TYPE)


def _image_sizes(value: Any, reads: Reads) -> list[tuple[int, int]]:
    if isinstance(value, list | tuple):
        return [size for item in value for size in _image_sizes(item, reads)]
    if isinstance(value, dict) and isinstance(frames := value.get("frames"), list | tuple):
        return _image_sizes(frames[:1], reads)
    if isinstance(value, Media):
        value = reads.get(value)
    elif isinstance(value, dict):
        value = value.get("bytes")
    size = image_size(value) if isinstance(value, bytes) else None
    return [size] if size else []
