"""How loud a clip is, and how much of it is silent or clipped."""

import math
from io import BytesIO
from typing import NamedTuple

import numpy as np

from ..record import Media
from .audio import LongSound, open_sound

_FRAME_SECONDS = 0.02
# As powers: 40 dB below the loudest frame, and 70 dB below full scale.
_BELOW_LOUDEST, _BELOW_FULL_SCALE = 1e-4, 1e-7
_CLIPPED = 0.99
_QUIETEST_DB = -120


class Levels(NamedTuple):
    duration: float
    loudness: float
    """The root mean square, in dB below full scale."""
    silent_share: float
    clipped_share: float


def levels_of(clip: Media) -> Levels:
    """Of its channels' mean, at the file's own rate. A long clip's samples are never all in memory."""
    sound = open_sound(BytesIO(clip.read()), clip.name, None, math.inf)
    if isinstance(sound, LongSound):
        sound.write_to((meter := _Meter(sound.rate)).add)
    else:
        (meter := _Meter(sound[1])).add(sound[0])
    return meter.levels()


class _Meter:
    def __init__(self, rate: int) -> None:
        self._rate, self._frame = rate, max(1, round(rate * _FRAME_SECONDS))
        self._powers: list[np.ndarray] = []
        self._left_over = np.empty(0)
        self._samples = self._clipped = 0
        self._energy = 0.0

    def add(self, samples: np.ndarray) -> None:
        squares = np.square(samples, dtype=np.float64)
        self._samples += len(squares)
        self._energy += float(squares.sum())
        self._clipped += int(np.count_nonzero(squares >= _CLIPPED**2))
        squares = np.concatenate([self._left_over, squares])
        whole, self._left_over = np.split(squares, [len(squares) - len(squares) % self._frame])
        self._powers.append(whole.reshape(-1, self._frame).mean(axis=1))

    def levels(self) -> Levels:
        power = self._energy / self._samples
        frames = np.concatenate(self._powers) if self._samples >= self._frame else np.array([power])
        silent = frames < max(frames.max() * _BELOW_LOUDEST, _BELOW_FULL_SCALE)
        loudness = max(_QUIETEST_DB, 10 * math.log10(power)) if power else _QUIETEST_DB
        return Levels(
            self._samples / self._rate, loudness, float(silent.mean()), self._clipped / self._samples
        )
