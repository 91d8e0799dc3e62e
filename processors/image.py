"""Checks every image and keeps its bytes, unless it needs fixing or the options ask for another form."""

import re
from importlib.util import find_spec
from typing import Any

from datasets import Features, Image
from PIL.Image import Image as Picture

from shardsmith import Media, Option, Processor, Record, ShardsmithError, UsageError
from shardsmith.media import (
    as_media,
    decode_image,
    decoded_image,
    image_size,
    inspect_image,
    pixels_of,
    stated_size,
)

_DEFAULT_QUALITY = 95
_JPEG_SUFFIXES = (".jpg", ".jpeg")
# Few readers take a phone's HEIC, so it always changes. As PNG it would grow tenfold.
_HEIC, _HEIC_SUFFIXES = re.compile(rb"....ftyphei", re.DOTALL), (".heic", ".heif", ".hif")
# Sizes of photos, for planning shards.
_PNG_OVER_JPEG, _JPEG_OVER_HEIC = 5, 2
_BYTES_PER_PIXEL = {"jpeg": 0.3, "png": 1.5}


class ImageProcessor(Processor):
    libraries = ("av", "pillow", "simplejpeg", *(["cykooz-resizer"] if find_spec("cykooz_resizer") else []))

    max_side: Option[int | None] = Option(
        None, "Shrink images whose longer side is above this.", parse=Option.whole_number(), metavar="PIXELS"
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
        name = media.name.lower()
        size: int = media.size * (_JPEG_OVER_HEIC if name.endswith(_HEIC_SUFFIXES) else 1)
        if self.image_encoding == "keep" and not self.max_side:
            return size
        is_jpeg = name.endswith(_JPEG_SUFFIXES + _HEIC_SUFFIXES)
        encoding = self._encoding(is_jpeg)
        if is_jpeg != (encoding == "jpeg"):
            size = size * _PNG_OVER_JPEG if is_jpeg else size // _PNG_OVER_JPEG
        return min(size, int(self.max_side**2 * _BYTES_PER_PIXEL[encoding])) if self.max_side else size

    def _encoding(self, is_jpeg: bool) -> str:
        if self.image_encoding != "keep":
            return self.image_encoding
        return "jpeg" if is_jpeg else "png"

    def _stored(self, media: Media) -> Media | dict[str, Any]:
        if media.is_decoded:
            is_jpeg = media.name.lower().endswith(_JPEG_SUFFIXES)
            return self._changed(pixels_of(media, self.max_side), media, self._encoding(is_jpeg))
        content = media.read()
        is_jpeg, is_heic = content.startswith(b"\xff\xd8"), bool(_HEIC.match(content))
        encoding = self._encoding(is_jpeg or is_heic)
        has_encoding = is_jpeg if encoding == "jpeg" else content.startswith(b"\x89PNG")
        must_change = (
            is_heic
            or (self.image_encoding != "keep" and not has_encoding)
            or (self.quality and is_jpeg)
            or (self.max_side and _longer_side(content, media.name) > self.max_side)
        )
        if not must_change and inspect_image(content, media.name).is_plain:
            return media.stored(content)
        return self._changed(decode_image(content, media.name, self.max_side), media, encoding)

    def _changed(self, image: Picture, source: Media, encoding: str) -> Media | dict[str, Any]:
        changed = decoded_image(image, source, encoding, self.quality or _DEFAULT_QUALITY)
        return changed.stored(changed.read()) if self.is_last_step else changed


def _longer_side(content: bytes, name: str) -> int:
    # The first is ten times as quick on a JPEG, and the second says what is wrong with a header.
    return max(image_size(content) or stated_size(content, name))
