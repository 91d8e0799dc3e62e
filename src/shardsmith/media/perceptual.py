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
_GREY = 0.299, 0.587, 0.114
# Of 255 levels, by how many a plain edge varies.
_PLAIN = 5
_SUBJECTS_SIDE, _SPREADS = 96, 1.5
_COLOUR_TOLERANCE, _SECONDS_TOLERANCE = 6, 0.2
# Telephone quality, which every codec keeps.
_RATE, _LOWEST_HZ, _HIGHEST_HZ = 8000, 100, 3400
_WINDOW, _HOP, _MOST_WINDOWS = 512, 128, 8192
# What is 40 dB below the loudest part is the codec's to change.
_FLOOR = 1e-4

_Box = tuple[float, float, float, float]


class Likeness(NamedTuple):
    bits: bytes
    levels: tuple[float, float, float]
    """What the bits are blind to: a picture's mean colour, or a sound's length. Copies differ by under 1."""


def picture_likeness(media: Media) -> Likeness:
    image = _decoded(content := media.read(), media.name, _SHORT_SIDE)
    pixels = _on_grid(image)
    red, green, blue = (pixels.reshape(-1, 3).sum(axis=0) / (_GRID**2 * _COLOUR_TOLERANCE)).tolist()
    edge = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    if np.abs(edge - (ground := edge.mean(axis=0))).mean() > _PLAIN:
        return Likeness(_bits(pixels @ _GREY).tobytes(), (red, green, blue))
    # Of a small thing on a plain ground the grid shows little but its outline, so it gets a grid of its own.
    image = _decoded(content, media.name, _SUBJECTS_SIDE)
    whole, subject = (_on_grid(image, box) @ _GREY for box in (None, _box_of_subject(image, ground)))
    return Likeness((_bits(whole) ^ _bits(subject.T)).tobytes(), (red, green, blue))


def _decoded(content: bytes, name: str, short_side: int) -> Image.Image:
    size = image_size(content) or (1, 1)
    return decode_image(content, name, short_side * max(size) // max(1, min(size)))


def _on_grid(image: Image.Image, box: _Box | None = None) -> np.ndarray:
    return np.asarray(image.resize((_GRID, _GRID), Image.Resampling.BILINEAR, box), np.float64)


def _box_of_subject(image: Image.Image, ground: np.ndarray) -> _Box | None:
    """By moments, which unlike a bounding box move little in a copy."""
    fine = np.asarray(image.resize((_SUBJECTS_SIDE, _SUBJECTS_SIDE), Image.Resampling.BILINEAR), np.float64)
    if not (weights := (np.abs((fine - ground) @ _GREY) - _PLAIN).clip(min=0)).any():
        return None
    places = (np.arange(_SUBJECTS_SIDE) + 0.5) / _SUBJECTS_SIDE
    middles, spreads = np.transpose(
        [_middle_and_spread(places, weights.sum(axis), 1 / _GRID) for axis in (0, 1)]
    )
    corners = np.clip([middles - _SPREADS * spreads, middles + _SPREADS * spreads], 0, 1) * image.size
    left, top, right, bottom = corners.ravel().tolist()
    return left, top, right, bottom


def _middle_and_spread(places: np.ndarray, weights: np.ndarray, least: float) -> tuple[float, float]:
    middle = np.average(places, weights=weights)
    return middle, max(least, np.sqrt(np.average((places - middle) ** 2, weights=weights)))


def sound_likeness(clip: Media) -> Likeness:
    samples, _ = samples_of(clip, _RATE)
    # In two parts, since levels are kept as small floats.
    long, short = divmod(len(samples) / _RATE / _SECONDS_TOLERANCE, 512)
    levels = short, long, 0.0
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(samples, _WINDOW), _WINDOW)
    windows = windows[:: max(_HOP, len(windows) // _MOST_WINDOWS)]
    power = np.abs(np.fft.rfft(windows * np.hanning(_WINDOW))) ** 2 @ _bands()
    if not power.any():
        return Likeness(bytes(BITS // 8), levels)
    loudness = np.log1p(power / (power.max() * _FLOOR))
    # Codecs add silence at either end, so the grid is laid where the sound is.
    times = np.arange(len(power))
    middle, spread = _middle_and_spread(times, loudness.sum(axis=1) ** 2, 1)
    cells = (times - middle) / (4 * spread) * _GRID + _GRID / 2
    return Likeness(_bits(_triangles(cells).T @ loudness).tobytes(), levels)


def _bits(grid: np.ndarray) -> np.ndarray:
    cosines, mixtures = _transforms()
    waves = (cosines @ grid @ cosines.T).ravel()
    return np.packbits(mixtures @ waves > _FLAT)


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
