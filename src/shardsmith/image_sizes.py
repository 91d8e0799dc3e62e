"""The size of an image file, from its header."""

import struct
import warnings
from io import BytesIO

# Huffman tables, a reserved marker and arithmetic tables lie among the frame headers' numbers.
_JPEG_FRAME_HEADERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_SEGMENT = struct.Struct(">BBH")


def image_size(content: bytes) -> tuple[int, int] | None:
    """Width and height, or None if this is no image that Pillow knows."""
    if size := content.startswith(b"\xff\xd8") and _jpeg_size(content):
        return size
    import PIL.Image

    with warnings.catch_warnings(action="ignore"):
        try:
            return PIL.Image.open(BytesIO(content)).size
        except Exception:  # Pillow's plugins raise many kinds
            return None


def _jpeg_size(content: bytes) -> tuple[int, int] | None:
    """Pillow would parse every table on the way, which adds a twentieth to the time of checking a photo."""
    at = 2
    while at + 9 <= len(content):
        lead, marker, length = _JPEG_SEGMENT.unpack_from(content, at)
        if lead != 0xFF or not 0xC0 <= marker < 0xFF or 0xD0 <= marker <= 0xDA:
            break
        if marker in _JPEG_FRAME_HEADERS:
            height, width = struct.unpack_from(">HH", content, at + 5)
            return width, height
        at += 2 + length
    return None
