"""Decodes audio by its content to mono float32, whole or not at all."""

import math
from collections.abc import Callable
from functools import partial
from io import BytesIO
from itertools import groupby
from typing import Any, BinaryIO, TypeVar

import numpy as np
import soxr

from ..errors import Damage, Reject, ShardsmithError
from ..limits import current_limits
from .audio_frames import AudioFrames, frame_kind, joined_frames, mono
from .audio_frames import interleaved as interleaved  # A release had it here.
from .audio_tracks import declared_seconds, open_audio, seconds_of_packets, sound_of
from .containers import audio_is_cut
from .ffmpeg import MATROSKA, MP4, rejecting_damage
from .mp3 import Run, decode_run, scan_mp3
from .silence import is_silent, only_silence

# How far the sound may fall short of the length in the header. Codecs pad, and containers round.
SLACK_SECONDS = {"flac": 1e-6, MP4: 0.15, MATROSKA: 0.15, "ogg": 0.15}
# Full scale is 1, though some programs write floats at the scale of 32-bit integers.
_LOUDEST = 2.0**32
_BAD_SAMPLES = "samples that are not numbers, or far out of range"
_LONG_SAMPLES_AT_ONCE = 1 << 17
# Longer sound is measured before any of it is kept, because a small file can decode to more than memory.
_MAX_UNMEASURED_SECONDS = 300

Stretch = tuple[np.ndarray, int]
"""Samples and their rate. Files that were joined end to end may have several."""
_Samples = TypeVar("_Samples", np.ndarray, range)
_Gather = Callable[[AudioFrames], _Samples]
"""Makes samples of frames of one kind. Where they are not kept, their positions stand in for them."""

# PyAV itself raises a plain ValueError for some damage, such as frames that do not match each other.
rejecting_bad_audio = partial(rejecting_damage, reason="undecodable_audio", noun="audio", damage=ValueError)


def decode_audio(
    content: bytes, name: str, rate: int | None = None, max_seconds: float = math.inf
) -> Stretch:
    """The whole sound as mono float32 samples, and their rate: `rate` (by soxr HQ), or else the file's own.

    A clip longer than `max_seconds`, which is what the model takes, or `--max-audio-seconds` is rejected.
    """
    sound = open_sound(BytesIO(content), name, rate, max_seconds)
    return sound.whole() if isinstance(sound, LongSound) else sound


def open_sound(
    file: BinaryIO, name: str, rate: int | None, max_seconds: float, has_transcript: bool = False
) -> "Stretch | LongSound":
    """As `decode_audio`, but long sound is only checked and measured."""
    max_seconds = min(max_seconds, current_limits().max_audio_seconds)
    try:
        return _decode_mono(file, name, rate, min(max_seconds, _MAX_UNMEASURED_SECONDS), has_transcript)
    except Reject as reject:
        if reject.reason != "audio_too_long" or max_seconds <= _MAX_UNMEASURED_SECONDS:
            raise
    return LongSound(file, name, rate, max_seconds, has_transcript)


