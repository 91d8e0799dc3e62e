"""Decodes chosen frames of a video, and as little else as it can. A file is read by its content."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from copy import copy
from functools import partial
from io import BytesIO
from itertools import chain, islice
from typing import BinaryIO, TypeVar

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition

from ..errors import Reject
from ..limits import current_limits
from ..record import Media, content_read
from .animations import animation_in
from .containers import video_is_cut
from .ffmpeg import MATROSKA, MP4, DamageError, check_decoder, open_container, packets_of, rejecting_damage
from .recording_cache import RecordingCache
from .segments import open_whole
from .video_takers import Frames, Plan, feed
from .video_timeline import Packets, PacketTable, Timeline

T = TypeVar("T")

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
)
# Containers whose index leads straight to a key frame. In the others, packets are read and dropped.
_INDEXED = (MP4, MATROSKA)
_PACKETS_WORTH_A_SEEK = 100
_AMPLE_BYTES = 256 << 20
# Clips of one video come together. A key may hold the video's bytes, so only the last is kept.
_tables = RecordingCache[PacketTable](1, 0, lambda _: 0)


def read_video(media: Media, take: Callable[[Timeline, Frames], T]) -> T:
    """Calls `take(timeline, frames)` and returns its result. A cut or damaged video raises `Reject`.

    `take` picks indices from the timeline, and must iterate `frames(indices)` to its end. Frames are counted
    from packets, without decoding. Should decoding prove that count wrong, `take` is called again with the
    true one, so it must have no side effects.
    """
    with (
        open(media.local_path, "rb") if media.local_path else BytesIO(media.read()) as file,
        rejecting_bad_video(media.name),
    ):
        if animation := animation_in(file, media):
            return take(animation.timeline, animation.frames)
        video = _Video(file, media.name)
        if video.packets.has_true_pts:
            with suppress(_Unexpected, av.InvalidDataError):
                return take(video.timeline, video.decode_needed)
        return video.take_from_all(take)


def read_together(media: Media, plans: Sequence[Plan[T]]) -> list[T | Reject]:
    """The result of each plan's taker, from one pass over the video. Each is what it would be alone."""
    results: dict[int, T | Reject] = {}
    try:
        with open_recording(media) as file, rejecting_bad_video(media.name):
            if animation := animation_in(file, media):
                return feed(plans, animation.timeline, animation.frames)
            video = _Video(file, media.name, media if isinstance(media, Hashable) else None)
            if video.packets.has_true_pts:
                if (together := video.feed_needed(plans)) is not None:
                    return together
                # Damage must cost only the takers that need the damaged part.
                for number, plan in enumerate(plans if len(plans) > 1 else ()):
                    if alone := video.feed_needed([plan]):
                        results[number] = alone[0]
            if left := {number: plan for number, plan in enumerate(plans) if number not in results}:
                results |= zip(left, video.take_from_all(partial(feed, [*left.values()])), strict=True)
    except Reject as reject:
        return [results.get(number) or copy(reject) for number in range(len(plans))]
    return [results[number] for number in range(len(plans))]


def stated_video_seconds(content: bytes) -> float | None:
    """The length in a file's header, if it has one. It never raises for damage."""
    with suppress(av.FFmpegError, DamageError), open_container(BytesIO(content)) as container:
        return container.duration / av.time_base if container.duration else None
    return None


def open_recording(media: Media) -> BinaryIO:
    """What is no file of its own is read once for a row."""
    return open_whole(media) if (content := content_read(media)) is None else BytesIO(content)


def rejecting_bad_video(name: str) -> AbstractContextManager[None]:
    return rejecting_damage(name, "bad_video", "a video", DamageError)


class _Unexpected(Exception):
    """The decoder gave other frames than the packets promised."""


