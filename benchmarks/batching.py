"""Batches by length against lhotse's bucketing sampler, and packed conversations.

The lengths are those of the real Hindi clips and of real conversations. Neither sampler loads audio.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable
from copy import deepcopy
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from chat import make_model
from datasets import Features, Value
from measure import Target, arguments, prepared, real_data, report, require

import shardsmith

BUDGET, PER_STEP = 600, 8
BY_LENGTH = {"max_batch_length": BUDGET, "length": "duration", "batches_per_step": PER_STEP}
CHATS = ("glaive_toolcall_en_demo.json", "dummy_conversation.json", "kto_en_demo.json")
Batches = Iterable[list[float]]
"""The lengths in each."""


class Durations(shardsmith.Builder):
    """A row for each cut of a lhotse manifest."""

    def columns(self) -> Features:
        return Features(duration=Value("float64"), text=Value("string"))

    def records(self, split: str) -> Iterable[shardsmith.Record]:
        import lhotse

        for cut in lhotse.load_manifest_lazy(self.source):
            yield shardsmith.Record(cut.id, {"duration": cut.duration, "text": cut.supervisions[0].text})


def make_clips(folder: Path, count: int) -> None:
    """The 100 Hindi clips; and their durations and texts over and over, as cuts and as a dataset."""
    import lhotse

    source = real_data() / "commonvoice-6.1/cv-corpus-6.1-2020-12-11/hi"
    shardsmith.build(source, folder / "real", processor="audio")
    real = list(shardsmith.read(folder / "real", columns=["duration", "text"]))
    for name, size in {"real": len(real), "many": count}.items():
        with lhotse.CutSet.open_writer(folder / f"{name}.jsonl") as cuts:
            for at in range(size):
                row, key = real[at % len(real)], str(at)
                said = lhotse.SupervisionSegment(key, key, 0, row["duration"], text=row["text"])
                cuts.write(lhotse.MonoCut(key, 0, row["duration"], 0, [said]))
    shardsmith.build(folder / "many.jsonl", folder / "many", builder=Durations)


def make_chats(folder: Path) -> None:
    templates = Path(find_spec("trl").origin).with_name("chat_templates")
    make_model(folder / "model", templates / "qwen3_vl.jinja")
    for name in CHATS:
        source = real_data() / "sharegpt-text" / name
        shardsmith.build(source, folder / name, model=folder / "model", max_tokens=2048)


def ours(out: Path, count: int, column: str = "duration", **options: Any) -> Any:
    mix = shardsmith.Mix(out, count, decode=False)
    return mix.loader(num_workers=0, collate_fn=lambda rows: [row[column] for row in rows], **options)


def theirs(cuts: Path, buckets: int) -> Any:
    import lhotse.dataset

    options = {"max_duration": BUDGET, "num_buckets": buckets, "shuffle": True, "world_size": 1, "rank": 0}
    return lhotse.dataset.DynamicBucketingSampler(lhotse.load_manifest_lazy(cuts), **options)


def durations(sampler: Any) -> Batches:
    return ([cut.duration for cut in cuts] for cuts in sampler)


def padding(batches: list[list[float]]) -> float:
    return 1 - sum(map(sum, batches)) / sum(max(own) * len(own) for own in batches)


def compared(runs: dict[str, Callable[[], Batches]], rounds: int) -> list[tuple[float, float]]:
    """The padding and the rows a second of each, start-up included."""
    rates: dict[str, list[float]] = {name: [] for name in runs}
    made = {}
    for _ in range(rounds):
        for name, run in runs.items():
            started = time.perf_counter()
            made[name] = list(run())
            rates[name].append(sum(map(len, made[name])) / (time.perf_counter() - started))
    for name, batches in made.items():
        padded, speech = [max(own) * len(own) for own in batches], np.mean(list(map(sum, batches)))
        print(
            f"{name:24} {padding(batches):6.1%} padding, {speech:4.0f} s of speech a batch,"
            f" at most {max(padded):4.0f} s padded, {statistics.median(rates[name]):8,.0f} rows/s"
        )
    return [(padding(made[name]), statistics.median(rates[name])) for name in runs]


def by_length(folder: Path, name: str, rounds: int) -> list[Target]:
    count = len(shardsmith.read(out := folder / name))
    print(f"{count:,} clips")
    runs: dict[str, Callable[[], Batches]] = {"shardsmith": lambda: ours(out, count, **BY_LENGTH)}
    for buckets in (10, 30):
        runs[f"lhotse, {buckets} buckets"] = lambda n=buckets: durations(theirs(folder / f"{name}.jsonl", n))
    runs["32 clips a batch"] = lambda: ours(out, count, batch_size=32)
    (own_padding, own_rate), *peers, _ = compared(runs, rounds)
    speed = ("speed over lhotse", own_rate / max(rate for _, rate in peers), ">=", 1)
    return [(f"padding of {count:,} clips", own_padding, "<=", 0.1), *[speed] * (name == "many")]


def resuming(folder: Path, rounds: int) -> list[Target]:
    """The time to the first batch: from the start, and from a state that was saved far into an epoch."""

    def seconds(make: Callable[[], Any], state: Any) -> float:
        started, batches = time.perf_counter(), make()
        if state:
            batches.load_state_dict(deepcopy(state))
        next(iter(batches))
        return time.perf_counter() - started

    makers = {
        "shardsmith": (lambda: ours(folder / "many", 10**6, **BY_LENGTH), 4000),
        "lhotse": (lambda: theirs(folder / "many.jsonl", 30), 320),
    }
    ratios = []
    for name, (make, skipped) in makers.items():
        rows = sum(map(len, islice(batches := make(), skipped)))
        states = None, batches.state_dict()
        start, resume = (statistics.median(seconds(make, state) for _ in range(rounds)) for state in states)
        print(f"{name:24} first batch {start:.2f} s; resumed after {rows:,} rows {resume:.2f} s")
        ratios.append(resume / start)
    # It plans the first pool in any case, and then the one in which it resumes.
    return [("time to resume over time to start", ratios[0], "<=", 2)]


def packing(folder: Path) -> list[Target]:
    sources, targets = [folder / name for name in CHATS], []
    sizes = [len(shardsmith.read(source)) for source in sources]
    weighted = list(zip(sources, sizes, strict=True))
    print(f"{sum(sizes):,} conversations, 20,000 drawn")
    by_count = list(ours(weighted, 20_000, "length", batch_size=8))
    print(f"8 rows a batch           {padding(by_count):6.1%} padding")
    for size in (2048, 4096, 32768):
        started = time.perf_counter()
        packed = list(ours(weighted, 20_000, "length", max_batch_length=size, length="length", pack=True))
        rate = sum(map(len, packed)) / (time.perf_counter() - started)
        fill = np.mean(list(map(sum, packed))) / size
        print(f"sequences of {size:<11,} {fill:6.1%} filled, {rate:,.0f} rows/s with reading")
        targets.append((f"fill of {size:,} tokens", float(fill), ">=", 0.95))
    return targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=50_000, help="50,000 or more")
    given = arguments(parser)
    require("lhotse", "trl")
    clips = prepared(given.work / "durations", make_clips, given.clips)
    chats = prepared(given.work / "chats", make_chats)
    if not given.prepare:
        # Imported before any clock starts.
        import lhotse.dataset  # noqa: F401

        targets = [target for name in ("real", "many") for target in by_length(clips, name, given.rounds)]
        report([*targets, *resuming(clips, given.rounds), *packing(chats)])


if __name__ == "__main__":
    main()
