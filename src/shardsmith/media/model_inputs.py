"""Stored images and frames, as transformers' vision-language processors take them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL.Image import Image

from ..errors import ShardsmithError
from .decoded import pixels_of
from .images import decode_image


def processor_ids(processor: Any, text: str, row: Mapping[str, Any]) -> list[int]:
    """The ids of a rendered conversation, with the tokens of the row's stored `images` and `videos`."""
    first = processor.tokenizer.bos_token
    # As in the processor's `apply_chat_template`.
    options = {"add_special_tokens": False} if first and text.startswith(first) else {}
    made = processor(text=[text], **processor_arguments(processor, [row]), **options, truncation=False)
    return list(map(int, made["input_ids"][0]))


def processor_arguments(processor: Any, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """For `processor(text=..., **arguments)`. Frames are not sampled again, and keep their true times."""
    arguments: dict[str, Any] = {}
    if any(images := [list(map(_pixels, row.get("images", ()))) for row in rows]):
        arguments["images"] = images
    if videos := [video for row in rows for video in row.get("videos", ())]:
        frames = [np.stack([np.asarray(_pixels(frame)) for frame in video["frames"]]) for video in videos]
        arguments |= {"videos": frames, "video_metadata": list(map(_metadata, videos))}
        arguments["do_sample_frames"] = False
        # Left unset, its meaning depends on the version of transformers.
        if getattr(processor.video_processor, "cap_pixels_per_frame", False) is None:
            arguments["cap_pixels_per_frame"] = False
    return arguments


def _pixels(stored: Any) -> Image:
    """Of an image that is decoded or not, by `shardsmith.read` or by `datasets`."""
    content = stored["bytes"] if isinstance(stored, dict) else stored
    if not isinstance(content, bytes | Image):
        # An array has lost its palette.
        raise ShardsmithError(f"An image is a {type(content).__name__}. Read the rows without `with_format`.")
    return decode_image(content, "a stored image") if isinstance(content, bytes) else pixels_of(content)


def _metadata(video: Mapping[str, Any]) -> dict[str, Any]:
    """To transformers, a frame's time is its index over `fps`. With 1 for that, any time is exact."""
    times = list(map(float, video["timestamps"]))
    seconds = len(times) / float(video["fps"])
    return {"fps": 1.0, "frames_indices": times, "total_num_frames": seconds, "duration": seconds}
