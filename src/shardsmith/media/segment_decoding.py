"""Cuts a segment out of a recording, to the sample, without decoding the recording for each one.

The segment is found by time stamps where those count samples, or else by an index of the packets. Only a
rare format is decoded whole, into a temporary file. Which way is taken depends on the file and the segment
alone. Times count from where a player starts, which in a video may be before the sound.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass
from io import BytesIO
from itertools import groupby
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer

from ..errors import Reject
from ..limits import current_limits
from .audio import SLACK_SECONDS, Stretch, cut_short, no_sound, rejecting_bad_audio
from .audio_frames import frame_kind, interleaved, joined_frames, mixed, mono
from .audio_tracks import declared_seconds, delay_of, new_decoder, open_audio, sound_of
from .containers import audio_is_cut, ogg_is_chained
from .ffmpeg import MP4, packets_of
from .mp3 import Run, decode_run, scan_mp3
from .packet_index import Miscounted, PacketIndex, can_index, index_packets
from .recording_cache import RecordingCache
from .whole_decoding import Decoded, decode_whole

_PCM_CONTAINERS = ("wav", "w64", "aiff", "au", "nistsphere")
_STATE_THEIR_LENGTH = (*_PCM_CONTAINERS, *SLACK_SECONDS)
# A lossy decoder needs some sound before the segment to be in the state that a whole decoding gives it.
_LEAD_IN_SECONDS = {("flac", "flac"): 0, ("ogg", "opus"): 1, (MP4, "aac"): 1}
# Times are rounded, so a last segment may end a little after its recording. Kaldi allows as much.
OVERSHOOT_SECONDS = 0.5
# Few enough to stay in the CPU's cache.
_SAMPLES_AT_ONCE = 1 << 15


@dataclass
class _Open:
    file: BinaryIO
    container: InputContainer
    closing: ExitStack
    is_read: bool = False


@dataclass(frozen=True)
class _Mp3:
    runs: list[Run]
    """Those before any damage, since nothing tells how much sound that took."""
    damage: str


# FFmpeg's own index of an open MP4 grows with its length, so these are weighed in seconds.
_open = RecordingCache[_Open](
    16, 5 * 3600, lambda one: (one.container.duration or 0) // av.time_base, lambda one: one.closing.close()
)
# A recording that has no file of its own is read into memory to be opened.
_mp3_files = RecordingCache[BinaryIO](
    16, 64 << 20, lambda one: len(one.getvalue()) if isinstance(one, BytesIO) else 0, lambda one: one.close()
)
_mp3s = RecordingCache[_Mp3 | None](
    4096, 64 << 20, lambda one: sum(8 * len(run.offsets) for run in one.runs) if one else 0
)
_indexes = RecordingCache[PacketIndex | None](4096, 64 << 20, lambda one: 4 * one.times.nbytes if one else 0)
_decoded = RecordingCache[Decoded | Reject](
    64,
    2 << 30,
    lambda one: 4 * one.length if isinstance(one, Decoded) else 0,
    lambda one: one.file.close() if isinstance(one, Decoded) else None,
)


def cut_segment(segment: Any, *, mix: bool = False) -> Stretch:
    """A `Segment` as samples x channels, and the recording's own rate. `mix` makes it one of floats."""
    current_limits().check("max_audio_seconds", segment.seconds or 0, segment.name)
    with rejecting_bad_audio(segment.recording.name):
        if mp3 := _mp3s.get(segment.recording, lambda: _scan(segment)):
            return _of_mp3(segment, mp3, mix)
        return _by_time_stamps(segment, mix) or _by_index(segment) or _from_decoded(segment)


def _scan(segment: Any) -> _Mp3 | None:
    runs: list[Run] = []
    with segment.open_recording() as file:
        for after_junk in (False, True):
            if after_junk and _opened(segment).container.format.name != "mp3":
                break
            try:
                for run in scan_mp3(file, after_junk=after_junk):
                    if runs and (runs[-1].is_cut or run.rate != runs[-1].rate):
                        raise ValueError("frames are missing" if runs[-1].is_cut else "its rate changes")
                    runs.append(run)
            except ValueError as damage:
                return _Mp3(runs, str(damage))
            if runs:
                return _Mp3(runs, "")
    return None


def _of_mp3(segment: Any, mp3: _Mp3, mix: bool) -> Stretch:
    name, rate, length = segment.recording.name, mp3.runs[0].rate, sum(len(run.sound) for run in mp3.runs)
    if _span(segment, rate)[1] > length:
        if mp3.damage:
            raise ValueError(f"from {length / rate:.2f} s on: {mp3.damage}")
        if mp3.runs[-1].is_cut:
            raise cut_short(name)
    first, last = _span(segment, rate, length)
    current_limits().check("max_audio_seconds", (last - first - 1) / rate, segment.name)
    file, parts, at = _mp3_files.get(segment.recording, segment.open_recording), [], 0
    for run in mp3.runs:
        if wanted := run.sound[max(0, first - at) : max(0, int(last) - at)]:
            begins, frames = decode_run(file, run, wanted)
            parts.append(_joined(frames, segment, mix)[wanted.start - begins : wanted.stop - begins])
        at += len(run.sound)
    if len(parts) > 1:
        # Files that were joined end to end may be mono in one part and stereo in the next.
        channels = max(part.shape[1] for part in parts)
        parts = [np.concatenate([np.broadcast_to(part, (len(part), channels)) for part in parts])]
    return parts[0], rate


