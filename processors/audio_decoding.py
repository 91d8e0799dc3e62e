"""Decodes audio by its content to mono float32, whole or not at all."""

import math
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from itertools import groupby, pairwise
from typing import Any, cast

import av
import numpy as np
import soxr

from shardsmith import Reject, ShardsmithError

from .audio_headers import is_cut, is_piped_rf64
from .codecs import names_its_codec
from .mp3 import Run, scan_mp3

# A playlist posing as a clip must not make FFmpeg open other files or addresses.
_NO_OTHER_INPUTS = {"protocol_whitelist": "none"}
# How far the sound may fall short of the length in the header. Codecs pad, and containers round.
_MP4 = "mov,mp4,m4a,3gp,3g2,mj2"
_SLACK_SECONDS = {"flac": 1e-6, _MP4: 0.15, "matroska,webm": 0.15, "ogg": 0.15}
# Full scale is 1, though some programs write floats at the scale of 32-bit integers.
_LOUDEST = 2.0**32
# Few enough that FFmpeg reuses their buffers while those are still in the CPU's cache.
_MP3_FRAMES_AT_ONCE = 12

Stretch = tuple[np.ndarray, int]
"""Samples and their rate. Files that were joined end to end may have several."""
_Gather = Callable[[Iterable[av.AudioFrame]], np.ndarray]


def decode_audio(
    content: bytes, name: str, rate: int | None = None, max_seconds: float = math.inf
) -> Stretch:
    """The sound in `content`, resampled to `rate` with soxr HQ. Anything less is a `Reject` of `name`."""
    stretches = _decode(content, name, max_seconds, _to_mono)
    rate = rate or stretches[0][1]
    parts = [
        samples if own == rate else soxr.resample(samples, own, rate, "HQ") for samples, own in stretches
    ]
    samples = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if not len(samples):
        raise Reject("empty_media", f"{name} holds no sound")
    if not -_LOUDEST < samples.min() <= samples.max() < _LOUDEST:
        raise Reject("undecodable_audio", f"{name} holds samples that are not numbers, or far out of range")
    return samples, rate


def check_audio(content: bytes, name: str) -> None:
    """Raise `Reject` unless `content` decodes whole. No samples are kept, so any length fits in memory."""
    _decode(content, name, math.inf, _length_only)


def decode_stored(content: bytes, feature: Any) -> dict[str, Any]:
    """An `Audio` value for `shardsmith.read`."""
    try:
        samples, rate = decode_audio(content, "the stored audio", feature.sampling_rate)
    except Reject as reject:
        raise ShardsmithError(f"{reject}. Pass decode=False for its bytes.") from None
    return {"array": samples, "sampling_rate": rate}


def _decode(content: bytes, name: str, max_seconds: float, gather: _Gather) -> list[Stretch]:
    if is_cut(content):
        raise _cut(name)
    try:
        runs = scan_mp3(content)
        stretches = (
            _decode_mp3(content, runs, name, max_seconds, gather)
            if runs
            else _demux_and_decode(content, name, max_seconds, gather)
        )
    except av.error.DecoderNotFoundError:
        raise ShardsmithError(
            f"The installed PyAV has no decoder for the codec of {name}. "
            "Install a PyAV that has it, or convert or remove the file."
        ) from None
    except MemoryError:
        raise
    except (av.FFmpegError, OSError, ValueError) as error:
        # No disk is involved here: an OSError is FFmpeg's way to say that it could not seek or parse.
        reason = getattr(error, "strerror", None) or error
        raise Reject("undecodable_audio", f"{name} is not audio that decodes ({reason})") from None
    if not any(len(samples) for samples, _ in stretches):
        raise Reject("empty_media", f"{name} holds no sound")
    return stretches


def _decode_mp3(
    content: bytes, runs: list[Run], name: str, max_seconds: float, gather: _Gather
) -> list[Stretch]:
    """The same samples as `_demux_and_decode`, without a trip through Python for each 24 ms packet."""
    if any(run.is_cut for run in runs):
        raise _cut(name)
    if round(sum(run.seconds for run in runs), 6) > max_seconds:
        raise _too_long(name, max_seconds)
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
    options = {**_NO_OTHER_INPUTS, **({"ignore_length": "1"} if is_piped_rf64(content) else {})}
    with av.open(BytesIO(content), "r", container_options=options, metadata_errors="ignore") as container:
        if not container.streams.audio:
            raise Reject("undecodable_audio", f"{name} has no audio stream")
        stream, kind = container.streams.audio[0], container.format.name
        if not stream.codec_context and not names_its_codec(container, "Audio"):
            raise ValueError("its header names no known codec")
        if kind == "mp3" and (runs := scan_mp3(content, after_junk=True)):
            return _decode_mp3(content, runs, name, max_seconds, gather)
        declared, slack = _declared_seconds(container, stream), _SLACK_SECONDS.get(kind, math.inf)
        # AAC fills up its last frame, which must not push a clip over the limit.
        is_padded = kind == _MP4 and 0 < declared <= max_seconds
        frames = _within(max_seconds + (slack if is_padded else 0), container.decode(stream), name)
        kinds = groupby(
            frames, lambda frame: (frame.sample_rate, frame.format.name, frame.layout.nb_channels)
        )
        stretches = [(gather(run), rate) for (rate, _, _), run in kinds]
    seconds = sum(len(samples) / rate for samples, rate in stretches)
    if seconds < declared - slack:
        raise _cut(name)
    if is_padded and seconds > max_seconds:
        samples, rate = stretches.pop()
        stretches.append((samples[: len(samples) - round((seconds - max_seconds) * rate)], rate))
    return stretches


def _within(max_seconds: float, frames: Iterable[av.AudioFrame], name: str) -> Iterator[av.AudioFrame]:
    seconds = 0.0
    for frame in frames:
        seconds += frame.samples / frame.sample_rate
        if round(seconds, 6) > max_seconds:
            raise _too_long(name, max_seconds)
        # Gaps and overlaps in time stamps say nothing about the samples, but AudioFifo refuses them.
        frame.pts = None
        yield frame


def _declared_seconds(container: av.container.InputContainer, stream: av.AudioStream) -> float:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    # The container's length may be that of a longer video.
    if container.duration and len(container.streams) == 1:
        return container.duration / av.time_base - max(
            0, float((stream.start_time or 0) * (stream.time_base or 0))
        )
    return 0


def _to_mono(run: Iterable[av.AudioFrame]) -> np.ndarray:
    queue = av.AudioFifo()
    for frame in run:
        queue.write(frame)
    if (whole := queue.read()) is None:
        return np.empty(0, np.float32)
    channels = whole.layout.nb_channels
    if whole.format.name == "fltp" and channels == 1:
        return np.frombuffer(memoryview(whole.planes[0]), np.float32, whole.samples)
    samples = whole.to_ndarray()
    mono: np.ndarray = (samples if whole.format.is_planar else samples.reshape(-1, channels).T).mean(
        0, np.float32
    )
    if samples.dtype.kind == "f":
        return mono
    full_scale = 2.0 ** (8 * samples.itemsize - 1)
    mono -= full_scale if samples.dtype.kind == "u" else 0
    mono /= full_scale
    return mono


def _length_only(run: Iterable[av.AudioFrame]) -> np.ndarray:
    return np.broadcast_to(np.float32(0), sum(frame.samples for frame in run))


def _cut(name: str) -> Reject:
    return Reject("cut_audio", f"{name} is cut short: it holds less sound than its header says")


def _too_long(name: str, max_seconds: float) -> Reject:
    return Reject("audio_too_long", f"{name} is longer than {max_seconds:g} s")
