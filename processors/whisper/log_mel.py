"""Whisper's log-mel spectrogram."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Small enough for a batch of frames to stay in the CPU's cache from the window to the power.
_FRAMES_AT_ONCE = 192
_MELS_IN_A_BAND = 16


@dataclass(frozen=True)
class LogMel:
    mels: int = 80
    rate: int = 16000
    window: int = 400
    hop: int = 160
    seconds: int = 30

    @property
    def frames(self) -> int:
        return self.seconds * self.rate // self.hop

    def sounding_frames(self, samples: np.ndarray) -> tuple[np.ndarray, np.float32]:
        """The (mels, n) frames that hold sound, and the value of all the frames after them.

        Whisper pads a clip with silence to 30 s. Those frames all share one value, so they are not
        transformed.
        """
        count = min(self.frames, -(-(len(samples) + self.window // 2) // self.hop))
        padded = self._padded(samples)
        windows = np.ndarray((count, self.window), float, padded, strides=(8 * self.hop, 8))
        # One more frame, of silence, takes the same steps and so gives the padding's value.
        mel = np.zeros((count + 1, self.mels), np.float32)
        for start in range(0, count, _FRAMES_AT_ONCE):
            # NumPy multiplies twice as fast when both sides are contiguous.
            batch = windows[start : start + _FRAMES_AT_ONCE].copy()
            batch *= self._hann[: len(batch)]
            # The squares of each bin's real and imaginary parts. The filters add them up.
            squares = np.fft.rfft(batch).view(np.float64).astype(np.float32)
            np.square(squares, out=squares)
            for mels, bins, weights in self._bands:
                np.matmul(squares[:, bins], weights, out=mel[start : start + len(batch), mels])
        np.maximum(mel, max(1e-10, 1e-8 * float(mel.max())), out=mel)
        # (log10 + 4) / 4. NumPy has vector code for the natural logarithm on more CPUs.
        np.log(mel, out=mel)
        mel *= 1 / (4 * math.log(10))
        mel += 1
        return mel[:count].T, mel[count, 0]

    def _padded(self, samples: np.ndarray) -> np.ndarray:
        """Silence for the last windows to reach into, and a reflection at the start and at 30 s."""
        half = self.window // 2
        end = half + min(self.seconds * self.rate, len(samples) + 2 * self.window)
        # In double precision, because the quietest bins are 80 dB down, where single precision is noise.
        padded = np.empty(end + half)
        padded[half : half + len(samples)] = samples
        padded[half + len(samples) :] = 0
        padded[:half] = padded[2 * half : half : -1]
        padded[end:] = padded[end - 2 : end - 2 - half : -1]
        return padded

    @cached_property
    def _bands(self) -> list[tuple[slice, slice, np.ndarray]]:
        """The filters in groups, each with only the bins that it touches: most weights are zero."""
        filters, bands = np.repeat(self._filters(), 2, axis=1), []
        for start in range(0, self.mels, _MELS_IN_A_BAND):
            mels = slice(start, start + _MELS_IN_A_BAND)
            touched = np.flatnonzero(filters[mels].any(axis=0))
            bins = slice(touched[0], touched[-1] + 1)
            bands.append((mels, bins, filters[mels, bins].T.copy()))
        return bands

    @cached_property
    def _hann(self) -> np.ndarray:
        return np.tile(np.hanning(self.window + 1)[:-1], (_FRAMES_AT_ONCE, 1))

    def _filters(self) -> np.ndarray:
        """Triangles of equal area up to 8 kHz on Slaney's scale: linear to 1 kHz, and logarithmic above."""
        mels_per_log = 27 / np.log(6.4)
        mels = np.linspace(0, 15 + np.log(8) * mels_per_log, self.mels + 2)
        edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) / mels_per_log))[:, None]
        low, peak, high = edges[:-2], edges[1:-1], edges[2:]
        bins = np.linspace(0, self.rate // 2, self.window // 2 + 1)
        triangles = np.maximum(0, np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak)))
        filters: np.ndarray = (triangles * 2 / (high - low)).astype(np.float32)
        return filters
