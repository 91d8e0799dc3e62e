"""Which frames a clip holds, and the reading of several clips in one pass over each video."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from ..errors import Reject
from ..record import Media
from .segment_decoding import OVERSHOOT_SECONDS
from .segments import Segment
from .video import read_together
from .video_takers import Taker
from .video_timeline import Timeline

T = TypeVar("T")

# Lists round their times to milliseconds, and so does Matroska.
_SLACK_SECONDS = 0.0009
# A frame that stays for longer is a still, as in a slide show, and a clip may start or end within it.
_STILL_SECONDS = 0.5


@dataclass(frozen=True)
class Span:
    """A clip in its video. Times count from the video's first frame."""

    clip: Media
    video: Media
    timeline: Timeline
    frames: range
    listed_start: float
    start: float
    """When its first frame is shown, or else its listed start, if that frame is on screen by then."""
    end: float

    @property
    def reaches_end(self) -> bool:
        return self.frames.stop == len(self.timeline)


def read_clips(clips: Sequence[Media], taker_of: Callable[[Span], Taker[T]]) -> list[T | Reject]:
    """A result for each clip or whole video. Those of one video are decoded together, and twins only once."""

    def plan(clip: Media, video: Media, timeline: Timeline) -> Taker[T]:
        return taker_of(_span(clip, video, timeline))

    # Lists, since not every kind of Media is hashable.
    videos = [clip.recording if isinstance(clip, Segment) else clip for clip in clips]
    results: dict[int, T | Reject] = {}
    for first, video in enumerate(videos):
        if first not in results:
            twins = {at: clips.index(clips[at]) for at, other in enumerate(videos) if other == video}
            distinct = sorted(set(twins.values()))
            found = read_together(video, [partial(plan, clips[at], video) for at in distinct])
            results |= {at: copy(found[distinct.index(twin)]) for at, twin in twins.items()}
    return [results[at] for at in range(len(clips))]


def _span(clip: Media, video: Media, timeline: Timeline) -> Span:
    seconds, length = timeline.seconds, len(timeline) / timeline.rate
    start, listed_end = (clip.start, clip.end) if isinstance(clip, Segment) else (0.0, None)
    is_late = start > 0 and start >= length - _SLACK_SECONDS
    if is_late or (listed_end or 0) > length + OVERSHOOT_SECONDS:
        raise Reject("bad_segment", f"{clip.name} is not within the video, which lasts {length:.2f} s")
    end = math.inf if listed_end is None else listed_end
    first, stop = seconds.searchsorted([start - _SLACK_SECONDS, end - _SLACK_SECONDS]).tolist()
    if first == stop or seconds[first] > start + _STILL_SECONDS:
        first = max(0, first - 1)
    stop = max(stop, first + 1)
    shown_from = float(seconds[first]) if seconds[first] >= start - _SLACK_SECONDS else start
    shown_until = float(seconds[stop]) if stop < len(seconds) else length
    if shown_until > end + _STILL_SECONDS:
        shown_until = end
    return Span(clip, video, timeline, range(first, stop), start, shown_from, shown_until)
