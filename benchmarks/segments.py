"""A long recording cut into segments: how many decodings of the whole that costs, by codec and by order."""

import argparse
import os
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import numpy as np
from measure import SHARDSMITH, Command, Target, alternate, arguments, prepared, real_data, report

from shardsmith import Builder, Media
from shardsmith.media import decode_audio

RATE = 16_000
SEGMENT_SECONDS = 10
# The quickest settings, since only decoding is measured.
CODECS = {
    "flac": ("flac", {}),
    "mp3": ("libmp3lame", {"compression_level": "9"}),
    "m4a": ("aac", {"aac_coder": "fast"}),
    "webm": ("libopus", {"compression_level": "0"}),
}
BUILT = "webm"
"""Its time stamps are rounded, so each worker first counts its packets."""


def make_corpus(folder: Path, minutes: int) -> None:
    """LJSpeech over and over as one recording in each codec, and two Kaldi directories for one of them."""
    clips = sorted((real_data() / "ljspeech/wavs").glob("*.wav"))
    speech = np.concatenate([decode_audio(clip.read_bytes(), clip.name, RATE)[0] for clip in clips])
    sound = np.resize(speech, (minutes, 1, 60 * RATE))
    for suffix, (codec, options) in CODECS.items():
        with av.open(folder / f"talk.{suffix}", "w") as output:
            stream = output.add_stream(codec, RATE, options, layout="mono")
            for number, minute in enumerate(sound):
                frame = av.AudioFrame.from_ndarray(minute, format="fltp", layout="mono")
                frame.sample_rate, frame.pts = RATE, number * 60 * RATE
                output.mux(stream.encode(frame))
            output.mux(stream.encode(None))
    for name in ("whole", "cut"):
        (folder / name).mkdir()
        (folder / name / "wav.scp").write_text(f"talk ../talk.{BUILT}\n")
    lines = (f"{start:06} talk {start} {start + SEGMENT_SECONDS}\n" for start in starts(minutes))
    (folder / "cut/segments").write_text("".join(lines))


def starts(minutes: int) -> list[int]:
    return list(range(0, 60 * minutes, SEGMENT_SECONDS))


def read_whole(path: Path) -> None:
    with av.open(path) as container:
        for _ in container.decode(audio=0):
            pass


def read_segments(path: Path, order: list[int]) -> None:
    # As a changed file, it gains nothing from an earlier round.
    os.utime(path)
    recording = Media.at(str(path), path.name)
    for start in order:
        Builder.segment(recording, start, duration=SEGMENT_SECONDS).read()


def cpu_seconds(work: Callable[[], None]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def decodings(path: Path, minutes: int, rounds: int) -> Target:
    order = starts(minutes)
    shuffled = random.Random(0).sample(order, len(order))
    jobs = [partial(read_whole, path), *(partial(read_segments, path, some) for some in (order, shuffled))]
    turns = [list(map(cpu_seconds, jobs)) for _ in range(rounds)]
    whole, *cut = map(statistics.median, zip(*turns, strict=True))
    print(f"{path.name:10} whole {whole:5.2f} s, segments in order {cut[0]:5.2f} s, shuffled {cut[1]:5.2f} s")
    # Segments are also converted and wrapped as WAV. Decoding the whole for each would give their number.
    return f"{len(order)} segments of {path.name} over one decoding", max(cut) / whole, "<=", 4


def build(source: Path, *flags: str) -> Command:
    return lambda out: [SHARDSMITH, "build", source, out, "--num-proc", "2", *flags]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=12)
    given = arguments(parser, rounds=2)
    corpus = prepared(given.work / "segments", make_corpus, given.minutes)
    if given.prepare:
        return
    targets = [decodings(corpus / f"talk.{suffix}", given.minutes, given.rounds) for suffix in CODECS]
    # Checking the whole recording decodes it once. The segments are also resampled and encoded.
    builds = {"whole": build(corpus / "whole"), "cut": build(corpus / "cut", "--sampling-rate", str(RATE))}
    runs = alternate(builds, given.work, given.rounds)
    ratio = runs["cut"].seconds / runs["whole"].seconds
    report([*targets, ("a build of the segments over one of the whole recording", ratio, "<=", 2)])


if __name__ == "__main__":
    main()
