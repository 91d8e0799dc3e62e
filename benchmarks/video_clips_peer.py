"""One `ffmpeg -ss` call a clip, which seeks in the input, and scales and encodes only the frames it keeps.

Usage: video_clips_peer.py TABLE OUT WORKERS
"""

import csv
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# It is told the frame rate, which spares it a call of ffprobe.
NFRAMES, SHORT_SIDE, RATE = 8, 256, 30


def extract(video: Path, start: float, end: float, out: Path) -> None:
    last = math.ceil(end * RATE) - math.ceil(start * RATE) - 1
    chosen = "+".join(f"eq(n,{round(last * step / (NFRAMES - 1))})" for step in range(NFRAMES))
    out.mkdir(parents=True)
    # There is a call on each core already. -q:v 2 is the nearest to JPEG at quality 90.
    command = [
        "ffmpeg",
        "-v",
        "error",
        "-nostdin",
        "-threads",
        "1",
        "-filter_threads",
        "1",
        "-ss",
        str(start),
    ]
    command += ["-i", str(video), "-an", "-vf", f"select='{chosen}',scale=-1:{SHORT_SIDE}", "-vsync", "0"]
    subprocess.run(
        [*command, "-frames:v", str(NFRAMES), "-threads", "1", "-q:v", "2", out / "%d.jpg"], check=True
    )


def main(table: Path, out: Path, workers: int) -> None:
    with table.open() as file, ThreadPoolExecutor(workers) as pool:
        calls = [
            pool.submit(
                extract,
                table.parent / row["video"],
                float(row["start"]),
                float(row["end"]),
                out / str(number),
            )
            for number, row in enumerate(csv.DictReader(file))
        ]
    for call in calls:
        call.result()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
