"""Batches by length and packed sequences keep the order's guarantees."""

import hashlib
import json
import shutil
import tracemalloc
from collections import Counter
from itertools import chain, islice

import numpy as np
import pytest
from datasets import List, Value
from hypothesis import given, settings
from hypothesis import strategies as st
from support.mixes import built_lengths, names
from support.outputs import IN_PROCESS
from support.peers import Lazy, lightning, transformers
from support.rows import build_rows

import shardsmith
from shardsmith import Mix, ShardsmithError, UsageError
from shardsmith.training import built, by_length, order
from shardsmith.training.grouping import packed_sequences, padded_batches

MixDataModule = Lazy("shardsmith.lightning:MixDataModule")
training = Lazy("support.training")

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:This DataLoader will create")]

SIZES = {"long": 700, "short": 450, "few": 90}
SECONDS = {"max_batch_length": 60, "length": "duration"}
PACKED = {"max_batch_length": 512, "length": "length", "pack": True}
both_ways = pytest.mark.parametrize("budget", [SECONDS, PACKED], ids=["padded", "packed"])


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("lengths"), np.random.default_rng(0)
    kinds = zip(SIZES.items(), (80, 30, 50), ("parquet", "arrow", "webdataset"), strict=True)
    return {
        name: built_lengths(folder / name, rng.gamma(5, mean / 5, size).astype(int) + 1, format=format)
        for (name, size), mean, format in kinds
    }


def mix_of(sources, weights=(6, 3, 1), epoch_size=1000, seed=0):
    listed = zip(sources.items(), weights, strict=True)
    return Mix([{"path": out, "name": name, "weight": w} for (name, out), w in listed], epoch_size, seed)


def world(mix, ranks, budget, workers=0):
    return [
        mix.loader(None, workers, rank, ranks, names, batches_per_step=4, **budget) for rank in range(ranks)
    ]


def dealt(loaders, turns=None):
    return list(chain.from_iterable(zip(*(islice(loader, turns) for loader in loaders), strict=True)))


@given(
    st.lists(st.lists(st.integers(1, 100), min_size=1, max_size=60), min_size=1, max_size=4), st.booleans()
)
def test_groups_hold_each_row_once_within_the_budget_and_pool_by_pool(pooled, pack):
    lengths = np.array(list(chain(*pooled)), float)
    pool_of = np.repeat(range(len(pooled)), list(map(len, pooled)))
    pools = [np.flatnonzero(pool_of == number) for number in range(len(pooled))]
    batches = list((packed_sequences if pack else padded_batches)(pools, lengths, 200, 7))
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    for own in (lengths[batch] for batch in batches):
        assert own.sum() <= 200 if pack else own.sum() / 0.9 >= own.max() * len(own) <= 200
    assert (np.diff(np.concatenate([np.sort(pool_of[batch]) for batch in batches])) >= 0).all()


