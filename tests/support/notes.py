"""A builder and a processor that need no model: a row for each text file, whose content says what to do."""

import ctypes
import errno
import faulthandler
import os
import signal
import time
from pathlib import Path

import datasets
import numpy as np
from datasets import Array2D, Features, Value

import shardsmith
from shardsmith import Builder, Filtered, Option, Processor, Record, Reject

FORMATS = ["parquet", "arrow", "webdataset"]
KILLS = int(os.environ.get("SHARDSMITH_KILLS", 4))
IS_SOAK = KILLS >= 50


def segfault():
    faulthandler.disable()
    ctypes.string_at(0)


FATAL = {
    "crash": segfault,
    "exit": lambda: os._exit(3),
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    # In C and with the GIL in hand, where no Python handler or thread can step in.
    "hang": lambda: ctypes.PyDLL(None).sleep(600),
}


class Notes(Builder):
    default_processor = __file__

    def columns(self):
        return Features({"note": Value("binary")})

    def splits(self):
        return sorted(folder.name for folder in self.source.iterdir())

    def records(self, split):
        for path in sorted((self.source / split).iterdir()):
            yield Record(path.stem, {"note": self.find_media(path.name, path.parent)}, self.label(path))


class Grid(Processor):
    width = Option(4, "Columns of the grid.")

    def features(self, columns):
        return Features({"text": Value("string"), "grid": Array2D((None, self.width), "float32")})

    def process(self, record):
        text = record.fields["note"].read().decode()
        # Not `os.environ`: after a `load_dataset`, this module's `os` is a copy that `datasets` made.
        if folder := os.getenv("NOTES_WORKERS"):
            Path(folder, str(os.getpid())).touch()
        time.sleep(float(os.getenv("NOTES_DELAY", 0)))
        if text == "bad":
            raise Reject("bad_note", "the note is bad")
        if text == "unwanted":
            raise Filtered("unwanted")
        if text == "bug":
            raise KeyError("oops")
        if text in FATAL:
            FATAL[text]()
        if text.startswith("once:") and not (mark := Path(text.removeprefix("once:"))).exists():
            mark.touch()
            FATAL["killed"]()
        while text.startswith("until:") and not Path(text.removeprefix("until:")).exists():
            time.sleep(0.02)
        if text == "slow":
            time.sleep(1.2)
        if text == "poison":
            self.is_poisoned = True
        if text == "victim" and hasattr(self, "is_poisoned"):
            FATAL["crash"]()
        if text == "disk" and os.getenv("NOTES_DISK_FULL"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        width = self.width + (text == "misshapen")
        return {"text": text, "grid": np.full((len(text), width), sum(text.encode()), np.float32)}


def write_notes(folder, texts, split="train"):
    (folder / split).mkdir(parents=True, exist_ok=True)
    for number, text in enumerate([f"note {n}" for n in range(texts)] if isinstance(texts, int) else texts):
        (folder / split / f"{number:04d}.txt").write_text(text)
    return folder


def build(source, out, **options):
    return shardsmith.build(source, out, **{"builder": __file__, "num_proc": 1, **options})


def build_in_process(source, out, **options):
    """Forks no worker, which halves the cost. For tests that are not about workers."""
    return build(source, out, sample_timeout="none", **options)


def texts(out, split="train"):
    return [row["text"] for row in shardsmith.read(out, split)]


def stock_texts(out):
    # Streaming checks no split sizes, so it is the easier one to fool.
    rows = datasets.load_dataset(str(out), split="train", streaming=True)
    return [row.get("json", row)["text"] for row in rows]
