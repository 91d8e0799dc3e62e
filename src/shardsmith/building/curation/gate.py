"""The terms of `--where` that wait for a step's columns. They judge its results before the next step."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ...errors import Dropped, Reject
from ...media.audio import check_audio
from ...media.segments import clip_of, listed_seconds
from ...storage.columns import approximate_bytes
from ..steps import MAX_BATCH_BYTES, Report, Row
from .inputs import Values
from .names import Name, Subject
from .terms import Term, judge

_KNOWN_BY_LENGTH = {"duration", "chars_per_second"}


@dataclass(frozen=True)
class Gate:
    stage: int
    terms: Sequence[Term]
    later: Sequence[Term]
    """Those of later steps, which may need the columns of this one."""

    def __call__(self, rows: Iterable[Row], report: Report) -> Iterator[Row]:
        # A query takes as long as some thousand rows in it.
        waiting, size = [], 0
        for row in rows:
            if isinstance(row.value, Reject) and row.value.reason == "audio_too_long":
                self._judge_by_length(row, report)
            waiting.append(row)
            size += approximate_bytes(row.value) + _media_bytes(row)
            if size >= MAX_BATCH_BYTES:
                yield from self._judged(waiting, report)
                waiting, size = [], 0
        yield from self._judged(waiting, report)

    def _judged(self, rows: list[Row], report: Report) -> list[Row]:
        report(0, 0)
        alive = [row for row in rows if not isinstance(row.value, Dropped)]
        names = self._own_names([*self.terms, *self.later])
        for row in alive:
            row.known = _values(names, row, row.value)
        for row, dropped in zip(alive, judge(self.terms, [row.known for row in alive]), strict=True):
            if dropped:
                row.value = dropped.at(row.key, row.listed.source)
        return rows

    def _own_names(self, terms: Sequence[Term]) -> list[Name]:
        return [name for term in terms for name in term.names if name.stage == self.stage]

    def _judge_by_length(self, row: Row, report: Report) -> None:
        """A clip that is too long for the model is no reject where the user has left it out."""
        terms = [
            term
            for term in self.terms
            if {name.text for name in term.names if name.stage >= 0} <= _KNOWN_BY_LENGTH
        ]
        if not terms or isinstance(row.listed, Dropped) or row.key != row.listed.key:
            return
        report(row.position, 1)
        try:
            clip = clip_of(row.listed)
            seconds = listed_seconds(clip) or check_audio(clip.read(), clip.name)
        except (KeyError, Reject):
            return
        if dropped := judge(terms, [_values(self._own_names(terms), row, {"duration": seconds})])[0]:
            row.value = dropped.at(row.key, row.listed.source)


def _values(names: Sequence[Name], row: Row, fields: Values) -> Values:
    subject = Subject(row.listed, fields)
    own = {name.text: name.value(subject) for name in names}
    return {**(row.listed.cells or {}), **(row.known or {}), **own}


def _media_bytes(row: Row) -> int:
    """What a step has decoded for the next."""
    values = row.value.values() if isinstance(row.value, dict) else ()
    return sum(value.size for value in values if getattr(value, "is_decoded", False))
