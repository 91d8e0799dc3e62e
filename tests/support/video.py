"""Small videos whose frames show their own number, and qwen-vl-utils fed without system libraries."""

from fractions import Fraction
from io import BytesIO

import av
import numpy as np
from PIL import Image

import shardsmith
from shardsmith import Media, Record
from shardsmith.options import assign
from shardsmith.processors.qwen_vl import QwenVl

BITS = 12
X264 = {"preset": "veryfast", "x264-params": "keyint=24:bframes=3:b-adapt=0:scenecut=0"}


def drawn(number, size=(96, 64)):
    """Moving colours under a bar code of `number`. No turn or mirror maps it onto itself."""
    width, height = size
    y, x = np.mgrid[:height, :width]
    waves = [np.sin((x + 2 * number) / 9), np.cos((y - number) / 7), np.sin((x + y) / 13)]
    pixels = (np.stack(waves, -1) * 90 + 128).astype(np.uint8)
    pixels[: height // 4] = (255 * (number >> x[0] * BITS // width & 1))[:, None]
    return pixels


def number_in(picture):
    pixels = np.asarray(picture)
    height, width, _ = pixels.shape
    return sum(
        int(pixels[height // 8, int((bit + 0.5) * width / BITS), 1] > 128) << bit for bit in range(BITS)
    )


def write_video(
    path,
    count=60,
    *,
    rate=30,
    size=(96, 64),
    codec="libx264",
    options=None,
    pixel_format="yuv420p",
    milliseconds=None,
    muxer=None,
    sound_seconds=0,
    draw=drawn,
    configure=lambda stream: None,
):
    """`milliseconds` gives each frame's time, in place of `count` frames at a steady `rate`."""
    tick = Fraction(1, 1000) if milliseconds else 1 / Fraction(rate)
    with av.open(str(path), "w", container_options=muxer or {}) as container:
        stream = container.add_stream(codec, rate, dict(options or (X264 if codec == "libx264" else {})))
        (stream.width, stream.height), stream.pix_fmt = size, pixel_format
        stream.codec_context.time_base, stream.codec_context.thread_count = tick, 1
        configure(stream)
        if sound_seconds:
            sound = container.add_stream("aac", 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound_seconds), "f4"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*sound.encode(silence), *sound.encode()])
        for number, pts in enumerate(milliseconds or range(count)):
            frame = av.VideoFrame.from_ndarray(draw(number, size))
            frame.pts, frame.time_base = pts, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def process(images=(), videos=(), audios=(), **options):
    """One row through the processor. A video is a path, or a list of its frames' paths."""

    def media(path):
        return path if isinstance(path, Media) else Media.at(str(path), path.name)

    processor = QwenVl()
    assign(processor, options)
    processor.prepare()
    fields = {
        "images": list(map(media, images)),
        "videos": [
            {"file": None, "frames": list(map(media, video))}
            if isinstance(video, list)
            else {"file": media(video), "frames": []}
            for video in videos
        ],
        "audios": list(map(media, audios)),
    }
    return processor.process(Record("row", fields))


def reject_of(**arguments):
    try:
        process(**arguments)
    except shardsmith.Reject as reject:
        return reject
    raise AssertionError("the row was kept")


def opened(stored):
    return Image.open(BytesIO(stored["bytes"]))


def numbers_in(video):
    return [number_in(opened(frame)) for frame in video["frames"]]


def read_with_pyav(element):
    """A reader backend of qwen-vl-utils that decodes every frame. All choices stay that library's own."""
    import torch
    from qwen_vl_utils.vision_process import smart_nframes

    with av.open(element["video"]) as container:
        stream = container.streams.video[0]
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(stream)]
        rate = float(stream.guessed_rate)
    count = smart_nframes(element, len(frames), rate)
    indices = torch.linspace(0, len(frames) - 1, count).round().long().tolist()
    video = torch.from_numpy(np.stack([frames[index] for index in indices])).permute(0, 3, 1, 2)
    return video, {"frames_indices": indices}, count / len(frames) * rate


def fetch_video(video, reader="pyav", patch_size=14, **options):
    """The real `fetch_video`'s frames (channels last), their indices, and their rate."""
    from unittest.mock import patch

    from qwen_vl_utils import vision_process

    element = {"video": list(map(str, video)) if isinstance(video, list) else str(video), **options}
    with (
        patch.dict(vision_process.VIDEO_READER_BACKENDS, pyav=read_with_pyav),
        patch.object(vision_process, "get_video_reader_backend", lambda: reader),
    ):
        (frames, facts), fps = vision_process.fetch_video(element, patch_size, True, True)
    return frames.permute(0, 2, 3, 1).numpy(), facts["frames_indices"], fps


def assert_like_fetch_video(video, reader="pyav", **options):
    """Returns our video, and the indices of its frames."""
    expected, indices, fps = fetch_video(video, reader, **options)
    sample = process(videos=[video], image_encoding="png", **options)
    (ours,) = sample["videos"]
    frames = np.stack([np.asarray(opened(frame)) for frame in ours["frames"]])
    assert frames.shape == expected.shape
    assert np.abs(frames - expected).mean((1, 2, 3)).max() < 2
    # Matroska keeps whole milliseconds, and torchcodec on an old FFmpeg may give the last frame no length.
    np.testing.assert_allclose(ours["fps"], fps, rtol=1e-2)
    side = 2 * options.get("patch_size", 14)
    assert sample["visual_tokens"] == expected[..., 0].size // (2 * side * side)
    return ours, indices
