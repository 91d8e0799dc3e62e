"""Copies a clip's sound into its MP4 file, piece by piece and in step with the frames."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, groupby

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.stream import Discard

from .audio_frames import frame_kind
from .audio_tracks import sound_of
from .ffmpeg import MATROSKA, MP4, check_decoder, packets_of

_AAC_RATES = (8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_BITS_PER_SAMPLE = 1.5
# A lossy decoder needs some sound before the clip, and sound may be stored before its frames.
_LEAD_IN_SECONDS = 1
# Time stamps are rounded. Sound that is further from its own has a gap or an overlap.
_JITTER_SECONDS = 0.02


class SoundTrack:
    """As mono or stereo. Where the video has no sound for a while, it is silent."""

    def __init__(self, source: InputContainer, output: OutputContainer, start: float) -> None:
        """`start` is by the file's own clock."""
        check_decoder(source, sound := sound_of(source))
        self._rate = sound.rate if sound.rate in _AAC_RATES else _AAC_RATES[-1]
        self._channels = 1 if sound.channels == 1 else 2
        self._layout = "mono" if self._channels == 1 else "stereo"
        stream = output.add_stream("aac", self._rate, {"aac_coder": "fast"}, layout=self._layout)
        self._output, self._stream = output, stream
        self._stream.bit_rate = int(self._rate * self._channels * _BITS_PER_SAMPLE)
        self._stream.codec_context.flags |= av.codec.context.Flags.bitexact
        self._pieces = self._placed(_frames_from(source, sound, start), start)
        self._rest, self._written = self._silence(0), 0

    def write_until(self, seconds: float) -> None:
        while (missing := round(seconds * self._rate) - self._written) > 0:
            if not self._rest.size:
                self._rest = next(self._pieces)
                continue
            samples, self._rest = self._rest[:, :missing], self._rest[:, missing:]
            frame = av.AudioFrame.from_ndarray(
                np.nan_to_num(samples, posinf=1, neginf=-1), "fltp", self._layout
            )
            frame.sample_rate, frame.pts, frame.time_base = self._rate, self._written, Fraction(1, self._rate)
            self._written += frame.samples
            self._output.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._output.mux(self._stream.encode())

    def _placed(self, frames: Iterator[av.AudioFrame], start: float) -> Iterator[np.ndarray]:
        """Channels x samples from `start` on, without end."""
        position = 0
        for frame in self._resampled(frames):
            ahead = 0 if frame.time is None else round((frame.time - start) * self._rate) - position
            if position and abs(ahead) < _JITTER_SECONDS * self._rate:
                ahead = 0
            for done in range(0, ahead, self._rate):
                yield self._silence(min(self._rate, ahead - done))
            yield (samples := frame.to_ndarray()[:, max(0, -ahead) :])
            position += max(0, ahead) + samples.shape[1]
        while True:
            yield self._silence(self._rate)

    def _resampled(self, frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
        for _, alike in groupby(frames, frame_kind):
            resampler = av.AudioResampler("fltp", self._layout, self._rate)
            yield from chain.from_iterable(map(resampler.resample, chain(alike, [None])))

    def _silence(self, count: int) -> np.ndarray:
        return np.zeros((self._channels, count), np.float32)


def _frames_from(source: InputContainer, sound: av.AudioStream, start: float) -> Iterator[av.AudioFrame]:
    """From a little before `start`."""
    early = start - _LEAD_IN_SECONDS
    if early > _LEAD_IN_SECONDS and source.format.name in (MP4, MATROSKA):
        with suppress(av.FFmpegError):
            source.seek(int((early - _LEAD_IN_SECONDS) * av.time_base))
    for other in source.streams:
        if other.index != sound.index:
            other.discard = Discard.all
    for packet in packets_of(source, sound):
        if packet.pts is None or (packet.pts + (packet.duration or 0)) * packet.time_base >= early:
            yield from sound.decode(packet)
    yield from sound.decode(None)
