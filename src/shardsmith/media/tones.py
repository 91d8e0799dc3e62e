"""Turns pixels of any depth, with or without transparency, into 8-bit RGB that keeps their tones."""

import numpy as np
from PIL import Image

from ..errors import Reject
from .changes import STRETCHED, note_change

_SAMPLE_FORMAT, _UNSIGNED = 0x0153, (1,)
# With fewer of the 256 levels, an image that had more is flat or banded.
_ENOUGH_LEVELS = 32
_HIGH_BYTE_OF_TWELVE_BITS = 15


def to_rgb(image: Image.Image, bits: int, name: str) -> Image.Image:
    """`bits` is the depth in the file. What is transparent becomes white."""
    clear = image.info.get("transparency")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image, bits, clear, name)
    elif image.mode == "RGB" and bits == 16 and clear:
        # Pillow keeps the high byte of each pixel, but both bytes of the transparent colour.
        image.info["transparency"] = tuple(value >> 8 for value in clear)
    elif image.mode == "RGB" and bits == 16 and np.asarray(image).max() <= _HIGH_BYTE_OF_TWELVE_BITS:
        raise Reject("lost_tones", f"{name} uses at most 12 of its 16 bits a colour, and would be black")
    elif image.mode == "L" and bits < 8 and clear and clear < 2**bits:
        # Likewise it scales 2-bit and 4-bit pixels, but not the transparent grey.
        image.info["transparency"] = clear * 255 // (2**bits - 1)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    layer = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(layer, mask=layer)
    return white


def _to_eight_bits(image: Image.Image, bits: int, clear: int | None, name: str) -> Image.Image:
    """Pillow's own conversion clips at 255 instead of scaling."""
    values = np.asarray(image)
    if bits == 32 and getattr(image, "tag_v2", {}).get(_SAMPLE_FORMAT, _UNSIGNED) == _UNSIGNED:
        # Pillow reads these as signed.
        values = values.view(np.uint32)
    known = values[np.isfinite(values)] if image.mode == "F" else values
    low, high = (float(known.min()), float(known.max())) if known.size else (0, 0)
    full = (1 if high <= 1 else 255) if image.mode == "F" else 4095 if bits == 12 else 65_535
    grey, is_in_range = _scaled(values, 0, full), low >= 0 and high <= full
    if low < high and not (is_in_range and _keeps_tones(grey, known)):
        if _keeps_tones(stretched := _scaled(values, low, high), known):
            grey = stretched
            note_change(STRETCHED, name, values.size)
        elif not is_in_range:
            # Such as a height map that marks its gaps with -9999.
            raise Reject(
                "lost_tones", f"{name} spans {low:g} to {high:g}, and in 8 bits its tones would merge"
            )
    if clear is not None:
        grey[values == clear] = 255
    return Image.fromarray(grey)


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    levels = (values.astype(np.float64) - black) * (255 / (white - black))
    return np.nan_to_num(levels, copy=False).clip(0, 255).round().astype(np.uint8)


def _keeps_tones(grey: np.ndarray, values: np.ndarray) -> bool:
    levels = np.count_nonzero(np.bincount(grey.ravel()))
    return bool(levels >= _ENOUGH_LEVELS or 2 * levels > len(np.unique(values)))
