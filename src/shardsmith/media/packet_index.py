"""Finds any sample of a compressed recording, from one pass over its packets that decodes next to none.

Time stamps cannot do that: Matroska rounds them to a millisecond, and a browser takes them from a clock.
So samples are counted, and time stamps only correct the count where sound is missing or the clocks part.
"""

import math
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import av
import numpy as np
from av.container import InputContainer
from numpy.lib.stride_tricks import sliding_window_view

from .audio_tracks import delay_of, new_decoder, picture_of, sound_of
from .ffmpeg import MATROSKA, MP4, packets_of

_CONTAINERS = (MATROSKA, MP4, "ogg")
_CODECS = ("opus", "vorbis", "aac", "ac3", "eac3", "mp3float", "mp2", "mp2float")
_SECONDS_BETWEEN_MARKS = 0.25
# A jump in the time stamps is no jitter if it holds for this many marks on both sides.
_STEADY_MARKS = 4
_MAX_DRIFT_SECONDS = 0.1
MAX_GAP_SECONDS = 0.15
"""Files that were joined or edited have shorter gaps, which are not worth a segment."""
# Narrow-band Opus is resampled, which holds a few samples back until the next packet.
_MAX_HELD_SAMPLES = 48
_END = np.iinfo(np.int64).max

_Packets = Iterator["av.Packet[av.AudioStream]"]


class Miscounted(Exception):
    """The packets decode to other lengths than the index has."""


@dataclass(frozen=True)
class PacketIndex:
    """Marks, each at a packet. The first is at the start of the file, and the last at its end."""

    rate: int
    offsets: np.ndarray
    """Where its packet lies in the file."""
    ticks: np.ndarray
    """Its time stamp."""
    counts: np.ndarray
    """How many samples the packets before it decode to."""
    times: np.ndarray
    """The sample at which a player plays it."""
    is_ogg: bool
    is_vorbis: bool

    def mark_at(self, time: float) -> int:
        """The last mark at or before a sample, or else the first. It is never the one at the end."""
        return max(0, int(self.times[:-1].searchsorted(time, "right")) - 1)

    def lead_in(self, time: int) -> int:
        """A mark from which the decoder has settled by that sample: a second of sound before it."""
        mark = self.mark_at(time)
        count = min(self.counts[mark] + time - self.times[mark], self.counts[mark + 1])
        return max(0, min(mark, int(self.counts.searchsorted(count - self.rate, "right"))) - 1)

    def has_gap(self, first: int, last: float) -> bool:
        # FFmpeg times an Ogg page by the one before it, so a lost page shows a mark later.
        marks = slice(self.mark_at(first), self.mark_at(last - 1) + 2 + self.is_ogg)
        shifts = self.times[marks] - self.counts[marks]
        return bool(np.ptp(shifts) > (0 if self.is_ogg else MAX_GAP_SECONDS * self.rate))

    def seek(self, container: InputContainer, mark: int) -> _Packets | None:
        """The packets from shortly before a mark, or None if FFmpeg finds no such place."""
        stream = sound_of(container)
        # A video is indexed by its key frames, and its sound may be stored well before or after them.
        target = (container.format.name == MATROSKA and picture_of(container)) or stream
        for back in (2, 16, 256):
            try:
                container.seek(int(self.ticks[max(0, mark - back)]), stream=target)
                first = next(packets := packets_of(container, stream), None)
            except av.FFmpegError:
                continue
            if first and (first.pos or 0) < self.offsets[mark]:
                return packets
        return None

    def decode(self, packets: _Packets, lead_in: int, time: int) -> tuple[int, Iterator[av.AudioFrame]]:
        """The frames from about the mark `lead_in` on, and where they begin if sample `time` is in place."""
        # The first packet that a Vorbis decoder gets only starts it.
        start, mark = lead_in + (self.is_vorbis and lead_in > 0), self.mark_at(time)
        begins = int(self.times[mark] - self.counts[mark] + self.counts[start])
        return begins, self._frames(packets, lead_in, start)

    def _frames(self, packets: _Packets, lead_in: int, mark: int) -> Iterator[av.AudioFrame]:
        if (first := next(packets, None)) is None:
            raise Miscounted
        decoder = new_decoder(first.stream) if lead_in else first.stream.codec_context
        begin, due, count = int(self.offsets[lead_in]), int(self.offsets[mark]), None
        for packet in chain([first], packets):
            if (offset := packet.pos or 0) < begin:
                continue
            if offset >= due:
                count = int(self.counts[mark]) if count is None else count
                if (
                    offset > max(due, first.pos or 0)
                    or not 0 <= self.counts[mark] - count <= _MAX_HELD_SAMPLES
                ):
                    raise Miscounted
                due = int(self.offsets[mark := mark + 1])
            for frame in decoder.decode(packet):
                if frame.sample_rate != self.rate:
                    raise Miscounted
                if count is not None:
                    count += frame.samples
                    yield frame
        yield from decoder.decode(None)


def can_index(container: InputContainer) -> bool:
    return container.format.name in _CONTAINERS and sound_of(container).codec_context.name in _CODECS


