"""Makes images smaller, as Pillow's bicubic resize does but five times as fast."""

from PIL import Image

try:
    import cykooz_resizer
except ModuleNotFoundError:  # It has no wheel for Linux on ARM.
    cykooz_resizer = None
else:
    _BICUBIC = cykooz_resizer.ResizeAlg.convolution(cykooz_resizer.FilterType.catmull_rom)

Size = tuple[int, int]


def fitted(size: Size, max_side: int) -> Size:
    width, height = (max(1, round(side * max_side / max(size))) for side in size)
    return width, height


def shrunk_size(size: Size, max_side: int | None = None, short_side: int | None = None) -> Size:
    """The width and height at which neither side is above its limit. It is never larger than `size`.

    With `short_side` it is rounded as by torchvision's `Resize(short_side, max_size=max_side)`.
    """
    if short_side and min(size) > short_side:
        size = _scaled(size, short_side, min(size))
    if max_side and max(size) > max_side:
        size = _scaled(size, max_side, max(size)) if short_side else fitted(size, max_side)
    return size


def _scaled(size: Size, new: int, old: int) -> Size:
    return max(1, size[0] * new // old), max(1, size[1] * new // old)


def shrunk(image: Image.Image, size: Size, extent: tuple[float, float]) -> Image.Image:
    """The top left `extent` of an RGB image, at `size`."""
    if not cykooz_resizer:
        return image.resize(size, Image.Resampling.BICUBIC, (0, 0, *extent))
    resizer = cykooz_resizer.Resizer()
    # Each pass clips its overshoot, so their order shows at sharp edges. This is Pillow 13's.
    is_tall = image.height - size[1] > 2 * (image.width - size[0])
    for axis in (1, 0) if is_tall else (0, 1):
        part: list[float] = [*image.size]
        target = [*image.size]
        part[axis], target[axis] = extent[axis], size[axis]
        box = None if part[axis] == image.size[axis] else cykooz_resizer.CropBox(0, 0, *part)
        source, image = image, Image.new("RGB", target, None)
        resizer.resize_pil(source, image, cykooz_resizer.ResizeOptions(_BICUBIC, crop_box=box))
    return image
