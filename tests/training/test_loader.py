"""The loader's guarantees, with real DataLoaders on real files."""

import json
import random
import shutil
from collections import Counter, namedtuple
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.mixes import numbered_tars
from support.peers import Lazy, torch, webdataset

from shardsmith import Mix, ShardsmithError, UsageError
from shardsmith.training import order

collate = Lazy("shardsmith.training.default_collate:collate")

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


def noisy(sample, rng):
    return sample["source"], sample["key"], rng.random(), random.random(), torch.rand(()).item()


def mix_of(places, epoch_size=256, seed=0):
    return Mix(
        list(zip(places.values(), [3, 2, 2, 2, 1], strict=True)), epoch_size, seed, noisy, decode=False
    )


def world(mix, ranks, workers=0, batch=64, **options):
    return [mix.loader(batch // ranks, workers, rank, ranks, list, **options) for rank in range(ranks)]


def steps(loaders, count=None):
    """Each step's samples, over all ranks."""
    return [
        list(chain(*batches)) for batches in zip(*(islice(loader, count) for loader in loaders), strict=True)
    ]


@settings(max_examples=6)
@given(st.integers(0, 99), st.integers(0, 4), *[st.sampled_from([1, 2, 4, 8])] * 2, st.booleans())
def test_a_checkpoint_continues_on_any_world_size(places, seed, stop, before, after, is_large):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(order, "_SMALL_SOURCE_BYTES", 0 if is_large else 10**9)
        unbroken, old, new = (world(mix_of(places, seed=seed), ranks) for ranks in (1, before, after))
    expected = steps(unbroken) + steps(unbroken)
    seen = steps(old, stop)
    (state,) = {json.dumps(loader.state_dict()) for loader in old}
    assert len(state) < 1200
    for epoch in range(2):
        for loader in new:
            if not epoch:
                loader.load_state_dict(json.loads(state))
            loader.set_epoch(epoch)
        seen += steps(new)
    assert seen == expected and len(expected) == 8


@settings(max_examples=3)
@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 7))
def test_a_checkpoint_continues_on_any_number_of_workers(places, before, after, stop):
    mix = mix_of(places, 128)
    expected, old, new = steps(world(mix, 1, batch=16)), world(mix, 1, before, 16), world(mix, 1, after, 16)
    seen = steps(old, stop)
    new[0].load_state_dict(old[0].state_dict())
    assert seen + steps(new) == expected


def test_300_a_rank_with_six_workers_that_persist(places):
    mix = mix_of(places, 4300)
    loader, alone = (
        mix.loader(300, 6, 1, 2, list, persistent_workers=True),
        mix.loader(600, 0, collate_fn=list),
    )
    assert isinstance(loader, torch.utils.data.DataLoader) and len(loader) == len(alone) == 7
    assert len(loader.dataset) == 4200
    next(iter(loader))
    for _ in range(2):
        assert list(loader) == [batch[300:] for batch in alone]


def test_spawned_workers(places):
    mix = Mix(list(places.values()), 32)
    spawned = mix.loader(16, 1, multiprocessing_context="spawn")
    assert [batch["key"] for batch in spawned] == [batch["key"] for batch in mix.loader(16, 0)]


