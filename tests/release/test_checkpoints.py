"""Every release must continue these checkpoints. Never edit one: a new version gets a new folder."""

import json

import pytest
from support.outputs import ROOT

from shardsmith.training.checkpoint import VERSION
from shardsmith.training.mix import Mix

STORED = ROOT / "tests/stored"


def described(sample, rng):
    return f"{sample['source']} {sample['key']} {rng.bit_generator.random_raw():x}"


def stored_mix(folder):
    settings = json.loads((folder / "mix.json").read_text())
    sources = [{**source, "path": folder / source["path"]} for source in settings.pop("sources")]
    return Mix(sources, **settings, transform=described)


@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_stored_checkpoint_continues_with_the_same_samples_and_seeds(version, ranks):
    folder = STORED / f"checkpoint-{version}"
    state, following = (json.loads((folder / f"{name}.json").read_text()) for name in ("state", "following"))
    mix, steps = stored_mix(folder), []
    loaders = [mix.loader(state["global_batch"] // ranks, 0, rank, ranks, list) for rank in range(ranks)]
    for loader in loaders:
        loader.load_state_dict(state)
    for _ in ("the rest of its epoch", "the next"):
        steps += [[sample for batch in step for sample in batch] for step in zip(*loaders, strict=True)]
    assert state["version"] == version and steps == following
