"""The checks of a JPEG. libjpeg only warns of lost data and makes up the rest, and Pillow hides that."""

import re
from io import BytesIO

import numpy as np
import simplejpeg
from PIL import Image, JpegImagePlugin

from .image_bytes import ARITHMETIC, END, HUFFMAN, coding_of, only_tables_and_scans

# Those of libjpeg's warnings that mean pixels were made up.
_LOSS = re.compile("[Pp]remature end|bad Huffman code|instead of RST")
# A few bytes to spare are common and harmless. Hundreds may be the data that follows a hole.
_MUCH_LEFT_OVER, _HOLE = re.compile(r"\d{3} extraneous bytes"), bytes(512)
# Sound data may end in a few zeros, and the decoder reads a little ahead.
_SLACK = bytes(16)
_MOST_PIXELS_TO_COPY = 8_000_000
_NEXT_SCAN = b"\xff\xda"
# Pillow hands a file to libjpeg in pieces of this size.
_PIECE_BYTES = 65_536


def check_sampling(image: JpegImagePlugin.JpegImageFile) -> None:
    """libjpeg cannot enlarge a component by a fraction. Decoding only the brightness does not show that."""
    _, across, down, _ = zip(*image.layer, strict=True)
    for factors in (across, down):
        if any(factor and max(factors) % factor for factor in factors):
            raise NotImplementedError("its sampling factors are fractional")


def needs_one_piece(content: bytes) -> bool:
    """Whether only `open_image` decodes it: libjpeg's arithmetic decoder cannot wait for the next piece."""
    return len(content) > _PIECE_BYTES and coding_of(content) == ARITHMETIC


def check_coded_data(content: bytes) -> bool:
    """Raises if data is lost. Returns whether libjpeg read the file without any complaint."""
    if coding_of(content) != HUFFMAN:
        return False
    if not _complaint(content):
        return True
    # Only the first warning is told, so a harmless one about the header must not come up.
    header, scans = only_tables_and_scans(content)
    scans, end, _ = scans.partition(END)
    if not (complaint := _complaint(header + scans + end)):
        return False
    if _MUCH_LEFT_OVER.search(complaint) and _HOLE in scans:
        scans = scans.rpartition(_HOLE)[0]
    # Zeros decode like any other data. They are mere padding only if the image is whole without them.
    scans = scans.rstrip(b"\0") + _SLACK
    if _LOSS.search(_complaint(header + scans + END)) or (
        _NEXT_SCAN not in scans and _runs_out(header + scans)
    ):
        raise ValueError("part of its data is missing, or is zeros")
    return False


def _runs_out(unended: bytes) -> bool:
    """For a scan that simplejpeg cannot judge. With no end marker, Pillow notices that data runs out."""
    image = JpegImagePlugin.JpegImageFile(BytesIO(unended))
    image.draft("L", (1, 1))
    try:
        image.load()
    except OSError:
        return True
    return False


def _complaint(content: bytes) -> str:
    try:
        # All coefficients are read, but only the mean brightness of each block is computed.
        simplejpeg.decode_jpeg(content, "GRAY", min_height=1, min_width=1)
    except ValueError as error:
        return str(error)
    return ""


def sound_pixels(content: bytes, size: tuple[int, int]) -> Image.Image | None:
    """Pillow's pixels at a `size` that its `draft` chose, or None if libjpeg has any complaint.

    They are held twice on the way, so a large image gives None too.
    """
    if size[0] * size[1] > _MOST_PIXELS_TO_COPY or coding_of(content) != HUFFMAN:
        return None
    try:
        pixels: np.ndarray = simplejpeg.decode_jpeg(content, "RGBX", min_width=size[0], min_height=size[1])
    except ValueError:
        return None
    return Image.frombytes("RGB", size, pixels.data, "raw", "RGBX")
