import copy

import pytest
import yaml
from omegaconf import OmegaConf
from support.outputs import python
from support.people import hsmr_config, picture, write_tar

import shardsmith
from shardsmith import ShardsmithError, UsageError
from shardsmith.training.config import read_config

SHARES = [("BIG", 24, 0.75), ("SMALL", 8, 0.25)]


def training_mix(config, epoch_size=None):
    return read_config(config, epoch_size).mix()


@pytest.fixture
def config(tmp_path):
    return hsmr_config(tmp_path)


def shares(mix):
    return [(source["name"], source["size"], source["share"]) for source in mix.summary()]


def test_every_form_gives_one_mix_and_is_left_unmodified(config, tmp_path):
    (tmp_path / "data.yaml").write_text(yaml.safe_dump(config))
    node = OmegaConf.create(config)
    OmegaConf.set_readonly(node, True)
    OmegaConf.set_struct(node, True)
    forms = [config, tmp_path / "data.yaml", node, node.cfg, OmegaConf.to_container(node.cfg, resolve=True)]
    before = copy.deepcopy(forms)
    mixes = [training_mix(form) for form in forms]
    assert forms == before
    assert all(shares(mix) == SHARES and len(mix) == 100_000 for mix in mixes)
    assert len({next(iter(mix))["img"].tobytes() for mix in mixes}) == 1


def test_it_imports_no_torch_and_writes_nothing_beside_the_tars(config, tmp_path):
    (tmp_path / "data.yaml").write_text(yaml.safe_dump(config))
    before = sorted(tmp_path.rglob("*"))
    code = (
        "import sys, shardsmith.training.config as c; next(iter(c.read_config(sys.argv[1]).mix()));"
        "print(*sys.modules)"
    )
    loaded = set(python(code, tmp_path / "data.yaml").stdout.split())
    assert "omegaconf" in loaded and not loaded & {"torch", "lightning", "cv2"}
    assert sorted(tmp_path.rglob("*")) == before


def test_variables_built_datasets_and_excluded_keys(config, tmp_path, out, monkeypatch):
    monkeypatch.setenv("PEOPLE", str(tmp_path))
    shardsmith.build(tmp_path / "small", out, suppress_kp_conf_thresh=0.3, num_proc=1)
    train = config["cfg"]["train"]
    train["datasets"][0]["item"]["urls"] = ["$PEOPLE/big/000000.tar", "${PEOPLE}/big/00000{1,2}.tar"]
    train["datasets"][1]["item"]["urls"] = str(out)
    train["shared_ds_opt"]["exclude_keys"] = ["big/0-0"]
    mix = training_mix(config, 8)
    assert shares(mix) == [("BIG", 22, 0.75), SHARES[1]]
    assert [sample["img"].shape for sample in mix] == [(3, 16, 16)] * 8


def test_plain_forms(tmp_path):
    tar = str(write_tar(tmp_path / "a.tar", {"a": {"jpg": picture()}}))
    sources = [[tar, 3], {"path": tar, "weight": 1, "name": "again"}]
    layout = {"train": {"datasets": [{"weight": weight, "item": {"urls": tar}} for weight in (3, 1)]}}
    for form in (sources, OmegaConf.create(sources), {"sources": sources}, layout):
        mix = training_mix(form)
        assert [share for *_, share in shares(mix)] == [0.75, 0.25] and "jpg" in next(iter(mix))
    settings = {"sources": sources, "epoch_size": 40, "seed": "${epoch_size}"}
    assert (read_config(settings).epoch_size, read_config(settings).seed) == (40, 40)
    assert len(training_mix({"sources": sources, "epoch_size": "1e6"})) == 1_000_000
    assert (read_config(settings, 8, 0).epoch_size, read_config(settings, 8, 0).seed) == (8, 0)


@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        ("train.shared_ds_opt.SUPPRESS_BAD_POSES", True, "Set it to false"),
        ("train.shared_ds_opt.FILTER_KP", 1, "no option filter_kp"),
        ("train.shared_ds_opt.BORDER_MODE", "wrap", "border-mode"),
        ("train.datasets.1.item", {"url": "a"}, r"train.datasets\[1\].item has no urls"),
        ("train.datasets.0.item.urls", "${_pm_.inputs}/a.tar", "_pm_.inputs"),
        ("train.datasets", "a.tar", "must be a list"),
        ("train", None, "nothing to train on"),
        ("eval.datasets.1.name", "WALK", "Two evaluation sets"),
        ("augm.ROT_FACTOR", "a lot", "ROT_FACTOR"),
        ("policy", 256, "policy must hold names and values"),
    ],
)
def test_a_wrong_value_is_named(config, where, value, message):
    node = OmegaConf.create(config)
    OmegaConf.update(node.cfg, where, value, merge=False)
    with pytest.raises(UsageError, match=message):
        training_mix(OmegaConf.to_container(node))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot be read"),
        ("a: [", "not valid YAML"),
        ("", "nothing to train"),
        ("source: []", "sources"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, text, message):
    if text is not None:
        (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(ShardsmithError, match=message):
        training_mix(tmp_path / "data.yaml")
