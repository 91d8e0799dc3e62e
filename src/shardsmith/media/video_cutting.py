"""Encodes a clip as an MP4 file that starts at its first frame: VP9, with its sound as AAC."""

from collections.abc import Sequence
from contextlib import ExitStack
from fractions import Fraction
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any, cast

import av

from ..errors import Reject
from ..limits import current_limits
from ..record import Media
from .ffmpeg import open_container
from .segments import Segment
from .video import open_recording, rejecting_bad_video
from .video_pictures import PictureMaker
from .video_sound import SoundTrack
from .video_spans import Span, read_clips
from .video_takers import Taker

# PyAV's wheels also have x264 and x265, but those are under the GPL.
_ENCODER = "libvpx-vp9"
# Without a lag, each frame gives its packet at once. "realtime" is quick, and reads no clock.
_OPTIONS = {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "7", "lag-in-frames": "0", "g": "60"}
# Whole for every usual frame rate, and for milliseconds.
_TICKS = 120_000


def cut_clips(clips: Sequence[Media], short_side: int | None = None) -> list[dict[str, Any] | Reject]:
    """Each clip or whole video as an upright MP4, for a `Video` column. Each video is decoded once.

    A whole MP4 file that needs no change keeps its bytes.
    """
    whole = [at for at, clip in enumerate(clips) if not isinstance(clip, Segment)]
    checks = read_clips([clips[at] for at in whole], lambda span: _Keeper(span, short_side))
    kept = {at: found for at, found in zip(whole, checks, strict=True) if found}
    others = [clip for at, clip in enumerate(clips) if at not in kept]
    with ExitStack() as stack:
        cut = iter(read_clips(others, lambda span: _Cutter(span, short_side, stack)))
    return [kept.get(at) or next(cut) for at in range(len(clips))]


class _Keeper(Taker[dict[str, Any]]):
    """Checks both ends of a whole video, and gives it as it is, or else nothing."""

    def __init__(self, span: Span, short_side: int | None) -> None:
        self._video, self._short_side = span.video, short_side
        self.wanted, self.reaches_end = [0], True

    def add(self, index: int, frame: av.VideoFrame) -> None:
        maker = PictureMaker(frame)
        self._is_as_asked = maker.is_upright and maker.size_within(self._short_side) == maker.size

    def result(self) -> dict[str, Any]:
        with open_recording(self._video) as file:
            head = file.read(12)
        is_mp4 = head[4:8] == b"ftyp" and not head[8:].startswith((b"qt", b"3g", b"avi", b"hei", b"mif"))
        return _stored(self._video, self._video.read()) if is_mp4 and self._is_as_asked else {}


class _Cutter(Taker[dict[str, Any]]):
    def __init__(self, span: Span, short_side: int | None, stack: ExitStack) -> None:
        """`stack` closes what is left open if the clip is given up."""
        self._span, self._short_side, self._closing = span, short_side, stack.enter_context(ExitStack())
        self.wanted, self.reaches_end = span.frames, span.reaches_end
        self._file, self._next_tick = BytesIO(), 0
        self._sound: SoundTrack | None = None

    def add(self, index: int, frame: av.VideoFrame) -> None:
        # Damaged sound costs only this clip.
        with rejecting_bad_video(self._span.clip.name):
            self._write(index, frame)
        current_limits().check("max_record_bytes", self._file.tell(), self._span.clip.name)

    def _write(self, index: int, frame: av.VideoFrame) -> None:
        span = self._span
        if index == span.frames.start:
            self._open(frame)
        picture = self._maker.for_encoder(frame, (self._stream.width, self._stream.height))
        until = span.timeline.seconds[index + 1] if index + 1 < span.frames.stop else span.end
        picture.pts, picture.time_base = self._next_tick, Fraction(1, _TICKS)
        self._next_tick = max(picture.pts + 1, round((until - span.start) * _TICKS))
        if index == span.frames.start:
            encoder = self._stream.codec_context
            encoder.colorspace, encoder.color_range = picture.colorspace, picture.color_range
        for packet in self._stream.encode(picture):
            packet.duration = self._next_tick - picture.pts
            self._output.mux(packet)
        if self._sound:
            self._sound.write_until(self._next_tick / _TICKS)

    def result(self) -> dict[str, Any]:
        with self._closing:
            self._output.mux(self._stream.encode())
            if self._sound:
                self._sound.finish()
        return _stored(self._span.clip, self._file.getvalue())

    def _open(self, first: av.VideoFrame) -> None:
        span, self._maker = self._span, PictureMaker(first)
        # Otherwise the file would name FFmpeg's version.
        self._output = av.open(self._file, "w", "mp4", container_options={"fflags": "+bitexact"})
        self._closing.enter_context(self._output)
        rate = Fraction(span.timeline.rate).limit_denominator(1001) or 1
        self._stream = cast(av.VideoStream, self._output.add_stream(_ENCODER, rate, dict(_OPTIONS)))
        encoder = self._stream.codec_context
        encoder.width, encoder.height = self._maker.size_within(self._short_side)
        encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, _TICKS), 1
        encoder.color_primaries, encoder.color_trc = first.color_primaries, first.color_trc
        if (offset := span.timeline.offset) is None:
            return
        file = self._closing.enter_context(open_recording(span.video))
        source = self._closing.enter_context(open_container(file))
        if shape := cast(av.VideoStream, source.streams.best("video")).sample_aspect_ratio:
            encoder.sample_aspect_ratio = 1 / shape if self._maker.is_on_its_side else shape
        if source.streams.audio:
            self._sound = SoundTrack(source, self._output, offset + span.start)


def _stored(clip: Media, content: bytes) -> dict[str, Any]:
    name = clip.stored(content)["path"]
    return {"bytes": content, "path": name and PurePosixPath(name).stem + ".mp4"}
