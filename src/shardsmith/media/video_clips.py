"""A stretch of a video before it is decoded, which reads as an MP4 file."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from ..errors import Reject
from ..limits import current_limits
from ..record import Media
from .segments import Segment, listed_seconds, name_with_times, parsed_times
from .video_cutting import cut_clips

# Typical of videos from the web. It only sizes shards.
_BYTES_PER_SECOND = 150_000


@dataclass(frozen=True, slots=True, kw_only=True)
class VideoClip(Segment):
    channel: None = None
    suffix: ClassVar[str] = ".mp4"

    def read(self) -> bytes:
        if isinstance(cut := cut_clips([self])[0], Reject):
            raise cut
        return bytes(cut["bytes"])


def video_clip(video: Media, start: Any, *, end: Any = None, duration: Any = None) -> Media:
    """As `segment`, for a video. Nothing is decoded until `read`, which gives an MP4 file."""
    first, last = parsed_times(start, end, duration)
    if not video.found or (first, last) == (0, None):
        return video
    size = video.size
    if last is not None:
        guess = math.ceil(min(last - first, current_limits().max_video_seconds) * _BYTES_PER_SECOND)
        # The size of an address is not known.
        size = min(guess, size or guess)
    name = name_with_times(video, first, last)
    return VideoClip(video.path, name, size, video.stamp, recording=video, start=first, end=last)


def likely_video_seconds(clip: Media) -> float:
    """A guess from the listed times or the file's size, for `estimate_bytes`. The file is not opened."""
    return listed_seconds(clip) or clip.size / _BYTES_PER_SECOND