class LongSound:
    """Decoded and resampled a piece at a time, to the same samples as if it were short."""

    def __init__(
        self, file: BinaryIO, name: str, rate: int | None, max_seconds: float, has_transcript: bool
    ) -> None:
        self._decode, self._name = partial(_decode, file, name, max_seconds), name
        self._stretches = _measure(file, name, max_seconds, has_transcript)
        self.rate = rate or self._stretches[0][1]

    def whole(self) -> Stretch:
        # The resampler rounds each stretch's length.
        room = sum(len(kept) * self.rate // rate + 1 for kept, rate in self._stretches)
        samples, length = np.empty(room, np.float32), 0

        def append(piece: np.ndarray) -> None:
            nonlocal length
            samples[length : length + len(piece)] = piece
            length += len(piece)

        self.write_to(append)
        return samples[:length], self.rate

    def write_to(self, write: Callable[[np.ndarray], object]) -> int:
        """Gives the number of samples."""
        stretches, length = iter(self._stretches), 0

        def checked_write(piece: np.ndarray) -> None:
            nonlocal length
            if len(piece):
                write(_checked(piece, self._name))
                length += len(piece)

        def gather(frames: AudioFrames) -> range:
            (kept, rate), at = next(stretches), 0
            stream = None if rate == self.rate else soxr.ResampleStream(rate, self.rate, 1, "float32", "HQ")
            for piece in map(mono, joined_frames(frames, _LONG_SAMPLES_AT_ONCE)):
                own = piece[max(0, kept.start - at) : max(0, kept.stop - at)]
                checked_write(stream.resample_chunk(own) if stream else own)
                at += len(piece)
            if stream:
                checked_write(stream.resample_chunk(np.empty(0, np.float32), last=True))
            return range(at)

        if self._decode(gather) != self._stretches:
            raise ShardsmithError(
                f"{self._name} changed while it was being read. Run the same command again."
            )
        return length


def check_audio(content: bytes, name: str, *, has_transcript: bool = False) -> float:
    """The seconds of sound, or `Reject` unless it decodes whole. No samples are kept, so any length fits.

    With `has_transcript`, complete silence is rejected too.
    """
    stretches = _measure(BytesIO(content), name, current_limits().max_audio_seconds, has_transcript)
    return sum(len(samples) / rate for samples, rate in stretches)


def _measure(file: BinaryIO, name: str, max_seconds: float, has_transcript: bool) -> list[tuple[range, int]]:
    lacks_sound = has_transcript

    def listening(frames: AudioFrames) -> AudioFrames:
        nonlocal lacks_sound
        for frame in frames:
            # Only the frames up to the first sound are converted.
            lacks_sound = lacks_sound and is_silent(mono(frame))
            yield frame

    stretches = _decode(file, name, max_seconds, lambda frames: _positions(listening(frames)))
    if lacks_sound:
        raise only_silence(name)
    return stretches


def length_of(file: BinaryIO, name: str) -> float:
    """The seconds of sound, or up to two packets more. It is decoded only if its packets have no times."""
    if audio_is_cut(file):
        raise cut_short(name)
    with rejecting_bad_audio(name):
        if runs := list(scan_mp3(file)):
            seconds = _seconds_of_runs(runs, name)
        else:
            with open_audio(file, name) as container:
                is_exact = container.format.name in ("wav", "flac")
                seconds = (is_exact and declared_seconds(container)) or seconds_of_packets(container)
    limit = current_limits().max_audio_seconds
    return seconds or sum(len(kept) / rate for kept, rate in _measure(file, name, limit, False))


def decode_stored(content: bytes, feature: Any) -> dict[str, Any]:
    """An `Audio` value for `shardsmith.read`."""
    try:
        # No limit, since the build may have had a higher one.
        samples, rate = _decode_mono(BytesIO(content), "the stored audio", feature.sampling_rate, math.inf)
    except Reject as reject:
        raise Damage(str(reject)) from None
    return {"array": samples, "sampling_rate": rate}


def _decode_mono(
    file: BinaryIO, name: str, rate: int | None, max_seconds: float, has_transcript: bool = False
) -> Stretch:
    return resampled(_decode(file, name, max_seconds, _to_mono), name, rate, has_transcript)


def resampled(stretches: list[Stretch], name: str, rate: int | None, has_transcript: bool = False) -> Stretch:
    """Joined, at `rate` or else the first one's, and checked."""
    rate = rate or stretches[0][1]
    parts = [part if own == rate else soxr.resample(part, own, rate, "HQ") for part, own in stretches]
    samples = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if not len(samples):
        raise no_sound(name)
    if has_transcript and all(is_silent(part) for part, _ in stretches):
        raise only_silence(name)
    return _checked(samples, name), rate


def _checked(samples: np.ndarray, name: str) -> np.ndarray:
    if not _are_valid(samples):
        raise Reject("undecodable_audio", f"{name} holds {_BAD_SAMPLES}")
    return samples


def _decode(
    file: BinaryIO, name: str, max_seconds: float, gather: _Gather[_Samples]
) -> list[tuple[_Samples, int]]:
    if audio_is_cut(file):
        raise cut_short(name)
    with rejecting_bad_audio(name):
        if runs := list(scan_mp3(file)):
            stretches = _decode_mp3(file, runs, name, max_seconds, gather)
        else:
            stretches = _demux_and_decode(file, name, max_seconds, gather)
    if not any(len(samples) for samples, _ in stretches):
        raise no_sound(name)
    return stretches


def _decode_mp3(
    file: BinaryIO, runs: list[Run], name: str, max_seconds: float, gather: _Gather[_Samples]
) -> list[tuple[_Samples, int]]:
    """The same samples as `_demux_and_decode`, without a trip through Python for each 24 ms packet."""
    if round(_seconds_of_runs(runs, name), 6) > max_seconds:
        raise too_long(name, max_seconds)
    return [(gather(decode_run(file, run)[1])[run.sound.start : run.sound.stop], run.rate) for run in runs]


def _seconds_of_runs(runs: list[Run], name: str) -> float:
    if any(run.is_cut for run in runs):
        raise cut_short(name)
    return sum(len(run.sound) / run.rate for run in runs)


def _demux_and_decode(
    file: BinaryIO, name: str, max_seconds: float, gather: _Gather[_Samples]
) -> list[tuple[_Samples, int]]:
    with open_audio(file, name) as container:
        stream, kind = sound_of(container), container.format.name
        if kind == "mp3":
            position = file.tell()
            if runs := list(scan_mp3(file, after_junk=True)):
                return _decode_mp3(file, runs, name, max_seconds, gather)
            file.seek(position)
        declared, slack = declared_seconds(container), SLACK_SECONDS.get(kind, math.inf)
        # A WAV's length follows from its size. Those without a slack are guessed from the bit rate.
        if declared - (1 if kind == "wav" else slack) > max_seconds:
            raise too_long(name, max_seconds)
        # AAC fills up its last frame, which must not push a clip over the limit.
        is_padded = kind == MP4 and 0 < declared <= max_seconds
        frames = _within(container.decode(stream), name, max_seconds, slack if is_padded else 0)
        stretches = [(gather(alike), rate) for (rate, _, _), alike in groupby(frames, frame_kind)]
    seconds = sum(len(samples) / rate for samples, rate in stretches)
    if seconds < declared - slack:
        raise cut_short(name)
    if is_padded and seconds > max_seconds:
        samples, rate = stretches.pop()
        stretches.append((samples[: len(samples) - round((seconds - max_seconds) * rate)], rate))
    return stretches


def _within(frames: AudioFrames, name: str, max_seconds: float, slack: float) -> AudioFrames:
    seconds = 0.0
    for frame in frames:
        seconds += frame.samples / frame.sample_rate
        if round(seconds, 6) > max_seconds + slack:
            raise too_long(name, max_seconds)
        yield frame


def _to_mono(frames: AudioFrames) -> np.ndarray:
    pieces = list(map(mono, joined_frames(frames)))
    return pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, np.float32), *pieces])


def _positions(frames: AudioFrames) -> range:
    length = 0
    for frame in frames:
        length += frame.samples
        # Only a file of floats can hold what is no number.
        if frame.format.name in ("flt", "dbl") and not _are_valid(frame.to_ndarray()):
            raise ValueError(f"it holds {_BAD_SAMPLES}")
    return range(length)


def _are_valid(samples: np.ndarray) -> bool:
    return bool(-_LOUDEST < samples.min() <= samples.max() < _LOUDEST)


def no_sound(name: str) -> Reject:
    return Reject("empty_media", f"{name} holds no sound")


def cut_short(name: str) -> Reject:
    return Reject("cut_audio", f"{name} is cut short: it holds less sound than its header says")


def too_long(name: str, max_seconds: float) -> Reject:
    if max_seconds == current_limits().max_audio_seconds:
        return current_limits().exceeded("max_audio_seconds", name)
    return Reject("audio_too_long", f"{name} is longer than {max_seconds:g} s")
