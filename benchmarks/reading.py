"""Rows in a shuffled order: `shardsmith.read` on Parquet against the Arrow cache of `load_dataset`.

A run is one pass over all rows, from the page cache, by a reader that was just opened. The peer's rows are
`with_format("numpy")`, and its cache is made before the clock starts.
"""

import argparse
import json
import os
import shutil
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

os.environ.update(HF_UPDATE_DOWNLOAD_COUNTS="0")

import chat
import datasets
import images
import numpy as np
import speech
from measure import arguments, prepared, real_data, report, require

import shardsmith


def make_speech(folder: Path, clips: int, **options: Any) -> None:
    speech.make_corpus(folder / "corpus", clips)
    shardsmith.build(folder / "corpus", folder / "out", **options)
    shutil.rmtree(folder / "corpus")


def make_photos(folder: Path, count: int) -> None:
    images.make_corpus(folder / "corpus", count, 90)
    shardsmith.build(folder / "corpus", folder / "out")
    shutil.rmtree(folder / "corpus")


def make_conversations(folder: Path, count: int) -> None:
    require("trl")
    templates = Path(find_spec("trl").origin).with_name("chat_templates")
    chat.make_model(folder / "model", templates / "qwen3_vl.jinja")
    real = json.loads((real_data() / "sharegpt-text/glaive_toolcall_en_demo.json").read_text("utf-8"))
    (source := folder / "chats.json").write_text(json.dumps([real[n % len(real)] for n in range(count)]))
    shardsmith.build(source, folder / "out", model=str(folder / "model"))


class Case(NamedTuple):
    make: Callable[[Path, int], None]
    rows: int
    has_target: bool = False


CTC = {"processor": "transformers", "model": "facebook/wav2vec2-base-960h", "vocabulary": "new"}
CASES = {
    "whisper": Case(partial(make_speech, model=speech.MODEL), 1_000, has_target=True),
    "photos": Case(make_photos, 10_000, has_target=True),
    # The peer gives the frames as they are stored, and we pad them.
    "compact": Case(partial(make_speech, model=speech.MODEL, mel_storage="compact"), 1_000),
    "audio": Case(partial(make_speech, processor="audio"), 4_000),
    # The peer gives an array of samples, and we give a list.
    "ctc": Case(partial(make_speech, **CTC), 1_000),
    # These fit in the memory that `read` keeps for decoded row groups. More cost a row group each.
    "conversations": Case(make_conversations, 10_000),
}


def with_pixels(row: dict[str, Any]) -> dict[str, Any]:
    """As the peer gives an image."""
    return {**row, "image": np.asarray(row["image"])}


def ours(out: Path, decode: bool) -> Any:
    return shardsmith.read(out, decode=decode, transform=with_pixels if decode else None)


def theirs(out: Path, decode: bool) -> Any:
    rows = datasets.load_dataset(str(out), split="train")
    for name, feature in rows.features.items():
        if not decode and isinstance(feature, datasets.Audio | datasets.Image):
            rows = rows.cast_column(name, type(feature)(decode=False))
    return rows.with_format("numpy")


def cpu_per_row(rows: Any, seed: int, workers: int) -> float:
    """Of one of so many workers, each of which opens the row groups for itself."""
    order = np.random.default_rng(seed).permutation(len(rows)).tolist()[::workers]
    started = time.process_time()
    for at in order:
        rows[at]
    return (time.process_time() - started) / len(order)


def compare(name: str, out: Path, decode: bool, rounds: int, workers: int = 1) -> float:
    """Our time over the peer's."""
    runs = [
        [cpu_per_row(side(out, decode), seed, workers) for side in (ours, theirs)] for seed in range(rounds)
    ]
    mine, peer = map(statistics.median, zip(*runs, strict=True))
    size = sum(path.stat().st_size for path in out.glob("data/train/*"))
    cache = sum(os.path.getsize(file["filename"]) for file in theirs(out, True).cache_files)
    print(
        f"{name:24} {mine * 1e3:7.3f} ms of CPU a row against {peer * 1e3:.3f}: {mine / peer:5.2f} times."
        f" {size / 1e6:6,.1f} MB against a cache of {cache / 1e6:,.1f} MB",
        flush=True,
    )
    return mine / peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(CASES), action="append")
    given = arguments(parser)
    datasets.disable_progress_bars()
    datasets.config.HF_DATASETS_CACHE = given.work / "reading-cache"
    cases = {name: CASES[name] for name in given.only or CASES}
    folders = {
        name: prepared(given.work / f"reading-{name}", case.make, case.rows) for name, case in cases.items()
    }
    if given.prepare:
        return
    targets = []
    for name, case in cases.items():
        modes = {"photos, as bytes": False, "photos, as pixels": True} if name == "photos" else {name: False}
        for label, decode in modes.items():
            ratio = compare(label, folders[name] / "out", decode, given.rounds)
            if case.has_target:
                targets.append((f"CPU over the cache's, {label}", ratio, "<=", 1))
                compare("  as one of 8 workers", folders[name] / "out", decode, given.rounds, 8)
    report(targets)


if __name__ == "__main__":
    main()
