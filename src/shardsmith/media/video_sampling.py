"""Picks the frames of a video or a clip, and stores them as images with their times."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import av
import numpy as np
from datasets import Image, List, Value
from PIL.Image import Image as Picture

from ..errors import Reject
from ..limits import current_limits
from ..record import Media
from .video_pictures import PictureMaker
from .video_spans import Span, read_clips

# So that rounding in a clip's length adds no frame at its very end.
_SLACK_SECONDS = 0.002


@dataclass(frozen=True)
class Sampling:
    """How many frames to take: `nframes`, or else `fps` a second within the bounds."""

    fps: float = 2.0
    nframes: int | None = None
    min_frames: int = 4
    max_frames: int = 768
    multiple: ClassVar[int] = 1
    """Counts are rounded to this, for a model that joins frames."""

    def asked(self, seconds: float) -> int:
        """How many frames to take from a video that has enough."""
        if self.nframes:
            return self._rounded(self.nframes, round)
        at_least = max(seconds * self.fps, self._rounded(self.min_frames, math.ceil))
        return self._rounded(min(at_least, self.max_frames), math.floor)

    def indices(self, total: int, rate: float, first: int = 0) -> list[int]:
        """Which of `total` frames to take, in order, evenly spaced from the first to the last."""
        count = self.asked(total / rate)
        return self.all_of(total, first) if total < count else _evenly_spaced(first, first + total - 1, count)

    def all_of(self, total: int, first: int = 0) -> list[int]:
        """Every frame, and the last again up to `nframes`, or else up to an even count."""
        count = max(self._rounded(total, math.ceil), self.asked(0)) if self.nframes else total + total % 2
        return [first + min(index, total - 1) for index in range(count)]

    def _rounded(self, count: float, rounding: Callable[[float], int]) -> int:
        return rounding(count / self.multiple) * self.multiple


def frames_feature() -> dict[str, Any]:
    """The type of a column that holds `stored_frames`."""
    return {"frames": List(Image()), "timestamps": List(Value("float64")), "fps": Value("float64")}


def stored_frames(
    encoded: Mapping[int, Any], indices: list[int], seconds: np.ndarray, fps: float
) -> dict[str, Any]:
    """The frames at `indices` with their times, given the image and the time of each by its index."""
    frames = [encoded[index] for index in indices]
    return {"frames": frames, "timestamps": seconds[indices].tolist(), "fps": fps}


def sample_clips(
    clips: Sequence[Media],
    sampling: Sampling,
    encode: Callable[[Picture], bytes],
    short_side: int | None = None,
) -> list[dict[str, Any] | Reject]:
    """The `stored_frames` of each clip or whole video, timed from its start. Each video is decoded once."""
    return read_clips(clips, lambda span: _Sampler(span, sampling, encode, short_side))


class _Sampler:
    def __init__(
        self, span: Span, sampling: Sampling, encode: Callable[[Picture], bytes], short_side: int | None
    ) -> None:
        self._span, self._encode, self._short_side = span, encode, short_side
        self._indices, self._fps = _chosen(span, sampling)
        self.wanted: Sequence[int] = sorted(set(self._indices))
        self.reaches_end = span.reaches_end
        self._encoded: dict[int, dict[str, Any]] = {}
        self._bytes = 0

    def add(self, index: int, frame: av.VideoFrame) -> None:
        if not self._encoded:
            self._maker = PictureMaker(frame)
        content = self._encode(self._maker.picture(frame, self._maker.size_within(self._short_side)))
        self._encoded[index] = {"bytes": content, "path": None}
        self._bytes += len(content)
        current_limits().check("max_record_bytes", self._bytes, f"the sample of {self._span.clip.name}")

    def result(self) -> dict[str, Any]:
        # A frame that is on screen already when the clip starts is shown from 0.
        seconds = (self._span.timeline.seconds - self._span.listed_start).clip(min=0).round(9)
        return stored_frames(self._encoded, self._indices, seconds, self._fps)


def _chosen(span: Span, sampling: Sampling) -> tuple[list[int], float]:
    """The indices of the frames to store, and their rate."""
    first, total, length = span.frames.start, len(span.frames), max(span.end - span.start, _SLACK_SECONDS)
    count = math.ceil((length - _SLACK_SECONDS) * sampling.fps) or 1
    if sampling.nframes or not sampling.min_frames <= count <= sampling.max_frames:
        indices = sampling.indices(total, total / length, first)
    elif total < count:
        indices = sampling.all_of(total, first)
    else:
        # By time and not by number, which differs where the rate varies.
        seconds = span.timeline.seconds[first : first + total]
        halfway = (seconds[:-1] + seconds[1:]) / 2
        nearest = halfway.searchsorted(span.start + np.arange(count) / sampling.fps)
        return (first + nearest).tolist(), sampling.fps
    return indices, len(set(indices)) / length


def _evenly_spaced(first: int, last: int, count: int) -> list[int]:
    """`torch.linspace(first, last, count).round()`, whose float32 steps from both ends decide near ties."""
    if count == 1:
        return [first]
    step = float(np.float32(last - first) / np.float32(count - 1))
    steps = np.arange(count)
    points = np.where(steps < count // 2, first + step * steps, last - step * steps[::-1])
    return [int(point) for point in points.astype(np.float32).round()]