def _opened(segment: Any) -> _Open:
    """The recording, for a look at its header."""

    def open_recording() -> _Open:
        with ExitStack() as stack:
            file = stack.enter_context(segment.open_recording())
            container = stack.enter_context(open_audio(file, segment.recording.name))
            return _Open(file, container, stack.pop_all())

    return _open.get(segment.recording, open_recording)


def _read(segment: Any, *, anew: bool) -> _Open:
    """The recording, to read from: wherever it was left, or `anew`, since no seek goes to the very start."""
    if anew and _opened(segment).is_read:
        _open.drop(segment.recording)
    (opened := _opened(segment)).is_read = True
    return opened


def _by_time_stamps(segment: Any, mix: bool) -> Stretch | None:
    """None if the recording's time stamps cannot be trusted around this segment."""
    container = _opened(segment).container
    name, stream, kind = segment.recording.name, sound_of(container), container.format.name
    codec, rate = stream.codec_context.name, stream.rate
    is_pcm = kind in _PCM_CONTAINERS and codec.startswith("pcm_")
    if (lead_in := 0 if is_pcm else _LEAD_IN_SECONDS.get((kind, codec))) is None or not rate:
        return None
    delay = delay_of(container)
    first, last = _span(segment, rate, delay=delay)
    # Where a seek lands depends on earlier ones, but not in an MP4, which is also slow to open.
    opened = _read(segment, anew=kind != MP4 or first - delay <= 2 * lead_in * rate)
    file, container = opened.file, opened.container
    if kind == "ogg" and _peek(ogg_is_chained, file):
        return None
    declared = _stated_seconds(container) and _stated_seconds(container) + delay / rate
    if declared and segment.start >= declared:
        raise cut_short(name) if _peek(audio_is_cut, file) else _outside(segment, declared)
    if segment.end is None:
        current_limits().check("max_audio_seconds", declared - segment.start, segment.name)

    pieces, position, held, limits = [], None, 0, current_limits()
    for at, frame in _placed_frames(container, first - delay - lead_in * rate):
        at += delay
        is_misplaced = at > max(delay, first - lead_in * rate // 2) if position is None else at != position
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
    if position is None or (kind == "ogg" and not _page_is_in_place(container, position - delay)):
        return None
    is_short = position / rate < declared - SLACK_SECONDS.get(kind, 0.15)
    if position < last and (is_short or _peek(audio_is_cut, file)):
        raise cut_short(name)
    first, last = _span(segment, rate, position)
    samples = _joined(pieces, segment, mix)
    return _sliced(samples, int(position) - len(samples), first, int(last)), rate


def _placed_frames(container: Any, start: int) -> Iterator[tuple[float, av.AudioFrame]]:
    """The frames from about sample `start` on, each with its first sample. After damage, that is infinite."""
    stream = sound_of(container)
    assert stream.time_base
    origin, samples_per_tick = stream.start_time or 0, stream.time_base * stream.rate
    decoder, scale = stream.codec_context, float(samples_per_tick)
    try:
        if start > 0:
            container.seek(origin + int(start / samples_per_tick), stream=stream)
        if start > 0 and decoder.name == "aac":
            decoder = new_decoder(stream)
        for packet in container.demux(stream):
            for frame in decoder.decode(packet):
                yield math.inf if frame.pts is None else round((frame.pts - origin) * scale), frame
    except av.FFmpegError:
        yield math.inf, av.AudioFrame()


def _page_is_in_place(container: Any, position: float) -> bool:
    """FFmpeg times an Ogg page by the one before it, so a lost page shows only where the next one ends."""
    stream, pages = sound_of(container), set()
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


def _by_index(segment: Any) -> Stretch | None:
    """As mono. None if the recording's packets cannot be counted."""

    def make_index() -> PacketIndex | None:
        try:
            return index_packets(_read(segment, anew=True).container)
        except av.FFmpegError:
            return None

    index = _indexes.get(segment.recording, make_index) if can_index(_opened(segment).container) else None
    if not index:
        return None
    name, rate, length = segment.recording.name, index.rate, int(index.times[-1])
    if _span(segment, rate)[1] > length:
        opened = _opened(segment)
        declared = _stated_seconds(opened.container) * rate + index.times[0]
        is_short = length < declared - SLACK_SECONDS[opened.container.format.name] * rate
        if is_short or _peek(audio_is_cut, opened.file):
            raise cut_short(name)
    first, last = _span(segment, rate, length, int(index.times[0]))
    current_limits().check("max_audio_seconds", (last - first - 1) / rate, segment.name)
    current_limits().check("max_record_bytes", 4 * (last - first), segment.name)

    lead_in = index.lead_in(first)
    if not lead_in or not (packets := index.seek(_read(segment, anew=False).container, lead_in)):
        container = _read(segment, anew=True).container
        packets = packets_of(container, sound_of(container))
    begins, frames = index.decode(packets, lead_in, first)
    try:
        pieces = [
            mono(frame, _channels(segment, frame.layout.nb_channels))
            for _, alike in groupby(_up_to(frames, last - begins), frame_kind)
            for frame in joined_frames(alike, _SAMPLES_AT_ONCE)
        ]
    except Miscounted:
        return None
    if index.has_gap(first, last):
        raise _gap(segment)
    if sum(map(len, pieces)) <= first - begins:
        raise _outside(segment, length / rate)
    return _sliced(np.concatenate(pieces)[:, None], begins, first, int(last)), rate


def _up_to(frames: Iterable[av.AudioFrame], samples: float) -> Iterator[av.AudioFrame]:
    for frame in frames:
        samples -= frame.samples
        yield frame
        if samples <= 0:
            break


def _from_decoded(segment: Any) -> Stretch:
    limits = current_limits()
    key = segment.recording, segment.channel, limits.max_audio_seconds
    if isinstance(decoded := _decoded.get(key, lambda: _decode_whole(segment)), Reject):
        # Copies, since a traceback would keep decoded samples alive.
        raise copy(decoded)
    first, last = _span(segment, decoded.rate, decoded.length, decoded.delay)
    if any(first < gap.stop and gap.start < last for gap in decoded.gaps):
        raise _gap(segment)
    count = int(last) - first
    limits.check("max_audio_seconds", (count - 1) / decoded.rate, segment.name)
    limits.check("max_record_bytes", 4 * count, segment.name)
    return decoded.read(first, count)[:, None], decoded.rate


def _decode_whole(segment: Any) -> Decoded | Reject:
    name, opened = segment.recording.name, _read(segment, anew=True)
    container = opened.container
    try:
        with rejecting_bad_audio(name):
            if _peek(audio_is_cut, opened.file):
                return cut_short(name)
            decoded = decode_whole(container, name, _channels(segment, sound_of(container).channels))
    except Reject as reject:
        return copy(reject)
    # What is missing would shift every later segment away from its text.
    shortest = _stated_seconds(container) - SLACK_SECONDS.get(container.format.name, 0.15)
    if (decoded.length - decoded.delay) / decoded.rate < shortest:
        decoded.file.close()
        return cut_short(name)
    return decoded


def _joined(frames: Iterable[av.AudioFrame], segment: Any, mix: bool) -> np.ndarray:
    """The segment's channels of these frames."""
    pieces, held = [], 0
    for piece in map(interleaved, joined_frames(frames, _SAMPLES_AT_ONCE)):
        current_limits().check("max_record_bytes", held := held + piece.nbytes, segment.name)
        own = piece[:, _channels(segment, piece.shape[1])]
        # Many channels are summed in another order unless they lie as in the segment's WAV file.
        own = np.ascontiguousarray(own) if own.shape[1] > 2 else own
        pieces.append(mixed(own)[:, None] if mix else own)
    return np.concatenate(pieces)


def _sliced(samples: np.ndarray, begins: int, first: int, last: int) -> np.ndarray:
    """Of samples that begin at `begins`. Before that, a video is silent."""
    samples = samples[max(0, first - begins) : last - begins]
    return np.pad(samples, ((begins - first, 0), (0, 0))) if begins > first else samples


def _stated_seconds(container: InputContainer) -> float:
    """The length in the header, or 0 where FFmpeg could only guess it from the bit rate."""
    return declared_seconds(container) if container.format.name in _STATE_THEIR_LENGTH else 0


def _peek(check: Callable[[BinaryIO], bool], file: BinaryIO) -> bool:
    """Runs `check` on a file that FFmpeg is reading, and expects to find where it left it."""
    place = file.tell()
    result = check(file)
    file.seek(place)
    return result


def _span(segment: Any, rate: int, length: float = math.inf, delay: int = 0) -> tuple[int, float]:
    """The first sample and the one after the last, of a recording's `length`. Times go to the nearest."""
    first = int(segment.start * rate + 0.5)
    last = math.inf if segment.end is None else int(segment.end * rate + 0.5)
    if last == first:
        raise no_sound(segment.name)
    if last <= delay:
        raise Reject("bad_segment", f"{segment.name} ends before the sound starts, at {delay / rate:.2f} s")
    if first >= length or (segment.end or 0) > length / rate + OVERSHOOT_SECONDS:
        raise _outside(segment, length / rate)
    return first, min(last, length)


def _outside(segment: Any, seconds: float) -> Reject:
    return Reject("bad_segment", f"{segment.name} is not within the recording, which lasts {seconds:.2f} s")


def _gap(segment: Any) -> Reject:
    return Reject("cut_audio", f"{segment.name} lies where the recording has lost some of its sound")


def _channels(segment: Any, count: int) -> slice | list[int]:
    if segment.channel is not None and segment.channel >= count:
        raise Reject("bad_segment", f"{segment.recording.name} has no channel {segment.channel}")
    return slice(None) if segment.channel is None else [segment.channel]
