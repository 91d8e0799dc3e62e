"""Writes the datasets that every later release must open: `python -m support.stored` in tests/.

Run it once for a new format version. It never replaces those of a released one.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from datasets import Array2D, Audio, ClassLabel, Features, Image, List, Value

import shardsmith
from shardsmith import Builder, Record, Reject
from shardsmith.dataset.manifest import FORMAT_VERSION

from .conversations import chat, picture, save_rows
from .features import ragged, write_features
from .images import write_tree
from .speech import sound_file, tone, write_list

STORED = Path(__file__).parents[1] / "stored"


class EveryKind(Builder):
    def columns(self):
        return Features(
            text=Value("string"),
            label=ClassLabel(names=["no", "yes"]),
            image=Image(),
            audio=Audio(),
            grid=Array2D((None, 2), "float16"),
            turns=List({"role": Value("string"), "score": Value("float64")}),
        )

    def splits(self):
        return ["train", "test"]

    def records(self, split):
        for n in range(3 if split == "train" else 1):
            fields = {
                "text": ["007", "नमस्ते", None][n],
                "label": n % 2,
                "image": picture(n, (3, 2)) if n < 2 else None,
                "audio": sound_file(tone(0.002)),
                "grid": np.arange(2 * n, dtype=np.float16).reshape(n, 2),
                "turns": [{"role": "user", "score": 0.5}] * n,
            }
            yield Record(f"a.{n}", fields)
        yield Reject("bad_row", "kept as an example", source=f"{split} row 9")


def plain(value):
    """A row of `read(..., decode=False)` as JSON."""
    if isinstance(value, np.ndarray):
        # Whisper's features end in a long run of one value.
        head = value[..., :12]
        return [value.dtype.name, list(value.shape), head.tolist(), value.ravel()[-1:].tolist()]
    if isinstance(value, dict):
        return {name: plain(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.hex() if isinstance(value, bytes) else value


def rows_of(out):
    splits = shardsmith.info(out)["splits"]
    return {split: plain(list(shardsmith.read(out, split, decode=False))) for split in splits}


def jobs(work):
    chats = save_rows(work / "chat/rows.jsonl", [chat("<image>?", image="a.png", id=1), chat(id="a.b")])
    (work / "chat/a.png").write_bytes(picture(size=(28, 28)))
    pets = write_tree(work / "pets", {"cat/a.png": picture(1, (3, 2)), "dog/b.png": picture(2, (3, 2))})
    for name in ("parquet", "arrow", "webdataset"):
        yield name, work, {"format": name, "builder": EveryKind, "shard_samples": 2}
    for name in ("nemo-qwen-vl", "megatron-bridge"):
        yield name, chats, {"format": name, "min_pixels": 28 * 28}
    yield "petastorm", pets, {"format": "petastorm"}
    yield "mmpt", write_features(work / "videos", ragged(3)), {"format": "mmpt"}
    speech = write_list(work / "hi", "train.tsv", ["one"])
    yield "compact-mels", speech, {"model": "openai/whisper-tiny", "mel_storage": "compact"}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        for name, source, options in jobs(Path(work)):
            if not (out := STORED / str(FORMAT_VERSION) / name).exists():
                shardsmith.build(source, out, **options)
                (out / ".shardsmith/lock").unlink(missing_ok=True)
                out.with_name(f"{name}.json").write_text(json.dumps(rows_of(out)) + "\n")
