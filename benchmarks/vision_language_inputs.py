"""Makes the corpora of benchmarks/vision_language.py: `python vision_language_inputs.py NAME FOLDER N`."""

import json
import random
import sys
from multiprocessing import Pool
from pathlib import Path

import av
import numpy as np
from measure import real_data
from PIL import Image, ImageOps

PHOTO_SIZES = [(500, 375), (500, 375), (375, 500), (500, 333), (500, 400)]
SECONDS, RATE = 20, 30
CLIPS = [
    "sharegpt-llamafactory/data/mllm_demo_data/1.mp4",
    "sharegpt-llamafactory/data/mllm_demo_data/2.avi",
    "sharegpt-llamafactory/data/mllm_demo_data/3.mp4",
    "videos-misc/rabbit320.webm",
]


def write_annotations(folder: Path, kind: str, names: list[str]) -> None:
    rows = [
        {
            "id": f"{number:06}",
            kind: name,
            "conversations": [
                {"from": "human", "value": f"<{kind}>\nDescribe this {kind} in a sentence."},
                {"from": "gpt", "value": f"It is number {number} of the corpus, made from real footage."},
            ],
        }
        for number, name in enumerate(names)
    ]
    (folder / "dataset.json").write_text(json.dumps(rows, indent=1), "utf-8")


def photos(folder: Path, count: int) -> None:
    """Crops of real photographs, no two alike."""
    paths = [*sorted(real_data().glob("images-odd/exif/*.jpg")), real_data() / "images-odd/cmyk/ycck.jpg"]
    sources = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]
    chance = random.Random(0)
    names = [f"{number}.jpg" for number in range(count)]
    for name in names:
        source, (width, height) = chance.choice(sources), chance.choice(PHOTO_SIZES)
        scale = min(source.width / width, source.height / height) * chance.uniform(0.75, 0.99)
        left = chance.uniform(0, source.width - width * scale)
        top = chance.uniform(0, source.height - height * scale)
        box = (left, top, left + width * scale, top + height * scale)
        source.resize((width, height), box=box).save(folder / name, quality=88)
    write_annotations(folder, "image", names)


def write_video(path: Path, seed: int) -> None:
    """Four real clips side by side, so that 720p is filled with true detail and motion."""
    clips = []
    for name in CLIPS:
        with av.open(real_data() / name) as container:
            clips.append(
                [frame.reformat(640, 360, "yuv444p").to_ndarray() for frame in container.decode(video=0)]
            )
    chance = random.Random(seed)
    chance.shuffle(clips)
    starts = [chance.randrange(len(clip)) for clip in clips]
    with av.open(path, "w") as container:
        # x264's usual structure: up to three B-frames in a pyramid, and a key frame at least every 250.
        stream = container.add_stream("libx264", RATE, {"preset": "veryfast", "crf": "21", "threads": "1"})
        stream.width, stream.height = 1280, 720
        for number in range(SECONDS * RATE):
            tiles = [clip[(start + number) % len(clip)] for clip, start in zip(clips, starts, strict=True)]
            frame = av.VideoFrame.from_ndarray(np.block([tiles[:2], tiles[2:]]), "yuv444p")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def videos(folder: Path, count: int) -> None:
    names = [f"{number}.mp4" for number in range(count)]
    with Pool(2) as pool:
        pool.starmap(write_video, [(folder / name, seed) for seed, name in enumerate(names)])
    write_annotations(folder, "video", names)


def long_video(folder: Path, minutes: int) -> None:
    """One of the short videos over and over."""
    write_video(short := folder / "short.mp4", 0)
    with av.open(folder / "long.mp4", "w") as container:
        for turn in range(60 * minutes // SECONDS):
            with av.open(short) as part:
                source = part.streams.video[0]
                if not turn:
                    stream = container.add_stream_from_template(source)
                shift = int(turn * SECONDS / source.time_base)
                for packet in part.demux(source):
                    if packet.size:
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        container.mux(packet)
    short.unlink()
    write_annotations(folder, "video", ["long.mp4"])


if __name__ == "__main__":
    {"photos": photos, "videos": videos, "long": long_video}[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]))
