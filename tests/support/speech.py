"""Small speech corpora that the tests make themselves."""

import io

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from datasets import Audio, Features, Value

from shardsmith.building.registry import working
from shardsmith.options import assign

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


def write_files(folder, files):
    """Text is saved as UTF-8, and None as a short tone."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = sound_file() if content is None else content
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def speech_list(folder, clips, text="HELLO"):
    lines = "".join(f"{name},{text},en\n" for name in clips)
    return write_files(folder, {**clips, "list.csv": "audio,text,language\n" + lines})


def librispeech(folder, subsets=("dev-clean",)):
    for speaker, subset in enumerate(subsets, 84):
        chapter, stem = folder / subset / f"{speaker}/121123", f"{speaker}-121123"
        clips = {
            f"{stem}-000{n}.flac": sound_file(tone(pitch=300 + speaker + n), format="FLAC") for n in range(2)
        }
        write_files(chapter, {**clips, f"{stem}.trans.txt": f"{stem}-0000 GO\n{stem}-0001 DO YOU HEAR"})
    return folder


def kaldi(folder, recording=None):
    """A recipe's folder: two speakers take turns in a recording of 4 s."""
    files = {
        "wav.scp": "talk audio/talk.wav\n",
        "segments": "ann-1 talk 0.25 1\nann-2 talk 2.5 -1\nbob-1 talk 1 2.5\n",
        "text": "ann-1 HELLO\nann-2 GOOD BYE\nbob-1 HOW ARE YOU\n",
        "utt2spk": "ann-1 ann\nann-2 ann\nbob-1 bob\n",
    }
    write_files(folder / "data/train", files)
    return write_files(folder, {"audio/talk.wav": recording or sound_file(tone(4, pitch=333))})


def parquet_file(rows, features):
    """As `push_to_hub` writes it, but without the torchcodec that `datasets` would need for audio."""
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, Features(features).arrow_schema), file)
    return file.getvalue()


def spoken_parquet(count=3, first=0):
    rows = [
        {
            "audio": {"bytes": sound_file(tone(pitch=300 + n)), "path": f"{n}.wav"},
            "sentence": f"LINE {n}",
            "locale": "en",
        }
        for n in range(first, first + count)
    ]
    return parquet_file(rows, {"audio": Audio(), "sentence": Value("string"), "locale": Value("string")})


def listed(builder, source, split=None, /, **options):
    """Each split's records, straight from the builder."""
    instance = working("builders")[builder].without_cache()
    instance.source = source
    assign(instance, options)
    assert not split or split in instance.other_splits()
    return {name: list(instance.records(name)) for name in ([split] if split else instance.splits())}
