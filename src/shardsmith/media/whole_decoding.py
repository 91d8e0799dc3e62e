"""Decodes a whole recording into a temporary file, for a format in which no sample can be found otherwise."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby
from typing import IO

import av
import numpy as np
from av.container import InputContainer

from ..limits import current_limits
from .audio import no_sound
from .audio_frames import frame_kind, joined_frames, mono
from .audio_tracks import delay_of, sound_of
from .ffmpeg import MATROSKA, MP4
from .packet_index import MAX_GAP_SECONDS

# Elsewhere time stamps are only a count of what is there, or too coarse to show a gap.
_TIMED_CONTAINERS = (MP4, MATROSKA, "mpegts", "mpeg", "flv")
# A few MB of silence can decode to weeks, and fill the disk.
_LONGEST_SECONDS = 24 * 3600


@dataclass
class Decoded:
    """Mono float32 as a player times it, in a file that has no name and so outlives no process."""

    file: IO[bytes]
    rate: int = 0
    length: int = 0
    delay: int = 0
    """The silence before a video's sound starts."""
    gaps: list[range] = field(default_factory=list)

    def read(self, first: int, count: int) -> np.ndarray:
        self.file.seek(4 * first)
        return np.frombuffer(bytearray(self.file.read(4 * count)), np.float32)


def decode_whole(container: InputContainer, name: str, channels: slice | list[int]) -> Decoded:
    with ExitStack() as unless_done:
        decoded = Decoded(unless_done.enter_context(tempfile.TemporaryFile()))
        stretches = groupby(_placed_frames(container), lambda pair: (pair[0], frame_kind(pair[1])))
        began = None
        for (at, (rate, _, _)), placed in stretches:
            if began is None:
                decoded.rate, decoded.delay, decoded.length = rate, at, at
            elif rate != decoded.rate:
                raise ValueError("its sampling rate changes")
            elif at != began:
                start = decoded.length if at > decoded.length else decoded.gaps.pop().start
                decoded.gaps.append(range(start, at))
                decoded.length = at
            began = at
            for frame in joined_frames(frame for _, frame in placed):
                if (length := decoded.length + frame.samples) > _LONGEST_SECONDS * rate:
                    current_limits().check("max_audio_seconds", length / rate, name)
                decoded.file.seek(4 * decoded.length)
                decoded.file.write(mono(frame, channels).data)
                decoded.length = length
        if not decoded.length:
            raise no_sound(name)
        unless_done.pop_all()
    return decoded


def _placed_frames(container: InputContainer) -> Iterator[tuple[int, av.AudioFrame]]:
    """Each frame, with the sample at which the sound last began: at first, or after a gap."""
    stream, is_timed = sound_of(container), container.format.name in _TIMED_CONTAINERS
    tick, origin, position, began, before_gap = float(stream.time_base or 0), None, None, 0, None
    for frame in container.decode(stream):
        if position is None:
            began = position = delay_of(container, frame)
        if is_timed and frame.pts is not None:
            stamp, slack = round(frame.pts * tick * frame.sample_rate), MAX_GAP_SECONDS * frame.sample_rate
            origin = stamp - position if origin is None else origin
            if stamp - origin > position + slack:
                before_gap, began, position = position, stamp - origin, stamp - origin
            elif before_gap is not None and before_gap <= stamp - origin < min(began, position - slack):
                # The gap was a damaged time stamp. Others that go back are of captures that were joined.
                began = position = stamp - origin
        position += frame.samples
        yield began, frame
