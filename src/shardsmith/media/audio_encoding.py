"""Samples as a file. The same samples always give the same bytes."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any, BinaryIO, Literal

import av
import numpy as np

_SAMPLES_AT_ONCE = 1 << 20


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
    with writing_flac(file := BytesIO(), rate) as write:
        for start in range(0, max(1, len(samples)), _SAMPLES_AT_ONCE):
            write(samples[start : start + _SAMPLES_AT_ONCE])
    return file.getvalue()


@contextmanager
def writing_flac(file: BinaryIO, rate: int) -> Iterator[Callable[[np.ndarray], None]]:
    """As `as_flac`, a piece at a time. The bytes do not depend on the pieces."""
    with _encoding(file, rate, "flac", "s16", format="s16") as write:
        yield lambda samples: write(np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16))


def as_mp3(samples: np.ndarray, rate: int) -> bytes:
    """Small enough for a preview, from mono floats."""
    with _encoding(file := BytesIO(), rate, "mp3", "flt", bit_rate=32_000) as write:
        write(samples)
    return file.getvalue()


@contextmanager
def _encoding(
    file: BinaryIO, rate: int, codec: Literal["flac", "mp3"], sample_type: str, **settings: Any
) -> Iterator[Callable[[np.ndarray], None]]:
    written = 0

    def write(samples: np.ndarray) -> None:
        nonlocal written
        frame = av.AudioFrame.from_ndarray(samples[None], sample_type, "mono")
        frame.sample_rate, frame.pts = rate, written
        container.mux(stream.encode(frame))
        written += len(samples)

    # FFmpeg would add its version and 8 kB of room for tags.
    options = {"fflags": "+bitexact", "metadata_header_padding": "0"}
    with av.open(file, "w", codec, options=options) as container:
        stream = container.add_stream(codec, rate, layout="mono", **settings)
        yield write
        container.mux(stream.encode(None))
