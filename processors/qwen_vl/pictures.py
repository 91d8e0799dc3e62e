"""Turns a row's images and videos into what is stored."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image as Picture
from PIL.Image import Resampling

from shardsmith import Media, Reject, current_limits
from shardsmith.media import (
    Frames,
    PictureMaker,
    Timeline,
    as_media,
    encode_image,
    inspect_image,
    is_animated,
    pixels_of,
    read_video,
    stored_frames,
)

from .boxes import Placement
from .row_settings import Settings
from .rules import DEFAULT_FPS, Sampling, Size, Sizing

# A row holds up to 768 frames, and their codec has dropped the finest detail already.
_IMAGE_QUALITY, _FRAME_QUALITY = 95, 90
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".webp", ".avif", ".heic", ".heif")

Check = Callable[[int], None]
"""Is told a picture's tokens as soon as they are known, so that a row over its budget costs little."""


@dataclass(frozen=True)
class Converted:
    stored: dict[str, Any]
    placement: Placement
    tokens: int

    @property
    def bytes(self) -> int:
        return sum(len(picture["bytes"]) for picture in self.stored.get("frames", [self.stored]))


class Shown(NamedTuple):
    """A row's pictures."""

    images: Sequence[Converted] = ()
    videos: Sequence[Converted] = ()

    def columns(self) -> dict[str, Any]:
        return {
            "images": [image.stored for image in self.images],
            "videos": [video.stored for video in self.videos],
            "visual_tokens": sum([one.tokens for one in (*self.images, *self.videos)]),
        }


@dataclass(frozen=True)
class Pictures:
    sizing: Sizing
    sampling: Sampling
    most_frames: int | None
    encoding: str
    is_unpacked_later: bool

    def image(self, media: Media, own: Settings, check: Check, *, has_boxes: bool) -> Converted:
        """If its row `has_boxes`, it is stored at the size that they are moved to."""
        media, sizing, orientation = as_media(media), own.sizing(self.sizing), 1
        is_photo = media.name.lower().endswith(_PHOTO_SUFFIXES)
        if (self.encoding == "auto" or has_boxes) and not media.is_decoded:
            info = inspect_image(content := media.read(), media.name)
            source, orientation = (info.width, info.height), info.orientation
            size = sizing.of_image(own.asked_size(source, sizing.side), media.name)
            is_as_asked = size == source or not (has_boxes or own.resized_width)
            if self.encoding == "auto" and info.is_plain and is_as_asked and sizing.can_keep(source):
                check(tokens := sizing.tokens(source))
                return Converted(media.stored(content), Placement(source, size, is_kept=True), tokens)
            check(sizing.tokens(size))
            is_photo = info.format in ("JPEG", "WEBP", "AVIF", "HEIF")
        image = pixels_of(media)
        size = _checked(sizing.of_image(own.asked_size(image.size, sizing.side), media.name), own, media.name)
        check(tokens := sizing.tokens(size))
        stored = self._encode(image.resize(size, Resampling.BICUBIC), _IMAGE_QUALITY, is_photo)
        return Converted(stored, Placement(image.size, size, orientation), tokens)

    def video(self, video: dict[str, Any], own: Settings, check: Check) -> Converted:
        """From its file, or else from its list of image files."""
        if file := video.get("file"):
            return read_video(file, partial(self._sampled, file.name, own, check))
        if not (frames := list(map(as_media, video["frames"]))):
            raise Reject("empty_media", "a video's list of frames is empty")
        # Its name does not tell whether a WebP or a PNG moves.
        first = frames[0]
        if len(frames) == 1 and not first.is_decoded and is_animated(first.read(), first.name):
            return read_video(first, partial(self._sampled, first.name, own, check))
        # Files carry no times. A built dataset has them, and a row may state their rate.
        rate = video.get("fps") or own.sample_fps or own.fps or DEFAULT_FPS
        seconds = np.array(video.get("timestamps") or np.arange(len(frames)) / rate)
        within = own.frames_within(seconds, f"the frames from {first.name} on")
        indices = own.sampling(self.sampling, self.most_frames).all_of(len(within), within.start)
        encoded: dict[int, dict[str, Any]] = {}
        for index in within:
            image = pixels_of(frames[index])
            if not encoded:
                placement, tokens = self._place_frames(image.size, len(indices), first.name, own, check)
            encoded[index] = self._encode(image.resize(placement.size, Resampling.BICUBIC), _FRAME_QUALITY)
        return Converted(stored_frames(encoded, indices, seconds, rate), placement, tokens)

    def _sampled(
        self, name: str, own: Settings, check: Check, timeline: Timeline, frames: Frames
    ) -> Converted:
        within = own.frames_within(timeline.seconds, name)
        sampling = own.sampling(self.sampling, self.most_frames)
        indices = sampling.indices(len(within), timeline.rate, within.start)
        distinct = sorted(set(indices))
        encoded: dict[int, dict[str, Any]] = {}
        for index, frame in zip(distinct, frames(distinct), strict=True):
            if not encoded:
                maker = PictureMaker(frame)
                placement, tokens = self._place_frames(maker.size, len(indices), name, own, check)
            encoded[index] = self._encode(maker.picture(frame, placement.size), _FRAME_QUALITY)
        rate = len(distinct) / len(within) * timeline.rate
        return Converted(stored_frames(encoded, indices, timeline.seconds, rate), placement, tokens)

    def _place_frames(
        self, source: Size, count: int, name: str, own: Settings, check: Check
    ) -> tuple[Placement, int]:
        sizing = own.sizing(self.sizing)
        size = _checked(sizing.of_frames(own.asked_size(source, sizing.side), count, name), own, name)
        check(tokens := sizing.tokens(size, count))
        return Placement(source, size), tokens

    def _encode(self, picture: Picture, quality: int, is_photo: bool = True) -> dict[str, Any]:
        # Charts and screenshots stay sharp, and photos stay small.
        fitting = "jpeg" if is_photo else "png"
        encoding = fitting if self.encoding == "auto" else self.encoding
        is_raw = encoding == "png" and self.is_unpacked_later
        return {"bytes": encode_image(picture, "ppm" if is_raw else encoding, quality), "path": None}


def _checked(size: Size, own: Settings, name: str) -> Size:
    """A row may ask for any size."""
    if own.min_pixels or own.resized_width:
        current_limits().check("max_image_pixels", math.prod(size), f"{name}, once resized,")
    return size
