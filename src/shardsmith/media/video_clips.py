"""A stretch of a video before it is decoded."""

from dataclasses import dataclass
from typing import Any

from ..record import Media
from .segments import _seconds


@dataclass(frozen=True, slots=True, kw_only=True)
class VideoClip(Media):
    """Its name holds the times, and so they are part of the row's fingerprint."""

    recording: Media
    start: float
    end: float | None


def video_clip(video: Media, start: Any, *, end: Any = None, duration: Any = None) -> Media:
    """As `segment`, for a video."""
    first, last = _seconds(start) or 0.0, _seconds(end)
    name = f"{video.name} from {first} s to {last} s"
    return VideoClip(video.path, name, video.size, video.stamp, recording=video, start=first, end=last)
