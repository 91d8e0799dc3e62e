"""A long recording with subtitles to Whisper's windows, against decoding and resampling it alone."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import soxr
from measure import SHARDSMITH, Command, Target, alternate, arguments, prepared, real_data, report

MODEL, RATE = "openai/whisper-tiny", 16_000
# Stereo, as a podcast and as a download from YouTube.
CODECS = {"mp3": ("libmp3lame", 44_100), "webm": ("libopus", 48_000)}
BIT_RATE = 128_000


def make_corpus(folder: Path, minutes: int) -> None:
    """The sonnet over and over, as one recording with subtitles in each codec."""
    source = real_data() / "longform-sonnet/sonnet001.mp3"
    for suffix, (codec, rate) in CODECS.items():
        (corpus := folder / suffix).mkdir()
        with av.open(source) as sonnet, av.open(corpus / f"talk.{suffix}", "w") as output:
            stream = output.add_stream(codec, rate, layout="stereo", bit_rate=BIT_RATE)
            packets = [packet for frame in sonnet.decode(audio=0) for packet in stream.encode(frame)]
            # Its packets are repeated, since encoding an hour takes longer than the benchmark.
            step = packets[0].duration
            for number in range(60 * minutes * rate // step):
                packet = av.Packet(bytes(packets[number % len(packets)]))
                packet.stream, packet.time_base, packet.duration = stream, packets[0].time_base, step
                packet.pts = packet.dts = packets[0].pts + number * step
                output.mux(packet)
        cues = repeated_cues(source.with_suffix(".srt"), len(packets) * step / rate, 60 * minutes)
        (corpus / "talk.en.srt").write_text("".join(cues))


def repeated_cues(path: Path, period: float, seconds: int) -> Iterator[str]:
    def parsed(time: str) -> float:
        return sum(60**n * float(part) for n, part in enumerate(time.replace(",", ".").split(":")[::-1]))

    def written(time: float) -> str:
        return f"{time // 3600:02.0f}:{time // 60 % 60:02.0f}:{int(time % 60):02},{int(time % 1 * 1000):03}"

    cues = [block.split("\n", 2)[1:] for block in path.read_text().strip().split("\n\n")]
    for offset in np.arange(0, seconds, period):
        for times, text in cues:
            start, end = (offset + min(parsed(time), period) for time in times.split(" --> "))
            if end < seconds - 1:
                yield f"{written(start)} --> {written(end)}\n{text}\n\n"


def decode_and_resample(path: Path) -> None:
    """The least that any tool must do, in pieces that stay in the CPU's cache. Nothing is kept."""
    with av.open(path) as container:
        stream, queue = container.streams.audio[0], av.AudioFifo()
        resampler = soxr.ResampleStream(stream.rate, RATE, 1, "float32", "HQ")

        def resample(*, last: bool) -> None:
            left, right = queue.read().to_ndarray()
            resampler.resample_chunk((left + right) / 2, last=last)

        for frame in container.decode(stream):
            if queue.samples >= 1 << 15:
                resample(last=False)
            frame.pts = None
            queue.write(frame)
        resample(last=True)


def build(corpus: Path, workers: int) -> Command:
    return lambda out: [SHARDSMITH, "build", corpus, out, "--model", MODEL, "--num-proc", str(workers)]


def compare(corpus: Path, work: Path, rounds: int) -> list[Target]:
    kind = corpus.name
    commands: dict[str, Command] = {
        f"{kind}, decoding alone": lambda _: [sys.executable, __file__, corpus / f"talk.{kind}"],
        f"{kind}, two workers": build(corpus, 2),
        f"{kind}, one worker": build(corpus, 1),
    }
    alone, two, one = alternate(commands, work, rounds).values()
    # The decoding takes one core, so this is the comparison of like with like.
    print(f"{kind}: one worker takes {one.seconds / alone.seconds:.2f} times as long as decoding alone.")
    return [
        (f"{kind}: two workers' time over decoding alone", two.seconds / alone.seconds, "<=", 1.5),
        (f"{kind}: MB in the largest process", max(one.peak_bytes, two.peak_bytes) / 1e6, "<=", 500),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=60)
    given = arguments(parser)
    corpora = prepared(given.work / "long-form", make_corpus, given.minutes)
    if not given.prepare:
        report([target for kind in CODECS for target in compare(corpora / kind, given.work, given.rounds)])


if __name__ == "__main__":
    if len(sys.argv) == 2 and not sys.argv[1].startswith("-"):
        decode_and_resample(Path(sys.argv[1]))
    else:
        main()
