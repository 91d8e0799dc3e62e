"""A bilinear affine warp of an image and its mask, with OpenCV's pixel centres and borders."""

import numpy as np
from PIL import Image

# A pixel is one 32-bit word: red, green, blue and the mask. Alternate bytes are blended together, since the
# empty byte above each leaves room for its product with an 8-bit weight.
_WORD = np.dtype("<u4")
_ALTERNATE, _HALVES, _COLOURS = np.uint32(0x00FF00FF), np.uint32(0x00800080), np.uint32(0x00FFFFFF)
# Arrays this small stay in the cache, and the allocator reuses them.
_PIXELS_AT_ONCE = 1 << 14


def warp(
    image: Image.Image, mask: np.ndarray | None, matrix: np.ndarray, size: int, replicate: bool
) -> np.ndarray:
    """The (size, size, 4) bytes of RGB and mask that the 2 x 3 `matrix` maps the image to.

    Outside the image the mask is 0, and the colour is black or, with `replicate`, that of the nearest edge.
    """
    inverse = np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))[:2]
    corners = inverse @ [[0, size, 0, size], [0, 0, size, size], [1, 1, 1, 1]]
    start = np.clip(np.floor(corners.min(axis=1)) - 1, 0, np.subtract(image.size, 1)).astype(int)
    end = np.clip(np.ceil(corners.max(axis=1)) + 2, start + 1, image.size).astype(int)
    words = _bordered(image, mask, (start[0], start[1], end[0], end[1]), replicate)
    inverse[:, 2] -= start - 1
    height, width = words.shape
    patch, flat = np.empty((size, size), _WORD), words.ravel()
    band = max(1, _PIXELS_AT_ONCE // size)
    for top in range(0, size, band):
        lines = np.arange(top, min(top + band, size))
        columns, across = _positions(inverse[0], lines, size, width - 2)
        rows, down = _positions(inverse[1], lines, size, height - 2)
        at = rows.astype(np.intp) * width + columns
        upper = _blend(flat.take(at), flat[1:].take(at), across)
        lower = _blend(flat[width:].take(at), flat[width + 1 :].take(at), across)
        patch[top : top + band] = _blend(upper, lower, down)
    return patch.view(np.uint8).reshape(size, size, 4)


def _bordered(
    image: Image.Image, mask: np.ndarray | None, box: tuple[int, int, int, int], replicate: bool
) -> np.ndarray:
    """The words of `box`, with one pixel of border before them and two after."""
    left, top, right, bottom = box
    region = image.crop(box)
    content = (region if region.mode == "RGB" else region.convert("RGB")).tobytes("raw", "RGBX")
    colours = np.frombuffer(content, _WORD).reshape(bottom - top, right - left) & _COLOURS
    words: np.ndarray = np.pad(colours, (1, 2), "edge") if replicate else np.pad(colours, (1, 2))
    words[1:-2, 1:-2] |= ~_COLOURS if mask is None else (mask[top:bottom, left:right] != 0) * ~_COLOURS
    return words


def _positions(line: np.ndarray, lines: np.ndarray, size: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, the pixel before each point that is sampled, and the way to the next in 256ths."""
    steps = np.arange(size) * 256
    row_starts = (line[1] * lines + line[2]) * 256 + 0.5
    exact = np.add.outer(row_starts, line[0] * steps, dtype=np.float32)
    fixed = exact.clip(0, last * 256, out=exact).astype(np.uint32)
    return fixed >> 8, fixed & 255


def _blend(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> np.ndarray:
    rest = 256 - weight
    even = (first & _ALTERNATE) * rest + (second & _ALTERNATE) * weight + _HALVES
    odd = (first >> 8 & _ALTERNATE) * rest + (second >> 8 & _ALTERNATE) * weight + _HALVES
    blended: np.ndarray = even >> 8 & _ALTERNATE | odd & ~_ALTERNATE
    return blended