@pytest.mark.parametrize(("low", "high", "size"), [(280, 400, 1024), (1, 4096, 4096), (5, 50, 32768)])
def test_sequences_are_full_where_the_longest_fit_would_leave_gaps(low, high, size):
    lengths = np.random.default_rng(0).integers(low, high + 1, 256 * size // (low + high))
    sequences = list(packed_sequences([np.arange(len(lengths))], lengths, size, 0))
    assert lengths.sum() / len(sequences) / size > 0.95


@both_ways
def test_batches_fill_their_budget(sources, budget, caplog):
    batches = list(mix_of(sources, epoch_size=3000).loader(None, 0, collate_fn=list, **budget))
    lengths = [[row[budget["length"]] for row in batch] for batch in batches]
    totals = [sum(own) if "pack" in budget else max(own) * len(own) for own in lengths]
    assert max(totals) <= budget["max_batch_length"] + 1e-9 and not caplog.text
    assert np.mean(totals) / budget["max_batch_length"] > (0.98 if "pack" in budget else 0.85)
    assert sum(map(len, batches)) == pytest.approx(3000, rel=0.03)


@both_ways
@settings(max_examples=4)
@given(st.tuples(*[st.integers(1, 9)] * 3), st.integers(0, 9), st.booleans())
def test_shares_are_true_and_no_row_repeats_early(sources, budget, weights, seed, is_large):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(order, "_SMALL_SOURCE_BYTES", 0 if is_large else 10**9)
        patch.setattr(by_length, "_POOL_BATCHES", 24)
        (loader,) = world(mix_of(sources, weights, 1200, seed), 1, budget)
    counts = {name: np.zeros(size, int) for name, size in SIZES.items()}
    for batch in chain(loader, loader):
        for name, key in batch:
            counts[name][int(key[1:])] += 1
        assert all(np.ptp(own) <= 1 for own in counts.values())
    totals = np.array([own.sum() for own in counts.values()])
    assert totals / totals.sum() == pytest.approx(np.divide(weights, sum(weights)), abs=0.03)


def test_an_epoch_of_one_pass_has_each_row_once(sources):
    loader = Mix(sources["few"], 90).loader(None, 0, collate_fn=names, **SECONDS)
    epochs = [list(loader), list(loader)]
    assert epochs[0] != epochs[1]
    for batches in epochs:
        assert Counter(Counter(chain(*batches)).values()) == {1: 90}


@both_ways
@settings(max_examples=3)
@given(st.integers(0, 8), st.sampled_from([1, 2, 4]), st.sampled_from([1, 2, 4]))
def test_a_checkpoint_continues_on_any_world_size(sources, budget, stop, before, after):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(by_length, "_POOL_BATCHES", 10)
        unbroken, old, new = (world(mix_of(sources, epoch_size=400), n, budget) for n in (1, before, after))
    expected = dealt(unbroken) + dealt(unbroken)
    seen = dealt(old, stop * 4 // before)
    (state,) = {json.dumps(loader.state_dict()) for loader in old}
    for loader in new:
        loader.load_state_dict(json.loads(state))
    seen += dealt(new)
    for loader in new:
        loader.set_epoch(1)
    assert seen + dealt(new) == expected and len(expected) == 2 * after * len(new[0]) > 64


@pytest.mark.parametrize(("budget", "digest"), [(SECONDS, "4c3be2898fae"), (PACKED, "44f333cf15ca")])
def test_the_batches_that_stored_checkpoints_rely_on(tmp_path, budget, digest):
    sizes = {"long": 1500, "short": 200}
    lengths = {name: [at * 37 % (size // 10) + 9 for at in range(size)] for name, size in sizes.items()}
    sources = {name: built_lengths(tmp_path / name, own) for name, own in lengths.items()}
    (loader,) = world(mix_of(sources, (9, 1), 1000), 1, budget)
    loader.set_epoch(2)
    assert hashlib.sha256(json.dumps(list(loader)).encode()).hexdigest()[:12] == digest


@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_them(sources, tmp_path):
    def fit(epochs, steps, resume=None):
        model, seen = training.recorder(), []
        model.training_step = lambda batch: seen.append(batch["key"]) or model.layer.bias.sum()
        options = {"max_epochs": epochs, "max_steps": steps, "accumulate_grad_batches": 2, **training.QUIET}
        trainer = lightning.Trainer(**options, limit_val_batches=0, default_root_dir=tmp_path)
        trainer.fit(model, datamodule=data(), ckpt_path=resume)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        return seen

    def data():
        return MixDataModule("", [sources["few"]], 100, num_workers=0, batches_per_step=2, **SECONDS)

    loader = data().train_dataloader()
    assert fit(2, 3) + fit(2, -1, tmp_path / "last.ckpt") == [batch["key"] for batch in chain(loader, loader)]


def test_workers_give_the_same_batches(sources):
    mix = mix_of(sources, epoch_size=300)
    assert dealt(world(mix, 1, SECONDS, workers=3)) == dealt(world(mix, 2, SECONDS))


def test_a_state_from_within_a_step_needs_ranks_that_can_share_its_rest(sources):
    (one,), two, four = (world(mix_of(sources), ranks, SECONDS) for ranks in (1, 2, 4))
    expected = dealt([one], 10)
    dealt([one], 6)
    for loader in two:
        loader.load_state_dict(one.state_dict())
    assert dealt(two, 2) == expected[6:]
    with pytest.raises(ShardsmithError, match="within a step, after 2 of its batches, and 4 ranks"):
        four[0].load_state_dict(one.state_dict())


def test_resuming_plans_and_reads_nothing_that_came_before(sources, monkeypatch):
    monkeypatch.setattr(by_length, "_POOL_BATCHES", 32)
    (old,), (new,) = (world(mix_of(sources, epoch_size=200), 1, SECONDS) for _ in range(2))
    old.set_epoch(50)
    state, planned, plan = old.state_dict(), [], by_length.LengthBatches._plan
    expected = list(old)
    monkeypatch.setattr(
        by_length.LengthBatches, "_plan", lambda *args: planned.append(args[1]) or plan(*args)
    )
    new.load_state_dict(state)
    assert list(new) == expected and min(planned) == state["segment"] > 20


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({**SECONDS, "max_batch_length": 50}, "max_batch_length 60.0, and now it is 50.0"),
        ({**SECONDS, "batches_per_step": 2}, "batches_per_step 1, and now it is 2"),
        ({"batch_size": 4}, "saved with a max_batch_length"),
    ],
)
def test_a_state_of_other_batches_is_refused(sources, other, message):
    state = (mix := mix_of(sources)).loader(**SECONDS).state_dict()
    with pytest.raises(ShardsmithError, match=message):
        mix.loader(**other).load_state_dict(state)
    with pytest.raises(UsageError, match="a loader's state"):
        mix.load_state_dict(state)


def test_lengths_come_from_the_statistics(sources, monkeypatch):
    mix = mix_of(sources)
    monkeypatch.setattr(built.StoredSplit, "open", None)
    assert len(mix.loader(**SECONDS)) and len(mix.loader(max_batch_length=600, length="tokens"))


@pytest.mark.parametrize("name", SIZES)
def test_a_copy_without_statistics_has_the_same_batches(sources, tmp_path, name):
    manifest = shutil.copytree(sources[name], tmp_path / "copy") / ".shardsmith/manifest.json"
    for shard in (content := json.loads(manifest.read_text()))["splits"]["train"]:
        (tmp_path / "copy" / shard["files"].pop("statistics")["path"]).unlink()
    manifest.write_text(json.dumps(content))
    ours, copied = (
        [batch["key"] for batch in Mix(out, 100).loader(num_workers=0, **SECONDS)]
        for out in (sources[name], tmp_path / "copy")
    )
    assert ours == copied


def test_a_column_wins_over_a_measure_of_its_name(out):
    rows = [{"tokens": 100, "labels": [1, 2]}] * 6
    build_rows(out, {"tokens": Value("int32"), "labels": List(Value("int32"))}, {"train": rows}, **IN_PROCESS)
    loader = Mix(out, 6).loader(num_workers=0, collate_fn=len, max_batch_length=200, length="tokens")
    assert list(loader) == [2, 2, 2]


def test_of_transformers_collators_only_the_flattening_one_packs(sources):
    mix = mix_of(sources)
    with pytest.raises(UsageError, match="padding_free=True"):
        mix.loader(collate_fn=transformers.default_data_collator, **PACKED)
    loader = mix.loader(num_workers=0, collate_fn=transformers.DataCollatorWithFlattening(), **PACKED)
    assert next(iter(loader))["input_ids"].shape == (1, 512)


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_rows_that_wait_their_turn_are_not_lists_of_python_numbers(out, format):
    rows = [{"duration": 1.0, "samples": np.full(20_000, at, np.float32)} for at in range(40)]
    features = {"duration": Value("float64"), "samples": List(Value("float32"))}
    build_rows(out, features, {"train": rows}, format=format, **IN_PROCESS)
    batches = iter(Mix(out, 40).loader(None, 0, collate_fn=list, max_batch_length=1, length="duration"))
    tracemalloc.start()
    (row,) = next(batches)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert row["samples"] == [int(row["key"])] * 20_000 and held < 4 * 20_000 * 32


def test_a_source_too_small_to_fill_batches_is_named(sources, caplog):
    mix_of(sources, (1, 1, 8)).loader(max_batch_length=600, length="duration")
    assert "% of max_batch_length. few has few rows" in caplog.text


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        (
            [10, 601, 700],
            SECONDS,
            "Row n1 of .*: its duration is 60.1, over the max_batch_length of 60.* 1 more",
        ),
        ([10, -5], SECONDS, "Row n1 of .*: its duration is missing"),
        ([15], {**SECONDS, "pack": True}, "1.5, which is no number of tokens"),
        ([10], {**SECONDS, "length": "durations"}, "no durations to batch by. Did you mean duration?"),
        ([10], {"max_batch_length": 60}, "Say what max_batch_length counts"),
        ([10], {**SECONDS, "max_batch_length": float("nan")}, "a number above 0"),
        ([10], {**SECONDS, "batch_size": 16}, "either batch_size or max_batch_length"),
        ([10], {"length": "duration"}, "go with max_batch_length"),
        ([10], {"batches_per_step": 2}, "goes with max_batch_length"),
        ([10], {**SECONDS, "batches_per_step": 8, "rank": 0, "world_size": 3}, "3 ranks cannot share 8"),
        ([10], {**PACKED, "collate_fn": type("Pads", (), {"padding_free": False})}, "padding_free=True"),
        ([10], PACKED, "padding_free=True"),
    ],
)
def test_what_cannot_work_is_refused_when_the_loader_is_made(out, lengths, options, message):
    with pytest.raises(UsageError, match=message):
        Mix(built_lengths(out, lengths)).loader(**options)


def test_rows_that_are_empty_or_exactly_the_budget_fit(out):
    loader = Mix(built_lengths(out, [43, 0, 0]), 3).loader(None, 0, max_batch_length=4.3, length="duration")
    assert sorted(sorted(batch["key"]) for batch in loader) == [["n0"], ["n1", "n2"]]


def test_other_peoples_tars_have_no_lengths(places):
    with pytest.raises(UsageError, match="its lengths are unknown"):
        Mix(places["foreign"]).loader(**SECONDS)


def test_real_clips_have_little_padding(real_data, out):
    shardsmith.build(
        real_data / "commonvoice-6.1/cv-corpus-6.1-2020-12-11/hi", out, processor="audio", **IN_PROCESS
    )
    mix = Mix(out, 400, transform=lambda row: row["duration"], decode=False)
    for budget in (60, 600):
        options = {"max_batch_length": budget, "length": "duration", "batches_per_step": 8}
        for own in mix.loader(num_workers=0, collate_fn=list, **options):
            assert sum(own) / 0.9 >= max(own) * len(own) <= budget
