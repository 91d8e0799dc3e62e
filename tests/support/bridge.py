"""Stands in for Megatron-Bridge 0.8, which needs a GPU stack: its dataset class, and its Qwen-VL limits."""

import pickle
import sys
from types import SimpleNamespace

from support.tars import energon_samples

MODULE = "megatron.bridge.data.energon.task_encoder_utils"


def bridge_samples(path):
    """The split `train`, with its pictures decoded by webdataset's handler, which takes only image files."""
    from megatron.energon import DefaultDecoderWebdatasetFactory, Sample
    from megatron.energon.edataclass import edataclass
    from webdataset.autodecode import Decoder, imagehandler

    def pictures(value):
        return list(map(pictures, value)) if isinstance(value, list) else imagehandler("pilrgb")("jpg", value)

    def lists(key, content):
        return pictures(pickle.loads(content)) if key.endswith(("jpgs", "videos")) else None

    @edataclass
    class Chat(Sample):
        conversation: object
        imgs: object
        videos: object

    class ChatMLWebdataset(DefaultDecoderWebdatasetFactory):
        __sample_type__ = Chat

        def __init__(self, path, **options):
            super().__init__(path, **options | {"decoder": None})
            self._decoder = Decoder([lists])

    sys.modules[MODULE] = SimpleNamespace(ChatMLWebdataset=ChatMLWebdataset)
    try:
        return energon_samples(path, "train")
    finally:
        del sys.modules[MODULE]


def limits_hit(images, videos, model):
    """The settings by which a row is cut or skipped. `images` are sizes, and `videos` lists of sizes."""
    from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize as each_picture
    from transformers.models.qwen3_vl.video_processing_qwen3_vl import smart_resize as whole_video

    if len(images) > 10:
        return {"max_num_images"}
    side = {"Qwen2.5-VL": 28, "Qwen3-VL": 32}[model]
    grids = [(1, *each_picture(height, width, side, 200_704, 1_003_520)) for width, height in images]
    for frames in videos:
        (width, height), count = frames[0], len(frames[:60])
        if model == "Qwen3-VL":
            size = whole_video(count, height, width, 2, side, 4_096, 25_165_824)
        else:
            size = each_picture(height, width, side, 3_136, 12_845_056)
        grids.append(((count + 1) // 2, *size))
    hit = {
        "max_num_frames": any(len(frames) > 60 for frames in videos),
        "max_visual_tokens": sum(steps * height * width for steps, height, width in grids) > 16_384 * side**2,
    }
    return {setting for setting, is_hit in hit.items() if is_hit}
