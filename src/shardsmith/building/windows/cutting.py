"""Gives a window its sound and its times: cut from a recording around the cues that fail, or joined clips."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np

from ...errors import Reject
from ...media.decoded import samples_of
from ...media.segments import Segment, segment, stated_seconds
from ...media.silence import is_silent
from ...processor import WindowRules
from ...record import Media, Window
from ..keys import piece_key
from ..spool import value_hash
from ..steps import Row, as_dropped
from .layout import Cue, Frame, in_turn, lay_out, quiet_pieces
from .places import Place

# Resampling smears a neighbour's sound this far into a cue.
_SMEAR_SECONDS = 0.05


class Member(NamedTuple):
    """A row that is to be part of a window."""

    row: Row
    text: str
    tokens: int
    place: Place
    listed_audio: Media | None
    """None if an earlier step has changed the sound, so that the recording no longer has it."""
    samples: np.ndarray | None = None
    """Of a clip. A cue is decoded with its window."""

    @property
    def is_cue(self) -> bool:
        return self.samples is None

    @property
    def segment(self) -> Segment:
        assert isinstance(self.listed_audio, Segment)
        return self.listed_audio

    @property
    def cue(self) -> Cue:
        assert self.place.cue
        return self.place.cue._replace(tokens=self.tokens, follows=True)


class Cut(NamedTuple):
    key: str
    members: Sequence[Member]
    samples: np.ndarray
    source: Media | None
    """The one file or stretch that holds just this sound."""
    window: Window


@dataclass(frozen=True)
class Cutter:
    rules: WindowRules

    def sound(self, clip: Media, *, has_transcript: bool = True) -> np.ndarray:
        rate, seconds = self.rules.rate, self.rules.seconds
        # Resampling can round a clip of the full length up by a sample.
        return samples_of(clip, rate, seconds, has_transcript=has_transcript)[0][: rate * seconds]

    def of_clips(self, members: Sequence[Member]) -> Cut:
        sounds = [self.sound(one.segment) if one.samples is None else one.samples for one in members]
        times = pairwise(count / self.rules.rate for count in accumulate(map(len, sounds), initial=0))
        cues = [(*span, member.text) for span, member in zip(times, members, strict=True)]
        key, source = members[0].row.key, members[0].listed_audio if len(members) == 1 else None
        window = Window(cues, self._is_chosen(key, "timestamps"))
        return Cut(key, members, np.concatenate(sounds), source, window)

    def of_cues(self, members: Sequence[Member], previous_text: str) -> Iterator[Cut]:
        """One window, unless tokens have grown since the plan. A bad cue's row is given its reject."""
        cues = [*(member.cue for member in members), *filter(None, [members[-1].place.following])]
        for frame in lay_out(cues, self.rules):
            if own := members[frame.cues]:
                yield from self._of_frame(own, frame, previous_text)
                previous_text = _text_of(own)

    def without_speech(self, first: Member) -> Iterator[Cut]:
        """The stretches beside the window that starts with this cue."""
        spans = (
            span
            for start, end in first.place.quiet
            for span in quiet_pieces(
                start, stated_seconds(first.segment.recording) if end == math.inf else end, self.rules
            )
        )
        for number, span in enumerate(spans):
            is_chosen = self._is_chosen(key := piece_key(first.row.key, number), "no_speech")
            if is_chosen and (found := self._stretch(first.segment, *span)):
                yield Cut(key, [], *found, Window([]))

    def _of_frame(self, members: Sequence[Member], frame: Frame, previous_text: str) -> Iterator[Cut]:
        key, audio, start = members[0].row.key, members[0].segment, frame.start
        is_timed = self._is_chosen(key, "timestamps")
        after = frame.next_start - start if is_timed and frame.next_start is not None else math.inf
        found = self._stretch(audio, start, frame.end if after == math.inf else start + self.rules.seconds)
        if not found:
            # The recording may end before the cue that follows.
            found, after = self._stretch(audio, start, max(one.cue.end for one in members)), math.inf
        cues = [(one.cue.start - start, one.cue.end - start, one.text) for one in members]
        is_good = [
            (found is not None and self._is_heard(found[0], *cue[:2])) or self._stands_alone(member)
            for member, cue in zip(members, cues, strict=True)
        ]
        if not all(is_good):
            for goes_on, group in groupby(zip(members, is_good, strict=True), lambda pair: pair[1]):
                if goes_on:
                    yield from self.of_cues(run := [member for member, _ in group], previous_text)
                    previous_text = _text_of(run)
        elif not found:
            # The damage lies between the cues.
            yield from (self.of_clips([member]) for member in members)
        else:
            seconds = len(found[0]) / self.rules.rate
            cues = [(first, min(last, after, seconds), text) for first, last, text in in_turn(cues)]
            prompt = previous_text if self._is_chosen(key, "previous_text") else ""
            yield Cut(
                key, members, *found, Window(cues, is_timed, after if after < seconds else None, prompt)
            )

    def _stretch(self, cue: Segment, start: float, end: float) -> tuple[np.ndarray, Media] | None:
        """Of that cue's recording, if it can be decoded."""
        try:
            part = segment(cue.recording, start, end=round(end, 9), channel=cue.channel)
            return self.sound(part, has_transcript=False), part
        except Reject:
            return None

    def _is_heard(self, samples: np.ndarray, start: float, end: float) -> bool:
        first, last = (int(time * self.rules.rate) for time in (start + _SMEAR_SECONDS, end - _SMEAR_SECONDS))
        return not is_silent(samples[first : max(first, last)])

    def _stands_alone(self, member: Member) -> bool:
        try:
            self.sound(member.segment)
        except Reject as reject:
            member.row.value = as_dropped(reject, member.row)
            return False
        return True

    def _is_chosen(self, key: str, share: str) -> bool:
        return bool(value_hash([share, key]) < getattr(self.rules, share) * 2**64)


def _text_of(members: Sequence[Member]) -> str:
    return " ".join(member.text for member in members)
