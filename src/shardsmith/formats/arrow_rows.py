"""Single rows of an uncompressed Arrow IPC stream, read by their own byte ranges.

pyarrow reads a whole batch, or else maps the file. Through a mapping, a cut file is SIGBUS and a damaged
offset is SIGSEGV. Here each range is checked, so both are exceptions.
https://arrow.apache.org/docs/format/Columnar.html describes the layout.
"""

import math
import struct
from bisect import bisect_right
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import accumulate, count, pairwise
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from datasets import Features

from ..storage.columns import Sample, value_at
from ..storage.open_files import RangeFile

END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"

# The numbers of the fields in Arrow's Message.fbs.
_HEADER, _BODY_LENGTH = 2, 3
_LENGTH, _NODES, _BUFFERS = 0, 1, 2


class Batch:
    """Where the buffers of the message at `offset` lie."""

    def __init__(self, file: RangeFile, offset: int, *, is_schema: bool = False) -> None:
        self._file = file
        mark, size = struct.unpack("<ii", file.read(offset, 8))
        if mark != -1:
            raise ValueError(f"no batch starts at byte {offset:,}")
        head, body = file.read(offset + 8, size), offset + 8 + size
        message = _follow(head, 0)
        self.start, self.end = offset, body + _number(head, message, _BODY_LENGTH)
        if self.end < body:
            raise ValueError(f"the batch at byte {offset:,} has a negative size")
        if not is_schema:
            batch = _follow(head, _field(head, message, _HEADER))
            self.rows = _number(head, batch, _LENGTH)
            nodes, buffers = _pairs(head, batch, _NODES), _pairs(head, batch, _BUFFERS)
            self.lengths, self.nulls = nodes[::2], nodes[1::2]
            self._starts, self._sizes = [body + start for start in buffers[::2]], buffers[1::2]

    def whole(self, schema: pa.Schema) -> pa.RecordBatch:
        return read_batch(self._file.buffer(self.start, self.end - self.start), schema)

    def read(self, buffer: int, start: int, size: int) -> bytes:
        if start < 0 or start + size > self._sizes[buffer]:
            raise ValueError("an offset points outside its column")
        return self._file.read(self._starts[buffer] + start, size) if size else b""

    def bits(self, buffer: int, start: int, stop: int) -> np.ndarray:
        packed = np.frombuffer(self.read(buffer, start // 8, (stop + 7) // 8 - start // 8), np.uint8)
        return np.unpackbits(packed, bitorder="little")[start % 8 :][: stop - start].view(bool)

    def array(self, buffer: int, first: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        if dtype.kind == "b":
            return self.bits(buffer, first, first + math.prod(shape)).reshape(shape)
        if first < 0 or (first + math.prod(shape)) * dtype.itemsize > self._sizes[buffer]:
            raise ValueError("an offset points outside its column")
        return self._file.array(self._starts[buffer] + first * dtype.itemsize, dtype, shape)


def read_batch(message: pa.Buffer, schema: pa.Schema) -> pa.RecordBatch:
    batch = pa.ipc.read_record_batch(message, schema)
    # pyarrow follows a damaged offset out of the buffer.
    batch.validate(full=True)
    return batch


def _field(head: bytes, table: int, number: int) -> int:
    """Where a field of a FlatBuffers table lies, or 0 if it is left at its default."""
    places = table - struct.unpack_from("<i", head, table)[0]
    if 4 + 2 * number >= struct.unpack_from("<H", head, places)[0]:
        return 0
    place: int = struct.unpack_from("<H", head, places + 4 + 2 * number)[0]
    return place and table + place


def _follow(head: bytes, at: int) -> int:
    return at + int.from_bytes(head[at : at + 4], "little")


def _number(head: bytes, table: int, number: int) -> int:
    at = _field(head, table, number)
    return at and int.from_bytes(head[at : at + 8], "little", signed=True)


def _pairs(head: bytes, table: int, number: int) -> tuple[int, ...]:
    at = _follow(head, _field(head, table, number))
    return struct.unpack_from(f"<{2 * struct.unpack_from('<I', head, at)[0]}q", head, at + 4)


_Values = Callable[[Batch, int, int], Sequence[Any]]
"""Gives a column's values from one position up to another."""


class Columns:
    """Makes rows of these features, with the values that `value_at` gives."""

    def __init__(self, features: Features) -> None:
        self._features, self.schema = features, features.arrow_schema
        nodes, buffers = count(), count()
        try:
            self._columns = {field.name: _column(field.type, nodes, buffers) for field in self.schema}
        except NotImplementedError:
            self._columns = {}
        self.reads_ranges = bool(self._columns)
        """If not, a row costs its whole batch."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Columns, (self._features,)

    def row(self, batch: Batch, at: int, names: Container[str] | None = None) -> Sample:
        """With just those columns, or all."""
        if not 0 <= at < batch.rows:
            raise ValueError(f"a batch of {batch.rows:,} rows has no row {at:,}")
        if not self.reads_ranges:
            whole = batch.whole(self.schema)
            return {name: value_at(whole[name], at, feature) for name, feature in self._features.items()}
        return {
            name: values(batch, at, at + 1)[0]
            for name, values in self._columns.items()
            if names is None or name in names
        }


class Stream:
    """The batches of a file that no index describes."""

    def __init__(self, file: RangeFile, columns: Columns) -> None:
        self._columns, file = columns, file.nearby()
        self._batches: list[Batch] = []
        offset = Batch(file, 0, is_schema=True).end
        while offset + len(END_OF_STREAM) < file.size:
            self._batches.append(Batch(file, offset))
            offset = self._batches[-1].end
        self._starts = [0, *accumulate(batch.rows for batch in self._batches)]

    def batch(self, number: int) -> pa.RecordBatch:
        return self._batches[number].whole(self._columns.schema)

    def row(self, position: int, names: Container[str] | None = None) -> Sample:
        number = bisect_right(self._starts, position) - 1
        return self._columns.row(self._batches[number], position - self._starts[number], names)


def _column(kind: pa.DataType, nodes: Iterator[int], buffers: Iterator[int]) -> _Values:
    """A batch lists its nodes and buffers depth first, which is the order in which they are taken here."""
    node = next(nodes)
    if pa.types.is_null(kind):
        return lambda batch, start, stop: [None] * len(range(batch.lengths[node])[start:stop])
    validity, values = next(buffers), _values(kind, nodes, buffers)

    def or_none(batch: Batch, start: int, stop: int) -> Sequence[Any]:
        if not batch.nulls[node]:
            return values(batch, start, stop)
        pairs = zip(batch.bits(validity, start, stop).tolist(), values(batch, start, stop), strict=True)
        return [value if is_valid else None for is_valid, value in pairs]

    return or_none


def _values(kind: pa.DataType, nodes: Iterator[int], buffers: Iterator[int]) -> _Values:
    if isinstance(kind, pa.BaseExtensionType):
        if hasattr(kind, "shape"):
            return _arrays(kind, nodes, buffers)
        return _values(kind.storage_type, nodes, buffers)
    if pa.types.is_struct(kind):
        return _structs({field.name: _column(field.type, nodes, buffers) for field in kind})
    if pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        bounds: _Values = lambda _, start, stop: [at * size for at in range(start, stop + 1)]  # noqa: E731
        return _slices(bounds, _column(kind.value_type, nodes, buffers))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return _slices(_offsets(kind, next(buffers)), _column(kind.value_type, nodes, buffers))
    if kind in (pa.binary(), pa.large_binary(), pa.string(), pa.large_string()):
        return _strings(kind, _offsets(kind, next(buffers)), next(buffers))
    return _scalars(kind, next(buffers))


def _offsets(kind: pa.DataType, buffer: int) -> _Values:
    """One more than there are values."""
    width = 8 if str(kind).startswith("large_") else 4
    code: Literal["q", "i"] = "q" if width == 8 else "i"

    def offsets(batch: Batch, start: int, stop: int) -> Sequence[int]:
        found = memoryview(batch.read(buffer, start * width, (stop - start + 1) * width)).cast(code).tolist()
        if found != sorted(found):
            raise ValueError("a column's offsets run backwards")
        return found

    return offsets


def _strings(kind: pa.DataType, offsets: _Values, buffer: int) -> _Values:
    is_text = kind in (pa.string(), pa.large_string())

    def strings(batch: Batch, start: int, stop: int) -> Sequence[Any]:
        bounds = offsets(batch, start, stop)
        content = batch.read(buffer, first := bounds[0], bounds[-1] - first)
        if stop - start == 1:
            return [content.decode() if is_text else content]
        pieces = [content[begin - first : end - first] for begin, end in pairwise(bounds)]
        return list(map(bytes.decode, pieces)) if is_text else pieces

    return strings


def _slices(offsets: _Values, items: _Values) -> _Values:
    def lists(batch: Batch, start: int, stop: int) -> Sequence[Any]:
        bounds = offsets(batch, start, stop)
        joined = items(batch, first, bounds[-1]) if (first := bounds[0]) < bounds[-1] else []
        return [joined[begin - first : end - first] for begin, end in pairwise(bounds)]

    return lists


def _structs(fields: dict[str, _Values]) -> _Values:
    def structs(batch: Batch, start: int, stop: int) -> Sequence[Any]:
        columns = [values(batch, start, stop) for values in fields.values()]
        rows = zip(*columns, strict=True) if columns else [()] * (stop - start)
        return [dict(zip(fields, row, strict=True)) for row in rows]

    return structs


def _scalars(kind: pa.DataType, buffer: int) -> _Values:
    if pa.types.is_boolean(kind):
        return lambda batch, start, stop: batch.bits(buffer, start, stop).tolist()
    if not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind)):
        raise NotImplementedError(kind)
    width, is_number = kind.byte_width, pa.types.is_integer(kind) or pa.types.is_floating(kind)
    dtype = np.dtype(kind.to_pandas_dtype()) if is_number else None

    def scalars(batch: Batch, start: int, stop: int) -> Any:
        content = batch.read(buffer, start * width, (stop - start) * width)
        if dtype is not None:
            return np.frombuffer(content, dtype).tolist()
        return pa.Array.from_buffers(kind, stop - start, [None, pa.py_buffer(content)]).to_pylist()

    return scalars


def _arrays(kind: Any, nodes: Iterator[int], buffers: Iterator[int]) -> _Values:
    """Nested lists, of which all but the outermost have one length. So their offsets need no reading."""
    offsets, inner = _offsets(kind.storage_type, next(buffers)), tuple(kind.shape[1:])
    for _ in kind.shape:
        # Each level below has a node and two buffers: its validity, and its offsets or the values.
        _, _, values = next(nodes), next(buffers), next(buffers)
    dtype, step = np.dtype(kind.value_type), math.prod(inner)

    def arrays(batch: Batch, start: int, stop: int) -> Sequence[Any]:
        bounds = pairwise(offsets(batch, start, stop))
        return [batch.array(values, first * step, dtype, (last - first, *inner)) for first, last in bounds]

    return arrays
