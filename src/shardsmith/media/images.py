"""Checks, decodes and encodes still images. A file is read by its content, whatever its name."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import chain
from typing import TypeVar

import simplejpeg
from PIL import Image, ImageFile, ImageOps, JpegImagePlugin, UnidentifiedImageError, features

from ..errors import Reject, ShardsmithError
from ..limits import current_limits
from .changes import FIRST_FRAME, note_change
from .heif import HeifImage, is_heif
from .image_bytes import LOSSLESS, coding_of, without_coded_data, without_metadata
from .jpeg import check_coded_data, check_sampling, needs_one_piece, sound_pixels
from .shrinking import Sizing
from .tones import to_rgb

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
    orientation: int = 1
    """As EXIF numbers it."""


def inspect_image(content: bytes, name: str) -> ImageInfo:
    """Checks that the whole file decodes, and describes it. For a JPEG this is far faster than decoding.

    The result has `width` and `height` when upright, `format`, and `is_plain`: whether the bytes can be kept.
    """
    is_quick = current_limits().image_check == "quick"
    return _read(partial(_inspect, name), without_coded_data(content) if is_quick else content, name)


def stated_size(content: bytes, name: str) -> tuple[int, int]:
    """The width and height in the header, before any EXIF rotation. Only the header is checked."""
    return _read(lambda image, _content, _is_intact: image.size, content, name)


def decode_image(
    content: bytes,
    name: str,
    max_side: int | None = None,
    *,
    short_side: int | None = None,
    center_crop: bool = False,
) -> Image.Image:
    """The first frame: upright, 8-bit RGB, on white where it is transparent, and without metadata.

    A larger image is shrunk until its longer side is within `max_side`, and its shorter within `short_side`.
    `center_crop` gives the middle square at exactly `short_side`, and so enlarges a smaller image.
    """
    return _read(partial(_decode, Sizing(max_side, short_side, center_crop), name), content, name)


def plain_pixels(image: Image.Image, name: str, sizing: Sizing) -> Image.Image:
    """What `decode_image` makes of a file, of an image that is in memory."""
    return sizing.applied(to_rgb(image, 8, name), name, image.size)


def is_animated(content: bytes, name: str) -> bool:
    """Whether the file has several frames or pages, which `read_video` reads."""
    return _read(lambda image, _content, _is_intact: _is_animated(image), content, name)


def frame_durations(content: bytes, name: str) -> list[float]:
    """The milliseconds for which each frame is shown, or 0 where the file does not say."""
    with _opened(content, name) as image:
        if not _is_animated(image):
            _pass_other_frames(image, content, name)
            return [0]
        return [_frame(image, index).info.get("duration", 0) for index in range(_frame_count(image))]


def frames_of(content: bytes, name: str, indices: Iterable[int]) -> Iterator[Image.Image]:
    """Those frames, each as `decode_image` gives the first."""
    with _decoding(content, name):
        image = open_image(content, _formats())
    for index in indices:
        with _decoding(content, name):
            pixels = to_rgb(_frame(image, index), _bits(image, content), name)
            transpose = TRANSPOSES.get(_orientation(image) or 1)
        yield pixels.copy() if transpose is None else pixels.transpose(transpose)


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
    if is_heif(content):
        return HeifImage(content)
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
    """The image as stored, never rotated or composited, as annotations need it. `mode` converts it.

    Training reads through this, so it makes only the quick check.
    """
    with _opened(content, name) as image:
        return loaded(image, mode)


def checked_size(content: bytes, name: str) -> tuple[int, int]:
    """The size of `stored_pixels`, once the image has passed `--image-check`. A JPEG is not decoded.

    It is for a file whose bytes must be kept, so one that Pillow or `datasets` could not read is rejected.
    """
    with _opened(content, name) as image:
        size = image.size
        _check(image, content)
        if not _is_for_pillow(image, content):
            raise NotImplementedError("Pillow cannot open it. Convert it to an ordinary JPEG or PNG")
        _check_exif(image)
        return size


def draft(
    image: Image.Image, content: bytes, mode: str | None, size: tuple[int, int]
) -> tuple[float, float] | None:
    """Has a JPEG decoded at a smaller scale, down to `size`. Gives the extent that its picture then fills."""
    # libjpeg cannot scale a lossless one, and Pillow would ask it to.
    drafted = None if coding_of(content) == LOSSLESS else image.draft(mode, size)
    return drafted[1][2:] if drafted else None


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
    with _decoding(content, name):
        yield open_image(content, ["JPEG"] if content.startswith(b"\xff\xd8") else _formats())


@contextmanager
def _decoding(content: bytes, name: str) -> Iterator[None]:
    """Within this Pillow keeps to the user's limit, and whatever it raises becomes a `Reject`."""
    # Some libraries switch this on for the whole process, and then a truncated file decodes as grey.
    lenient, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    # Pillow checks each header, frame and embedded image, and raises at twice its setting.
    limits, usual = current_limits(), Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = limits.max_image_pixels / 2  # type: ignore[assignment]
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (MemoryError, Reject):
        raise
    except Image.DecompressionBombError:
        raise limits.exceeded("max_image_pixels", name) from None
    except UnidentifiedImageError:
        _check_codec(content, name)
        raise Reject("bad_image", f"{name} is not an image in a known format, or its header is cut") from None
    except NotImplementedError as error:
        raise Reject("bad_image", f"{name} is of a kind that is not read: {error}") from None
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