@settings(max_examples=5)
@given(st.integers(64, 400), st.integers(0, 99))
def test_six_samples_serve_eight_ranks(places, epoch_size, seed):
    loaders = world(Mix([places["six"], places["arrow"]], epoch_size, seed, noisy, False), 8, batch=16)
    counts = Counter(dict.fromkeys(map(str, range(6)), 0))
    for _ in range(2):
        ranks = [list(loader) for loader in loaders]
        assert {len(batches) for batches in ranks} == {len(loaders[0])} == {epoch_size // 16}
        assert all(len({sample[0] for batch in batches for sample in batch}) == 2 for batches in ranks)
        for step in zip(*ranks, strict=True):
            counts.update(sample[1] for batch in step for sample in batch if sample[1].isdigit())
            assert max(counts.values()) - min(counts.values()) <= 1


def test_resuming_far_on_reads_nothing_before(places):
    seen = []
    loader = Mix([places["foreign"]], 10**12, transform=lambda s: seen.append(s) or s).loader(8, 0)
    loader.load_state_dict({**loader.state_dict(), "step": 10**10})
    assert len(next(iter(loader))["key"]) == len(seen) == 8 and loader.state_dict()["step"] == 10**10 + 1


def test_epochs(places):
    (loader,), (other,) = world(mix_of(places, 128), 1), world(mix_of(places, 128), 1)
    first, second = list(loader), list(loader)
    assert first != second and (loader.state_dict()["epoch"], loader.state_dict()["step"]) == (2, 0)
    loader.sampler.set_epoch(0)
    assert next(iter(loader)) == first[0] and list(islice(loader, 2)) == first
    # Stopped on the last batch, so that nothing of its epoch is left.
    other.load_state_dict(loader.state_dict())
    assert list(other) == [] and list(other) == second == list(loader)


def test_a_look_at_the_first_batch_keeps_a_loaded_place(places):
    (loader,), (other,) = world(mix_of(places, 256), 1), world(mix_of(places, 256), 1)
    first, second = list(loader), list(loader)
    other.load_state_dict({**loader.state_dict(), "epoch": 0, "step": 1})
    assert next(iter(other)) == next(iter(other)) == first[1]
    other.set_epoch(0)
    assert (list(other), list(other)) == (first[1:], second)
    other.set_epoch(0)
    assert list(other) == first


def test_a_mix_does_not_pass_for_its_loader(places):
    loader = (mix := mix_of(places, 128)).loader(64, 0)
    with pytest.raises(ShardsmithError, match=r"loader\.state_dict"):
        mix.state_dict()
    with pytest.raises(ShardsmithError, match=r"loader\.load_state_dict"):
        mix.load_state_dict(loader.state_dict())
    next(iter(mix))
    assert mix.state_dict()["step"] == 1


def test_a_random_collate_resumes_and_the_trainers_generator_is_untouched(places):
    torch.manual_seed(0)
    before = torch.get_rng_state()
    loader = mix_of(places).loader(64, 0, collate_fn=lambda _: torch.rand(()).item())
    drawn = list(loader)
    loader.load_state_dict({**loader.state_dict(), "epoch": 0, "step": 2})
    assert list(loader) == drawn[2:] and len(set(drawn)) == 4 and torch.equal(torch.get_rng_state(), before)


def test_a_state_is_refused_by_what_changed_but_sources_may_move(places, tmp_path):
    a, b = (shutil.copytree(places[name], tmp_path / name) for name in ("parquet", "six"))
    state = Mix([(places["parquet"], 3), (places["six"], 1)], 64).loader(8).state_dict()
    Mix([(a, 0.75), (b, 0.25)], 64).loader(8).load_state_dict(state)
    state = Mix([(a, 3), (b, 1)], 64).loader(8).state_dict()

    def refused(message, sources=((a, 3), (b, 1)), epoch_size=64, seed=0, batch=8, **changes):
        with pytest.raises(ShardsmithError, match=message):
            Mix(sources, epoch_size, seed).loader(batch).load_state_dict({**state, **changes})

    refused("six is gone", [a])
    refused("arrow is new", [(a, 3), b, places["arrow"]])
    refused("share of .*parquet was 3/4 and is 1/2", [a, b])
    refused("in this order", [b, (a, 3)])
    refused("seed 0, and now it is 1", seed=1)
    refused("epoch_size 64", epoch_size=65)
    refused(r"global batch .* 8, and now it is 4", batch=4)
    refused("Upgrade", version=2)
    refused("damaged", step=9)
    refused("damaged", epoch=None)
    numbered_tars(b, 6, label=lambda number: 5 - number)
    refused("with: [^;]*six has changed")


def test_rank_and_world_size_come_from_torch_distributed(places, monkeypatch):
    mix = mix_of(places)
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(UsageError, match="after init_process_group"):
        mix.loader()
    for name, value in [("is_initialized", True), ("get_rank", 3), ("get_world_size", 4)]:
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    assert list(mix.loader(16, 0, collate_fn=list)) == list(world(mix, 4)[3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size cannot be 0"),
        ({"batch_size": 200, "rank": 0, "world_size": 2}, "too few"),
        ({"rank": 2, "world_size": 2}, "no rank 2"),
        ({"world_size": 2}, "pass rank"),
        ({"shuffle": True}, "no option shuffle"),
    ],
)
def test_wrong_options_are_explained(places, options, message):
    with pytest.raises(UsageError, match=message):
        mix_of(places).loader(**options)


def test_a_rank_that_misses_a_source_is_warned(places, caplog):
    world(Mix([(places["arrow"], 1000), places["six"]], 64), 2)
    assert caplog.text.count("too little of") == 1


def test_the_default_collate_stacks_what_fits_and_lists_the_rest():
    flipped = np.arange(2, dtype="f4")[::-1]
    one = {"n": 1, "grid": flipped, "ragged": np.ones(1), "in": {"x": torch.ones(2)}, "text": "a", "own": 1}
    batch = collate([one, {**one, "n": 2, "ragged": np.ones(2), "own": None}])
    assert batch["n"].tolist() == [1, 2] and batch["grid"].tolist() == [[1, 0]] * 2
    assert batch["grid"].dtype == torch.float32 and batch["in"]["x"].shape == (2, 2)
    assert (batch["text"], batch["own"], list(map(len, batch["ragged"]))) == (["a", "a"], [1, None], [1, 2])


def test_the_default_collate_keeps_a_named_tuple():
    pair = namedtuple("Pair", "label name")
    batch = collate([pair(1, "a"), pair(2, "b")])
    assert (batch.label.tolist(), batch.name) == ([1, 2], ["a", "b"])


@settings(max_examples=3)
@given(st.integers(0, 2**32 - 1))
def test_batches_of_class_sorted_tars_vary_as_in_a_full_shuffle(tmp_path_factory, seed):
    folder = tmp_path_factory.getbasetemp() / "class-sorted"
    labels = np.arange(12_800) // 128
    if not folder.exists():
        numbered_tars(folder, len(labels), 1600, labels.__getitem__)

    def variety(stream):
        return np.mean([len(set(batch)) for batch in np.reshape(list(stream), (-1, 64))])

    ours = variety(batch["cls"].numpy() for batch in Mix([folder], len(labels), seed).loader(64, 0))
    # Its own shuffle stage, on the labels in the order that its shuffled shards give them.
    shards = np.random.default_rng(seed).permutation(labels.reshape(8, -1))
    theirs = variety(webdataset.filters.shuffle(4000, seed=seed)(iter(shards.ravel().tolist())))
    assert ours > 0.98 * variety(np.random.default_rng(seed).permutation(labels)) and ours > 1.15 * theirs
