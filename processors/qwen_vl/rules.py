"""How Qwen-VL sizes pictures and picks a video's frames. The arithmetic equals that of qwen-vl-utils."""

import math
from dataclasses import dataclass

from shardsmith import Reject
from shardsmith.media import Sampling as AnySampling
from shardsmith.media import fit_to_tokens

MAX_RATIO = 200
FRAMES_PER_TOKEN = 2
DEFAULT_FPS = AnySampling.fps

# Default budgets, as the minimum and maximum tokens of one picture.
_IMAGE_TOKENS = (4, 16_384)
_FRAME_TOKENS = (128, 768)
# One video may fill nine tenths of a context of this length.
_CONTEXT_TOKENS = 128_000

Size = tuple[int, int]
"""Width and height, in Pillow's order."""


@dataclass(frozen=True)
class Sizing:
    side: int
    """The side of the square of pixels that becomes one token."""
    min_pixels: int | None = None
    max_pixels: int | None = None
    total_pixels: int | None = None
    """Of a video, with two frames counted as one."""

    def of_image(self, size: Size, name: str) -> Size:
        check_ratio(size, name)
        return fit_to_tokens(size, self.side, *self._image_budget())

    def of_frames(self, size: Size, count: int, name: str) -> Size:
        """The more frames a video has, the smaller each may be. `max_pixels` can only lower that."""
        check_ratio(size, name)
        min_area = self.min_pixels or _FRAME_TOKENS[0] * self.side**2
        share = (self.total_pixels or _CONTEXT_TOKENS * self.side**2 * 0.9) / count * FRAMES_PER_TOKEN
        max_area = max(min(_FRAME_TOKENS[1] * self.side**2, share), int(min_area * 1.05))
        max_area = min(max_area, self.max_pixels or max_area)
        return fit_to_tokens(size, self.side, min(min_area, max_area), max_area)

    def can_keep(self, size: Size) -> bool:
        """Whether an image is within the budget, so that the model's processor gives it the same size."""
        min_area, max_area = self._image_budget()
        # A side that rounds to nothing is where transformers and qwen-vl-utils differ.
        rounded = math.prod(round(length / self.side) * self.side for length in size)
        return min_area <= rounded <= max_area and min_area <= math.prod(size) <= max_area

    def seen(self, stored: Size, frames: int = 1) -> Size:
        """What the model's processor makes of a stored image, or of a video, which has 2 frames or more."""
        return fit_to_tokens(stored, self.side, 0, math.inf)

    def tokens(self, stored: Size, frames: int = 1) -> int:
        return math.prod(self.seen(stored, frames)) // self.side**2 * math.ceil(frames / FRAMES_PER_TOKEN)

    def _image_budget(self) -> tuple[int, int]:
        min_area, max_area = (tokens * self.side**2 for tokens in _IMAGE_TOKENS)
        # A default gives way to the user's other bound.
        max_area = self.max_pixels or max(max_area, self.min_pixels or 0)
        return self.min_pixels or min(min_area, max_area), max_area


def check_ratio(size: Size, name: str) -> None:
    if max(size) / min(size) > MAX_RATIO:
        raise Reject(
            "extreme_aspect_ratio",
            f"{name} is {size[0]}x{size[1]}, and Qwen-VL takes sides of at most {MAX_RATIO}:1",
        )


class Sampling(AnySampling):
    multiple = FRAMES_PER_TOKEN
