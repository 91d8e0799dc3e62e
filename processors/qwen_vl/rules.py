"""How Qwen-VL sizes pictures and picks a video's frames. The arithmetic equals that of qwen-vl-utils."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardsmith import Reject

MAX_RATIO = 200
FRAMES_PER_TOKEN = 2
DEFAULT_FPS = 2.0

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

    def of_image(self, size: Size, name: str) -> Size:
        return self._fit(size, *self._image_budget(), name)

    def of_frames(self, size: Size, count: int, name: str) -> Size:
        """The more frames a video has, the smaller each may be. `max_pixels` can only lower that."""
        min_area = self.min_pixels or _FRAME_TOKENS[0] * self.side**2
        share = _CONTEXT_TOKENS * self.side**2 * 0.9 / count * FRAMES_PER_TOKEN
        max_area = max(min(_FRAME_TOKENS[1] * self.side**2, share), int(min_area * 1.05))
        max_area = min(max_area, self.max_pixels or max_area)
        return self._fit(size, min(min_area, max_area), max_area, name)

    def only_rounds(self, size: Size) -> bool:
        """Whether an image is within the budget, so that the model's processor gives it the same size."""
        min_area, max_area = self._image_budget()
        # A side that rounds to nothing is where transformers and qwen-vl-utils differ.
        rounded = math.prod(round(length / self.side) * self.side for length in size)
        return min_area <= rounded <= max_area and min_area <= math.prod(size) <= max_area

    def tokens(self, size: Size, frames: int = 1) -> int:
        return math.prod(size) // self.side**2 * math.ceil(frames / FRAMES_PER_TOKEN)

    def _image_budget(self) -> tuple[int, int]:
        min_area, max_area = (tokens * self.side**2 for tokens in _IMAGE_TOKENS)
        # A default gives way to the user's other bound.
        max_area = self.max_pixels or max(max_area, self.min_pixels or 0)
        return self.min_pixels or min(min_area, max_area), max_area

    def _fit(self, size: Size, min_area: float, max_area: float, name: str) -> Size:
        if max(size) / min(size) > MAX_RATIO:
            raise Reject(
                "extreme_aspect_ratio",
                f"{name} is {size[0]}x{size[1]}, and Qwen-VL takes sides of at most {MAX_RATIO}:1",
            )
        cells = [max(1, round(length / self.side)) for length in size]
        area = math.prod(cells) * self.side**2
        if area > max_area:
            shrink = math.sqrt(math.prod(size) / max_area)
            cells = [max(1, math.floor(length / shrink / self.side)) for length in size]
        elif area < min_area:
            grow = math.sqrt(min_area / math.prod(size))
            cells = [math.ceil(length * grow / self.side) for length in size]
        return cells[0] * self.side, cells[1] * self.side


@dataclass(frozen=True)
class Sampling:
    fps: float = DEFAULT_FPS
    nframes: int | None = None
    min_frames: int = 4
    max_frames: int = 768

    def asked(self, seconds: float) -> int:
        """How many frames to take from a video that has enough."""
        if self.nframes:
            return _even(self.nframes, round)
        at_least = max(seconds * self.fps, _even(self.min_frames, math.ceil))
        return _even(min(at_least, self.max_frames), math.floor)

    def indices(self, total: int, rate: float) -> list[int]:
        """Which of `total` frames to take, in order."""
        count = self.asked(total / rate)
        return self.all_of(total) if total < count else _evenly_spaced(total - 1, count)

    def all_of(self, total: int) -> list[int]:
        """Every frame, and the last again up to `nframes`, or else up to an even count."""
        count = max(_even(total, math.ceil), self.asked(0) if self.nframes else 0)
        return [min(index, total - 1) for index in range(count)]


def _even(count: float, rounding: Callable[[float], int]) -> int:
    return rounding(count / FRAMES_PER_TOKEN) * FRAMES_PER_TOKEN


def _evenly_spaced(last: int, count: int) -> list[int]:
    """`torch.linspace(0, last, count).round()`, whose float32 steps from both ends decide the near ties."""
    step = float(np.float32(last) / np.float32(count - 1))
    steps = np.arange(count)
    points = np.where(steps < count // 2, step * steps, last - step * steps[::-1])
    return [int(point) for point in points.astype(np.float32).round()]
