"""Cuts a segment out of a recording, to the sample, without decoding the recording for each one.

Where time stamps count samples, only the segment is decoded. Any other recording is decoded once in each
process, into a temporary file. Which way is taken depends on the file and the segment alone.
"""

import math
import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, field
from io import BytesIO
from itertools import groupby
from typing import IO, Any, BinaryIO

import av
import numpy as np

from ..errors import Reject
from ..limits import Limits, current_limits
from .audio import (
    SLACK_SECONDS,
    cut_short,
    declared_seconds,
    frame_kind,
    interleaved,
    joined_frames,
    mono,
    no_sound,
    open_audio,
    rejecting_bad_audio,
)
from .containers import audio_is_cut, states_frame_count
from .ffmpeg import MP4

_PCM_CONTAINERS = ("wav", "w64", "aiff", "au", "nistsphere")
_STATE_THEIR_LENGTH = (*_PCM_CONTAINERS, *SLACK_SECONDS)
# A lossy decoder needs some sound before the segment to be in the state that a whole decoding gives it.
_LEAD_IN_SECONDS = {("flac", "flac"): 0, ("mp3", "mp3float"): 1, ("ogg", "opus"): 1, (MP4, "aac"): 1}
# Times are rounded, so a last segment may end a little after its recording. Kaldi allows as much.
_OVERSHOOT_SECONDS = 0.5
# How many recordings a thread keeps open or decoded, and the bytes of the decoded ones.
_MAX_OPEN, _MAX_DECODED, _MAX_BYTES = 16, 64, 2 << 30
# A few MB of silence can decode to weeks, and fill the disk.
_LONGEST_DECODED_SECONDS = 24 * 3600


@dataclass
class _Decoded:
    """A recording as mono float32, in a file that has no name and so outlives no process; or its reject."""

    file: IO[bytes] = field(default_factory=BytesIO)
    rate: int = 0
    length: int = 0
    reject: Reject | None = None


class _Caches(threading.local):
    """What each thread keeps from one segment to the next, with the most recently used last."""

    process: int | None = None
    indexed: OrderedDict[Any, tuple[ExitStack, BinaryIO, Any]]
    """MP3 and MP4 files, left open since FFmpeg's index of their frames takes long to make."""
    decoded: OrderedDict[Any, _Decoded]


_caches = _Caches()


def cut_segment(segment: Any) -> tuple[np.ndarray, int]:
    """A `Segment` as samples x channels, and the recording's own rate."""
    limits = current_limits()
    limits.check("max_audio_seconds", segment.seconds or 0, segment.name)
    # A forked process would share the files' positions with its parent.
    if _caches.process != os.getpid():
        _caches.process, _caches.indexed, _caches.decoded = os.getpid(), OrderedDict(), OrderedDict()
    with rejecting_bad_audio(segment.recording.name):
        return _by_seeking(segment, limits) or _from_decoded(segment, limits)


