"""Below the limits, an input of ten times the usual size takes ten times as long, in about the same memory.

Times are counted from that of a build of one row, which is all start-up. Past the limits, an input is
refused within seconds. An hour of stereo is resampled in under 500 MB.
"""

import argparse
import gzip
import json
import math
import sys
import tarfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from io import BytesIO
from itertools import product
from pathlib import Path

import av
import numpy as np
import soundfile
from large_json import rows as conversations
from measure import SHARDSMITH, Command, Target, alternate, arguments, prepared, report
from PIL import Image

LIST = "rows.jsonl"
# Work that grew with the square of the size would give 100.
MOST_TIME, MOST_MEMORY = 15, 1.5
# Less work than this cannot be told from the drift of the start-up.
LEAST_SECONDS = 0.5
MOST_SECONDS_TO_REFUSE, MOST_MB_TO_RESAMPLE = 20, 500


def write_rows(folder: Path, rows: Iterable[str]) -> None:
    with open(folder / LIST, "w") as file:
        file.writelines(f"{row}\n" for row in rows)


def repeat_row(folder: Path, count: int, **fields: object) -> None:
    write_rows(folder, [json.dumps({"conversations": [{"from": "human", "value": "Hi"}], **fields})] * count)


def texture(width: int, height: int) -> np.ndarray:
    tile = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)).resize(
        (256, 256)
    )
    return np.tile(tile, (height // 256 + 1, width // 256 + 1, 1))[:height, :width]


def image_pixels(folder: Path, count: int, pixels: int) -> None:
    side = math.isqrt(pixels)
    Image.fromarray(texture(side, side)).save(folder / "a.jpg", quality=85)
    repeat_row(folder, count, image="a.jpg")


def record_bytes(folder: Path, count: int, size: int) -> None:
    write_rows(folder, conversations(count * size, size))


def json_depth(folder: Path, count: int, depth: int) -> None:
    repeat_row(folder, count, more=[json.loads('{"a": ' * depth + "1" + "}" * depth)] * 10)


def audio_seconds(folder: Path, count: int, seconds: int) -> None:
    sound = np.random.default_rng(0).uniform(-0.01, 0.01, 16_000 * seconds)
    soundfile.write(folder / "a.flac", sound, 16_000)
    repeat_row(folder, count, audio="a.flac")


def video_seconds(folder: Path, count: int, seconds: int) -> None:
    picture = texture(320, 240)
    with av.open(file := BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("libx264", 10, {"preset": "ultrafast"}, width=320, height=240)
        for number in range(10 * seconds):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, number, axis=1))))
        container.mux(stream.encode())
    (folder / "a.mp4").write_bytes(file.getvalue())
    repeat_row(folder, count, video="a.mp4")


def unpacked_bytes(folder: Path, megabytes: int, times: int) -> None:
    member = gzip.compress("".join(f"{row}\n" for row in conversations(megabytes * 10**6, 1_500)).encode(), 1)
    (folder / LIST).write_bytes(member * times)


def empty_values(folder: Path, layout: str) -> None:
    """Two sound rows around one of 30 million empty lists or objects."""
    sound = json.dumps({"conversations": [{"from": "human", "value": "Hi"}]})
    items = ",".join(["{}" if layout == "array" else "[]"] * 30_000_000)
    rows = [sound, f'{sound[:-1]}, "more": [{items}]}}', sound]
    if layout == "tar":
        with tarfile.open(folder / "rows.tar", "w") as tar:
            for number, row in enumerate(rows):
                (member := tarfile.TarInfo(f"{number}.json")).size = len(row)
                tar.addfile(member, BytesIO(row.encode()))
    else:
        write_rows(folder, [f"[{','.join(rows)}]"] if layout == "array" else rows)


def blank_lines(folder: Path) -> None:
    (folder / "list.csv").write_bytes(
        gzip.compress(b"audio,text\na.wav,Hi\n") + gzip.compress(b"\n" * 10**7) * 300
    )


def stereo_hour(folder: Path, suffix: str, rate: int) -> None:
    """Noise, whose FLAC is larger than that of speech."""
    random = np.random.default_rng(0)
    with soundfile.SoundFile(folder / f"a.{suffix}", "w", rate, 2) as file:
        for _ in range(360):
            file.write(random.uniform(-0.1, 0.1, (10 * rate, 2)))
    (folder / "list.csv").write_text(f"audio,text\na.{suffix},Hi\n")


