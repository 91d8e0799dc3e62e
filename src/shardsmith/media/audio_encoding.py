"""Samples as a file. The same samples always give the same bytes."""

import struct
from io import BytesIO
from typing import Any, Literal

import av
import numpy as np


def as_wav(samples: np.ndarray, rate: int) -> bytes:
    """A WAV file of samples x channels in their own type: uint8, signed integers or floats."""
    # `wave` writes no floats, soundfile stamps them with the time, and scipy.io takes 0.25 s to import.
    sound = samples.astype(samples.dtype.newbyteorder("<"), copy=False).tobytes()
    channels, width = samples.shape[1], samples.itemsize
    coding = 3 if samples.dtype.kind == "f" else 1
    block = channels * width
    layout = struct.pack("<HHIIHH", coding, channels, rate, rate * block, block, 8 * width)
    head = struct.pack("<4sI4s4sI", b"RIFF", 36 + len(sound), b"WAVE", b"fmt ", len(layout))
    return b"".join([head, layout, struct.pack("<4sI", b"data", len(sound)), sound])


def as_flac(samples: np.ndarray, rate: int) -> bytes:
    """A 16-bit FLAC file of mono floats from -1 to 1. Samples beyond that are clipped."""
    whole = np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)
    return _encoded(av.AudioFrame.from_ndarray(whole[None], "s16", "mono"), rate, "flac", format="s16")


def as_mp3(samples: np.ndarray, rate: int) -> bytes:
    """Small enough for a preview, from mono floats."""
    return _encoded(av.AudioFrame.from_ndarray(samples[None], "flt", "mono"), rate, "mp3", bit_rate=32_000)


def _encoded(frame: av.AudioFrame, rate: int, codec: Literal["flac", "mp3"], **settings: Any) -> bytes:
    frame.sample_rate, frame.pts = rate, 0
    # FFmpeg would add its version and 8 kB of room for tags.
    options = {"fflags": "+bitexact", "metadata_header_padding": "0"}
    with av.open(file := BytesIO(), "w", codec, options=options) as container:
        stream = container.add_stream(codec, rate, layout="mono", **settings)
        container.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()
