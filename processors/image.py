"""Checks every image and keeps its bytes, unless it needs fixing or the options ask for another form."""

from pathlib import PurePosixPath
from typing import Any

from datasets import Features, Image

from shardsmith import Media, Option, Processor, Record, ShardsmithError, UsageError
from shardsmith.media import decode_image, encode_image, inspect_image, stated_size

_DEFAULT_QUALITY = 95
_SUFFIXES = {"jpeg": (".jpg", ".jpeg"), "png": (".png",)}
# Sizes of photos, for planning shards.
_PNG_OVER_JPEG = 5
_BYTES_PER_PIXEL = {"jpeg": 0.3, "png": 1.5}


class ImageProcessor(Processor):
    libraries = ("pillow",)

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
        media = record.fields["image"]
        return {**super().process(others), "image": media and self._stored(media)}

    def estimate_bytes(self, record: Record) -> int:
        if (media := record.fields["image"]) is None:
            return super().estimate_bytes(record)
        size: int = media.size
        if self.image_encoding == "keep" and not self.max_side:
            return size
        is_jpeg = media.name.lower().endswith(_SUFFIXES["jpeg"])
        encoding = self._encoding(is_jpeg)
        if is_jpeg != (encoding == "jpeg"):
            size = size * _PNG_OVER_JPEG if is_jpeg else size // _PNG_OVER_JPEG
        return min(size, int(self.max_side**2 * _BYTES_PER_PIXEL[encoding])) if self.max_side else size

    def _encoding(self, is_jpeg: bool) -> str:
        if self.image_encoding != "keep":
            return self.image_encoding
        return "jpeg" if is_jpeg else "png"

    def _stored(self, media: Media) -> dict[str, Any]:
        content = media.read()
        is_jpeg = content.startswith(b"\xff\xd8")
        encoding = self._encoding(is_jpeg)
        has_encoding = is_jpeg if encoding == "jpeg" else content.startswith(b"\x89PNG")
        must_change = (
            (self.image_encoding != "keep" and not has_encoding)
            or (self.quality and is_jpeg)
            or (self.max_side and max(stated_size(content, media.name)) > self.max_side)
        )
        if not must_change and inspect_image(content, media.name).is_plain:
            return media.stored(content)
        image = decode_image(content, media.name, self.max_side)
        stored = media.stored(encode_image(image, encoding, self.quality or _DEFAULT_QUALITY))
        if stored["path"] and not stored["path"].lower().endswith(_SUFFIXES[encoding]):
            stored["path"] = PurePosixPath(stored["path"]).stem + _SUFFIXES[encoding][0]
        return stored
