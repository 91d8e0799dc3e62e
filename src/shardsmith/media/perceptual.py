"""Perceptual hashes: a picture or a sound keeps most bits of its hash when it is resized or encoded anew.

A picture's grey levels, or a sound's spectrogram, are averaged onto a grid. As in pHash, the grid's slow
cosine waves are kept. Each bit is the sign of a fixed mixture of all of them, so that two hashes differ in
proportion to the angle between their grids, even where few waves are not zero.
"""

from functools import cache
from hashlib import shake_128
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..record import Media
from .decoded import samples_of
from .images import decode_image, image_size

BITS = 256
_GRID, _WAVES = 32, 16
# Enough for the waves, and so little that most JPEGs are decoded at an eighth of their size.
_SHORT_SIDE = 23
# Below this, a grid is flat but for rounding.
_FLAT = 1e-3
_COLOUR_TOLERANCE, _SECONDS_TOLERANCE = 6, 0.2
# Telephone quality, which every codec keeps.
_RATE, _LOWEST_HZ, _HIGHEST_HZ = 8000, 100, 3400
_WINDOW, _HOP, _MOST_WINDOWS = 512, 128, 8192
# What is 40 dB below the loudest part is the codec's to change.
_FLOOR = 1e-4


class Likeness(NamedTuple):
    bits: bytes
    levels: tuple[float, float, float]
    """What the bits are blind to: a picture's mean colour, or a sound's length. Copies differ by under 1."""


def picture_likeness(media: Media) -> Likeness:
    size = image_size(content := media.read()) or (1, 1)
    image = decode_image(content, media.name, _SHORT_SIDE * max(size) // max(1, min(size)))
    pixels = np.asarray(image.resize((_GRID, _GRID), Image.Resampling.BILINEAR), np.float64)
    red, green, blue = (pixels.reshape(-1, 3).sum(axis=0) / (_GRID**2 * _COLOUR_TOLERANCE)).tolist()
    return Likeness(_bits(pixels @ (0.299, 0.587, 0.114)), (red, green, blue))


def sound_likeness(clip: Media) -> Likeness:
    samples, _ = samples_of(clip, _RATE)
    levels = len(samples) / _RATE / _SECONDS_TOLERANCE, 0.0, 0.0
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(samples, _WINDOW), _WINDOW)
    windows = windows[:: max(_HOP, len(windows) // _MOST_WINDOWS)]
    power = np.abs(np.fft.rfft(windows * np.hanning(_WINDOW))) ** 2 @ _bands()
    if not power.any():
        return Likeness(bytes(BITS // 8), levels)
    loudness = np.log1p(power / (power.max() * _FLOOR))
    # Codecs add silence at either end, so the grid is laid where the sound is.
    times, weights = np.arange(len(power)), loudness.sum(axis=1) ** 2
    middle = np.average(times, weights=weights)
    spread = max(1, np.sqrt(np.average((times - middle) ** 2, weights=weights)))
    cells = (times - middle) / (4 * spread) * _GRID + _GRID / 2
    return Likeness(_bits(_triangles(cells).T @ loudness), levels)


def _bits(grid: np.ndarray) -> bytes:
    cosines, mixtures = _transforms()
    waves = (cosines @ grid @ cosines.T).ravel()
    return np.packbits(mixtures @ waves > _FLAT).tobytes()


@cache
def _transforms() -> tuple[np.ndarray, np.ndarray]:
    waves = np.arange(_WAVES)
    cosines = np.cos(np.pi * waves[:, None] * (np.arange(_GRID) + 0.5) / _GRID)
    # Slow waves are by far the strongest, and alike in many photos. The mean gets no weight.
    weights = np.hypot(waves[:, None], waves).ravel()
    coins = np.unpackbits(np.frombuffer(shake_128().digest(BITS * _WAVES**2 // 8), np.uint8))
    return cosines, (coins.reshape(BITS, -1) - 0.5) * weights


@cache
def _bands() -> np.ndarray:
    """Each frequency's share in each band, which is wider the higher it lies."""
    scale = np.log(np.array([_LOWEST_HZ, *np.fft.rfftfreq(_WINDOW, 1 / _RATE), _HIGHEST_HZ]) + 300)
    shares = _triangles((scale[1:-1] - scale[0]) / (scale[-1] - scale[0]) * _GRID)
    return np.asarray(shares / shares.sum(axis=0))


def _triangles(places: np.ndarray) -> np.ndarray:
    """For each place on the grid's axis, its share in each cell."""
    return np.asarray((1 - np.abs(places[:, None] - np.arange(_GRID) - 0.5)).clip(min=0))
