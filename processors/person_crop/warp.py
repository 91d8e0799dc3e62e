"""A bilinear affine warp of an image and its mask, with OpenCV's pixel centres and borders."""

import numpy as np
from PIL import Image, ImageTransform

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
    region = image.crop((left, top, right, bottom)).convert("RGB")
    region.putalpha(255 if mask is None else Image.fromarray(mask[top:bottom, left:right] != 0))
    # Pillow fills what lies outside with zeros, and does not blend into them. So the border is drawn first.
    if replicate:
        before, after = np.maximum([start - low, high - end], 1)
        area = np.prod(before + end - start + after, dtype=float)
        current_limits().check("max_image_pixels", area, "the box")
        pixels = np.pad(np.asarray(region), [(before[1], after[1]), (before[0], after[0]), (0, 0)], "edge")
        alpha = pixels[..., 3]
        alpha[: before[1]] = alpha[-after[1] :] = alpha[:, : before[0]] = alpha[:, -after[0] :] = 0
    else:
        before, pixels = 1, np.asarray(region.crop((-1, -1, region.width + 1, region.height + 1)))
    # Pillow's pixel centres lie at a half. As RGBX, the fourth channel is no alpha to multiply by.
    inverse[:, 2] += before - start + 0.5 - inverse[:, :2].sum(axis=1) / 2
    bordered = Image.frombuffer("RGBX", pixels.shape[1::-1], pixels, "raw", "RGBX", 0, 1)
    affine = ImageTransform.AffineTransform(inverse.ravel().tolist())
    return np.asarray(bordered.transform((size, size), affine, resample=Image.Resampling.BILINEAR))
