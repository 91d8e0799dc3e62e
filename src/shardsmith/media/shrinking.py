"""Sizes and crops images, as Pillow's bicubic resize does but five times as fast."""

import math
from dataclasses import dataclass

from PIL import Image

from .changes import ENLARGED, note_change

try:
    import cykooz_resizer
except ModuleNotFoundError:  # It has no wheel for Linux on ARM.
    cykooz_resizer = None
else:
    _BICUBIC = cykooz_resizer.ResizeAlg.convolution(cykooz_resizer.FilterType.catmull_rom)

Size = tuple[int, int]
Span = tuple[float, float]

# The EXIF orientations under which the stored columns, and the stored rows, are shown last to first.
_REVERSED = ((2, 3, 7, 8), (3, 4, 6, 7))


def shrunk_size(size: Size, max_side: int | None = None, short_side: int | None = None) -> Size:
    """The width and height at which neither side is above its limit. It is never larger than `size`.

    With `short_side` it is rounded as by torchvision's `Resize(short_side, max_size=max_side)`.
    """
    if short_side and min(size) > short_side:
        size = _scaled(size, short_side, min(size))
    if max_side and max(size) > max_side:
        size = _scaled(size, max_side, max(size)) if short_side else _fitted(size, max_side)
    return size


def fit_to_tokens(
    size: Size, side: int, min_area: float, max_area: float, frames: int = 1, least: int = 1
) -> Size:
    """Qwen-VL's size for a picture: whole squares of `side`, within a budget of pixels for all `frames`.

    A side is first rounded to `least` squares or more.
    """
    cells = [max(least, round(length / side)) for length in size]
    area = frames * math.prod(cells) * side**2
    if area > max_area:
        shrink = math.sqrt(frames * math.prod(size) / max_area)
        cells = [max(1, math.floor(length / shrink / side)) for length in size]
    elif area < min_area:
        grow = math.sqrt(min_area / (frames * math.prod(size)))
        cells = [math.ceil(length * grow / side) for length in size]
    return cells[0] * side, cells[1] * side


@dataclass(frozen=True, slots=True)
class Sizing:
    """The size that is asked of an image."""

    max_side: int | None = None
    short_side: int | None = None
    center_crop: bool = False

    def __post_init__(self) -> None:
        if self.center_crop and (self.max_side or not self.short_side):
            raise ValueError("center_crop needs short_side, and takes no max_side")

    def uncropped(self, size: Size) -> Size:
        """What the whole of an image of `size` is scaled to. Only a crop enlarges it."""
        if self.center_crop and self.short_side:
            return _scaled(size, self.short_side, min(size))
        return shrunk_size(size, self.max_side, self.short_side)

    def applied(
        self, image: Image.Image, name: str, size: Size, extent: Span | None = None, orientation: int = 1
    ) -> Image.Image:
        """An RGB image, resized and cropped but not yet upright.

        `size` is the one in its file. A JPEG that was decoded at a smaller scale fills only `extent`.
        """
        whole = self.uncropped(size)
        target = (min(whole), min(whole)) if self.center_crop else whole
        if target == size:
            return image
        if min(target) > min(size):
            note_change(ENLARGED, name, size[0] * size[1])
        spans = []
        for length, side, kept, reversing in zip(extent or image.size, whole, target, _REVERSED, strict=True):
            # As torchvision's CenterCrop, whose odd pixel falls on a side of the upright image.
            start = round((side - kept) / 2)
            if orientation in reversing:
                start = side - kept - start
            spans.append((start * length / side, (start + kept) * length / side))
        return _resized(image, target, spans)


def _fitted(size: Size, max_side: int) -> Size:
    width, height = (max(1, round(side * max_side / max(size))) for side in size)
    return width, height


def _scaled(size: Size, new: int, old: int) -> Size:
    return max(1, size[0] * new // old), max(1, size[1] * new // old)


def _resized(image: Image.Image, size: Size, spans: list[Span]) -> Image.Image:
    """The part of an RGB image within a span of columns and one of rows, at `size`."""
    (left, right), (top, bottom) = spans
    if not cykooz_resizer:
        return image.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom))
    resizer = cykooz_resizer.Resizer()
    # Each pass clips its overshoot, so their order shows at sharp edges. This is Pillow 13's.
    rows_first = image.height - size[1] > 2 * (image.width - size[0])
    if left or top:
        # The other pass then sees nothing that the crop throws away.
        rows_first = top > left
    for axis in (1, 0) if rows_first else (0, 1):
        corner: list[float] = [0, 0]
        part: list[float] = [*image.size]
        target = [*image.size]
        start, end = spans[axis]
        corner[axis], part[axis], target[axis] = start, end - start, size[axis]
        box = None if part[axis] == image.size[axis] else cykooz_resizer.CropBox(*corner, *part)
        source, image = image, Image.new("RGB", target, None)
        resizer.resize_pil(source, image, cykooz_resizer.ResizeOptions(_BICUBIC, crop_box=box))
    return image
