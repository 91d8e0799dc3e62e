"""A recording's cues as rows, in the order of their times."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from shardsmith import Filtered, Media, Record, Reject
from shardsmith.corpus import guess
from shardsmith.media import segment

from .transcripts import WHOLE, Cue

Row = Record | Reject | Filtered
Stretch = tuple[float, float | None]

_INSTANT = 0.001
_FEW = 5
_ROLES = ("man", "woman", "boy", "girl", "narrator", "host", "guest", "interviewer", "announcer", "reporter")


def rows_of(recording: Media, name: str, cues: Sequence[Cue], language: str | None) -> Iterator[Row]:
    """`name` starts each key."""
    starts, seen = Counter[int](), set[tuple[object, ...]]()
    for (start, end), cue in _as_spoken(sorted(zip(_stretches(cues), cues, strict=True), key=_place_in_time)):
        starts[millisecond := round(start * 1000)] += 1
        key = name if cue.times is WHOLE else f"{name}_{millisecond:08d}"
        key += f"_{starts[millisecond]}" if starts[millisecond] > 1 else ""
        try:
            audio = segment(recording, start, end=end, channel=cue.channel)
        except Reject as reject:
            yield reject.at(key, cue.source)
            continue
        if not isinstance(cue.text, str):
            dropped = cue.text.at(key, cue.source)
            yield dropped if cue.is_silent else dropped.during(audio)
        elif cue.times and not _has_length(cue):
            detail = f"the cue ends at {cue.times[1]} s, and starts at {cue.times[0]} s"
            yield Reject("bad_segment", detail, key=key, source=cue.source).during(audio)
        elif (said := (start, end, cue.channel, cue.text)) in seen:
            yield Filtered("duplicate_cue", "another has the same times and text", key=key, source=cue.source)
        else:
            seen.add(said)
            fields = {"audio": audio, "text": cue.text, "language": language}
            cells = {"recording_id": name, "start": start, "end": end}
            yield Record(key, fields, cue.source, _speaker(cue.speaker, name), cells)


def _has_length(cue: Cue) -> bool:
    return bool(cue.times and (cue.times[1] is None or cue.times[1] > cue.times[0]))


def _stretches(cues: Sequence[Cue]) -> list[Stretch]:
    """Each cue's times. One that has no usable ones lies between its neighbours in the file."""
    next_starts, following = list[float | None](), None
    for cue in reversed(cues):
        next_starts.append(following)
        following = cue.times[0] if cue.times and _has_length(cue) else following
    stretches, reached = list[Stretch](), 0.0
    for cue, following in zip(cues, reversed(next_starts), strict=True):
        if cue.times and _has_length(cue):
            stretches.append(cue.times)
            reached = cue.times[1] or cue.times[0]
        else:
            stretches.append(
                (reached, following if following is None else max(following, reached + _INSTANT))
            )
    return stretches


def _as_spoken(placed: list[tuple[Stretch, Cue]]) -> list[tuple[Stretch, Cue]]:
    """YouTube's automatic captions keep a line on screen while the next is spoken."""
    lingering = {
        at: next_start
        for at, (((start, end), one), ((next_start, next_end), other)) in enumerate(pairwise(placed))
        if start < next_start < (end or 0) <= (next_end or 0)
        and (one.speaker, one.channel) == (other.speaker, other.channel)
    }
    if len(lingering) < max(_FEW, len(placed) / 2):
        return placed
    guess("Where most cues of a file run into the next, each is taken to end as the next starts.")
    return [((start, lingering.get(at, end)), cue) for at, ((start, end), cue) in enumerate(placed)]


def _place_in_time(placed: tuple[Stretch, Cue]) -> float:
    return placed[0][0]


def _speaker(label: str, recording: str) -> str:
    """SPEAKER_01 and MAN are somebody else in each recording."""
    is_local = len(label) == 1 or any(map(str.isdigit, label[-1:])) or label.lower() in _ROLES
    return f"{recording}/{label}" if is_local or label.lower().startswith("speaker") else label
