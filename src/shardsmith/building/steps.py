"""A step: one processor of a chain, as a function from rows to rows."""

import os
import pickle
import tempfile
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from datasets import Features

from ..errors import Dropped, Filtered, Reject, ShardsmithError, UsageError, escaped
from ..processor import Processor, WindowRules
from ..record import Media, Record
from ..storage.columns import Sample, approximate_bytes
from . import hooks
from .handover import for_next_step, for_shard, media_columns
from .keys import piece_key

Report = Callable[[int, int], None]
"""Is told the position and the number of the records in hand, so that a crash or a hang is traced to them."""

MAX_BATCH_BYTES = 32 << 20
_USUAL_BATCH_SIZE = 32
# These say that the machine or the set-up is the cause, not the row.
_FAILURES = (ShardsmithError, OSError, MemoryError, ImportError)


@dataclass(slots=True)
class Row:
    """A listed record, or a piece of one, on its way through the steps."""

    position: int
    listed: Any
    key: str
    value: Any
    """The last step's fields, or a `Dropped`."""
    known: Any = None
    """What `--where` needs of earlier steps' results."""
    made_of: Record | None = None
    """For a window, a record with all that was listed for it."""
    statistics: dict[str, Any] | None = None
    """Of a sample that an earlier run made."""

    @property
    def record(self) -> Record:
        listed: Record = self.listed
        is_new = self.value is listed.fields and self.key is listed.key
        return listed if is_new else Record(self.key, self.value, listed.source, listed.speaker)


class Joined(Dropped):
    """The value of a row that has become part of another's window, and shares its fate."""

    def __init__(self, window: Row) -> None:
        super().__init__("joined")
        self.window = window


class Finished(Dropped):
    """Stands for a record that an earlier run has put through the steps, so that they pass it over."""

    def __init__(
        self, record: Record, samples: Iterable[tuple[Sample, dict[str, Any]]], dropped: list[Dropped]
    ) -> None:
        """Each of the `samples` comes with its statistics."""
        super().__init__("finished", key=record.key, source=record.source)
        self._record, self._samples, self._dropped = record, samples, dropped

    def rows(self, position: int) -> Iterator[Row]:
        for sample, statistics in self._samples:
            yield Row(position, self._record, sample["key"], sample, statistics=statistics)
        yield from (Row(position, self._record, dropped.key, dropped) for dropped in self._dropped)


