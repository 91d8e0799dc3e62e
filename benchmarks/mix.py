"""Mixing three sources: Shardsmith against `webdataset` on tars and `interleave_datasets` on Parquet.

Everything is read from the page cache. A run is one pass over all the photos, start-up included.
For a short run: `--photos 6000 --rounds 1 --only undecoded`.
"""

import argparse
import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

# The peer reads local files only, and would otherwise report each load to the Hub.
os.environ.update(HF_HUB_OFFLINE="1", HF_UPDATE_DOWNLOAD_COUNTS="0")

import datasets
import numpy as np
import psutil
import torch
import webdataset as wds
from images import make_corpus
from measure import arguments, in_child, prepared, report

import shardsmith

WEIGHTS = {"a": 3, "b": 2, "c": 1}
BATCH, PER_TAR = 64, 500
Targets = list[tuple[str, float, str, float]]


def make_inputs(folder: Path, count: int) -> None:
    """Tars sorted by class and written by `webdataset`, each source as large as its weight says."""
    make_corpus(folder / "photos", count, 90)
    remaining = iter(sorted((folder / "photos").rglob("*.JPEG")))
    for name, weight in WEIGHTS.items():
        (folder / name).mkdir()
        with wds.ShardWriter(f"{folder}/{name}/%03d.tar", maxcount=PER_TAR, verbose=0) as tars:
            for path in islice(remaining, count * weight // sum(WEIGHTS.values())):
                tars.write({"__key__": path.stem, "jpg": path.read_bytes(), "cls": int(path.parent.name[1:])})
                path.unlink()
        shardsmith.build(folder / name, folder / f"{name}-parquet")


def ours(folder: Path, count: int, suffix: str = "", **options: Any) -> shardsmith.Mix:
    return shardsmith.Mix([(folder / f"{name}{suffix}", w) for name, w in WEIGHTS.items()], count, **options)


def theirs(folder: Path) -> Any:
    """`longest` lets it finish its pass, so filling the shuffle buffer is not held against it."""
    tars = [sorted(map(str, (folder / name).glob("*.tar"))) for name in WEIGHTS]
    sources = [wds.WebDataset(own, shardshuffle=100) for own in tars]
    mixed = wds.RandomMix(sources, list(WEIGHTS.values()), longest=True)
    return wds.DataPipeline(mixed, wds.shuffle(4000))


def interleaved(folder: Path, streaming: bool) -> Any:
    files = [str(folder / f"{name}-parquet/data/train/*.parquet") for name in WEIGHTS]
    sources = [
        datasets.load_dataset("parquet", data_files=own, split="train", streaming=streaming) for own in files
    ]
    sources = [
        source.cast_column("image", datasets.Image(decode=False)).remove_columns("label")
        for source in sources
    ]
    shares = [weight / sum(WEIGHTS.values()) for weight in WEIGHTS.values()]
    mixed = datasets.interleave_datasets(sources, shares, seed=0)
    return mixed.shuffle(seed=0, buffer_size=4000) if streaming else mixed.shuffle(seed=0)


def width_and_class(sample: Mapping[str, Any]) -> tuple[int, int]:
    """Both sides have decoded to RGB by now. Handing on little keeps the comparison to that."""
    return sample["jpg"].width, sample["cls"]


def rates(runs: Mapping[str, Callable[[], Iterable[int]]], rounds: int) -> dict[str, float]:
    """Samples a second. Each run gives the sizes of its batches."""
    measured: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            started = time.perf_counter()
            measured[name].append(sum(run()) / (time.perf_counter() - started))
    for name, own in measured.items():
        print(
            f"{name:44} {statistics.median(own):8,.0f} samples/s ({min(own):,.0f} to {max(own):,.0f})",
            flush=True,
        )
    return {name: statistics.median(own) for name, own in measured.items()}


def undecoded(folder: Path, count: int, rounds: int) -> Targets:
    runs = {
        "tars, shardsmith": lambda: (1 for _ in ours(folder, count, decode=False)),
        "tars, webdataset": lambda: (1 for _ in theirs(folder)),
    }
    mine, peer = rates(runs, rounds).values()
    return [("undecoded speed over webdataset", mine / peer, ">=", 5)]


def decoded(folder: Path, count: int, rounds: int) -> Targets:
    def peer_loader() -> Any:
        pipeline = theirs(folder).compose(wds.decode("pil"), wds.map(width_and_class))
        return torch.utils.data.DataLoader(pipeline, BATCH, num_workers=2)

    runs = {
        "JPEG, two workers, shardsmith": lambda: (
            len(batch[0]) for batch in ours(folder, count, transform=width_and_class).loader(BATCH, 2)
        ),
        "JPEG, two workers, webdataset": lambda: (len(batch[0]) for batch in peer_loader()),
    }
    mine, peer = rates(runs, rounds).values()
    return [("decoded speed over webdataset", mine / peer, ">=", 1.2)]


def parquet(folder: Path, count: int, rounds: int) -> Targets:
    # Its copy as Arrow is made before the clock starts.
    interleaved(folder, streaming=False)
    runs = {
        "Parquet, shardsmith": lambda: (1 for _ in ours(folder, count, "-parquet", decode=False)),
        "Parquet, interleave_datasets, streaming": lambda: (1 for _ in interleaved(folder, True)),
        "its Arrow cache, interleave_datasets": lambda: (1 for _ in interleaved(folder, False)),
    }
    mine, streaming, cached = rates(runs, rounds).values()
    print(f"Parquet speed: {mine / streaming:.2f} times its streaming, {mine / cached:.2f} times its cache")
    return []


def indexing(folder: Path, count: int, rounds: int) -> Targets:
    """What the first use of the tars costs. Every other part finds them indexed."""
    shutil.rmtree(Path(datasets.config.HF_DATASETS_CACHE, "shardsmith-tars"), ignore_errors=True)
    for use in ("first", "next"):
        started = time.perf_counter()
        ours(folder, count)
        print(f"opening the tars, {use} time: {time.perf_counter() - started:.2f} s")
    return []


def resuming(folder: Path, count: int, rounds: int) -> Targets:
    results = []
    for kind, suffix in (("tars", ""), ("Parquet", "-parquet")):
        mix = ours(folder, 20_000_000, suffix, decode=False)
        seconds: dict[int, list[float]] = {0: [], 10_000: [], 10_000_000: []}
        for _ in range(5 * rounds):
            for position, own in seconds.items():
                started = time.perf_counter()
                loader = mix.loader(BATCH, 0)
                loader.load_state_dict({**loader.state_dict(), "step": position // BATCH})
                list(islice(loader, 4))
                own.append(time.perf_counter() - started)
        start, early, resume = map(statistics.median, seconds.values())
        times = f"{start * 1e3:.1f}, {early * 1e3:.1f} and {resume * 1e3:.1f} ms"
        print(f"{kind}, four batches from samples 0, 10 thousand and 10 million: {times}")
        # A tenth is the noise of timings this short.
        results.append((f"time to resume over time to start, {kind}", resume / start, "<=", 1.1))
    return results


def variety(folder: Path, count: int, rounds: int) -> Targets:
    """On the largest source, whose tars and Parquet are both sorted by class."""

    def from_mix(name: str, field: str, seed: int) -> list[int]:
        mix = shardsmith.Mix([folder / name], size, seed, decode=False)
        return [int(label) for batch in mix.loader(BATCH, 0) for label in batch[field]]

    def from_webdataset(seed: int) -> list[int]:
        tars = sorted(map(str, (folder / "a").glob("*.tar")))
        samples = wds.WebDataset(tars, shardshuffle=100, seed=seed).shuffle(4000, seed=seed)
        return [int(sample["cls"]) for sample in samples]

    size = len(labels := from_webdataset(0))
    orders: dict[str, Callable[[int], Any]] = {
        "shardsmith, tars": partial(from_mix, "a", "cls"),
        "webdataset": from_webdataset,
        "full shuffle": lambda seed: np.random.default_rng(seed).permutation(labels),
        "shardsmith, Parquet": partial(from_mix, "a-parquet", "label"),
    }
    classes = {}
    for name, order in orders.items():
        batches = (np.reshape(order(seed)[: size // BATCH * BATCH], (-1, BATCH)) for seed in range(rounds))
        classes[name] = statistics.mean(len(set(batch)) for own in batches for batch in own.tolist())
        print(f"{name:44} {classes[name]:8.1f} of {len(set(labels))} classes in a batch of {BATCH}")
    return [("class variety over webdataset", classes["shardsmith, tars"] / classes["webdataset"], ">=", 1)]


def memory(folder: Path, count: int, rounds: int) -> Targets:
    def measure(suffix: str) -> None:
        sources = [folder / f"{name}{suffix}" for name in ("a", "b")] * 5
        before = psutil.Process().memory_info().rss
        mix = shardsmith.Mix(sources, 3 * count, decode=False)
        peak = max(mix.loader(BATCH, 2, collate_fn=lambda _: psutil.Process().memory_info().rss))
        kind = "Parquet" if suffix else "tars"
        print(f"a worker with 10 sources of {kind}: {peak / 1e6:,.0f} MB, forked from {before / 1e6:,.0f} MB")

    for suffix in ("", "-parquet"):
        in_child(measure, suffix)
    return []


def main() -> None:
    # Memory comes first, while this process is still small.
    every_part = (memory, indexing, undecoded, decoded, resuming, variety, parquet)
    parts = {part.__name__: part for part in every_part}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=12_000, help="6,000 or more")
    parser.add_argument("--only", choices=list(parts), action="append")
    given = arguments(parser)
    datasets.disable_progress_bars()
    datasets.config.HF_DATASETS_CACHE = given.work / "mix-cache"
    folder = prepared(given.work / "mix", make_inputs, given.photos)
    if not given.prepare:
        chosen = [parts[name] for name in given.only or parts]
        report([target for part in chosen for target in part(folder, given.photos, given.rounds)])


if __name__ == "__main__":
    main()
