"""Checks, decodes and encodes still images. A file is read by its content, whatever its name."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import chain
from typing import TypeVar

import numpy as np
import simplejpeg
from PIL import Image, ImageFile, UnidentifiedImageError, features

from ..errors import Reject, ShardsmithError
from ..limits import current_limits
from .image_bytes import without_coded_data, without_metadata
from .shrinking import fitted, shrunk

T = TypeVar("T")

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".avif", ".heic", ".heif", ".hif"),
    *(".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx", ".ico"),
)
# Pillow knows more, but it hands some of those to other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000", "ICO")
_ORIENTATION, _BITS_PER_SAMPLE = 0x0112, 0x0102
# What makes an image of each EXIF orientation upright. Those from 5 on swap its width and height.
TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG_MAX_SIDE = 65_500


@dataclass(frozen=True, slots=True)
class ImageInfo:
    width: int
    height: int
    """Both as the image is shown, after any rotation that its metadata asks for."""
    format: str
    """Pillow's name for it, such as JPEG or PNG."""
    is_plain: bool
    """Opening the file and converting it to RGB gives what `decode_image` does, so its bytes can be kept."""


def inspect_image(content: bytes, name: str) -> ImageInfo:
    """Checks that the whole file decodes, and describes it. For a JPEG this is far faster than decoding.

    The result has `width` and `height` when upright, `format`, and `is_plain`: whether the bytes can be kept.
    """
    return _read(_inspect, without_coded_data(content), name)


def stated_size(content: bytes, name: str) -> tuple[int, int]:
    """The width and height in the header, before any EXIF rotation. Only the header is checked."""
    return _read(lambda image, _content, _is_intact: image.size, content, name)


def decode_image(content: bytes, name: str, max_side: int | None = None) -> Image.Image:
    """The first frame: upright, 8-bit RGB, on white where it is transparent, and without metadata.

    With `max_side` a larger image is shrunk to fit.
    """
    return _read(partial(_decode, max_side), content, name)


def plain_pixels(image: Image.Image, max_side: int | None = None) -> Image.Image:
    """What `decode_image` makes of a file, of an image that is in memory."""
    pixels = _to_rgb(image, 8)
    if max_side and max(pixels.size) > max_side:
        return shrunk(pixels, fitted(pixels.size, max_side), pixels.size)
    return pixels


def encode_image(image: Image.Image, encoding: str, quality: int = 95) -> bytes:
    """The image as a file. `encoding` is jpeg, png or ppm, and `quality` applies to jpeg alone."""
    file = BytesIO()
    if encoding != "jpeg":
        # On photos PNG's default level takes three times as long, to save a tenth.
        image.save(file, encoding, compress_level=1)
    elif max(image.size) > _JPEG_MAX_SIDE:
        raise Reject("image_too_large", f"JPEG cannot hold {image.width} x {image.height} pixels")
    else:
        image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def open_image(content: bytes, formats: list[str] | None = None) -> ImageFile.ImageFile:
    """Reads only the header, with no check of ours. This is the one place where an image is opened."""
    image = Image.open(BytesIO(content), formats=formats)
    # In pieces, libjpeg falls back on its slow Huffman decoder near the end of each.
    image.decodermaxblock = len(content)
    return image


def image_size(content: bytes) -> tuple[int, int] | None:
    """The width and height in the header, or None if this is no image that Pillow knows. It never raises."""
    if content.startswith(b"\xff\xd8"):
        # Pillow parses every table on the way, and takes ten times as long.
        with suppress(ValueError, KeyError):
            height, width, *_ = simplejpeg.decode_jpeg_header(content, strict=False)
            return width, height
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        return open_image(content).size
    return None


def stored_pixels(content: bytes, name: str, mode: str | None = None) -> Image.Image:
    """The image as stored, never rotated or composited, as annotations need it. `mode` converts it."""
    with _opened(content, name) as image:
        return loaded(image, mode)


def checked_size(content: bytes, name: str) -> tuple[int, int]:
    """The size of `stored_pixels`, with the same check at a fraction of the cost for a JPEG."""
    with _opened(content, name) as image:
        size = image.size
        image.draft("L", (1, 1))
        image.load()
        return size


def loaded(image: Image.Image, mode: str | None) -> Image.Image:
    image.load()
    return image.convert(mode) if mode and mode != image.mode else image


def _read(reader: Callable[[ImageFile.ImageFile, bytes, bool], T], content: bytes, name: str) -> T:
    if not content:
        raise Reject("empty_media", f"{name} is empty")
    first_problem = ""
    for version in chain([content], without_metadata(content)):
        try:
            with _opened(version, name) as image:
                return reader(image, version, version is content)
        except Reject as reject:
            if reject.reason != "bad_image":
                raise
            first_problem = first_problem or reject.detail
    raise Reject("bad_image", first_problem)


