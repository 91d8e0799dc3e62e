"""All that curating can tell of a row by itself. Any worker does this for any run of a listing."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Features

from ...corpus.downloading import cached_downloads
from ...corpus.fetching import DownloadRules
from ...dataset.statistics import speaker_hash
from ...errors import Dropped, Filtered, Reject
from ...record import Record, watching_reads
from ..spool import NO_SOURCE, respool
from ..steps import Report
from .contents import Contents, ContentsWriter
from .crew import Task
from .measures import Measurer, measuring
from .names import LISTED, MEASURED, Name, Subject, as_text
from .normalizing import Normalizer
from .terms import Term, judge
from .texts import characters_in

GROUPING = np.dtype([("group", "<u8"), ("stratum", "<u8")])
"""Hashes of a row's values for `--group-by` and `--stratify`, with 0 for none."""


@dataclass(frozen=True)
class Examined:
    entries: np.ndarray
    """Those of the rows that changed or were left out point into `spool`."""
    spool: Path
    grouping: np.ndarray
    contents: Contents | None


@dataclass(slots=True)
class _Row:
    at: int
    listed: Record
    fields: Mapping[str, Any]
    changes: dict[str, Any]
    values: dict[str, Any]
    files: Mapping[str, Any] | None = None
    """The fields with downloads in place of addresses. The build finds them again in the cache."""


class _Run:
    def __init__(self, task: Task, measurer: Measurer | None, report: Report) -> None:
        self.task, self.measurer, self._report = task, measurer, report
        records = ((at, one) for at, one in enumerate(task.records) if isinstance(one, Record))
        self._rows = [_Row(at, record, record.fields, {}, {}) for at, record in records]
        self.dropped: dict[int, Dropped] = {}
        for row in self._rows:
            if row.at in task.fatal:
                self.drop(row, task.fatal[row.at])

    def alive(self) -> list[_Row]:
        return [row for row in self._rows if row.at not in self.dropped]

    def drop(self, row: _Row, why: Dropped) -> None:
        self.dropped[row.at] = why.at(row.listed.key, row.listed.source)

    def subject(self, row: _Row) -> Subject:
        return Subject(row.listed, row.files or row.fields, self.task.records.split, self.measurer)

    def download(self, rules: DownloadRules) -> None:
        rows = self.alive()
        records = [Record(row.listed.key, row.fields) for row in rows]
        for row, downloaded in zip(rows, cached_downloads(records, rules), strict=True):
            if isinstance(downloaded, Record):
                row.files = downloaded.fields
            else:
                self.drop(row, downloaded)

    @contextmanager
    def opening(self, row: _Row) -> Iterator[None]:
        """Within this, a crash, a hang or a `Reject` is the row's."""
        self._report(row.at, 1)
        try:
            with watching_reads({}):
                yield
        except Reject as reject:
            self.drop(row, reject)
        self._report(0, 0)


@dataclass(frozen=True)
class Examiner:
    compared_columns: Features
    terms: Sequence[Term]
    normalizer: Normalizer | None
    group: Name | None
    stratum: Name | None
    compares: str | None
    """`exact` or `near`, if rows are compared by their contents."""
    cache: Path

    @property
    def opens_media(self) -> bool:
        return bool(self.compares or self._names(MEASURED))

    def examine(self, folder: Path, task: Task, report: Report) -> Examined:
        entries = np.concatenate(list(task.records.entries()))
        with measuring(self.cache) if self.opens_media else nullcontext() as measurer:
            run = _Run(task, measurer, report)
            self._look_at_columns(run)
            self._judge(run, LISTED)
            self._drop_emptied(run)
            if task.downloads and self.opens_media:
                run.download(task.downloads)
            self._measure(run)
            self._judge(run, MEASURED)
            contents = self._contents(run) if self.compares else None
            grouping = self._grouping(run)
        spool = folder / f"examined-{os.getpid()}"
        respool(spool, entries, self._changes(run, entries))
        return Examined(entries, spool, grouping, contents)

    def _names(self, stage: int) -> list[Name]:
        return list(
            {one.text: one for term in self.terms for one in term.names if one.stage == stage}.values()
        )

    def _look_at_columns(self, run: _Run) -> None:
        names = self._names(LISTED)
        for row in run.alive():
            if self.normalizer and (changes := self.normalizer(row.fields)):
                row.changes, row.fields = changes, {**row.fields, **changes}
            subject = run.subject(row)
            row.values = {name.text: name.value(subject) for name in names}

    def _measure(self, run: _Run) -> None:
        for row in run.alive() if (names := self._names(MEASURED)) else ():
            with run.opening(row):
                row.values |= {name.text: name.value(run.subject(row)) for name in names}

    def _judge(self, run: _Run, stage: int) -> None:
        rows = run.alive()
        terms = [term for term in self.terms if term.stage == stage]
        for row, dropped in zip(rows, judge(terms, [row.values for row in rows]), strict=True):
            if dropped:
                run.drop(row, dropped)

    def _drop_emptied(self, run: _Run) -> None:
        for row in run.alive():
            for column, text in row.changes.items():
                if not characters_in(text) and characters_in(before := row.listed.fields[column]):
                    detail = f"--normalize leaves nothing of {as_text(before)[:200]!r}"
                    run.drop(row, Filtered("empty_text", detail))

    def _contents(self, run: _Run) -> Contents:
        assert run.measurer
        writer = ContentsWriter(
            self.compared_columns, run.measurer, len(run.task.records), self.compares == "near"
        )
        for row in run.alive():
            with run.opening(row):
                writer.add(row.at, row.files or row.fields)
        return writer.contents()

    def _grouping(self, run: _Run) -> np.ndarray:
        grouping, rows = np.zeros(len(run.task.records), GROUPING), run.alive()
        for column, name in (("group", self.group), ("stratum", self.stratum)):
            if name:
                texts = (as_text(name.value(run.subject(row))) for row in rows)
                # So that a speaker of a built dataset falls to the same split as in the corpus.
                hashes = np.fromiter((speaker_hash(text) if text else 0 for text in texts), np.uint64)
                grouping[column][[row.at for row in rows]] = hashes
        return grouping

    def _changes(self, run: _Run, entries: np.ndarray) -> Iterator[tuple[int, Record | Dropped, Any]]:
        yield from ((at, dropped, None) for at, dropped in run.dropped.items())
        late = [one.text for term in self.terms if term.stage >= 0 for one in term.names if one.stage < 0]
        # Such a row is called after its split, which a holdout changes.
        lacks_source = (entries["flags"] & NO_SOURCE != 0) & bool(self.group)
        for row in run.alive():
            if late or row.changes or lacks_source[row.at]:
                cells = {name: row.values[name] for name in late}
                yield row.at, replace(row.listed, fields=row.fields, cells=cells), [row.changes, cells]
