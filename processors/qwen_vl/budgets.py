"""Sizes as a model's own processor gives them, which are not those of qwen-vl-utils."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from shardsmith.media import fit_to_tokens

from .rules import FRAMES_PER_TOKEN, Size, Sizing, check_ratio

QWEN3_SIDE = 32

Bounds = tuple[float, float]
"""The fewest pixels and the most."""


@dataclass(frozen=True)
class Budgets:
    """Those of transformers' processors for Qwen. The defaults are the ones that Qwen3-VL publishes."""

    image: Bounds = (65_536, 16_777_216)
    video: Bounds = (4_096, 25_165_824)
    is_for_whole_video: bool = True
    """As in Qwen3-VL. Before it, `video` bounds each frame."""
    cap_tokens: int | None = None
    """The processor's `max_video_tokens`, if it sets `cap_pixels_per_frame`."""

    @classmethod
    def of(cls, image: Mapping[str, Any], video: Mapping[str, Any], is_qwen3: bool) -> "Budgets":
        """From the settings of the image processor and the video processor, with transformers' defaults."""
        cap = video.get("max_video_tokens", 768 if is_qwen3 else 128_000)
        # Qwen3-VL's video processor does not know the older names.
        frames = _bounds({"size": video.get("size")}, 131_072, 786_432)
        return cls(
            _bounds(image, 3_136, 1_003_520),
            frames if is_qwen3 else _bounds(video, 100_352, 602_112),
            is_qwen3,
            cap if video.get("cap_pixels_per_frame") else None,
        )

    def per_picture(self, frames: int) -> Bounds:
        if frames == 1:
            return self.image
        sharing = frames if self.is_for_whole_video else 1
        return self.video[0] / sharing, self.video[1] / sharing

    def resized(self, size: Size, side: int, frames: int) -> Size:
        if frames == 1:
            return fit_to_tokens(size, side, *self.image, least=0)
        fewest, most = self.video
        if not self.is_for_whole_video:
            if self.cap_tokens:
                share = int(self.cap_tokens * side * side * 0.9) * FRAMES_PER_TOKEN // frames
                most = max(min(most, share), int(fewest * 1.05))
            return fit_to_tokens(size, side, fewest, most, least=0)
        if self.cap_tokens:
            most = frames * max(min(self.cap_tokens * side**2, most // frames), int(fewest * 1.05))
        if (scale := side / min(size)) > 1:
            size = int(size[0] * scale), int(size[1] * scale)
        return fit_to_tokens(size, side, fewest, most, frames, least=0)


def _bounds(settings: Mapping[str, Any], fewest: int, most: int) -> Bounds:
    size = settings.get("size") or {}
    return (
        float(settings.get("min_pixels") or size.get("shortest_edge") or fewest),
        float(settings.get("max_pixels") or size.get("longest_edge") or most),
    )


@dataclass(frozen=True)
class CountedSizing(Sizing):
    """Stores as qwen-vl-utils does, and counts tokens as the processor will."""

    budgets: Budgets = Budgets()

    def seen(self, stored: Size, frames: int = 1) -> Size:
        return self.budgets.resized(stored, self.side, frames)


def sizing_without_model(side: int, min_pixels: int | None, max_pixels: int | None) -> Sizing:
    if side != QWEN3_SIDE:
        return Sizing(side, min_pixels, max_pixels)
    fewest, most = (budgets := Budgets()).image
    # Who asks for smaller or larger images than the processor gives has set that in the processor too.
    if min_pixels or (max_pixels or most) < fewest:
        fewest = 1
    budgets = replace(budgets, image=(fewest, math.inf if max_pixels else most))
    return CountedSizing(side, min_pixels, max_pixels, budgets=budgets)


@dataclass(frozen=True)
class QwenSizing(CountedSizing):
    """Stores at the size that the processor gives, after any bounds of the user's."""

    def of_image(self, size: Size, name: str) -> Size:
        return self.of_frames(size, 1, name)

    def of_frames(self, size: Size, count: int, name: str) -> Size:
        check_ratio(size, name)
        if self.min_pixels or self.max_pixels or (self.total_pixels and count > 1):
            size = _within(self, size, count, self.budgets.per_picture(count))
            check_ratio(size, f"{name}, once resized,")
        check_ratio(size := self.seen(size, count), f"{name}, once resized,")
        return size

    def can_keep(self, size: Size) -> bool:
        return math.prod(size) <= self.budgets.image[1] and self.of_image(size, "") == self.seen(size)


@dataclass(frozen=True)
class OpenSizing(Sizing):
    """For any other model, whose processor alone knows its sizes and tokens. `side` is 1."""

    def of_image(self, size: Size, name: str) -> Size:
        return self.of_frames(size, 1, name)

    def of_frames(self, size: Size, count: int, name: str) -> Size:
        return _within(self, size, count, (0, math.inf))

    def can_keep(self, size: Size) -> bool:
        return self.of_image(size, "") == size

    def tokens(self, stored: Size, frames: int = 1) -> int:
        return 0


def _within(sizing: Sizing, size: Size, count: int, defaults: Bounds) -> Size:
    most = sizing.max_pixels or max(defaults[1], sizing.min_pixels or 0)
    if sizing.total_pixels and count > 1:
        most = min(most, sizing.total_pixels / count * FRAMES_PER_TOKEN)
    return fit_to_tokens(size, sizing.side, min(sizing.min_pixels or defaults[0], most), most)
