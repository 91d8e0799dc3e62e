"""Small previews of media and arrays, as data URLs. Only a little of a long recording is decoded."""

from base64 import b64encode
from io import BytesIO
from itertools import chain, islice
from typing import NamedTuple

import av
import numpy as np
import PIL.Image
import PIL.ImageOps

from ..media.audio_encoding import as_mp3
from ..media.audio_tracks import sound_of
from ..media.ffmpeg import open_container
from ..media.images import draft, open_image

_IMAGE_SIDE, _FRAME_SIDE = 360, 200
_WIDEST_MAP, _TALLEST_MAP = 480, 128
# From dark to light at an even pace, so that it reads in grey and with any colour vision.
_COLOURS = [(12, 10, 38), (62, 24, 112), (142, 40, 126), (218, 72, 100), (250, 150, 92), (253, 244, 190)]
_PALETTE = np.column_stack(
    [np.interp(np.linspace(0, 5, 256), range(6), channel) for channel in zip(*_COLOURS, strict=True)]
).astype(np.uint8)
_WINDOW, _FREQUENCY_BANDS, _DECADES_OF_POWER = 512, 96, 7
_RATE, _MAX_SECONDS = 16_000, 30
_MAX_FRAMES, _MAX_FRAMES_AFTER_A_SEEK = 6, 60


class Picture(NamedTuple):
    address: str
    width: int
    height: int
    caption: str
    is_map: bool = False
    """Of values, and so free to be stretched."""


def of_audio_file(content: bytes) -> tuple[Picture, str]:
    """A spectrogram of its start, and the address of that as an MP3, which every browser plays."""
    limit = _RATE * _MAX_SECONDS
    # It gives nothing until it has a frame of this size, or is flushed with None.
    resampler = av.AudioResampler("flt", "mono", _RATE, frame_size=limit + 1)
    with open_container(BytesIO(content)) as container:
        stream = sound_of(container)
        kind = f"{stream.rate / 1000:g} kHz {container.format.name.partition(',')[0].upper()}"
        start = next(chain.from_iterable(map(resampler.resample, chain(container.decode(stream), [None]))))
    samples = np.nan_to_num(start.to_ndarray()[0, :limit]).clip(-1, 1)
    span = f"the first {_MAX_SECONDS} s" if start.samples > limit else f"{len(samples) / _RATE:.1f} s"
    return of_sound(samples, f"{kind}, {span}"), _data_url("audio/mpeg", as_mp3(samples, _RATE))


def of_video_file(content: bytes) -> list[Picture]:
    """Frames at about evenly spaced times. `read_video` would go through the whole file."""
    pictures: dict[float, Picture] = {}
    with open_container(BytesIO(content)) as container:
        for step in range(_MAX_FRAMES if container.duration else 1):
            target = (container.start_time or 0) + (container.duration or 0) * step // _MAX_FRAMES
            if step:
                container.seek(target)
            frame = None
            for frame in islice(container.decode(video=0), _MAX_FRAMES_AFTER_A_SEEK):
                if (frame.time or 0) * av.time_base >= target:
                    break
            if frame and (time := frame.time or 0) not in pictures:
                image = frame.to_image().rotate(frame.rotation, expand=True)  # type: ignore[no-untyped-call]
                pictures[time] = _thumbnail(image, _FRAME_SIDE, f"{time:.1f} s")
    return list(pictures.values())


def of_frame_files(frames: list[bytes], times: list[float]) -> list[Picture]:
    chosen = np.linspace(0, len(frames) - 1, min(len(frames), _MAX_FRAMES)).round().astype(int)
    captions = {at: f"{times[at]:.1f} s" if len(times) == len(frames) else f"frame {at + 1}" for at in chosen}
    return [of_image_file(frames[at], _FRAME_SIDE, caption) for at, caption in captions.items()]


