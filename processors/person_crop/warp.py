"""A bilinear affine warp of an image and its mask, with OpenCV's pixel centres and borders."""

import numpy as np
from PIL import Image

from shardsmith import current_limits


def warp(
    image: Image.Image, mask: np.ndarray | None, matrix: np.ndarray, size: int, replicate: bool
) -> np.ndarray:
    """The (size, size, 4) bytes of RGB and mask that the 2 x 3 `matrix` maps the image to.

    Outside the image the mask is 0, and the colour is black or, with `replicate`, that of the nearest edge.
    """
    inverse = np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))[:2]
    corners = inverse @ [[0, size, 0, size], [0, 0, size, size], [1, 1, 1, 1]]
    low, high = np.floor(corners.min(axis=1)).astype(int) - 1, np.ceil(corners.max(axis=1)).astype(int) + 2
    left, top = start = np.clip(low, 0, np.subtract(image.size, 1))
    right, bottom = end = np.clip(high, start + 1, image.size)
    # Pillow fills what lies outside with zeros, and does not blend into them. So the border is drawn first.
    before, after = np.maximum([start - low, high - end], 1) if replicate else np.ones((2, 2), int)
    if replicate:
        current_limits().check(
            "max_image_pixels", np.prod(end - start + before + after, dtype=float), "the box"
        )
    region = np.asarray(image.crop((left, top, right, bottom)).convert("RGB").convert("RGBX"))
    pixels = np.pad(
        region, [*zip(before[::-1], after[::-1], strict=True), (0, 0)], "edge" if replicate else "constant"
    )
    pixels[..., 3] = 0
    inside = pixels[before[1] : -after[1], before[0] : -after[0], 3]
    inside[:] = 255 if mask is None else (mask[top:bottom, left:right] != 0) * np.uint8(255)
    # Pillow's pixel centres lie at a half. As RGBX, the fourth channel is no alpha to multiply by.
    inverse[:, 2] += before - start + 0.5 - inverse[:, :2].sum(axis=1) / 2
    bordered = Image.frombuffer("RGBX", pixels.shape[1::-1], pixels, "raw", "RGBX", 0, 1)
    warped = bordered.transform(
        (size, size), Image.Transform.AFFINE, inverse.ravel().tolist(), Image.Resampling.BILINEAR
    )
    return np.asarray(warped)