class Step:
    rules: WindowRules | None = None
    """If it joins rows into windows."""

    def __init__(self, name: str, processor: Processor, features: Features, *, is_last: bool) -> None:
        """`features` are those of its results, without the key."""
        self.name, self.processor, self.features, self._is_last = name, processor, features, is_last
        self._media_columns = media_columns(features)
        self.method = hooks.row_method(processor)
        self.has_start = hooks.has_start(processor)
        self.uses_gpu = self.has_start and bool(getattr(processor, "uses_gpu", False))
        self.batch_size, self.by_recording = 1, False
        if self.method == hooks.PROCESS_BATCH:
            self.batch_size = getattr(processor, "batch_size", _USUAL_BATCH_SIZE)
            if not isinstance(self.batch_size, int) or self.batch_size < 1:
                raise UsageError(f"The batch_size of {name} is {self.batch_size!r}. Make it 1 or more.")
            self.by_recording = getattr(processor, "batches_by_recording", False) is True

    def start(self) -> None:
        try:
            self.processor.start()
        except _FAILURES:
            raise
        except Exception as error:
            raise ShardsmithError(f"Processor {self.name} did not start: {_described(error)}") from error

    def apply(self, rows: Iterable[Row], report: Report) -> Iterator[Row]:
        """Rows keep their order, and dropped ones pass through."""
        methods = {
            hooks.PROCESS: self._each,
            hooks.EXPAND: self._expanded,
            hooks.PROCESS_BATCH: self._batched,
        }
        return methods[self.method](rows, report)

    def _each(self, rows: Iterable[Row], report: Report) -> Iterator[Row]:
        for row in rows:
            if not isinstance(row.value, Dropped):
                report(row.position, 1)
                try:
                    row.value = self._finished(self.processor.process(row.record), row)
                except Exception as error:
                    row.value = as_dropped(error, row)
            yield row

    def _expanded(self, rows: Iterable[Row], report: Report) -> Iterator[Row]:
        for row in rows:
            if isinstance(row.value, Dropped):
                yield row
                continue
            report(row.position, 1)
            with _Pieces() as pieces:
                try:
                    for number, result in enumerate(self.processor.expand(row.record)):  # type: ignore[attr-defined]
                        piece = Row(row.position, row.listed, piece_key(row.key, number), None)
                        pieces.append(piece.key, self._outcome(result, piece))
                    if pieces.is_empty:
                        raise Filtered("no_rows", f"{self.name} made no row of it")
                except Exception as error:
                    row.value = as_dropped(error, row)
                    yield row
                else:
                    yield from (replace(row, key=key, value=value) for key, value in pieces)

    def _batched(self, rows: Iterable[Row], report: Report) -> Iterator[Row]:
        waiting: list[Row] = []
        batch: list[Row] = []
        for row in rows:
            if not isinstance(row.value, Dropped):
                if batch and self.by_recording and files_of(row.listed).isdisjoint(files_of(batch[0].listed)):
                    self._process_batch(batch, report)
                    yield from waiting
                    waiting, batch = [], []
                batch.append(row)
            waiting.append(row)
            if len(batch) in (0, self.batch_size):
                self._process_batch(batch, report)
                yield from waiting
                waiting, batch = [], []
        self._process_batch(batch, report)
        yield from waiting

    def _process_batch(self, batch: list[Row], report: Report) -> None:
        if not batch:
            return
        report(batch[0].position, batch[-1].position - batch[0].position + 1)
        # Copies, so that what it changes before it raises is not there at the next attempt.
        records = [replace(row.record, fields=_copied(row.value)) for row in batch]
        try:
            results = list(self.processor.process_batch(records))  # type: ignore[attr-defined]
        except Exception as error:
            if len(batch) == 1:
                batch[0].value = as_dropped(error, batch[0])
                return
        else:
            if len(results) != len(batch):
                raise ShardsmithError(
                    f"The process_batch of {self.name} gave {len(results)} results for {len(batch)} records. "
                    "Give a dict, a Reject or a Filtered for each."
                )
            for row, result in zip(batch, results, strict=True):
                row.value = self._outcome(result, row)
            return
        # Nothing says which row raised it.
        for row in batch:
            self._process_batch([row], report)

    def _outcome(self, result: Any, row: Row) -> dict[str, Any] | Dropped:
        try:
            return as_dropped(result, row) if isinstance(result, Dropped) else self._finished(result, row)
        except Exception as error:
            return as_dropped(error, row)

    def _finished(self, result: Mapping[str, Any], row: Row) -> dict[str, Any]:
        fields = {**result}
        fields.pop("key", None)
        if fields.keys() != self.features.keys():
            raise ShardsmithError(
                f"The result of {self.name} has the columns {sorted(fields)}, but {sorted(self.features)} "
                "are declared. Fix the builder's columns() or the processor's features()."
            )
        convert = for_shard if self._is_last else for_next_step
        for name in self._media_columns:
            if type(value := fields[name]) is not list or value:
                fields[name] = convert(value, self.features[name])
        return fields


class _Pieces(ExitStack):
    """Holds what a record expands to until all of it is known to be good: on disk, once that is large."""

    def __init__(self) -> None:
        super().__init__()
        self._held: deque[tuple[str, Any]] = deque()
        self._bytes = self._spilled = 0

    @property
    def is_empty(self) -> bool:
        return not self._held

    def append(self, key: str, value: Any) -> None:
        if self._bytes < MAX_BATCH_BYTES:
            self._held.append((key, value))
            self._bytes += approximate_bytes(value)
            return
        if not self._spilled:
            self._file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        pickle.dump((key, value), self._file, pickle.HIGHEST_PROTOCOL)
        self._spilled += 1

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        while self._held:
            yield self._held.popleft()
        if self._spilled:
            self._file.seek(0)
            yield from (pickle.load(self._file) for _ in range(self._spilled))


def files_of(row: Record | Dropped) -> set[tuple[str, str]]:
    """The files that it names, or that its clips are cut from."""
    values = row.fields.values() if isinstance(row, Record) else ()
    media = (one for value in values for one in (value if isinstance(value, list) else [value]))
    files = (getattr(one, "recording", one) for one in media if isinstance(one, Media))
    return {(file.path, file.name) for file in files}


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {name: _copied(item) for name, item in value.items()}
    if type(value) is list:
        return list(map(_copied, value))
    return value.copy() if type(value) is np.ndarray else value


def as_dropped(error: Exception, row: Row) -> Dropped:
    """What `error` makes of the row. One that is not the row's fault is raised again."""
    if isinstance(error, Dropped):
        return error.at(row.key, row.listed.source)
    if isinstance(error, _FAILURES):
        error.add_note(f"This came up at {escaped(row.listed.source)}.")
        raise error
    return Reject("processor_error", _described(error), key=row.key, source=row.listed.source)


def _described(error: Exception) -> str:
    where = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({os.path.basename(where.filename)}:{where.lineno})"
