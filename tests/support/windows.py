"""Recordings in which each cue has a level of its own, so that a window's sound shows who is heard in it."""

import json
from typing import ClassVar

import numpy as np
from datasets import Features, List, Value

import shardsmith
from shardsmith import Option, Processor, WindowRules
from shardsmith.corpus import check_transcript
from shardsmith.media import samples_of

from .outputs import IN_PROCESS
from .speech import sound_file, write_files

RATE = 1000
MAX_WORDS = 20


class Levels(Processor):
    """Whisper's windows without its model: a word is a token, and the row holds the sound as it is."""

    rules: ClassVar = ("timestamps", "previous_text", "no_speech", "max_gap", "pack", "same_speaker")
    timestamps, previous_text, no_speech = Option(1.0, ""), Option(0.0, ""), Option(0.0, "")
    pack, same_speaker = Option(False, ""), Option(False, "")
    max_gap = Option(None, "", parse=float)

    def prepare(self):
        options = {name: getattr(self, name) for name in self.rules}
        self.window_rules = WindowRules(
            seconds=30, rate=RATE, max_tokens=MAX_WORDS, count_tokens=self.count_tokens, **options
        )

    def count_tokens(self, fields):
        return len(check_transcript(fields["text"]).split())

    def features(self, columns):
        ours = {"recording": Value("string"), "start": Value("float64"), "clips": List(Value("string"))}
        ours |= {"duration": Value("float64"), "audio": List(Value("int16")), "window": Value("string")}
        return Features({**columns, **ours})

    def process(self, record):
        levels = np.rint(samples_of(record.fields["audio"])[0] * 256).astype(np.int16)
        window = {name: getattr(record.window, name) for name in record.window.__slots__}
        return {
            **record.fields,
            "audio": levels,
            "duration": len(levels) / RATE,
            "window": json.dumps(window),
        }


def level_sound(levels):
    return sound_file(np.asarray(levels, np.float32) / 256, RATE)


def talk(folder, cues, seconds=None, **columns):
    """Cue N has the key cN and the level N + 1, and unless it has a third item, the text cN."""
    levels = np.zeros(round((seconds or max(cue[1] for cue in cues) + 1) * RATE))
    rows = []
    for number, (start, end, *text) in enumerate(cues):
        levels[round(start * RATE) : round(end * RATE)] = number + 1
        row = {"id": f"c{number}", "audio": "talk.wav", "start": start, "end": end, "language": "en"}
        rows.append(row | {"text": text[0] if text else f"c{number}"})
    return _listed(folder, rows, {"talk.wav": level_sound(levels)}, columns)


def clips(folder, seconds, **columns):
    """As `talk`, but each is a file. One of None seconds is damaged."""
    sounds = [level_sound([n + 1] * round(one * RATE)) if one else b"noise" for n, one in enumerate(seconds)]
    rows = [
        {"id": f"c{n}", "audio": f"c{n}.wav", "text": f"c{n}", "language": "en"} for n in range(len(sounds))
    ]
    return _listed(folder, rows, {f"c{n}.wav": sound for n, sound in enumerate(sounds)}, columns)


def _listed(folder, rows, files, columns):
    rows = [row | {name: values[at] for name, values in columns.items()} for at, row in enumerate(rows)]
    return write_files(folder, {**files, "list.jsonl": "".join(json.dumps(row) + "\n" for row in rows)})


def build_levels(source, out, **options):
    return shardsmith.build(
        source, out, **{"processor": Levels, "max_rejects": "100%", **IN_PROCESS, **options}
    )


def windows(out, split="train"):
    """The rows, each with its `Window`'s attributes."""
    return [row | json.loads(row["window"]) for row in shardsmith.read(out, split)]


def outline(out, split="train"):
    return [(row["start"], row["duration"], " ".join(row["clips"])) for row in windows(out, split)]