def index_packets(container: InputContainer) -> PacketIndex | None:
    """Of a container that nothing was read from. None if its packets or times go back, as in a chain."""
    stream, is_ogg = sound_of(container), container.format.name == "ogg"
    packets, sizes = packets_of(container, stream), _Sizes(stream)
    # Only the decoder knows how much it drops of the start.
    for packet in packets:
        sizes.of(packet)
        if frames := stream.codec_context.decode(packet):
            break
    else:
        return None
    rate, origin, count = frames[0].sample_rate, frames[0].pts, sum(frame.samples for frame in frames)
    if stream.codec_context.name == "opus":
        decoder = new_decoder(stream)
        decoder.decode(av.Packet(bytes(packet)))
        count += sum(held.samples for held in decoder.decode(None))
    if origin is None or not stream.time_base:
        return None

    marks, step = array("q", (-1, origin, 0)), _SECONDS_BETWEEN_MARKS * rate
    offset, due, size = packet.pos or 0, step, count
    for packet in packets:
        # Of the packets in one Ogg page or Matroska block, only the first has a time stamp of its own.
        if (at := packet.pos or offset) != offset:
            if at < offset:
                return None
            offset = at
            if count >= due and packet.pts is not None:
                marks.extend((offset, packet.pts, count))
                due = count + step
        count += (size := sizes.of(packet))

    scale = float(stream.time_base * rate)
    offsets, ticks, counts = np.array([*marks, _END, 0, count]).reshape(-1, 3).T.copy()
    drifts = (ticks - origin) * scale - counts
    drifts[-1] = drifts[-2] if packet.pts is None else (packet.pts - origin) * scale - (count - size)
    if is_ogg and stream.duration:
        drifts[-1] = ((stream.start_time or 0) + stream.duration - origin) * scale - count
    # The end has no marks after it to tell a jump from jitter.
    if drifts[-1] < drifts[-2] + _MAX_DRIFT_SECONDS * rate:
        drifts[-1] = drifts[-2]
    # A damaged packet may have any time stamp, and then it is no mark.
    is_mark = np.ones(len(drifts), bool)
    around = np.sort([drifts[:-2], drifts[2:]], axis=0)
    is_mark[1:-1] = np.abs(drifts[1:-1] - drifts[1:-1].clip(*around)) <= MAX_GAP_SECONDS * rate
    offsets, ticks, counts, drifts = (column[is_mark] for column in (offsets, ticks, counts, drifts))
    if np.diff(drifts[:-1]).min(initial=0) < -MAX_GAP_SECONDS * rate:
        return None
    is_vorbis, grid = stream.codec_context.name == "vorbis", math.gcd(*sizes.seen) or 1
    # FFmpeg misdates a Vorbis packet by up to half a long one where their lengths change.
    jitter = max(sizes.seen, default=0) / 2 if is_vorbis else max(grid / 2, 2 * scale)
    times = counts + _shifts(drifts, rate, grid, scale, jitter) + delay_of(container, frames[0])
    return PacketIndex(rate, offsets, ticks, counts, times, is_ogg, is_vorbis)


def _shifts(drifts: np.ndarray, rate: int, grid: int, tick: float, jitter: float) -> np.ndarray:
    """What to add to each mark's count, given how far its time stamp is ahead of that."""
    windows = sliding_window_view(np.pad(drifts, _STEADY_MARKS, "edge"), _STEADY_MARKS)
    before, after = windows[: len(drifts)], windows[_STEADY_MARKS:-1]
    jumps = np.maximum(after.min(1) - before.max(1), before.min(1) - after.max(1))
    is_jump = jumps > jitter
    shifts, shift = np.zeros(len(drifts), np.int64), 0
    for mark, (drift, has_jumped) in enumerate(zip(drifts.tolist(), is_jump.tolist(), strict=True)):
        if has_jumped or abs(drift - shift) > _MAX_DRIFT_SECONDS * rate:
            # What was lost is most likely whole packets, which a rounded time stamp misses by a little.
            whole = round(drift / grid) * grid
            shift = whole if abs(whole - drift) <= tick + 1 else round(drift)
        shifts[mark] = shift
    return shifts


class _Sizes:
    """How many samples each packet decodes to. That follows from its first bytes, so few are decoded."""

    def __init__(self, stream: av.AudioStream) -> None:
        self._decoder, self._codec = new_decoder(stream), stream.codec_context.name
        self._by_header: dict[int, int] = {}
        self._last = 0

    @property
    def seen(self) -> set[int]:
        return set(self._by_header.values())

    def of(self, packet: "av.Packet[av.AudioStream]") -> int:
        header = 0
        if self._codec in ("opus", "vorbis"):
            header = (content := bytes(packet))[0]
            if self._codec == "opus" and header & 3 == 3 and len(content) > 1:
                header |= (content[1] & 63) << 8
        size = own = self._by_header.get(header) or self._measure(header, bytes(packet))
        # Vorbis overlaps blocks of two lengths.
        if self._codec == "vorbis":
            size = (self._last + own) // 2
        self._last = own
        if packet.has_sidedata("skip_samples"):
            size -= min(size, int.from_bytes(bytes(packet.get_sidedata("skip_samples"))[4:8], "little"))
        return 0 if packet.is_discard else size

    def _measure(self, header: int, content: bytes) -> int:
        try:
            # The first time, the decoder still depends on the packet before.
            frames = [self._decoder.decode(av.Packet(content)) for _ in range(2)][1]
        except av.FFmpegError:
            frames = []
        if size := sum(frame.samples for frame in frames):
            self._by_header[header] = size
        return size or self._last
