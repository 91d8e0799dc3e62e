"""Checks every image and keeps its bytes, unless it needs fixing or the options ask for another form."""

import re
from importlib.util import find_spec
from typing import Any

from datasets import Features, Image
from PIL.Image import Image as Picture

from shardsmith import Media, Option, Processor, Record, ShardsmithError, UsageError
from shardsmith.media import (
    IMAGE_SUFFIXES,
    as_media,
    decode_image,
    decoded_image,
    image_size,
    inspect_image,
    pixels_of,
    shrunk_size,
    stated_size,
)

_DEFAULT_QUALITY = 95
_JPEG_SUFFIXES = (".jpg", ".jpeg")
# Few readers take a phone's HEIC, so it always changes. As PNG it would grow tenfold.
_HEIC, _HEIC_SUFFIXES = re.compile(rb"....ftyphei", re.DOTALL), (".heic", ".heif", ".hif")
_OTHER_SUFFIXES = tuple(set(IMAGE_SUFFIXES) - {*_JPEG_SUFFIXES, *_HEIC_SUFFIXES})
# Sizes of photos, for planning shards.
_PNG_OVER_JPEG, _JPEG_OVER_HEIC = 5, 2
_BYTES_PER_PIXEL = {"jpeg": 0.4, "png": 2}
_LONG_OVER_SHORT = 4 / 3


class ImageProcessor(Processor):
    libraries = ("av", "pillow", "simplejpeg", *(["cykooz-resizer"] if find_spec("cykooz_resizer") else []))

    max_side: Option[int | None] = Option(
        None, "Shrink images whose longer side is above this.", parse=Option.whole_number(), metavar="PIXELS"
    )
    short_side: Option[int | None] = Option(
        None, "Shrink images whose shorter side is above this.", parse=Option.whole_number(), metavar="PIXELS"
    )
    center_crop = Option(
        False, "Keep the middle square of each image, at exactly --short-side. Smaller images are enlarged."
    )
    image_encoding = Option(
        "keep",
        "Store every image in this encoding, or keep each file's own.",
        choices=["keep", "jpeg", "png"],
    )
    quality: Option[int | None] = Option(
        None,
        f"Encode every JPEG anew at this quality. [default: keep, or {_DEFAULT_QUALITY} if it changes]",
        parse=Option.whole_number(1, 100),
        metavar="1-100",
    )

    def prepare(self) -> None:
        if self.quality and self.image_encoding == "png":
            raise UsageError("PNG has no --quality. Leave it out, or pass --image-encoding jpeg.")
        if not self.center_crop:
            return
        if not self.short_side:
            raise UsageError("--center-crop needs the side of its square. Pass --short-side, such as 224.")
        if self.max_side:
            raise UsageError("With --center-crop, --short-side sets both sides. Leave out --max-side.")
        if self.short_side**2 > self.limits.max_image_pixels:
            raise UsageError(
                f"A crop of {self.short_side} x {self.short_side} is past --max-image-pixels. "
                "Raise that, or lower --short-side."
            )

    def features(self, columns: Features) -> Features:
        if not isinstance(columns.get("image"), Image):
            raise ShardsmithError(
                f"The image processor needs a column of images called image, not {', '.join(columns)}. "
                "Pass another --processor."
            )
        # A grey or palette file keeps its bytes, and becomes RGB as it is read.
        return Features({**columns, "image": Image(mode="RGB")})

    def process(self, record: Record) -> dict[str, Any]:
        others = Record(record.key, {**record.fields, "image": None})
        media = as_media(record.fields["image"])
        return {**super().process(others), "image": media and self._stored(media)}

    def estimate_bytes(self, record: Record) -> int:
        if (media := record.fields["image"]) is None:
            return super().estimate_bytes(record)
        # An address may end in a query, or have no extension. Most of those are JPEGs.
        name = media.name.lower().partition("?")[0]
        size: int = media.size * (_JPEG_OVER_HEIC if name.endswith(_HEIC_SUFFIXES) else 1)
        if self.image_encoding == "keep" and not (self.max_side or self.short_side):
            return size
        is_jpeg = not name.endswith(_OTHER_SUFFIXES)
        encoding = self._encoding(is_jpeg)
        if is_jpeg != (encoding == "jpeg"):
            size = size * _PNG_OVER_JPEG if is_jpeg else size // _PNG_OVER_JPEG
        areas = [self.max_side**2 / _LONG_OVER_SHORT] if self.max_side else []
        if self.short_side:
            areas.append(self.short_side**2 * (1 if self.center_crop else _LONG_OVER_SHORT))
        sizes = [int(area * _BYTES_PER_PIXEL[encoding]) for area in areas]
        return min(sizes if self.center_crop else [size, *sizes])

    def _encoding(self, is_jpeg: bool) -> str:
        if self.image_encoding != "keep":
            return self.image_encoding
        return "jpeg" if is_jpeg else "png"

    def _stored(self, media: Media) -> Media | dict[str, Any]:
        if media.is_decoded:
            is_jpeg = media.name.lower().endswith(_JPEG_SUFFIXES)
            image = pixels_of(media, self.max_side, short_side=self.short_side, center_crop=self.center_crop)
            return self._changed(image, media, self._encoding(is_jpeg))
        content = media.read()
        is_jpeg, is_heic = content.startswith(b"\xff\xd8"), bool(_HEIC.match(content))
        encoding = self._encoding(is_jpeg or is_heic)
        has_encoding = is_jpeg if encoding == "jpeg" else content.startswith(b"\x89PNG")
        must_change = (
            is_heic
            or (self.image_encoding != "keep" and not has_encoding)
            or (self.quality and is_jpeg)
            or self._needs_resizing(content, media.name)
        )
        if not must_change and inspect_image(content, media.name).is_plain:
            return media.stored(content)
        image = decode_image(
            content, media.name, self.max_side, short_side=self.short_side, center_crop=self.center_crop
        )
        return self._changed(image, media, encoding)

    def _needs_resizing(self, content: bytes, name: str) -> bool:
        if not (self.max_side or self.short_side):
            return False
        # The first is ten times as quick on a JPEG, and the second says what is wrong with a header.
        size = image_size(content) or stated_size(content, name)
        if self.center_crop:
            return size != (self.short_side, self.short_side)
        return size != shrunk_size(size, self.max_side, self.short_side)

    def _changed(self, image: Picture, source: Media, encoding: str) -> Media | dict[str, Any]:
        changed = decoded_image(image, source, encoding, self.quality or _DEFAULT_QUALITY)
        return changed.stored(changed.read()) if self.is_last_step else changed
