"""The rows that Megatron-Bridge's Qwen-VL task encoder cuts or skips, with the defaults of its release 0.8.

It runs the model's own processor on the stored pictures, under a pixel budget of its own for images. So its
count of tokens is not a row's `visual_tokens`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..media.images import image_size
from ..media.shrinking import Size, fit_to_tokens

_MAX_IMAGES, _MAX_FRAMES, _MAX_TOKENS = 10, 60, 16_384
_IMAGE_PIXELS = (200_704, 1_003_520)
_FRAMES_PER_TOKEN = 2


@dataclass(frozen=True)
class _Model:
    name: str
    side: int
    video_pixels: tuple[int, int]
    """The bounds that its published processor sets."""
    bounds_whole_video: bool

    def image_tokens(self, size: Size) -> int:
        return math.prod(fit_to_tokens(size, self.side, *_IMAGE_PIXELS, least=0)) // self.side**2

    def video_tokens(self, size: Size, frames: int) -> int:
        steps = math.ceil(frames / _FRAMES_PER_TOKEN)
        sharing = steps * _FRAMES_PER_TOKEN if self.bounds_whole_video else 1
        seen = fit_to_tokens(size, self.side, *self.video_pixels, sharing, least=0)
        return steps * math.prod(seen) // self.side**2


# The tars do not say which will train on them.
_MODELS = (
    _Model("Qwen2.5-VL", 28, (3_136, 12_845_056), bounds_whole_video=False),
    _Model("Qwen3-VL", 32, (4_096, 25_165_824), bounds_whole_video=True),
)


def exceeded_limits(images: Sequence[bytes], videos: Sequence[Sequence[bytes]]) -> Iterator[str]:
    """A notice for each that a row's files exceed, in the order in which the encoder applies them."""
    if len(images) > _MAX_IMAGES:
        yield f"Rows that Megatron-Bridge skips for over {_MAX_IMAGES} images (raise its max_num_images)"
        return
    # Ten images alone stay within the tokens.
    if not videos:
        return
    if max(map(len, videos)) > _MAX_FRAMES:
        yield (
            f"Rows with a video that Megatron-Bridge cuts after {_MAX_FRAMES} frames "
            f"(raise its max_num_frames, or sample video files with --max-frames {_MAX_FRAMES})"
        )
    stills = list(filter(None, map(image_size, images)))
    clips = [(size, min(len(one), _MAX_FRAMES)) for one in videos if one and (size := image_size(one[0]))]
    for model in _MODELS:
        tokens = sum(map(model.image_tokens, stills)) + sum(model.video_tokens(*clip) for clip in clips)
        if tokens > _MAX_TOKENS:
            yield (
                f"Rows that Megatron-Bridge skips with {model.name} for over {_MAX_TOKENS:,} visual tokens "
                "(raise its max_visual_tokens, or lower --max-pixels)"
            )
