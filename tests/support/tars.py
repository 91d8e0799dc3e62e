"""Conversations with every number of pictures, and the readers of tars."""

import gc
import io
import tarfile

import numpy as np
import PIL.Image
from datasets import Audio, Features, Image, List, Value

CONVERSATIONS = Features(
    id=Value("string"),
    messages=List({"role": Value("string"), "content": Value("string")}),
    images=List(Image()),
    videos=List({"frames": List(Image()), "timestamps": List(Value("float64")), "fps": Value("float64")}),
    audios=List(Audio()),
    extra=Value("string"),
)


def picture(seed, kind="PNG", size=(12, 8)):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def conversation(number, key="", images=(), videos=()):
    question = "<image>" * len(images) + "<video>" * len(videos) + f"¿{number}?"
    return {
        "key": key,
        "id": str(number),
        "messages": [{"role": "user", "content": question}, {"role": "assistant", "content": "Sí"}],
        "images": list(images),
        "videos": [
            {"frames": frames, "timestamps": [at / 2 for at in range(len(frames))], "fps": 2.0}
            for frames in videos
        ],
        "audios": [],
        "extra": '{"n": 1}' if number > 5 else None,
    }


def conversations():
    """The first five have no media, and the keys are awkward."""
    five = [picture(seed, kind) for seed, kind in enumerate(["JPEG", "PNG", "WEBP", "JPEG", "PNG"])]
    frames = [picture(10 + seed, "JPEG") for seed in range(12)]
    return [
        *map(conversation, range(5)),
        conversation(5, "x/y", five[1:2]),
        conversation(6, "a.b", five),
        conversation(7, "a.c"),
        conversation(8, "日本語", five[:1], [frames[:2], frames]),
        conversation(9, "long" * 30, videos=[frames[:4]]),
        conversation(10, "a.b", five[:1]),
        conversation(11, "__meta__", five[:1]),
    ]


def members(path):
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def energon_samples(path, part):
    """One pass over a split, by Energon's own loader."""
    from megatron.energon import Cooker, TaskEncoder, WorkerConfig, get_loader, get_val_dataset, stateless

    class AsStored(TaskEncoder):
        cookers = (Cooker(stateless(lambda sample: dict(sample))),)

    config = WorkerConfig(rank=0, world_size=1, num_workers=0)
    dataset = get_val_dataset(
        path, split_part=part, worker_config=config, batch_size=None, task_encoder=AsStored()
    )
    # Energon collects garbage several times a pass. Each time it would walk all that was ever imported.
    gc.freeze()
    try:
        return list(get_loader(dataset))
    finally:
        gc.unfreeze()


def join_numbers(*samples):
    return type(samples[0])(samples[0], numbers=[sample["json"]["n"] for sample in samples])
