import copy
import json
import os
import re
import runpy
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from support.clusters import ranks_on_loopback
from support.needs import need
from support.outputs import ROOT
from support.peers import Lazy, lightning, torch
from support.people import hsmr_config, picture, write_tar

import shardsmith
from shardsmith import ShardsmithError

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")]

MixDataModule = Lazy("shardsmith.lightning:MixDataModule")
ModelCheckpoint = Lazy("lightning.pytorch.callbacks:ModelCheckpoint")
even_steps = Lazy("shardsmith.training.loader:even_steps")
pytorch_lightning = Lazy("pytorch_lightning")
recorder = Lazy("support.training:recorder")
training = Lazy("support.training")


@pytest.fixture
def config(tmp_path):
    return hsmr_config(tmp_path)


def on_two_ranks(folder):
    need("lightning")
    command = [sys.executable, ROOT / "tests/support/training.py", folder]
    subprocess.run(command, env=ranks_on_loopback(), check=True, timeout=300)


def test_two_ranks_stopped_in_mid_epoch_and_resumed_see_what_an_unbroken_run_sees(config, tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    on_two_ranks(tmp_path)
    unbroken, crashed, resumed = (
        [json.loads((tmp_path / f"{run}-{rank}.json").read_text()) for rank in (0, 1)]
        for run in ("unbroken", "crashed", "resumed")
    )
    for rank in (0, 1):
        steps = unbroken[rank]["trained"]
        assert len(steps) == 18
        assert (crashed[rank]["trained"], resumed[rank]["trained"]) == (steps[:9], steps[8:])
        assert resumed[rank]["weights"] == unbroken[rank]["weights"]
    samples = [sample for rank in unbroken for _, batch in rank["trained"] for sample in batch]
    assert len(set(samples)) == 3 * 48
    assert Counter(sample.split()[0] for sample in samples) == {"BIG": 108, "SMALL": 36}
    everyone = [[0, at] for at in range(9)] + [[1, at] for at in range(3)]
    assert sorted(unbroken[0]["evaluated"] + unbroken[1]["evaluated"]) == sorted(everyone * 3)

    # The same checkpoint goes on with one rank, at the same global batch.
    model, data = recorder(), MixDataModule("people", config, epoch_size=48, batch_size=8)
    trainer = lightning.Trainer(max_epochs=3, enable_checkpointing=False, **training.QUIET)
    trainer.fit(model, datamodule=data, ckpt_path=tmp_path / "crashed/step=8.ckpt")
    both = zip(resumed[0]["trained"], resumed[1]["trained"], strict=True)
    assert [sorted(batch) for _, batch in model.trained] == [
        sorted(one + other) for (_, one), (_, other) in both
    ]


@pytest.mark.parametrize(
    ("saving", "checking"),
    [
        ({"every_n_train_steps": 1}, {}),
        ({"every_n_train_steps": 1}, {"limit_val_batches": 0}),
        ({"save_on_train_epoch_end": True}, {}),
        ({"save_on_train_epoch_end": True}, {"limit_val_batches": 0}),
        ({"save_on_train_epoch_end": False}, {}),
        ({"save_on_train_epoch_end": False}, {"val_check_interval": 2}),
    ],
    ids=str,
)
def test_every_kind_of_checkpoint_resumes_at_the_next_batch(config, tmp_path, saving, checking):
    def fit(checkpoint, **options):
        model, data = recorder(), MixDataModule("people", config, epoch_size=12)
        trainer = lightning.Trainer(max_epochs=3, **checking, **options, **training.QUIET)
        trainer.fit(model, datamodule=data, ckpt_path=checkpoint)
        return model.trained

    unbroken = fit(None, callbacks=ModelCheckpoint(tmp_path / "saved", "{step}", save_top_k=-1, **saving))
    checkpoints = list((tmp_path / "saved").iterdir())
    assert len(unbroken) == 9 and len(checkpoints) >= 3
    for checkpoint in checkpoints:
        step = int(checkpoint.stem.removeprefix("step="))
        assert fit(checkpoint, enable_checkpointing=False) == unbroken[step:], step


@pytest.mark.parametrize(
    ("stop", "checking"),
    [(2, {}), (3, {}), (3, {"limit_val_batches": 0}), (4, {"limit_val_batches": 0})],
    ids=str,
)
def test_a_run_that_ended_at_max_steps_goes_on(config, tmp_path, stop, checking):
    def fit(checkpoint=None, **options):
        model, trainer = recorder(), lightning.Trainer(**options, **checking, **training.QUIET)
        trainer.fit(model, datamodule=MixDataModule("people", config, epoch_size=12), ckpt_path=checkpoint)
        return trainer, model.trained

    _, unbroken = fit(max_epochs=3, enable_checkpointing=False)
    trainer, _ = fit(
        max_steps=stop, callbacks=ModelCheckpoint(tmp_path, "at-epoch-end", save_on_train_epoch_end=True)
    )
    trainer.save_checkpoint(tmp_path / "after-fit.ckpt")
    for name in ("at-epoch-end", "after-fit"):
        for end in ({"max_steps": 9}, {"max_epochs": 3}):
            _, resumed = fit(tmp_path / f"{name}.ckpt", enable_checkpointing=False, **end)
            assert resumed == unbroken[stop:], (name, end)


@pytest.mark.parametrize(("stop", "reloading"), [(2, 0), (3, 0), (5, 1)])
def test_other_users_of_the_loader_do_not_move_its_place(config, tmp_path, stop, reloading):
    def fit(steps, checkpoint=None, **options):
        model, data = recorder(), MixDataModule("people", config, epoch_size=12)
        trainer = lightning.Trainer(
            max_steps=steps, limit_val_batches=0, enable_checkpointing=False, **options, **training.QUIET
        )
        trainer.fit(model, datamodule=data, ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / f"{steps}.ckpt")
        return model.trained

    options = {"callbacks": training.Curious(), "reload_dataloaders_every_n_epochs": reloading}
    assert fit(stop, **options) + fit(9, tmp_path / f"{stop}.ckpt", **options) == fit(9)


def test_worker_options_apply_to_the_default_workers(config, tmp_path):
    del config["cfg"]["train"]["dataloader"], config["cfg"]["eval"]["dataloader"]
    data = MixDataModule("people", config, persistent_workers=True, prefetch_factor=3)
    train, evaluation = data.train_dataloader(), data.val_dataloader()["WALK"]
    assert (train.num_workers, train.persistent_workers, train.prefetch_factor) == (2, True, 3)
    assert evaluation.num_workers == 0


def test_the_trainer_of_pytorch_lightning_takes_it_too(config):
    model = recorder(pytorch_lightning)
    trainer = pytorch_lightning.Trainer(
        max_epochs=1, num_sanity_val_steps=0, enable_checkpointing=False, **training.QUIET
    )
    trainer.fit(model, datamodule=MixDataModule("people", config, epoch_size=8))
    assert (len(model.trained), len(model.evaluated)) == (2, 12)


def test_batches_and_evaluation_loaders(config, tmp_path):
    node = OmegaConf.create(config)
    before = copy.deepcopy(node)
    data = MixDataModule(node.name, node.cfg)
    train = data.train_dataloader()
    batch = next(iter(train))
    assert len(train) == 100_000 // 4 and node == before
    assert (batch["img"].shape, batch["img"].dtype) == ((4, 3, 16, 16), torch.float32)
    assert batch["smpl_params"]["body_pose"].shape == (4, 43)
    assert batch["smpl_params_is_axis_angle"]["betas"].tolist() == [False] * 4
    walk, run = data.test_dataloader().values()
    assert (walk.name, walk.kp_list, run.dataset._kp_list_) == ("WALK", [25, 26, 43], [0])
    batches = list(walk)
    assert [batch["idx"].tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5, 6, 7], [8]]
    assert batches[2]["imgname"] == [str(tmp_path / "images/walk/8.jpg")]
    assert batches[2]["imgname_rel"] == ["walk/8.jpg"] and batches[2]["img_patch"].shape == (1, 3, 16, 16)


