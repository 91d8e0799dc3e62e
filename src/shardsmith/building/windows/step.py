"""A step whose processor takes windows. It joins the rows that the plan put side by side, if they survive."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...errors import Dropped
from ...media.decoded import decoded_audio
from ...media.segments import clip_of
from ...processor import WindowRules
from ...record import Record
from ..steps import Joined, Report, Row, Step, as_dropped
from .cutting import Cut, Cutter, Member
from .fields import joined_fields
from .layout import fits
from .places import company, place_of, text_of


class WindowStep(Step):
    rules: WindowRules

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.rules = self.processor.window_rules  # type: ignore[attr-defined]
        self._cutter = Cutter(self.rules)

    def apply(self, rows: Iterable[Row], report: Report) -> Iterator[Row]:
        # The rows of one window's members, and the dropped ones among them.
        waiting: list[Row] = []
        members: list[Member] = []
        for row in rows:
            report(row.position, 1)
            member = self._member(row)
            if not (members and self._continues(members, row, member)):
                yield from self._joined(waiting, members, report)
                waiting, members = [], []
            waiting.append(row)
            members += filter(None, [member])
        yield from self._joined(waiting, members, report)

    def _member(self, row: Row) -> Member | None:
        """None if the row is dropped."""
        if isinstance(fields := row.value, Dropped):
            return None
        try:
            clip, place = clip_of(row.record, self.rules.seconds), place_of(row.listed)
            tokens, listed = self.rules.count_tokens(fields), row.listed.fields.get("audio")
            is_as_listed = clip == listed
            samples = None if place.cue and is_as_listed else self._cutter.sound(clip)
        except Exception as error:
            row.value = as_dropped(error, row)
            return None
        text = text_of(fields, self.rules.text_column)
        return Member(row, text, tokens, place, listed if is_as_listed else None, samples)

    def _continues(self, members: Sequence[Member], row: Row, member: Member | None) -> bool:
        last, rules = members[-1], self.rules
        # A window must not hold the speech of a dropped cue. A dropped clip is just not there.
        if not member:
            return not last.is_cue and place_of(row.listed).joins
        if company(row.listed, row.value, rules) != company(last.row.listed, last.row.value, rules):
            return False
        if member.is_cue or last.is_cue:
            return member.is_cue and last.is_cue and member.place.joins
        everyone = [*members, member]
        seconds = sum(len(one.samples) for one in everyone if one.samples is not None) / rules.rate
        belongs = rules.pack and (member.place.joins or row.position == last.row.position)
        return belongs and fits(seconds, sum(one.tokens for one in everyone), rules)

    def _joined(self, rows: Sequence[Row], members: Sequence[Member], report: Report) -> Iterator[Row]:
        if not members:
            yield from rows
            return
        first, listed, fields = members[0], members[0].row.listed, members[0].row.value
        report(first.row.position, rows[-1].position - first.row.position + 1)
        cutter, is_clip = self._cutter, not first.is_cue
        for cut in (
            [cutter.of_clips(members)] if is_clip else cutter.of_cues(members, first.place.previous_text)
        ):
            self._process_members(cut)
        is_written = any(not isinstance(row.value, Dropped) for row in rows)
        yield from rows
        for cut in cutter.without_speech(first) if is_written and not is_clip else ():
            report(first.row.position, 1)
            made_of = Record(cut.key, {"audio": cut.source})
            row = Row(first.row.position, listed, cut.key, None, first.row.known, made_of)
            said = {"text": "", self.rules.text_column: "", "language": fields.get("language")}
            self._process(row, dict.fromkeys(fields) | said, cut)
            yield row

    def _process_members(self, cut: Cut) -> None:
        """The first one's row becomes the window."""
        row, *others = rows = [member.row for member in cut.members]
        lengths = [
            one.cue.end - one.cue.start if one.samples is None else len(one.samples) for one in cut.members
        ]
        fields = joined_fields([one.value for one in rows], lengths)
        if others:
            speaker = row.listed.speaker if len({one.listed.speaker for one in rows}) == 1 else ""
            listed = {"audio": [one.listed.fields.get("audio") for one in rows], "text": fields["text"]}
            row.made_of = Record(row.listed.key, listed, row.listed.source, speaker)
        self._process(row, fields, cut)
        for other in others:
            other.value = Joined(row)

    def _process(self, row: Row, fields: dict[str, Any], cut: Cut) -> None:
        fields |= {
            "audio": decoded_audio(cut.samples, self.rules.rate, cut.source, "flac"),
            "recording": cut.source and getattr(cut.source, "recording", cut.source).name,
            "start": getattr(cut.source, "start", 0.0) if cut.source else None,
            "clips": [member.row.key for member in cut.members],
        }
        speaker = (row.made_of or row.listed).speaker
        try:
            result = self.processor.process(
                Record(row.key, fields, row.listed.source, speaker, None, cut.window)
            )
            row.value = self._finished(result, row)
        except Exception as error:
            row.value = as_dropped(error, row)
