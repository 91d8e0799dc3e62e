"""The images in other people's tars, decoded as they are stored and within the limit on pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import PIL.Image

from ..errors import Reject
from ..limits import current_limits

# Not all that Pillow knows: it would hand EPS to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")


def decoded_image(content: bytes, name: str, mode: str | None = None) -> PIL.Image.Image:
    with _opened(content, name) as image:
        image.load()
        return image.convert(mode) if mode and mode != image.mode else image


def checked_size(content: bytes, name: str) -> tuple[int, int]:
    """The width and height of an image that decodes."""
    with _opened(content, name) as image:
        size = image.size
        # All of a JPEG is still read, at a fraction of the cost.
        image.draft("L", (1, 1))
        image.load()
        return size


@contextmanager
def _opened(content: bytes, name: str) -> Iterator[PIL.Image.Image]:
    try:
        image = PIL.Image.open(BytesIO(content), formats=_FORMATS)
        current_limits().check("max_image_pixels", image.width * image.height, name)
        # In pieces, libjpeg falls back on its slow Huffman decoder near the end of each.
        image.decodermaxblock = len(content)
        yield image
    except (MemoryError, Reject):
        raise
    except PIL.Image.DecompressionBombError as error:
        raise Reject("image_too_large", f"{name} has too many pixels: {error}") from None
    except PIL.UnidentifiedImageError:
        raise Reject("bad_image", f"{name} is not an image") from None
    except Exception as error:  # Pillow's parsers raise nearly every kind
        raise Reject("bad_image", f"{name} is damaged: {error}") from None