def _by_seeking(segment: Any, limits: Limits) -> tuple[np.ndarray, int] | None:
    """None if the recording's time stamps cannot be trusted around this segment."""
    with _opened(segment) as (file, container):
        name, stream, kind = segment.recording.name, container.streams.audio[0], container.format.name
        codec, rate = stream.codec_context.name, stream.rate
        is_pcm = kind in _PCM_CONTAINERS and codec.startswith("pcm_")
        if (lead_in := 0 if is_pcm else _LEAD_IN_SECONDS.get((kind, codec))) is None or not rate:
            return None
        first, last = _span(segment, rate)
        declared = _stated_seconds(file, container)
        if declared and segment.start >= declared:
            raise cut_short(name) if _peek(audio_is_cut, file) else _outside(segment, declared)
        if segment.end is None:
            limits.check("max_audio_seconds", declared - segment.start, segment.name)

        pieces, position, held = [], None, 0
        for at, frame in _placed_frames(container, first - lead_in * rate):
            is_misplaced = at > max(0, first - lead_in * rate // 2) if position is None else at != position
            if is_misplaced or frame.sample_rate != rate:
                return None
            position = at + frame.samples
            if position > first:
                pieces.append(frame)
                held += frame.samples * frame.format.bytes * frame.layout.nb_channels
                limits.check("max_record_bytes", held, segment.name)
            if position >= last:
                break
            limits.check("max_audio_seconds", (position - first) / rate, segment.name)
        if position is None or (kind == "ogg" and not _page_is_in_place(container, position)):
            return None
        is_short = position / rate < declared - SLACK_SECONDS.get(kind, 0.15)
        if position < last and (is_short or _peek(audio_is_cut, file)):
            raise cut_short(name)
    first, last = _span(segment, rate, position)
    samples = np.concatenate([interleaved(frame) for frame in joined_frames(pieces)])
    begins = position - len(samples)
    return samples[first - begins : int(last - begins), _channels(segment, samples.shape[1])], rate


@contextmanager
def _opened(segment: Any) -> Iterator[tuple[BinaryIO, Any]]:
    # A segment near the start is read without a seek, and so needs a file that nothing was read from.
    is_far_in = segment.start > 2 * max(_LEAD_IN_SECONDS.values())
    if is_far_in and segment.recording in _caches.indexed:
        _caches.indexed.move_to_end(segment.recording)
        yield _caches.indexed[segment.recording][1:]
        return
    with ExitStack() as stack:
        file = stack.enter_context(segment.open_recording())
        container = stack.enter_context(open_audio(file, segment.recording.name))
        if is_far_in and container.format.name in ("mp3", MP4):
            _caches.indexed[segment.recording] = stack.pop_all(), file, container
            if len(_caches.indexed) > _MAX_OPEN:
                _caches.indexed.popitem(last=False)[1][0].close()
        yield file, container


def _placed_frames(container: Any, start: int) -> Iterator[tuple[float, av.AudioFrame]]:
    """The frames from about sample `start` on, each with its first sample. After damage, that is infinite."""
    stream = container.streams.audio[0]
    origin, samples_per_tick = stream.start_time or 0, stream.time_base * stream.rate
    decoder, scale = stream.codec_context, float(samples_per_tick)
    try:
        if start > 0:
            container.seek(origin + int(start / samples_per_tick), stream=stream)
        # AAC draws noise from a generator that no seek resets, so earlier segments would change this one.
        if start > 0 and decoder.name == "aac":
            decoder = av.CodecContext.create("aac", "r")
            decoder.extradata = stream.codec_context.extradata
        for packet in container.demux(stream):
            for frame in decoder.decode(packet):
                yield math.inf if frame.pts is None else round((frame.pts - origin) * scale), frame
    except av.FFmpegError:
        yield math.inf, av.AudioFrame()


def _page_is_in_place(container: Any, position: float) -> bool:
    """FFmpeg times an Ogg page by the one before it, so a lost page shows only where the next one ends."""
    stream, pages = container.streams.audio[0], set()
    for packet in container.demux(stream):
        if packet.pts is None:
            break
        if packet.pts - (stream.start_time or 0) != position:
            return False
        position += packet.duration
        pages.add(packet.pos)
        if len(pages) > 1:
            break
    return True


def _from_decoded(segment: Any, limits: Limits) -> tuple[np.ndarray, int]:
    cache, key = _caches.decoded, (segment.recording, segment.channel, limits.max_audio_seconds)
    if key not in cache:
        while len(cache) >= _MAX_DECODED or sum(4 * one.length for one in cache.values()) > _MAX_BYTES:
            cache.popitem(last=False)[1].file.close()
        try:
            cache[key] = _decode_whole(segment, limits)
        except Reject as reject:
            cache[key] = _Decoded(reject=copy(reject))
    cache.move_to_end(key)
    if (decoded := cache[key]).reject:
        # Copies, since a traceback would keep decoded samples alive.
        raise copy(decoded.reject)
    first, last = _span(segment, decoded.rate, decoded.length)
    count = int(last) - first
    limits.check("max_audio_seconds", (count - 1) / decoded.rate, segment.name)
    limits.check("max_record_bytes", 4 * count, segment.name)
    decoded.file.seek(4 * first)
    return np.frombuffer(decoded.file.read(4 * count), np.float32)[:, None], decoded.rate


def _decode_whole(segment: Any, limits: Limits) -> _Decoded:
    name = segment.recording.name
    with rejecting_bad_audio(name), segment.open_recording() as file, ExitStack() as unless_done:
        if audio_is_cut(file):
            raise cut_short(name)
        decoded = _Decoded(unless_done.enter_context(tempfile.TemporaryFile()))
        with open_audio(file, name) as container:
            stream = container.streams.audio[0]
            channels = _channels(segment, stream.channels)
            for (rate, _, _), frames in groupby(container.decode(stream), frame_kind):
                if decoded.rate not in (0, rate):
                    raise ValueError("its sampling rate changes")
                for frame in joined_frames(frames):
                    decoded.rate, decoded.length = rate, decoded.length + frame.samples
                    if decoded.length > _LONGEST_DECODED_SECONDS * rate:
                        limits.check("max_audio_seconds", decoded.length / rate, name)
                    decoded.file.write(mono(frame, channels).data)
            shortest = _stated_seconds(file, container) - SLACK_SECONDS.get(container.format.name, 0.15)
        if not decoded.length:
            raise no_sound(name)
        # What is missing would shift every later segment away from its text.
        if decoded.length / decoded.rate < shortest:
            raise cut_short(name)
        unless_done.pop_all()
    return decoded


def _stated_seconds(file: BinaryIO, container: Any) -> float:
    """The length in the header, or 0 where FFmpeg could only guess it from the bit rate."""
    kind = container.format.name
    is_stated = kind in _STATE_THEIR_LENGTH or (kind == "mp3" and _peek(states_frame_count, file))
    return declared_seconds(container) if is_stated else 0


def _peek(check: Callable[[BinaryIO], bool], file: BinaryIO) -> bool:
    """Runs `check` on a file that FFmpeg is reading, and expects to find where it left it."""
    place = file.tell()
    result = check(file)
    file.seek(place)
    return result


def _span(segment: Any, rate: int, length: float = math.inf) -> tuple[int, float]:
    """The first sample and the one after the last, of a recording's `length`. Times go to the nearest."""
    first = int(segment.start * rate + 0.5)
    last = math.inf if segment.end is None else int(segment.end * rate + 0.5)
    if last == first:
        raise no_sound(segment.name)
    if first >= length or (segment.end or 0) > length / rate + _OVERSHOOT_SECONDS:
        raise _outside(segment, length / rate)
    return first, min(last, length)


def _outside(segment: Any, seconds: float) -> Reject:
    return Reject("bad_segment", f"{segment.name} is not within the recording, which lasts {seconds:.2f} s")


def _channels(segment: Any, count: int) -> slice | list[int]:
    if segment.channel is not None and segment.channel >= count:
        raise Reject("bad_segment", f"{segment.recording.name} has no channel {segment.channel}")
    return slice(None) if segment.channel is None else [segment.channel]
