"""Media that one step has decoded and hands to the next. It is encoded only if someone reads its bytes."""

import math
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from ..errors import Reject
from ..limits import current_limits
from ..record import Media, content_read
from .audio import LongSound, open_sound, resampled, too_long
from .audio_encoding import as_flac, as_wav, writing_flac
from .images import decode_image, encode_image, plain_pixels
from .segment_decoding import cut_segment
from .shrinking import Sizing

_SUFFIXES = {"flac": (".flac",), "wav": (".wav",), "jpeg": (".jpg", ".jpeg"), "png": (".png",)}
_IN_MEMORY = (0, 0)
# A larger file is decoded from where it lies.
_MAX_HELD_BYTES = 32 << 20


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class _Decoded(Media):
    """`path` is the name of the file that it came from, if any."""

    is_decoded = True
    encoding: str

    @property
    def local_path(self) -> None:
        return None

    def stored(self, content: bytes) -> dict[str, Any]:
        suffixes, name = _SUFFIXES[self.encoding], self.path
        fitting = name if name.lower().endswith(suffixes) else PurePosixPath(name).stem + suffixes[0]
        return {"bytes": content, "path": fitting if name else None}


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class _Audio(_Decoded):
    samples: np.ndarray = field(repr=False)
    rate: int

    def read(self) -> bytes:
        if self.encoding == "flac":
            return as_flac(self.samples, self.rate)
        return as_wav(self.samples[:, None], self.rate)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class _Encoded(_Decoded):
    content: bytes = field(repr=False)

    def read(self) -> bytes:
        return self.content


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class _Picture(_Decoded):
    image: Image.Image = field(repr=False)
    quality: int

    def read(self) -> bytes:
        return encode_image(self.image, self.encoding, self.quality)


def decoded_audio(samples: Any, rate: int, source: Media | None = None, encoding: str = "wav") -> Media:
    """Mono floats as a value for an `Audio` column. It is stored as float `wav`, or as 16-bit `flac`."""
    if (array := np.asarray(samples)).ndim != 1 or array.dtype.kind != "f":
        raise TypeError(f"decoded audio is one row of floats, not {array.dtype} of shape {array.shape}")
    array = array.astype(np.float32, copy=False)
    place = _place(source, "the decoded audio", array.nbytes)
    return _Audio(*place, encoding=encoding, samples=array, rate=int(rate))


def decoded_image(
    image: Image.Image, source: Media | None = None, encoding: str = "png", quality: int = 95
) -> Media:
    """A Pillow image as a value for an `Image` column. It is stored as `png` or `jpeg`."""
    place = _place(source, "the decoded image", 3 * image.width * image.height)
    return _Picture(*place, encoding=encoding, image=image, quality=quality)


def as_media(value: Any) -> Any:
    """A Pillow image, or an `array` with its `sampling_rate`, as `Media`. Any other value stays as it is."""
    if isinstance(value, Image.Image):
        return decoded_image(value)
    if isinstance(value, dict) and "array" in value and "sampling_rate" in value:
        return decoded_audio(value["array"], value["sampling_rate"])
    return value


def samples_of(
    clip: Any, rate: int | None = None, max_seconds: float = math.inf, *, has_transcript: bool = False
) -> tuple[np.ndarray, int]:
    """As `decode_audio`, of an `Audio` field: a file, or what an earlier step decoded.

    With `has_transcript`, complete silence is rejected too.
    """
    if isinstance(clip := as_media(clip), _Audio):
        samples, own_rate = clip.samples, clip.rate
    elif _is_unread_segment(clip):
        column, own_rate = cut_segment(clip, mix=True)
        samples = column[:, 0]
    else:
        with _opened(clip) as file:
            sound = open_sound(file, clip.name, rate, max_seconds, has_transcript)
            return sound.whole() if isinstance(sound, LongSound) else sound
    max_seconds = min(max_seconds, current_limits().max_audio_seconds)
    if round(len(samples) / own_rate, 6) > max_seconds:
        raise too_long(clip.name, max_seconds)
    return resampled([(samples, own_rate)], clip.name, rate, has_transcript)


def _is_unread_segment(clip: Media) -> bool:
    return hasattr(clip, "open_recording") and content_read(clip) is None


def flac_of(clip: Any, rate: int | None = None, *, has_transcript: bool = False) -> tuple[Media, float]:
    """`samples_of` a clip as 16-bit FLAC, and its seconds. A long clip's samples are never all in memory."""
    if isinstance(clip := as_media(clip), _Audio) or _is_unread_segment(clip):
        sound = samples_of(clip, rate, has_transcript=has_transcript)
    else:
        with _opened(clip) as file:
            if isinstance(found := open_sound(file, clip.name, rate, math.inf, has_transcript), LongSound):
                with writing_flac(flac := BytesIO(), found.rate) as write:
                    seconds = found.write_to(write) / found.rate
                place = _place(clip, "", len(content := flac.getvalue()))
                return _Encoded(*place, encoding="flac", content=content), seconds
        sound = found
    return decoded_audio(*sound, clip, "flac"), len(sound[0]) / sound[1]


def _opened(clip: Media) -> BinaryIO:
    if _MAX_HELD_BYTES < clip.size <= current_limits().max_record_bytes and (path := _plain_file(clip)):
        return open(path, "rb")
    return BytesIO(content_read(clip) or clip.read())


def _plain_file(clip: Media) -> str | None:
    # A subclass with a `read` of its own may give other bytes than its file's.
    return clip.local_path if type(clip) is Media and content_read(clip) is None else None


def pixels_of(
    media: Any, max_side: int | None = None, *, short_side: int | None = None, center_crop: bool = False
) -> Image.Image:
    """As `decode_image`, of an `Image` field: a file, or what an earlier step decoded."""
    if media is None:
        raise Reject("missing_media", "the row has no image")
    if not isinstance(media := as_media(media), _Picture):
        return decode_image(
            media.read(), media.name, max_side, short_side=short_side, center_crop=center_crop
        )
    return plain_pixels(media.image, media.name, Sizing(max_side, short_side, center_crop))


def _place(source: Media | None, name: str, size: int) -> tuple[str, str, int, tuple[int, int]]:
    if source is None:
        return "", name, size, _IN_MEMORY
    return source.stored(b"")["path"] or "", source.name, size, _IN_MEMORY