def _inspect(name: str, image: ImageFile.ImageFile, content: bytes, is_intact: bool) -> ImageInfo:
    kind, mode, (width, height) = _format(image), image.mode, image.size
    is_plain = is_intact and mode in ("RGB", "L", "P") and _bits(image, content) <= 8
    # Pillow rotates a TIFF as it loads, and then forgets that it did.
    stated = _orientation(image) if kind == "TIFF" else None
    is_plain &= kind != "TIFF" or stated == 1
    _check(image, content)
    if kind != "JPEG":
        width, height = image.size
    orientation = _orientation(image)
    if orientation in (5, 6, 7, 8):
        width, height = height, width
    is_plain &= orientation == 1 and not image.has_transparency_data
    is_plain &= _is_for_pillow(image, content) and not _is_animated(image)
    _pass_other_frames(image, content, name)
    return ImageInfo(width, height, kind, is_plain, stated or orientation or 1)


def _check(image: Image.Image, content: bytes) -> None:
    """Raises unless the first frame decodes. A JPEG's pixels are not loaded."""
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        check_sampling(image)
        if _is_fully_checked(image) and check_coded_data(content):
            return
        # Any coefficients are still read, but only the mean brightness of each block is computed.
        draft(image, content, "L", (1, 1))
    image.load()


def _is_for_pillow(image: Image.Image, content: bytes) -> bool:
    """Whether a trainer's plain `Image.open` reads a file that `open_image` does."""
    return not (isinstance(image, HeifImage) or needs_one_piece(content))


def _check_exif(image: Image.Image) -> None:
    """`datasets` turns an image upright as it reads, which parses the EXIF and writes it anew."""
    if image.getexif().get(_ORIENTATION) in TRANSPOSES:
        pixel = Image.new("L", (1, 1))
        pixel.info = image.info.copy()
        ImageOps.exif_transpose(pixel)


def _is_fully_checked(image: Image.Image) -> bool:
    return _format(image) == "JPEG" and current_limits().image_check == "full"


def _decode(sizing: Sizing, name: str, image: ImageFile.ImageFile, content: bytes, _: bool) -> Image.Image:
    size, extent = image.size, None
    width, height = sizing.uncropped(size)
    # A JPEG decodes faster at a half, a quarter or an eighth. Stopping at twice the size keeps it sharp.
    if 2 * max(width, height) < max(size):
        extent = draft(image, content, None, (2 * width, 2 * height))
    pixels = _first_frame(image, content, name)
    transpose = TRANSPOSES.get(orientation := _orientation(image) or 1)
    pixels = sizing.applied(pixels, name, size if extent else pixels.size, extent, orientation)
    if pixels is image and _is_animated(image):
        pixels = image.copy()
    _pass_other_frames(image, content, name)
    # A bare Image: the file's class would still give its EXIF, and the image be rotated twice.
    pixels = pixels._new(pixels.im) if transpose is None else pixels.transpose(transpose)
    pixels.info = {}
    return pixels


def _first_frame(image: Image.Image, content: bytes, name: str) -> Image.Image:
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        check_sampling(image)
    if _is_fully_checked(image):
        # One decode both checks a sound file and gives its pixels.
        if image.mode != "CMYK" and (pixels := sound_pixels(content, image.size)):
            return pixels
        check_coded_data(content)
    image.load()
    return to_rgb(image, _bits(image, content), name)


def _format(image: Image.Image) -> str:
    # A camera's JPEG with a preview or a depth map after it, which other decoders never see.
    return "JPEG" if image.format == "MPO" else str(image.format)


def _is_animated(image: Image.Image) -> bool:
    return _format(image) != "JPEG" and getattr(image, "is_animated", False)


def _has_more_frames(image: Image.Image, content: bytes) -> bool:
    if isinstance(image, HeifImage):
        return image.has_more_pictures
    if image.format == "MPO":
        # A view of a stereo pair or of a burst has the size of the first. A preview or a map is smaller.
        with suppress(Exception):
            views = open_image(content, ["JPEG"])
            size = views.size
            views.seek(1)
            return views.size == size
    return _is_animated(image)


def _frame_count(image: Image.Image) -> int:
    return getattr(image, "n_frames", 1)


def _frame(image: Image.Image, index: int) -> Image.Image:
    image.seek(index)
    image.load()
    return image


def _pass_other_frames(image: Image.Image, content: bytes, name: str) -> None:
    if _is_animated(image):
        # Reaching the last one shows up a cut file.
        _frame(image, _frame_count(image) - 1)
    if _has_more_frames(image, content):
        note_change(FIRST_FRAME, name, len(content))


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
