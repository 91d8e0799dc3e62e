"""Decodes audio by its content to mono float32, whole or not at all."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from itertools import groupby, pairwise
from typing import Any, BinaryIO, cast

import av
import numpy as np
import soxr

from ..errors import Reject, ShardsmithError
from ..limits import current_limits
from .containers import audio_is_cut, is_piped_rf64
from .ffmpeg import names_its_codec, no_decoder, open_container
from .mp3 import Run, scan_mp3

# FFmpeg searches a 16-bit WAV for a compressed stream in disguise, which takes ten times as long as decoding.
_BRIEF_PROBE = {"max_probe_packets": "1"}
# How far the sound may fall short of the length in the header. Codecs pad, and containers round.
MP4 = "mov,mp4,m4a,3gp,3g2,mj2"
SLACK_SECONDS = {"flac": 1e-6, MP4: 0.15, "matroska,webm": 0.15, "ogg": 0.15}
# Full scale is 1, though some programs write floats at the scale of 32-bit integers.
_LOUDEST = 2.0**32
_NOT_SOUND = "samples that are not numbers, or far out of range"
# Few enough that FFmpeg reuses their buffers while those are still in the CPU's cache.
_MP3_FRAMES_AT_ONCE = 12
_SAMPLES_AT_ONCE = 1 << 21
# Longer sound is measured before any of it is kept, because a small file can decode to more than memory.
_KEPT_UNMEASURED_SECONDS = 300

Stretch = tuple[np.ndarray, int]
"""Samples and their rate. Files that were joined end to end may have several."""
_Gather = Callable[[Iterable[av.AudioFrame]], np.ndarray]


class _TooLongError(Exception):
    pass


def decode_audio(
    content: bytes, name: str, rate: int | None = None, max_seconds: float = math.inf
) -> Stretch:
    """The sound in `content`, resampled to `rate` with soxr HQ. Anything less is a `Reject` of `name`.

    `max_seconds` is what the model takes. The user's `--max-audio-seconds` holds too.
    """
    with _length_limit(name, max_seconds) as most:
        first_try = min(most, _KEPT_UNMEASURED_SECONDS)
        try:
            stretches = _decode(content, name, first_try, _to_mono)
        except _TooLongError:
            if first_try == most:
                raise
            stretches = []
        if not stretches:
            _decode(content, name, most, _length_only)
            stretches = _decode(content, name, most, _to_mono)
    return _joined(stretches, rate, name)


def _joined(stretches: list[Stretch], rate: int | None, name: str) -> Stretch:
    rate = rate or stretches[0][1]
    parts = [
        samples if own == rate else soxr.resample(samples, own, rate, "HQ") for samples, own in stretches
    ]
    samples = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if not len(samples):
        raise Reject("empty_media", f"{name} holds no sound")
    if not _are_sound(samples):
        raise Reject("undecodable_audio", f"{name} holds {_NOT_SOUND}")
    return samples, rate


def check_audio(content: bytes, name: str) -> float:
    """The seconds of sound, or `Reject` unless it decodes whole. No samples are kept, so any length fits."""
    with _length_limit(name, math.inf) as most:
        return sum(len(samples) / rate for samples, rate in _decode(content, name, most, _length_only))


def decode_stored(content: bytes, feature: Any) -> dict[str, Any]:
    """An `Audio` value for `shardsmith.read`."""
    name = "the stored audio"
    try:
        # No limit, since the build may have had a higher one.
        samples, rate = _joined(_decode(content, name, math.inf, _to_mono), feature.sampling_rate, name)
    except Reject as reject:
        raise ShardsmithError(f"{reject}. Pass decode=False for its bytes.") from None
    return {"array": samples, "sampling_rate": rate}


@contextmanager
def rejecting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except av.error.DecoderNotFoundError:
        raise no_decoder(name) from None
    except MemoryError:
        raise
    except (av.FFmpegError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Reject("undecodable_audio", f"{name} is not audio that decodes ({reason})") from None


@contextmanager
def open_audio(file: BinaryIO, name: str) -> Iterator[av.container.InputContainer]:
    """A container whose first audio stream has a known codec."""
    file.seek(0)
    head = file.read(36)
    file.seek(0)
    options = dict(_BRIEF_PROBE) if head[8:12] == b"WAVE" else {}
    options |= {"ignore_length": "1"} if is_piped_rf64(head) else {}
    with open_container(_Nameless(file), **options) as container:
        if not container.streams.audio:
            raise Reject("undecodable_audio", f"{name} has no audio stream")
        if not container.streams.audio[0].codec_context and not names_its_codec(container, "Audio"):
            raise ValueError("its header names no known codec")
        yield container


class _Nameless:
    """A file whose extension FFmpeg cannot go by, and whose refusal of a wild seek is no disk's failure."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.read, self.tell = file, file.read, file.tell

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, OverflowError):
            raise ValueError("it points outside itself") from None


