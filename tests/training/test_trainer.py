"""`mix.dataset()` under the stock Trainer."""

import json
import pickle
import subprocess
import sys
from itertools import chain

import pytest
from support.clusters import free_port, ranks_on_loopback
from support.mixes import built_lengths
from support.needs import need
from support.outputs import ROOT
from support.peers import Lazy, torch

from shardsmith import ShardsmithError, UsageError

run = Lazy("support.trainer_run")

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:This DataLoader will create")]

BY_LENGTH = {"max_batch_length": 8, "length": "duration"}
SEQUENTIAL = {"train_sampling_strategy": "sequential"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return built_lengths(tmp_path_factory.mktemp("trainer") / "rows", [20 + at % 7 for at in range(70)])


def of_a_loader(mix, **options):
    """Three epochs."""
    loader = mix.loader(num_workers=0, collate_fn=run.drawn, **options)
    return [batch["drawn"].tolist() for _ in range(3) for batch in loader]


def rows(batches):
    return list(chain(*batches))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kind": "Seq2Seq", "dataloader_num_workers": 2, "dataloader_persistent_workers": True},
        {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4, **SEQUENTIAL},
    ],
)
def test_it_gets_a_loaders_rows_and_resumes_them(source, tmp_path, options):
    mix = run.mix_of(source, tmp_path)
    seen = rows(run.train(mix.dataset(), tmp_path, **options))
    assert seen == rows(of_a_loader(mix, batch_size=4)) and len(seen) == 3 * 48
    assert len({row for row, _ in seen[:70]}) == len({row for row, _ in seen[70:140]}) == 70
    # At the end of an epoch, and within a later one.
    for step in (12, 16):
        (log := tmp_path / "decoded.txt").unlink()
        assert rows(run.train(mix.dataset(), tmp_path, step, **options)) == seen[4 * step :]
        assert len(log.read_text().split()) == len(seen) - 4 * step


def test_two_processes_under_accelerate(source, tmp_path):
    need("accelerate")
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    launch += ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    script = ["-m", "support.trainer_run", source, tmp_path]
    subprocess.run([*launch, *script], cwd=ROOT / "tests", env=ranks_on_loopback(), check=True)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    dealt = {name: rows(zip(*(own[name] for own in ranks), strict=True)) for name in ranks[0]}
    decoded, mix = (tmp_path / "decoded.txt").read_text().split(), run.mix_of(source, tmp_path)
    assert len(decoded) == sum(len(rows(batches)) for batches in dealt.values())
    assert rows(dealt["fixed from None"]) == rows(of_a_loader(mix, batch_size=8))
    assert dealt["by length from None"] == of_a_loader(mix, batches_per_step=4, **BY_LENGTH)
    for name, budget in {"fixed": {}, "by length": BY_LENGTH}.items():
        alone = run.train(mix.dataset(**budget), tmp_path / name, 8, gradient_accumulation_steps=4)
        assert dealt[f"{name} from 8"] == dealt[f"{name} from None"][4 * 8 :] == alone != []


@pytest.mark.parametrize(
    ("seed", "options", "message"),
    [(1, {}, "seed 0, and now it is 1"), (0, {"gradient_accumulation_steps": 1}, "of 4, and now it is 2")],
)
def test_resuming_with_other_batches_is_refused_unless_asked_for(source, tmp_path, seed, options, message):
    run.train(run.mix_of(source, tmp_path).dataset(), tmp_path, max_steps=4)
    other = run.mix_of(source, tmp_path, seed).dataset()
    with pytest.raises(ShardsmithError, match=f"(?s){message}.*ignore_data_skip"):
        run.train(other, tmp_path, 4, **options)
    assert run.train(other, tmp_path, 4, max_steps=5, ignore_data_skip=True, **options)


def test_other_datasets_keep_the_stock_sampler(source, tmp_path):
    run.mix_of(source, tmp_path).dataset()
    plain = [{"drawn": at} for at in range(20)]
    assert sorted(seen := rows(run.train(plain, tmp_path, num_train_epochs=1))) == list(range(20)) != seen


def test_wrong_uses_say_what_to_do(source, tmp_path):
    mix = run.mix_of(source, tmp_path)
    with pytest.raises(TypeError, match=r"Give a Trainer mix.dataset\(\)"):
        run.train(mix, tmp_path)
    with pytest.raises(UsageError, match="pass max_batch_length to mix"):
        run.train(mix.dataset(), tmp_path, train_sampling_strategy="group_by_length")
    with pytest.raises(UsageError, match="To evaluate, use"):
        next(iter(torch.utils.data.DataLoader(mix.dataset(**BY_LENGTH))))


def test_without_a_trainer_it_is_the_mixs_epoch_by_position(source, tmp_path, caplog):
    dataset = pickle.loads(pickle.dumps((mix := run.mix_of(source, tmp_path)).dataset()))
    for epoch in range(2):
        dataset.set_epoch(epoch)
        assert rows(torch.utils.data.DataLoader(dataset, 8, collate_fn=list)) == (expected := list(mix))
    assert dataset[-1] == expected[-1] and not caplog.text
    next(iter(torch.utils.data.DataLoader(dataset, 50, shuffle=True)))
    assert "shuffled again" in caplog.text


@pytest.mark.parametrize(
    ("budget", "options", "message"),
    [
        ({}, {"accelerator_config": {"dispatch_batches": True}}, "With dispatch_batches"),
        ({}, {"dataloader_in_order": False}, "With dataloader_in_order"),
        (BY_LENGTH, {"auto_find_batch_size": True}, "leave out auto_find_batch_size"),
        (BY_LENGTH, {"accelerator_config": {"split_batches": True}}, "leave out split_batches"),
    ],
)
def test_settings_that_would_break_a_promise_are_refused(source, tmp_path, budget, options, message):
    with pytest.raises(UsageError, match=message):
        run.train(run.mix_of(source, tmp_path).dataset(**budget), tmp_path, **options)
