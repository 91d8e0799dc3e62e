"""Every release must continue these checkpoints. Never edit one: a new version gets a new folder."""

import json

import pytest
from support.stored import STORED

from shardsmith import Mix
from shardsmith.formats import FORMATS
from shardsmith.training import order
from shardsmith.training.checkpoint import VERSION

pytestmark = pytest.mark.torch

CHECKPOINTS = sorted(STORED.glob("checkpoint-*"))


def stored(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def described(sample, rng):
    return f"{sample['source']} {sample['key']} {rng.bit_generator.random_raw():x}"


def test_every_version_and_format_has_one():
    assert {stored(folder, "state")["version"] for folder in CHECKPOINTS} == set(range(1, VERSION + 1))
    assert {source["name"] for folder in CHECKPOINTS for source in stored(folder, "mix")["sources"]} >= set(
        FORMATS
    )


@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize("folder", CHECKPOINTS, ids=lambda path: path.name)
def test_a_stored_checkpoint_continues_with_the_same_samples_and_seeds(folder, ranks, monkeypatch):
    settings, state = stored(folder, "mix"), stored(folder, "state")
    if settings.pop("as_if_large", False):
        # Only a large source shows whether its format is ordered by the sample or by the block.
        monkeypatch.setattr(order, "_SMALL_SOURCE_BYTES", 0)
    sources = [{**source, "path": folder / source["path"]} for source in settings.pop("sources")]
    mix, steps = Mix(sources, **settings, transform=described), []
    loaders = [mix.loader(state["global_batch"] // ranks, 0, rank, ranks, list) for rank in range(ranks)]
    for loader in loaders:
        loader.load_state_dict(state)
    for _ in ("the rest of its epoch", "the next"):
        steps += [[sample for batch in step for sample in batch] for step in zip(*loaders, strict=True)]
    assert steps == stored(folder, "following")