class _Video:
    def __init__(self, file: BinaryIO, name: str, key: Hashable = None) -> None:
        """With a `key`, its packets are listed once for all that open it with that key."""
        self._file, self._name, self._limits = file, name, current_limits()
        if video_is_cut(file):
            raise _cut(name)
        try:
            with self._open() as (container, stream):
                self._check_header(container, stream)
                scan = partial(PacketTable, container, stream)
                self.packets = scan() if key is None else _tables.get(key, scan)
        except av.error.MemoryError:
            # FFmpeg says this of an absurd size in a header too. If memory is truly short, this raises.
            np.empty(_AMPLE_BYTES, np.uint8)
            raise Reject("bad_video", f"{name} has a damaged header") from None
        if self.packets.ends_in_part:
            raise _cut(name)
        self._set_timeline(self.packets.timeline())

    def _check_header(self, container: InputContainer, stream: av.VideoStream) -> None:
        self._check_size(stream.codec_context)
        # Elsewhere FFmpeg may guess a length from the bit rate. Matroska's includes the offset of its start.
        if container.format.name in _INDEXED and container.duration:
            seconds = (container.duration - max(0, container.start_time or 0)) / av.time_base
            if stream.duration and stream.time_base:
                seconds = min(seconds, float(stream.duration * stream.time_base))
            self._limits.check("max_video_seconds", seconds, self._name)

    def _check_size(self, picture: av.VideoCodecContext | av.VideoFrame) -> None:
        self._limits.check("max_image_pixels", picture.width * picture.height, f"a frame of {self._name}")

    def feed_needed(self, plans: Sequence[Plan[T]]) -> list[T | Reject] | None:
        """None if the frames do not come out as the packets promised."""
        with suppress(_Unexpected, av.InvalidDataError):
            return feed(plans, self.timeline, partial(self.decode_needed, to_end=False), self.decode_needed)
        return None

    def take_from_all(self, take: Callable[[Timeline, Frames], T]) -> T:
        with suppress(_Unexpected):
            return take(self.timeline, self.decode_all)
        return take(self.timeline, self.decode_all)

    def decode_needed(self, indices: Sequence[int], to_end: bool = True) -> Iterator[av.VideoFrame]:
        wanted = self.packets.frame_pts[list(indices)].tolist()
        found, runs = 0, self.packets.runs(indices, to_end)
        for frame in self._decode_runs(runs, {*wanted, int(self.packets.pts[-1])}):
            if found < len(wanted) and frame.pts == wanted[found]:
                found += 1
                yield frame
        if found < len(wanted):
            raise _Unexpected

    def decode_all(self, indices: Sequence[int]) -> Iterator[av.VideoFrame]:
        wanted = set(indices)
        decoded: list[int | None] = []
        with self._open() as (container, stream):
            for packet in chain(islice(packets_of(container, stream), self.packets.first_key, None), [None]):
                for frame in self._decode(stream.codec_context, packet):
                    if frame.is_corrupt:
                        raise Reject("bad_video", f"{self._name} is cut or damaged at frame {len(decoded)}")
                    if len(decoded) in wanted:
                        yield frame
                    decoded.append(frame.pts)
        if len(decoded) != len(self.timeline):
            self._set_timeline(self.packets.timeline(decoded))
            raise _Unexpected

    def _decode_runs(self, runs: list[range], wanted: set[int]) -> Iterator[av.VideoFrame]:
        with self._open() as (container, stream):
            decoder = stream.codec_context
            can_skip = _can_skip_frames(decoder)
            packets, position = packets_of(container, stream), 0
            for run in runs:
                if run.start - position >= _PACKETS_WORTH_A_SEEK and container.format.name in _INDEXED:
                    packets, position = self._seek(container, stream, run.start)
                for packet in chain(islice(packets, run.start - position, run.stop - position), [None]):
                    if packet is not None and can_skip:
                        decoder.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
                    for frame in self._decode(decoder, packet):
                        if frame.is_corrupt:
                            raise _Unexpected
                        yield frame
                decoder.flush_buffers()
                position = run.stop

    def _decode(
        self, decoder: av.VideoCodecContext, packet: "av.Packet[av.VideoStream] | None"
    ) -> Iterator[av.VideoFrame]:
        for frame in decoder.decode(packet):
            self._check_size(frame)
            yield frame

    def _seek(self, container: InputContainer, stream: av.VideoStream, key: int) -> tuple[Packets, int]:
        """The packets from a key frame or from before it, and the position of the first."""
        try:
            container.seek(int(self.packets.pts[key]), stream=stream)
        except av.FFmpegError:
            raise _Unexpected from None
        packets = packets_of(container, stream)
        first = next(packets, None)
        if first is None or first.pts not in (earlier := self.packets.pts[: key + 1]):
            raise _Unexpected
        return chain([first], packets), int(np.argmax(earlier == first.pts))

    def _set_timeline(self, timeline: Timeline) -> None:
        if not len(timeline):
            raise Reject("empty_media", f"{self._name} holds no frame")
        self._limits.check("max_video_seconds", timeline.seconds[-1], self._name)
        self.timeline = timeline

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        with open_container(self._file) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or Disposition.attached_pic in stream.disposition:
                raise Reject("bad_video", f"{self._name} has no video stream")
            check_decoder(container, stream)
            for other in container.streams:
                if other.index != stream.index:
                    other.discard = Discard.all
            # There is a process for each core already, and threads hide a decoder's errors.
            stream.codec_context.thread_count = 1
            yield container, stream


def _can_skip_frames(decoder: av.VideoCodecContext) -> bool:
    """Whether the decoder can be told, packet by packet, to drop a frame that no other depends on."""
    if decoder.name == "hevc":
        # With several temporal layers, a "non-reference" frame may still serve a higher layer.
        header = decoder.extradata or b""
        return len(header) > 21 and header[0] == 1 and header[21] >> 3 & 7 == 1
    return decoder.name == "h264"


def _cut(name: str) -> Reject:
    return Reject("cut_video", f"{name} is cut short: it ends before its header says")
