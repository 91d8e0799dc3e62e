"""Lists a video's frames from its packets alone, and works out which packets a few frames need."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np

from .ffmpeg import packets_of

_NO_TIME = np.iinfo(np.int64).min
_PACKET = np.dtype(
    [("pts", "i8"), ("dts", "i8"), ("duration", "i8"), ("is_key", "?"), ("is_shown", "?"), ("is_part", "?")]
)
# What FFmpeg assumes of a stream that states no rate.
_USUAL_RATE = 25

Packets = Iterator["av.Packet[av.VideoStream]"]


@dataclass(frozen=True)
class Timeline:
    """The frames of a video, in the order that they are shown. `len` gives their number."""

    seconds: np.ndarray
    """When each frame is shown, from 0."""
    rate: float
    """Frames a second, on average."""
    offset: float | None = None
    """When the first frame is shown by the file's own clock, which its sound goes by. None for an image."""

    def __len__(self) -> int:
        return len(self.seconds)


class PacketTable:
    """The packets of a video stream, in the order that they are stored and decoded."""

    def __init__(self, container: av.container.InputContainer, stream: av.VideoStream) -> None:
        self._tick = stream.time_base or Fraction(1)
        self._stated_rate = float(stream.guessed_rate or stream.average_rate or _USUAL_RATE)
        self._packets = np.fromiter(map(_describe, packets_of(container, stream)), _PACKET)
        self.pts = self._packets["pts"]
        self._stated_start = stream.start_time or 0
        self.ends_in_part = bool(self._packets["is_part"][-1:].any())
        self._keys = np.flatnonzero(self._packets["is_key"])
        # A recording may start between key frames, and nothing before the first one decodes.
        self.first_key = int(self._keys[0]) if len(self._keys) else 0
        # An edit list hides frames that others may still depend on.
        shown = np.flatnonzero(self._packets["is_shown"])
        shown = shown[shown >= self.first_key]
        self._by_time = shown[np.argsort(self.pts[shown], kind="stable")]
        self.frame_pts = self.pts[self._by_time]
        """The time stamp of each frame, in the order that they are shown."""

        # AVI and bare streams store no display times, and what FFmpeg makes up follows the decoding order.
        is_made_up = stream.codec_context.has_b_frames and (
            container.format.name == "avi" or bool((np.diff(self.pts) > 0).all())
        )
        self.has_true_pts = bool(len(self._keys)) and not is_made_up and _are_distinct(self.pts)
        """Whether each packet's time stamp tells which frame it holds."""

    def timeline(self, decoded: Sequence[int | None] | None = None) -> Timeline:
        """The frames, by the time stamps of those that were `decoded`, or else one for each shown packet."""
        dts = self._packets["dts"][self._by_time]
        is_by_dts = decoded is None and not self.has_true_pts and _are_distinct(dts)
        ticks = dts if is_by_dts else self.frame_pts
        if decoded is not None:
            ticks = np.array([_NO_TIME if pts is None else pts for pts in decoded], np.int64)
        if not len(ticks) or not _are_distinct(ticks):
            offset = float(self._stated_start * self._tick)
            return Timeline(np.arange(len(ticks)) / self._stated_rate, self._stated_rate, offset)
        ticks = np.sort(ticks)
        last_duration = int(self._packets["duration"][self._by_time[-1]])
        if last_duration <= 0:
            last_duration = int(ticks[-1] - ticks[-2]) if len(ticks) > 1 else 0
        # In this order, so that the rate has torchcodec's rounding: a frame count can hang on its last bit.
        start, end = self._in_seconds([int(ticks[0]), int(ticks[-1]) + last_duration]).tolist()
        rate = len(ticks) / (end - start) if end != start else self._stated_rate
        # A frame is shown a little later than it is decoded.
        delay = self._stated_start - int(self._packets["dts"][0]) if is_by_dts else 0
        return Timeline(self._in_seconds(ticks - ticks[0]), rate, start + float(delay * self._tick))

    def runs(self, indices: Iterable[int], to_end: bool = True) -> list[range]:
        """The runs of packets to decode for these frames. Each starts at a key frame."""
        runs: list[range] = []
        positions = self._by_time[list(indices)]
        if to_end:
            # Where a container states no length, only the last packet can show a cut.
            positions = np.append(positions, len(self.pts) - 1)
        keys = self._keys.searchsorted(positions, "right") - 1
        # In an open group of pictures, a frame shown before its key frame also depends on the last group.
        keys -= (keys > 0) & (self.pts[positions] < self.pts[self._keys[keys]])
        for start, last in sorted(zip(self._keys[keys].tolist(), positions.tolist(), strict=True)):
            if runs and start <= runs[-1].stop:
                runs[-1] = range(runs[-1].start, max(runs[-1].stop, last + 1))
            else:
                runs.append(range(start, last + 1))
        return runs

    def _in_seconds(self, ticks: np.ndarray | list[int]) -> np.ndarray:
        return np.asarray(ticks, np.float64) * self._tick.numerator / self._tick.denominator


def _describe(packet: "av.Packet[av.VideoStream]") -> tuple[int, int, int, bool, bool, bool]:
    pts = _NO_TIME if packet.pts is None else packet.pts
    dts = _NO_TIME if packet.dts is None else packet.dts
    return pts, dts, packet.duration or 0, packet.is_keyframe, not packet.is_discard, packet.is_corrupt


def _are_distinct(ticks: np.ndarray) -> bool:
    return _NO_TIME not in ticks and len(np.unique(ticks)) == len(ticks)
