"""A step whose processor takes windows. It cuts them as planned, around the rows that fail on the way."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ...errors import Dropped, Reject
from ...media.decoded import decoded_audio, samples_of
from ...media.segments import Segment, clip_of, segment, stated_seconds
from ...media.silence import is_silent
from ...processor import WindowRules
from ...record import Media, Record, Window
from ..keys import piece_key
from ..spool import value_hash
from ..steps import Joined, Report, Row, Step, as_dropped
from .fields import joined_fields
from .layout import Cue, Frame, fits, in_turn, lay_out, quiet_pieces
from .places import Place, company, place_of, text_of

# Resampling smears a neighbour's sound this far into a cue.
_SMEAR_SECONDS = 0.05


@dataclass(frozen=True)
class _Member:
    row: Row
    fields: dict[str, Any]
    tokens: int
    place: Place
    samples: np.ndarray | None
    """Of a clip. A cue is decoded with its window."""

    @property
    def cue(self) -> Cue:
        audio = self.fields["audio"]
        quiet_from = self.place.cue.quiet_from if self.place.cue and not self.place.joins else audio.start
        return Cue(audio.start, audio.end, self.tokens, True, quiet_from)


@dataclass
class _Run:
    """Rows that are to share a window, and with them the dropped ones in between."""

    rows: list[Row] = field(default_factory=list)
    members: list[_Member] = field(default_factory=list)


class WindowStep(Step):
    rules: WindowRules

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.rules = self.processor.window_rules  # type: ignore[attr-defined]

    def apply(self, rows: Iterable[Row], report: Report) -> Iterator[Row]:
        run = _Run()
        for row in rows:
            report(row.position, 1)
            member = self._member(row)
            if run.members and not self._continues(run.members, row, member):
                yield from self._finished_run(run, report)
                run = _Run()
            if member or run.members:
                run.rows.append(row)
                run.members += filter(None, [member])
            else:
                yield row
        yield from self._finished_run(run, report)

    def _member(self, row: Row) -> _Member | None:
        """None if the row is dropped."""
        if isinstance(fields := row.value, Dropped):
            return None
        try:
            clip, place = clip_of(row.record, self.rules.seconds), place_of(row.listed)
            tokens = self.rules.count_tokens(fields)
            is_in_recording = place.cue and _is_as_listed(row)
            return _Member(row, fields, tokens, place, None if is_in_recording else self._sound(clip))
        except Exception as error:
            row.value = as_dropped(error, row)
            return None

    def _continues(self, members: Sequence[_Member], row: Row, member: _Member | None) -> bool:
        last, rules = members[-1], self.rules
        # A window must not hold the speech of a dropped cue. A dropped clip is just not there.
        if not member:
            return last.samples is not None and place_of(row.listed).joins
        if company(row.listed, member.fields, rules) != company(last.row.listed, last.fields, rules):
            return False
        if member.samples is None or last.samples is None:
            return member.place.joins and member.samples is last.samples
        everyone = [*members, member]
        seconds = sum(len(one.samples) for one in everyone if one.samples is not None) / rules.rate
        belongs = rules.pack and (member.place.joins or row.position == last.row.position)
        return belongs and fits(seconds, sum(one.tokens for one in everyone), rules)

    def _finished_run(self, run: _Run, report: Report) -> Iterator[Row]:
        if not run.members:
            return
        first = run.members[0]
        report(first.row.position, run.rows[-1].position - first.row.position + 1)
        if first.samples is None:
            self._join_cues(run.members, first.place.previous_text)
        else:
            self._join_clips(run.members)
        is_written = any(not isinstance(row.value, Dropped) for row in run.rows)
        yield from run.rows
        if first.samples is None and is_written:
            yield from self._without_speech(first, report)

    def _join_clips(self, members: Sequence[_Member]) -> None:
        sounds = [member.samples for member in members if member.samples is not None]
        times = pairwise(count / self.rules.rate for count in accumulate(map(len, sounds), initial=0))
        cues = [(*span, self._text(member)) for span, member in zip(times, members, strict=True)]
        window = Window(cues, self._is_chosen(members[0].row.key, "timestamps"))
        source = members[0].fields["audio"] if len(members) == 1 and _is_as_listed(members[0].row) else None
        self._process(members, np.concatenate(sounds), source, window)

    def _join_cues(self, members: Sequence[_Member], previous_text: str = "") -> None:
        cues = [member.cue for member in members]
        for frame in lay_out([*cues, *filter(None, [members[-1].place.following])], self.rules):
            if own := members[frame.cues]:
                self._cut(own, frame, previous_text)
                previous_text = " ".join(map(self._text, own))

    def _cut(self, members: Sequence[_Member], frame: Frame, previous_text: str) -> None:
        rules, key, audio = self.rules, members[0].row.key, members[0].fields["audio"]
        is_timed, spans = self._is_chosen(key, "timestamps"), [member.cue[:2] for member in members]
        next_start = frame.next_start if is_timed else None
        whole = _part(audio, frame.start, frame.end if next_start is None else frame.start + rules.seconds)
        # The recording may end before the cue that follows.
        if (samples := self._sound_if_any(whole)) is None:
            whole, next_start = _part(audio, frame.start, max(end for _, end in spans)), None
            samples = self._sound_if_any(whole)
        spans = [(start - frame.start, end - frame.start) for start, end in spans]
        doubted = [one for one, span in zip(members, spans, strict=True) if self._lacks(samples, *span)]
        bad = [member for member in doubted if not self._stands_alone(member)]
        if bad or samples is None:
            self._cut_around(members, bad, previous_text)
            return
        seconds = len(samples) / rules.rate
        next_start = None if next_start is None or next_start - frame.start >= seconds else next_start
        after = None if next_start is None else next_start - frame.start
        cues = [(*span, self._text(member)) for span, member in zip(spans, members, strict=True)]
        cues = [(start, min(end, after or seconds), text) for start, end, text in in_turn(cues)]
        prompt = previous_text if self._is_chosen(key, "previous_text") else ""
        self._process(members, samples, whole, Window(cues, is_timed, after, prompt))

    def _lacks(self, samples: np.ndarray | None, start: float, end: float) -> bool:
        first, last = (int(time * self.rules.rate) for time in (start + _SMEAR_SECONDS, end - _SMEAR_SECONDS))
        return samples is None or is_silent(samples[first : max(first, last)])

    def _stands_alone(self, member: _Member) -> bool:
        try:
            self._sound(member.fields["audio"])
        except Exception as error:
            member.row.value = as_dropped(error, member.row)
            return False
        return True

    def _cut_around(self, members: Sequence[_Member], bad: Sequence[_Member], previous_text: str) -> None:
        """If no cue is bad, the fault lies between them, and each becomes a window without that sound."""
        run: list[_Member] = []
        for member in members:
            if not bad:
                self._join_clips([replace(member, samples=self._sound(member.fields["audio"]))])
            elif not isinstance(member.row.value, Dropped):
                run.append(member)
            elif run:
                self._join_cues(run, previous_text)
                run, previous_text = [], " ".join(map(self._text, run))
        if run:
            self._join_cues(run, previous_text)

    def _without_speech(self, first: _Member, report: Report) -> Iterator[Row]:
        audio, listed = first.fields["audio"], first.row.listed
        stretches = (
            (start, end if end < math.inf else stated_seconds(audio.recording))
            for start, end in first.place.quiet
        )
        for number, span in enumerate(span for one in stretches for span in quiet_pieces(*one, self.rules)):
            if not self._is_chosen(key := piece_key(listed.key, number), "no_speech"):
                continue
            report(first.row.position, 1)
            if (samples := self._sound_if_any(part := _part(audio, *span))) is None:
                continue
            row = Row(first.row.position, listed, key, None, first.row.known, Record(key, {"audio": part}))
            fields: dict[str, Any] = dict.fromkeys(first.fields)
            fields |= {"language": first.fields.get("language"), "clips": []}
            self._give(row, fields | {"text": "", self.rules.text_column: ""}, samples, part, Window([]))
            yield row

    def _process(self, members: Sequence[_Member], samples: np.ndarray, source: Any, window: Window) -> None:
        """The first member's row becomes the window."""
        row, listed = members[0].row, [member.row.listed for member in members]
        seconds = [
            one.fields["audio"].seconds if one.samples is None else len(one.samples) for one in members
        ]
        fields = joined_fields([member.fields for member in members], seconds)
        fields["clips"] = [member.row.key for member in members]
        if len(members) > 1:
            speaker = listed[0].speaker if len({one.speaker for one in listed}) == 1 else ""
            made_of = {"audio": [one.fields.get("audio") for one in listed], "text": fields["text"]}
            row.made_of = Record(listed[0].key, made_of, listed[0].source, speaker)
        self._give(row, fields, samples, source, window)
        for member in members[1:]:
            member.row.value = Joined(row)

    def _give(
        self, row: Row, fields: dict[str, Any], samples: np.ndarray, source: Media | None, window: Window
    ) -> None:
        fields["audio"] = decoded_audio(samples, self.rules.rate, source, "flac")
        fields["recording"] = source and getattr(source, "recording", source).name
        fields["start"] = source and getattr(source, "start", 0.0)
        record = Record(
            row.key, fields, row.listed.source, (row.made_of or row.listed).speaker, window=window
        )
        try:
            row.value = self._finished(self.processor.process(record), row)
        except Exception as error:
            row.value = as_dropped(error, row)

    def _sound(self, clip: Media, *, has_transcript: bool = True) -> np.ndarray:
        rate, seconds = self.rules.rate, self.rules.seconds
        # Resampling can round a clip of the full length up by a sample.
        return samples_of(clip, rate, seconds, has_transcript=has_transcript)[0][: rate * seconds]

    def _sound_if_any(self, clip: Media) -> np.ndarray | None:
        try:
            return self._sound(clip, has_transcript=False)
        except Reject:
            return None

    def _text(self, member: _Member) -> str:
        return text_of(member.fields, self.rules.text_column)

    def _is_chosen(self, key: str, share: str) -> bool:
        return bool(value_hash([share, key]) < getattr(self.rules, share) * 2**64)


def _is_as_listed(row: Row) -> bool:
    """Where an earlier step has changed the sound, the recording no longer has it."""
    return isinstance(audio := row.value["audio"], Media) and audio == row.listed.fields.get("audio")


def _part(cue: Segment, start: float, end: float) -> Media:
    """Another stretch of a cue's recording."""
    return segment(cue.recording, start, end=round(end, 9), channel=cue.channel)
