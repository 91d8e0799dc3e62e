"""Samples as a WAV file, so that every clip reaches a processor in the same way."""

import struct

import numpy as np


def as_wav(samples: np.ndarray, rate: int) -> bytes:
    """Neither `wave`, which writes no floats, nor scipy.io, whose import takes a quarter of a second."""
    sound = samples.astype(samples.dtype.newbyteorder("<"), copy=False).tobytes()
    channels, width = samples.shape[1], samples.itemsize
    coding = 3 if samples.dtype.kind == "f" else 1
    layout = struct.pack(
        "<HHIIHH", coding, channels, rate, rate * channels * width, channels * width, 8 * width
    )
    head = struct.pack("<4sI4s4sI", b"RIFF", 36 + len(sound), b"WAVE", b"fmt ", len(layout))
    return b"".join([head, layout, struct.pack("<4sI", b"data", len(sound)), sound])
