"""Turns a decoder's frames into arrays of samples."""

from collections.abc import Iterable
from typing import cast

import av
import numpy as np

_SAMPLES_AT_ONCE = 1 << 21

AudioFrames = Iterable[av.AudioFrame]


def joined_frames(frames: AudioFrames, at_once: int = _SAMPLES_AT_ONCE) -> AudioFrames:
    """Frames of one kind as a few large ones, since each conversion to NumPy has a fixed cost."""
    queue = av.AudioFifo()
    for frame in frames:
        # Gaps and overlaps in time stamps say nothing about the samples, but AudioFifo refuses them.
        frame.pts = None
        queue.write(frame)
        if queue.samples >= at_once:
            yield cast(av.AudioFrame, queue.read())
    if queue.samples:
        yield cast(av.AudioFrame, queue.read())


def interleaved(frame: av.AudioFrame) -> np.ndarray:
    """Samples x channels, in the decoder's own type."""
    samples = frame.to_ndarray()
    return samples.T if frame.format.is_planar else samples.reshape(-1, frame.layout.nb_channels)


def frame_kind(frame: av.AudioFrame) -> tuple[int, str, int]:
    return frame.sample_rate, frame.format.name, frame.layout.nb_channels


def mono(frame: av.AudioFrame, channels: slice | list[int] = slice(None)) -> np.ndarray:
    """The mean of the channels, with full scale at 1."""
    if frame.format.name == "fltp" and frame.layout.nb_channels == 1:
        return np.frombuffer(memoryview(frame.planes[0]), np.float32, frame.samples)
    return mixed(interleaved(frame)[:, channels])


def mixed(samples: np.ndarray) -> np.ndarray:
    """As `mono`, of samples x channels."""
    if samples.shape[1] == 2:
        # The same values as by `mean`, which is slow along a short axis.
        mean: np.ndarray = np.add(samples[:, 0], samples[:, 1], dtype=np.float32)
        mean /= 2
    else:
        mean = samples.T.mean(0, np.float32)
    if samples.dtype.kind != "f":
        full_scale = 2.0 ** (8 * samples.itemsize - 1)
        mean -= full_scale if samples.dtype.kind == "u" else 0
        mean /= full_scale
    return mean
