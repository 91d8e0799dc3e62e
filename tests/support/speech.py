"""Small speech corpora that the tests make themselves."""

import io

import av
import numpy as np
import soundfile

HEADER = [
    "client_id",
    "path",
    "sentence",
    "up_votes",
    "down_votes",
    "age",
    "gender",
    "accent",
    "locale",
    "segment",
]


def tone(seconds=0.5, rate=16000, pitch=440):
    return (0.4 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def sound_file(samples=None, rate=16000, format="WAV", subtype=None, **options):
    file = io.BytesIO()
    soundfile.write(file, tone() if samples is None else samples, rate, subtype, format=format, **options)
    return file.getvalue()


class Pipe:
    def __init__(self):
        self.content = b""

    def write(self, piece):
        self.content += piece


def encoded(samples, rate, container, codec, *, options=None, codec_options=None, file=None):
    """By FFmpeg. `samples` is (n,) or (channels, n)."""
    samples, target = np.atleast_2d(samples), file or io.BytesIO()
    layout = "mono" if len(samples) == 1 else "stereo"
    with av.open(target, "w", format=container, options=options or {}) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout, options=codec_options or {})
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), format="fltp", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return None if file else target.getvalue()


def write_list(folder, name, sentences, *, header=HEADER, locale="hi", clips=True):
    """A Common Voice list whose clips are `STEM_N.wav`."""
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    lines = ["\t".join(header)]
    for number, sentence in enumerate(sentences):
        clip = f"{name.split('.')[0]}_{number}.wav"
        if clips:
            (folder / "clips" / clip).write_bytes(
                sound_file(tone(0.2 + number / 100, pitch=300 + 10 * number))
            )
        cells = {"client_id": f"speaker{number}", "path": clip, "sentence": sentence, "locale": locale}
        lines.append(
            "\t".join({**cells, "up_votes": "2", "down_votes": "0"}.get(column, "") for column in header)
        )
    (folder / name).write_text("\n".join(lines) + "\n", "utf-8")
    return folder


def common_voice(folder, train=4, dev=2, test=2, **options):
    for name, count in {"train": train, "dev": dev, "test": test}.items():
        write_list(folder, f"{name}.tsv", [f"{name} sentence {number}" for number in range(count)], **options)
    return folder
