"""A builder and a processor that need no model: a row for each text file, whose content says what to do."""

import errno
import os
import time
from pathlib import Path

import numpy as np
from datasets import Array2D, Features, Value

from shardsmith import Builder, Filtered, Option, Processor, Record, Reject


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
        if folder := os.environ.get("NOTES_WORKERS"):
            Path(folder, str(os.getpid())).touch()
        time.sleep(float(os.environ.get("NOTES_DELAY", 0)))
        if text == "bad":
            raise Reject("bad_note", "the note is bad")
        if text == "unwanted":
            raise Filtered("unwanted")
        if text == "bug":
            raise KeyError("oops")
        if text == "crash":
            os._exit(3)
        if text == "disk" and os.environ.get("NOTES_DISK_FULL"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        width = self.width + (text == "misshapen")
        return {"text": text, "grid": np.full((len(text), width), sum(text.encode()), np.float32)}


def write_notes(folder, texts, split="train"):
    (folder / split).mkdir(parents=True, exist_ok=True)
    for number, text in enumerate([f"note {n}" for n in range(texts)] if isinstance(texts, int) else texts):
        (folder / split / f"{number:04d}.txt").write_text(text)
    return folder