@contextmanager
def _length_limit(name: str, max_seconds: float) -> Iterator[float]:
    limits = current_limits()
    try:
        yield min(max_seconds, limits.max_audio_seconds)
    except _TooLongError:
        if max_seconds <= limits.max_audio_seconds:
            raise too_long(name, max_seconds) from None
        raise limits.exceeded("max_audio_seconds", name) from None


def _decode(content: bytes, name: str, max_seconds: float, gather: _Gather) -> list[Stretch]:
    if audio_is_cut(BytesIO(content)):
        raise cut_short(name)
    with rejecting_damage(name):
        runs = scan_mp3(content)
        stretches = (
            _decode_mp3(content, runs, name, max_seconds, gather)
            if runs
            else _demux_and_decode(content, name, max_seconds, gather)
        )
    if not any(len(samples) for samples, _ in stretches):
        raise Reject("empty_media", f"{name} holds no sound")
    return stretches


def _decode_mp3(
    content: bytes, runs: list[Run], name: str, max_seconds: float, gather: _Gather
) -> list[Stretch]:
    """The same samples as `_demux_and_decode`, without a trip through Python for each 24 ms packet."""
    if any(run.is_cut for run in runs):
        raise cut_short(name)
    if round(sum(run.seconds for run in runs), 6) > max_seconds:
        raise _TooLongError
    stretches = []
    for run in runs:
        samples = gather(_mp3_frames(content, run))
        if missing := run.frames - len(samples) // run.samples_per_frame:
            raise ValueError(f"{missing} of its frames are damaged")
        stretches.append((samples[run.sound], run.rate))
    return stretches


def _mp3_frames(content: bytes, run: Run) -> Iterator[av.AudioFrame]:
    decoder = cast(av.AudioCodecContext, av.CodecContext.create("mp3float", "r"))
    for start, end in pairwise([*run.offsets[:-1:_MP3_FRAMES_AT_ONCE], run.offsets[-1]]):
        yield from decoder.decode(av.Packet(content[start:end]))


def _demux_and_decode(content: bytes, name: str, max_seconds: float, gather: _Gather) -> list[Stretch]:
    with open_audio(BytesIO(content), name) as container:
        stream, kind = container.streams.audio[0], container.format.name
        if kind == "mp3" and (runs := scan_mp3(content, after_junk=True)):
            return _decode_mp3(content, runs, name, max_seconds, gather)
        declared, slack = declared_seconds(container), SLACK_SECONDS.get(kind, math.inf)
        # A WAV's length follows from its size. Those without a slack are guessed from the bit rate.
        if declared - (1 if kind == "wav" else slack) > max_seconds:
            raise _TooLongError
        # AAC fills up its last frame, which must not push a clip over the limit.
        is_padded = kind == MP4 and 0 < declared <= max_seconds
        frames = _within(max_seconds + (slack if is_padded else 0), container.decode(stream))
        stretches = [(gather(run), rate) for (rate, _, _), run in groupby(frames, _kind)]
    seconds = sum(len(samples) / rate for samples, rate in stretches)
    if seconds < declared - slack:
        raise cut_short(name)
    if is_padded and seconds > max_seconds:
        samples, rate = stretches.pop()
        stretches.append((samples[: len(samples) - round((seconds - max_seconds) * rate)], rate))
    return stretches


