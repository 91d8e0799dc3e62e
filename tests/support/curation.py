"""Corpora to curate, and a look at what was left out."""

import json

import numpy as np
import PIL.Image
from datasets import ClassLabel, Features, List, Value

import shardsmith
from shardsmith import Builder, Record
from support.outputs import IN_PROCESS


class Lines(Builder):
    """JSON Lines of which only `text`, `label` and `tags` are kept. A file is a split."""

    def columns(self):
        return Features(text=Value("string"), label=ClassLabel(names=list("abc")), tags=List(Value("string")))

    def splits(self):
        return sorted((path.stem for path in self.source.iterdir()), reverse=True)

    def records(self, split):
        for line in (self.source / f"{split}.jsonl").read_text("utf-8").splitlines():
            row = json.loads(line)
            fields = {"text": row.get("text", line), "label": row.get("label"), "tags": row.get("tags", [])}
            yield Record(row.get("id", ""), fields, speaker=row.get("who", ""), cells=row)


def build_lines(folder, out, train, test=None, **options):
    return shardsmith.build(write_lines(folder, train, test), out, builder=Lines, **IN_PROCESS | options)


def write_lines(folder, train, test=None):
    (source := folder / "lines").mkdir(exist_ok=True)
    for split, rows in {"train": train, "test": test}.items():
        if rows:
            (source / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return source


def keys(out):
    splits = [name for name, split in shardsmith.info(out)["splits"].items() if split["rows"]]
    return {split: [row["key"] for row in shardsmith.read(out, split, decode=False)] for split in splits}


def filtered(out):
    """By key."""
    lines = [line for path in out.glob(".shardsmith/filtered/*") for line in path.read_bytes().splitlines()]
    return {row["key"]: row for row in map(json.loads, lines)}


def blurry(seed, size=(160, 120)):
    """As smooth as a photo, and unlike any of another seed."""
    pixels = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    return PIL.Image.fromarray(pixels).resize(size, PIL.Image.Resampling.BICUBIC)
