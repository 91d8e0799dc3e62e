"""Which cues and clips share a window, and where its sound begins and ends. It is arithmetic alone."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ...processor import WindowRules

# Subtitles and aligners let a cue run a little into the next, though one person speaks.
SLIGHT_OVERLAP = 0.5
# Cues are seldom timed more exactly.
_SPEECH_MARGIN = 0.5
_SHORTEST_QUIET = 1
_ROUNDING = 1e-7
_OPEN_WINDOWS = 8


class Cue(NamedTuple):
    """Its times are seconds of the recording."""

    start: float
    end: float
    tokens: float
    follows: bool
    """Whether it may share a window with the cue before it."""
    quiet_from: float
    """From here to its start nobody speaks, and a window may take that sound."""


class Frame(NamedTuple):
    """A window's place in a recording."""

    cues: slice
    start: float
    end: float
    next_start: float | None
    """Of the cue that crosses the window's full length."""


def lay_out(cues: Sequence[Cue], rules: WindowRules) -> Iterator[Frame]:
    """`cues` are in order of their starts. Each is in one frame, also one that is too long for any."""
    first, end = 0, 0.0
    while first < len(cues):
        start = min(max(cues[first].quiet_from, end), cues[first].start)
        if cues[first].end > start + rules.seconds:
            start = cues[first].start
        stop, latest = _stop(cues, first, start, rules), start + rules.seconds
        end, next_start = max(cue.end for cue in cues[first:stop]), None
        if stop < len(cues) and not _overlaps(cues[stop - 1].start, end, *(after := cues[stop])[:2]):
            if after.follows and after.start < latest < after.end:
                next_start = after.start
            if next_start is not None or after.quiet_from < after.start:
                end = max(end, min(latest, after.start))
        yield Frame(slice(first, stop), start, end, next_start)
        first = stop


def _stop(cues: Sequence[Cue], first: int, start: float, rules: WindowRules) -> int:
    """After the last cue that fits. If it can, a window does not end among cues that overlap."""
    heard, tokens, clean = cues[first].end, cues[first].tokens, 0
    for at in range(first + 1, len(cues)):
        if not (cue := cues[at]).follows:
            return at
        if not _overlaps(cues[at - 1].start, heard, cue.start, cue.end):
            clean = at
        heard, tokens = max(heard, cue.end), tokens + cue.tokens
        if not fits(heard - start, tokens, rules):
            return clean or at
    return len(cues)


def fits(seconds: Any, tokens: Any, rules: WindowRules) -> Any:
    """Of numbers, or of arrays."""
    return (seconds <= rules.seconds + _ROUNDING) & (tokens <= rules.max_tokens)


def _overlaps(start: float, end: float, later_start: float, later_end: float) -> bool:
    is_slight = end - later_start <= SLIGHT_OVERLAP and start < later_start and end < later_end
    return later_start < end and not is_slight


def in_turn(cues: Iterable[tuple[float, float, str]]) -> list[tuple[float, float, str]]:
    """Times that never go back: cues that overlap become one, or if slightly, the earlier ends sooner."""
    turns: list[tuple[float, float, str]] = []
    for start, end, text in cues:
        if turns:
            earlier_start, earlier_end, earlier = turns.pop()
            if _overlaps(earlier_start, earlier_end, start, end):
                start, end, text = earlier_start, max(earlier_end, end), f"{earlier} {text}"
            else:
                turns.append((earlier_start, min(earlier_end, start), earlier))
        turns.append((start, end, text))
    return turns


def quiet_pieces(start: float, end: float, rules: WindowRules) -> Iterator[tuple[float, float]]:
    """Cuts up a stretch without speech, and keeps away from the speech around it."""
    start, end = start and start + _SPEECH_MARGIN, end - _SPEECH_MARGIN
    while end - start >= _SHORTEST_QUIET:
        yield round(start, 6), round(min(start + rules.seconds, end), 6)
        start += rules.seconds


def packed(clips: Iterable[tuple[float, int]], rules: WindowRules) -> Iterator[int]:
    """For the seconds and tokens of each clip, the number of the first clip in its window.

    It is the first window with room among the last few, so that an edit moves only the clips near it.
    """
    windows: dict[int, tuple[float, int]] = {}
    for number, (seconds, tokens) in enumerate(clips):
        with_room = (at for at, held in windows.items() if fits(held[0] + seconds, held[1] + tokens, rules))
        first = next(with_room, number)
        held = windows.get(first, (0, 0))
        windows[first] = held[0] + seconds, held[1] + tokens
        if len(windows) > _OPEN_WINDOWS:
            del windows[next(iter(windows))]
        yield first