def of_image_file(content: bytes, side: int = _IMAGE_SIDE, caption: str | None = None) -> Picture:
    image: PIL.Image.Image = open_image(content)
    caption = caption or f"{image.width} × {image.height} {image.format}"
    draft(image, content, None, (side, side))
    image = PIL.ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = PIL.Image.fromarray(_levels(np.asarray(image)))
    return _thumbnail(image.convert("RGBA" if image.has_transparency_data else "RGB"), side, caption)


def of_array(array: np.ndarray, column: str, caption: str) -> Picture:
    """As what its column holds, or as an image if its last axes could be one, or else as a map."""
    if column == "input_features" and array.ndim == 2:
        # Most extractors put time first. Whisper's has it last, and pads the end with one value throughout.
        mels = array if len(array) in (80, 128) and array.shape[1] > 2 * len(array) else array.T
        sounding = np.flatnonzero((mels != mels[0, -1]).any(axis=0))
        return _map(mels[::-1, : sounding[-1] + 1 if len(sounding) else None], caption)
    if column == "mask" and array.ndim == 2:
        # The border makes 0 black, even if the mask holds none.
        return _thumbnail(PIL.Image.fromarray(_levels(np.pad(array, 1))[1:-1, 1:-1]), _IMAGE_SIDE, caption)
    if array.ndim >= 3 and array.shape[-3] == 3 and min(array.shape[-2:]) > 4:
        array = np.moveaxis(array, -3, -1)
    if array.ndim >= 3 and array.shape[-1] == 3 and min(array.shape[-3:-1]) > 4:
        pixels = array[(0,) * (array.ndim - 3)]
        levels = pixels if pixels.dtype == np.uint8 else _levels(pixels)
        return _thumbnail(PIL.Image.fromarray(levels), _IMAGE_SIDE, caption)
    return _map(array.reshape(len(array), -1).T, caption, clipped=1)


def of_sound(samples: np.ndarray, caption: str) -> Picture:
    """Its spectrogram, with the low frequencies spread out as a mel scale does."""
    samples = np.pad(np.nan_to_num(samples.astype(np.float64)), (0, max(0, _WINDOW - len(samples))))
    windows = np.lib.stride_tricks.sliding_window_view(samples, _WINDOW)
    windows = windows[:: max(_WINDOW // 8, len(windows) // _WIDEST_MAP)]
    power = np.abs(np.fft.rfft(windows * np.hanning(_WINDOW))) ** 2
    bands = (np.geomspace(24, 24 + _WINDOW // 2, _FREQUENCY_BANDS) - 24).round().astype(int)
    loudness = np.log10(np.maximum.reduceat(power, bands, axis=1) + 1e-20)
    return _map(np.maximum(loudness, loudness.max() - _DECADES_OF_POWER).T[::-1], caption)


def _thumbnail(image: PIL.Image.Image, side: int, caption: str, is_map: bool = False) -> Picture:
    image.thumbnail((side, side))
    image.save(file := BytesIO(), "WEBP", quality=72, method=2)
    return Picture(_data_url("image/webp", file.getvalue()), image.width, image.height, caption, is_map)


def _map(values: np.ndarray, caption: str, clipped: float = 0) -> Picture:
    rows, columns = values.shape
    values = values[:: max(1, rows // _TALLEST_MAP), :: max(1, columns // _WIDEST_MAP)]
    image = PIL.Image.fromarray(_PALETTE[_levels(values, clipped)])
    # A browser would blur a few cells as it enlarges them.
    width, height = (size * max(1, 96 // size) for size in image.size)
    image = image.resize((min(width, _WIDEST_MAP), min(height, _TALLEST_MAP)), PIL.Image.Resampling.BOX)
    return _thumbnail(image, _WIDEST_MAP, caption, is_map=True)


def _levels(values: np.ndarray, clipped: float = 0) -> np.ndarray:
    """Stretched over 0 to 255, but for `clipped` percent at each end."""
    values = values.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [clipped, 100 - clipped]) if len(finite) else (0, 0)
    levels: np.ndarray = np.nan_to_num((values - low) / ((high - low) or 1)).clip(0, 1) * 255
    return levels.astype(np.uint8)


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"
