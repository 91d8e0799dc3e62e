"""Reads an image file of several frames as a video. FFmpeg fails on most kinds, or sees only one frame."""

import re
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import av
import numpy as np

from ..limits import current_limits
from ..record import Media
from .images import frame_durations, frames_of
from .video_timeline import Timeline

# WebP, PNG, TIFF, AVIF and HEIC. FFmpeg is good for a GIF, and for JPEGs one after another.
_IMAGE_START = re.compile(rb"RIFF....WEBP|\x89PNG|II[*+]\0|MM\0[*+]|....ftyp(avi|hei|mif1)", re.DOTALL)
# What browsers and FFmpeg give a frame that states no duration.
_USUAL_MILLISECONDS = 100


class Animation:
    def __init__(self, content: bytes, name: str, durations: list[float]) -> None:
        self._content, self._name = content, name
        times = np.cumsum([0, *(duration or _USUAL_MILLISECONDS for duration in durations)]) / 1000
        current_limits().check("max_video_seconds", times[-1], name)
        self.timeline = Timeline(times[:-1], float(len(durations) / times[-1]))

    def frames(self, indices: Sequence[int]) -> Iterator[av.VideoFrame]:
        for picture in frames_of(self._content, self._name, indices):
            yield av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24")


def animation_in(file: BinaryIO, media: Media) -> Animation | None:
    """None, if the file is one for FFmpeg. A still image is an animation of one frame."""
    if not _IMAGE_START.match(file.read(12)):
        return None
    content = media.read()
    return Animation(content, media.name, frame_durations(content, media.name))