def test_evaluation_names_what_is_missing_and_training_does_not_need_it(config, tmp_path):
    (tmp_path / "images/run/1.jpg").unlink()
    with pytest.raises(ShardsmithError, match=r"RUN row 1: run/1\.jpg does not exist"):
        list(MixDataModule("people", config).val_dataloader()["RUN"])
    (tmp_path / "run.npz").unlink()
    data = MixDataModule("people", config)
    assert len(next(iter(data.train_dataloader()))["key"]) == 4
    with pytest.raises(ShardsmithError, match="dataset_file of RUN"):
        data.val_dataloader()


@given(length=st.integers(0, 200), batch_size=st.integers(1, 9), world_size=st.integers(1, 8))
def test_evaluation_sees_each_once_in_as_many_steps_on_every_rank(length, batch_size, world_size):
    batches = even_steps(length, batch_size, world_size)
    assert [at for batch in batches for at in batch] == list(range(length))
    assert all(0 < len(batch) <= batch_size for batch in batches)
    assert len(batches) % world_size == 0 or batch_size == 1 or length < world_size


def test_a_plain_list_of_sources_trains_without_evaluation(tmp_path):
    for name in "ab":
        write_tar(tmp_path / f"{name}.tar", {f"{name}{at}": {"jpg": picture(at)} for at in range(6)})

    def transform(sample):
        return {**sample, "img": np.float32(sample.pop("jpg")).transpose(2, 0, 1).copy()}

    sources = [(tmp_path / "a.tar", 3), {"path": tmp_path / "b.tar", "weight": 1}]
    model, data = (
        recorder(),
        MixDataModule("plain", sources, 8, transform=transform, batch_size=2, num_workers=0),
    )
    lightning.Trainer(max_epochs=1, enable_checkpointing=False, **training.QUIET).fit(model, datamodule=data)
    assert isinstance(data.mix, shardsmith.Mix)
    assert Counter(sample.split()[1][0] for _, batch in model.trained for sample in batch) == {"a": 6, "b": 2}


def test_the_example_learns(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["lightning_people.py", str(tmp_path)])
    monkeypatch.setattr(os, "environ", os.environ.copy())
    runpy.run_path(str(ROOT / "examples/lightning_people.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "Stopped at step 25, and went on to step 80." in printed
    assert float(re.search(r"crop: (.+)", printed)[1]) < 0.05