def refused(call: str, message: str) -> Command:
    """Succeeds only if the call raises an error with that message."""
    code = f"""import shardsmith, sys
try: shardsmith.{call}
except shardsmith.ShardsmithError as error: sys.exit(0 if {message!r} in str(error) else error)
sys.exit("It was not refused.")"""
    return lambda out: [sys.executable, "-c", code, out]


def refusals(work: Path) -> dict[str, Command]:
    def build(source: Path, **options: str) -> str:
        return f"build({str(source)!r}, sys.argv[1], on_error='fail', **{options})"

    commands = {
        "brace pattern": refused(f"Mix([{str(work)!r} + '/{{00000000..99999999}}.tar'])", "does not exist"),
        "blank lines": refused(
            build(prepared(work / "blank", blank_lines) / "list.csv", processor="audio"),
            "--max-unpacked-bytes",
        ),
    }
    for layout in ("lines", "array", "tar"):
        name, builder = ("rows.tar", "webdataset") if layout == "tar" else (LIST, "sharegpt")
        source = prepared(work / "empty", empty_values, layout) / name
        commands[f"empty values, {layout}"] = refused(build(source, builder=builder), "--max-record-values")
    return commands


def resamplings(work: Path) -> dict[str, Command]:
    def resample(suffix: str, rate: int) -> Command:
        source = prepared(work / "hour", stereo_hour, suffix, rate) / "list.csv"
        return lambda out: [SHARDSMITH, "build", source, out, "--processor=audio", "--sampling-rate=16000"]

    kinds = {"wav": 48_000, "flac": 48_000, "mp3": 44_100}
    return {f"an hour of {suffix}": resample(suffix, rate) for suffix, rate in kinds.items()}


@dataclass(frozen=True)
class Case:
    make: Callable[[Path, int, int], None]
    count: int
    """Enough for about a second of work."""
    usual: int
    flags: tuple[str, ...] = ()


CASES = {
    "pixels": Case(image_pixels, 30, 2_000_000, ("--max-pixels", "200000")),
    "record": Case(record_bytes, 400, 100_000),
    "depth": Case(json_depth, 2_500, 9),
    "audio": Case(audio_seconds, 100, 30),
    "video": Case(video_seconds, 5, 20),
    "unpacked": Case(unpacked_bytes, 12, 1),
}


def shardsmith(folder: Path, flags: tuple[str, ...] = ()) -> Command:
    return lambda out: [SHARDSMITH, "build", folder / LIST, out, "--num-proc=1", "--on-error=fail", *flags]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*CASES, "refusals", "resampling"], action="append")
    parser.add_argument("--share", type=float, default=1, help="of the usual number of rows")
    given = arguments(parser, rounds=1)
    chosen = given.only or [*CASES, "refusals", "resampling"]
    names = [name for name in chosen if name in CASES]
    bombs = refusals(given.work) if "refusals" in chosen else {}
    hours = resamplings(given.work) if "resampling" in chosen else {}
    commands = {"start-up": shardsmith(prepared(given.work / "one-row", repeat_row, 1))}
    for name, times in product(names, (1, 10)):
        case = CASES[name]
        sizes = math.ceil(case.count * given.share), case.usual * times
        commands[f"{name} x{times}"] = shardsmith(prepared(given.work / name, case.make, *sizes), case.flags)
    if given.prepare:
        return
    # The first run also pays for reading the libraries from disk.
    alternate({"warm-up": commands["start-up"]}, given.work, 1)
    runs = alternate(commands | bombs | hours, given.work, given.rounds)
    targets: list[Target] = []
    for name in names:
        usual, large, start = runs[f"{name} x1"], runs[f"{name} x10"], runs["start-up"].seconds
        slower = (large.seconds - start) / max(usual.seconds - start, LEAST_SECONDS)
        targets.append((f"time at ten times the size, {name}", slower, "<=", MOST_TIME))
        targets.append(
            (f"memory at ten times the size, {name}", large.peak_bytes / usual.peak_bytes, "<=", MOST_MEMORY)
        )
    targets += [
        (f"seconds to refuse {name}", runs[name].seconds, "<=", MOST_SECONDS_TO_REFUSE) for name in bombs
    ]
    targets += [
        (f"MB to resample {name}", runs[name].peak_bytes / 1e6, "<=", MOST_MB_TO_RESAMPLE) for name in hours
    ]
    report(targets)


if __name__ == "__main__":
    main()
