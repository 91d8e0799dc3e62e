"""Previews of stored sound and video files. Only a little of each is decoded, however long it is."""

from dataclasses import dataclass
from io import BytesIO
from itertools import islice

import av
import numpy as np

from ..media.audio_encoding import as_mp3
from ..media.ffmpeg import open_container
from .pictures import Picture, data_address, of_image, of_sound

_RATE, _LONGEST_SECONDS = 16_000, 30
_MOST_FRAMES_AFTER_A_SEEK = 30


@dataclass(frozen=True)
class Sound:
    address: str
    """An MP3 of its start, which every browser plays."""
    spectrogram: Picture


def preview_sound(content: bytes) -> Sound:
    pieces, length, limit = [], 0, _RATE * _LONGEST_SECONDS
    with open_container(BytesIO(content)) as container:
        stream = container.streams.audio[0]
        caption = f"{stream.rate / 1000:g} kHz {container.format.name.partition(',')[0].upper()}"
        resampler = av.AudioResampler("flt", "mono", _RATE)
        for frame in container.decode(stream):
            pieces += (new := [piece.to_ndarray()[0] for piece in resampler.resample(frame)])
            if (length := length + sum(map(len, new))) > limit:
                break
        pieces += [piece.to_ndarray()[0] for piece in resampler.resample(None)]
    samples = np.nan_to_num(np.concatenate(pieces)[:limit]).clip(-1, 1)
    span = f"the first {_LONGEST_SECONDS} s" if length > limit else f"{len(samples) / _RATE:.1f} s"
    return Sound(data_address("audio/mpeg", as_mp3(samples, _RATE)), of_sound(samples, f"{caption}, {span}"))


def preview_video(content: bytes, count: int, side: int) -> list[Picture]:
    """Frames at about `count` evenly spaced times."""
    pictures: dict[float, Picture] = {}
    with open_container(BytesIO(content)) as container:
        for step in range(count if container.duration else 1):
            target = (container.start_time or 0) + (container.duration or 0) * step // count
            if step:
                container.seek(target)
            frame = None
            for frame in islice(container.decode(video=0), _MOST_FRAMES_AFTER_A_SEEK):
                if (frame.time or 0) * av.time_base >= target:
                    break
            if frame and (time := frame.time or 0) not in pictures:
                image = frame.to_image().rotate(frame.rotation, expand=True)  # type: ignore[no-untyped-call]
                pictures[time] = of_image(image, side, f"{time:.1f} s")
    return list(pictures.values())
