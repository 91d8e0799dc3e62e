"""Whisper's log-mel spectrogram."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Small enough for a batch of frames to stay in the CPU's cache from the window to the power.
_FRAMES_AT_ONCE = 128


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
        half, longest = self.window // 2, self.seconds * self.rate
        count = min(self.frames, -(-(len(samples) + half) // self.hop))
        # In double precision, because the quietest bins are 80 dB down, where single precision is noise.
        padded = np.zeros(min(longest, len(samples) + 2 * self.window))
        padded[: len(samples)] = samples
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(padded, half, "reflect"), self.window)
        windows = windows[:: self.hop][:count]

        power = np.empty((count, half + 1), np.float32)
        for start in range(0, count, _FRAMES_AT_ONCE):
            batch = slice(start, start + _FRAMES_AT_ONCE)
            parts = np.fft.rfft(windows[batch] * self._hann).view(np.float64)
            parts *= parts
            np.add(parts[:, 0::2], parts[:, 1::2], out=power[batch])

        # One more frame, of silence, takes the same steps and so gives the padding's value.
        mel = np.zeros((self.mels, count + 1), np.float32)
        np.matmul(self._filters, power.T, out=mel[:, :count])
        np.log10(np.maximum(mel, 1e-10, out=mel), out=mel)
        np.maximum(mel, mel.max() - 8, out=mel)
        mel += 4
        mel /= 4
        return mel[:, :count], mel[0, count]

    @cached_property
    def _hann(self) -> np.ndarray:
        return np.hanning(self.window + 1)[:-1]

    @cached_property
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
