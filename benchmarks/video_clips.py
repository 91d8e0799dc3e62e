"""8 frames from each of 200 clips in 10 long videos, beside one `ffmpeg -ss` call a clip."""

import argparse
import random
import shutil
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from measure import SHARDSMITH, alternate, arguments, prepared, report
from scipy.ndimage import zoom
from video_clips_peer import NFRAMES, RATE, SHORT_SIDE

WIDTH, HEIGHT = 640, 360
CLIPS_IN_A_VIDEO, VIDEO_SECONDS, LOOP_SECONDS = 20, 200, 50
WORKERS = "2"


def encode_loop(path: Path) -> None:
    """A pan over clouds of colour, with a patch that moves another way. x264 places the key frames."""
    chance = np.random.default_rng(0)
    scales = (64, 16, 4)
    clouds = sum(
        zoom(chance.normal(0, 5 * scale**0.5, (1024 // scale, 1536 // scale, 3)), (scale, scale, 1), order=1)
        for scale in scales
    )
    scene = (128 + clouds).clip(0, 255).astype(np.uint8)
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", RATE, {"preset": "fast"})
        stream.width, stream.height = WIDTH, HEIGHT
        for number in range(LOOP_SECONDS * RATE):
            left, top = int(400 + 400 * np.sin(number / 110)), int(300 + 300 * np.sin(number / 170))
            pixels = scene[top : top + HEIGHT, left : left + WIDTH].copy()
            pixels[100:260, top // 2 : top // 2 + 200] = scene[left : left + 160, :200]
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        output.mux(stream.encode())


def repeat(loop: Path, path: Path) -> None:
    with av.open(path, "w") as output:
        for start in range(0, VIDEO_SECONDS, LOOP_SECONDS):
            with av.open(loop) as source:
                if not start:
                    stream = output.add_stream_from_template(source.streams.video[0])
                for packet in filter(lambda packet: packet.size, source.demux(video=0)):
                    shift = int(Fraction(start) / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    output.mux(packet)


def make_corpus(folder: Path, videos: int) -> None:
    """Clips of 2 to 10 s that do not overlap. As in lists of scenes, half start where the last one ends."""
    encode_loop(loop := folder / "loop.mp4")
    chance, lines = random.Random(0), ["video,start,end,caption"]
    for number in range(videos):
        repeat(loop, folder / (name := f"film{number}.mp4"))
        end = 0.0
        for _ in range(CLIPS_IN_A_VIDEO):
            start = end + chance.choice([0, chance.uniform(0, 8)])
            end = start + chance.uniform(2, 10)
            lines.append(f"{name},{start:.3f},{end:.3f},clouds drift by")
        assert end < VIDEO_SECONDS
    loop.unlink()
    (folder / "clips.csv").write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=10)
    given = arguments(parser)
    if not shutil.which("ffmpeg"):
        raise SystemExit("The peer needs the ffmpeg command.")
    table = prepared(given.work / "video_clips", make_corpus, given.videos) / "clips.csv"
    if given.prepare:
        return
    flags = ["--nframes", str(NFRAMES), "--short-side", str(SHORT_SIDE), "--num-proc", WORKERS]
    peer = Path(__file__).with_name("video_clips_peer.py")
    commands = {
        "shardsmith": lambda out: [SHARDSMITH, "build", table, out, "--processor", "video", *flags],
        "ffmpeg -ss": lambda out: [sys.executable, peer, table, out, WORKERS],
    }
    runs = alternate(commands, given.work, given.rounds)
    report(
        [
            (
                "speed over one ffmpeg call a clip",
                runs["ffmpeg -ss"].seconds / runs["shardsmith"].seconds,
                ">=",
                2,
            )
        ]
    )


if __name__ == "__main__":
    main()