@contextmanager
def _opened(content: bytes, name: str) -> Iterator[ImageFile.ImageFile]:
    """The image, under the user's limit. Whatever Pillow raises while it is in use becomes a `Reject`."""
    # Some libraries switch this on for the whole process, and then a truncated file decodes as grey.
    lenient, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    # Pillow checks each header, frame and embedded image, and raises at twice its setting.
    limits, usual = current_limits(), Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = limits.max_image_pixels / 2  # type: ignore[assignment]
    try:
        with warnings.catch_warnings(action="ignore"):
            yield open_image(content, ["JPEG"] if content.startswith(b"\xff\xd8") else _formats())
    except MemoryError:
        raise
    except Image.DecompressionBombError:
        raise limits.exceeded("max_image_pixels", name) from None
    except UnidentifiedImageError:
        _check_codec(content, name)
        raise Reject("bad_image", f"{name} is not an image in a known format, or its header is cut") from None
    except Exception as error:  # Pillow's parsers raise nearly every kind
        raise Reject("bad_image", f"{name} is cut or damaged: {error}") from None
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = lenient, usual


def _formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _check_codec(content: bytes, name: str) -> None:
    codec = {b"WEBP": "webp", b"avif": "avif"}.get(content[8:12])
    with warnings.catch_warnings(action="ignore"):
        if codec and not features.check(codec):
            raise ShardsmithError(f"This build of Pillow cannot decode {codec}, as {name} needs. Upgrade it.")


def _inspect(image: ImageFile.ImageFile, content: bytes, is_intact: bool) -> ImageInfo:
    kind, mode, (width, height) = _format(image), image.mode, image.size
    is_plain = is_intact and mode in ("RGB", "L", "P") and _bits(image, content) <= 8
    if kind == "JPEG":
        # Any coefficients are still read, but only the mean brightness of each block is computed.
        image.draft("L", (1, 1))
    elif kind == "TIFF":
        # Pillow rotates a TIFF as it loads, and then forgets that it did.
        is_plain &= _orientation(image) == 1
    image.load()
    if kind != "JPEG":
        width, height = image.size
    orientation = _orientation(image)
    if orientation in (5, 6, 7, 8):
        width, height = height, width
    is_plain &= orientation == 1 and not image.has_transparency_data
    return ImageInfo(width, height, kind, _check_other_frames(image) == 0 and is_plain)


def _decode(max_side: int | None, image: ImageFile.ImageFile, content: bytes, _: bool) -> Image.Image:
    size = extent = None
    if max_side and max(image.size) > max_side:
        width, height = size = fitted(image.size, max_side)
        # A JPEG decodes faster at a half, a quarter or an eighth. Stopping at twice the size keeps it sharp.
        if drafted := image.draft(None, (2 * width, 2 * height)):
            extent = drafted[1][2:]
    image.load()
    transpose = TRANSPOSES.get(_orientation(image) or 1)
    pixels = _to_rgb(image, _bits(image, content))
    if size:
        pixels = shrunk(pixels, (width, height), extent or pixels.size)
    if pixels is image and _is_animated(image):
        pixels = image.copy()
    _check_other_frames(image)
    # A bare Image: the file's class would still give its EXIF, and the image be rotated twice.
    pixels = pixels._new(pixels.im) if transpose is None else pixels.transpose(transpose)
    pixels.info = {}
    return pixels


def _format(image: Image.Image) -> str:
    # A camera's JPEG with a preview or a depth map after it, which other decoders never see.
    return "JPEG" if image.format == "MPO" else str(image.format)


def _is_animated(image: Image.Image) -> bool:
    return _format(image) != "JPEG" and getattr(image, "is_animated", False)


def _check_other_frames(image: Image.Image) -> int:
    """How many frames follow the first. Reaching the last one shows up a cut file."""
    if not _is_animated(image):
        return 0
    last: int = getattr(image, "n_frames", 1) - 1
    image.seek(last)
    image.load()
    return last


def _orientation(image: Image.Image) -> int | None:
    """1 to 8, or None if the metadata is so broken that asking for it raises."""
    try:
        value = image.getexif().get(_ORIENTATION)
        return int(value) if value is not None and value in TRANSPOSES else 1
    except Exception:
        return None


def _bits(image: Image.Image, content: bytes) -> int:
    if image.format == "PNG":
        return content[24]
    return int(max(getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE, [8])))


def _to_rgb(image: Image.Image, bits: int) -> Image.Image:
    clear = image.info.get("transparency")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image, clear)
    elif image.mode == "RGB" and bits == 16 and clear:
        # Pillow keeps the high byte of each pixel, but both bytes of the transparent colour.
        image.info["transparency"] = tuple(value >> 8 for value in clear)
    elif image.mode == "L" and bits < 8 and clear and clear < 2**bits:
        # Likewise it scales 2-bit and 4-bit pixels, but not the transparent grey.
        image.info["transparency"] = clear * 255 // (2**bits - 1)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    layer = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(layer, mask=layer)
    return white


def _to_eight_bits(image: Image.Image, clear: int | None) -> Image.Image:
    """Pillow's own conversion clips at 255 instead of scaling."""
    values = np.asarray(image)
    if image.mode == "F":
        values = np.nan_to_num(values)
        full = 1 if values.max() <= 1 else 255
    else:
        full = 65_535
    grey = (values.clip(0, full).astype(np.float32) * np.float32(255 / full)).round().astype(np.uint8)
    if clear is not None:
        grey[values == clear] = 255
    return Image.fromarray(grey)