def _within(max_seconds: float, frames: Iterable[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    seconds = 0.0
    for frame in frames:
        seconds += frame.samples / frame.sample_rate
        if round(seconds, 6) > max_seconds:
            raise _TooLongError
        yield frame


def declared_seconds(container: av.container.InputContainer) -> float:
    stream = container.streams.audio[0]
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    # The container's length may be that of a longer video.
    if container.duration and len(container.streams) == 1:
        return container.duration / av.time_base - max(
            0, float((stream.start_time or 0) * (stream.time_base or 0))
        )
    return 0


def joined_frames(frames: Iterable[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Frames of one kind as a few large ones, since each conversion to NumPy has a fixed cost."""
    queue, held = av.AudioFifo(), 0
    for frame in frames:
        # Gaps and overlaps in time stamps say nothing about the samples, but AudioFifo refuses them.
        frame.pts = None
        queue.write(frame)
        if (held := held + frame.samples) >= _SAMPLES_AT_ONCE:
            yield cast(av.AudioFrame, queue.read())
            held = 0
    if held:
        yield cast(av.AudioFrame, queue.read())


def interleaved(frame: av.AudioFrame) -> np.ndarray:
    """Samples x channels, in the decoder's own type."""
    samples = frame.to_ndarray()
    return samples.T if frame.format.is_planar else samples.reshape(-1, frame.layout.nb_channels)


def mono_pieces(frames: Iterable[av.AudioFrame], channel: int | None) -> Iterator[Stretch]:
    """One channel, or the mean of all, a piece at a time."""
    for (rate, _, _), run in groupby(frames, _kind):
        yield from ((_mono(frame, channel), rate) for frame in joined_frames(run))


def _kind(frame: av.AudioFrame) -> tuple[int, str, int]:
    return frame.sample_rate, frame.format.name, frame.layout.nb_channels


def _to_mono(run: Iterable[av.AudioFrame]) -> np.ndarray:
    pieces = list(map(_mono, joined_frames(run)))
    return pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, np.float32), *pieces])


def _mono(frame: av.AudioFrame, channel: int | None = None) -> np.ndarray:
    if frame.format.name == "fltp" and frame.layout.nb_channels == 1:
        return np.frombuffer(memoryview(frame.planes[0]), np.float32, frame.samples)
    samples = interleaved(frame).T
    mono: np.ndarray = (samples if channel is None else samples[channel : channel + 1]).mean(0, np.float32)
    if samples.dtype.kind == "f":
        return mono
    full_scale = 2.0 ** (8 * samples.itemsize - 1)
    mono -= full_scale if samples.dtype.kind == "u" else 0
    mono /= full_scale
    return mono


def _length_only(run: Iterable[av.AudioFrame]) -> np.ndarray:
    length = 0
    for frame in run:
        length += frame.samples
        # Only a file of floats can hold what is no number.
        if frame.format.name in ("flt", "dbl") and not _are_sound(frame.to_ndarray()):
            raise ValueError(f"it holds {_NOT_SOUND}")
    return np.broadcast_to(np.float32(0), length)


def _are_sound(samples: np.ndarray) -> bool:
    return bool(-_LOUDEST < samples.min() <= samples.max() < _LOUDEST)


def cut_short(name: str) -> Reject:
    return Reject("cut_audio", f"{name} is cut short: it holds less sound than its header says")


def too_long(name: str, max_seconds: float) -> Reject:
    return Reject("audio_too_long", f"{name} is longer than {max_seconds:g} s")
