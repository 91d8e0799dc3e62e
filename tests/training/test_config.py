import copy

import numpy as np
import pytest
import yaml
from omegaconf import OmegaConf
from support.outputs import python
from support.people import evaluation_set, hsmr_config, hsmr_v1_config, members, person, picture, write_tar

import shardsmith
from shardsmith import ShardsmithError, UsageError
from shardsmith.training.config import read_config

SHARES = [("BIG", 24, 0.75), ("SMALL", 8, 0.25)]


def training_mix(config, epoch_size=None):
    return read_config(config, epoch_size).mix()


@pytest.fixture
def config(tmp_path):
    return hsmr_config(tmp_path)


@pytest.fixture
def v1(tmp_path):
    return hsmr_v1_config(tmp_path)


def changed(config, changes):
    node = OmegaConf.create(config)
    for where, value in changes.items():
        OmegaConf.update(node.cfg, where, value, merge=False)
    return OmegaConf.to_container(node)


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
        ("eval.datasets.1.item.scale_unit", 100, r"datasets\[1\].item.scale_unit cannot be 100"),
        ("augm.ROT_FACTOR", "a lot", "ROT_FACTOR"),
        ("policy", 256, "policy must hold names and values"),
    ],
)
def test_a_wrong_value_is_named(config, where, value, message):
    with pytest.raises(UsageError, match=message):
        training_mix(changed(config, {where: value}))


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


def test_both_data_modules_give_the_same_samples_for_the_same_settings(config, v1):
    settings = {
        ("trans_factor", "TRANS_FACTOR"): 0.1,
        ("bbox_scale_factor", "SCALE_FACTOR"): 0.05,
        ("rot_aug_rate", "ROT_AUG_RATE"): 0.9,
        ("rot_factor", "ROT_FACTOR"): 5,
        ("flip_aug_rate", "FLIP_AUG_RATE"): 0.2,
        ("extreme_crop_aug_rate", "EXTREME_CROP_AUG_RATE"): 0.7,
        ("half_color_scale", "COLOR_SCALE"): 0.4,
    }
    new = {f"image_augmentation.{name}": value for (name, _), value in settings.items()}
    old = {f"augm.{name}": value for (_, name), value in settings.items()}
    new["policy.bbox_shape"] = old["train.shared_ds_opt.BBOX_SHAPE"] = [192, 256]
    new["train.cfg.suppress_betas_thresh"] = old["train.shared_ds_opt.SUPPRESS_BETAS_THRESH"] = 0.9
    ours, theirs = training_mix(changed(v1, new), 16), training_mix(changed(config, old), 16)
    assert shares(ours) == SHARES
    np.testing.assert_equal(list(ours), list(theirs))
    assert read_config(v1).evaluation_sources["RUN"]()[0]["img_patch"].shape == (3, 16, 16)


def test_the_filters_of_the_other_data_module(v1, tmp_path):
    few = person()["keypoints_2d"]
    few[10:, 2] = 0.4
    people = [
        person(orig_pve_max=0.07, flip_pve_max=0.05, flip_pve_mean=0.9),
        person(scale=np.array([0.1, 0.5])),
        person(keypoints_2d=few),
        person(extra_info={"fitting_loss": np.array({"reprojection_loss": 40000})}),
    ]
    tar = write_tar(tmp_path / "four.tar", {"a": members(people)})
    changes = {
        "train.datasets": [{"weight": 1, "item": {"urls": str(tar)}}],
        "train.cfg.filter_bbox_size_thresh": 30,
        "train.cfg.filter_insufficient_kp_cnt": 10,
        "train.cfg.suppress_insufficient_kp_thresh": 0.5,
    }
    samples = list(training_mix(changed(v1, changes), 8))
    assert {sample["pid"] for sample in samples} == {0}
    valid = {(one["augm_record"]["do_flip"], one["has_smpl_params"]["body_pose"]) for one in samples}
    assert valid == {(False, 0), (True, 1)}
    unaugmented = training_mix(changed(v1, {**changes, "image_augmentation": None}), 4)
    assert len({sample["img"].tobytes() for sample in unaugmented}) == 1


@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        ("mocap", {"cfg": {"dataset_file": "amass.npz"}}, "Set mocap to null"),
        ("train.cfg.suppress_pgt_params_kp2d_err_thresh", 0.1, "kp2d_err_thresh is not supported"),
        ("train.cfg.filter_insufficient_kp_cnt", -1, "train.cfg.filter_insufficient_kp_cnt is wrong"),
        ("image_augmentation.half_color_scale", "some", "image_augmentation.half_color_scale is wrong"),
    ],
)
def test_what_the_other_data_module_cannot_have_is_named(v1, where, value, message):
    with pytest.raises(UsageError, match=message):
        read_config(changed(v1, {where: value}))


def test_stock_configurations_get_no_notice_in_any_form(config, v1, caplog):
    for stock in (config, v1):
        node = OmegaConf.create(stock)
        for form in (stock, node, node.cfg, OmegaConf.to_container(node.cfg, resolve=True)):
            read_config(form, 8, 0)
    assert read_config({"root": "/data", "sources": ["${root}/a"]}).sources == ["/data/a"]
    assert caplog.messages == []


def test_a_limit_on_a_built_dataset_gets_a_notice(places, caplog):
    training_mix([{"path": places[name], "max_record_bytes": "2GB"} for name in ("parquet", "six")])
    (notice,) = caplog.messages
    assert "parquet is a built dataset" in notice and "max_record_bytes" in notice


def test_unused_keys_at_any_depth_get_one_notice(v1, caplog):
    unused = [
        "augmentation",
        "train.epoch_size",
        "train.cfg.suppress_pose_thresh",
        "train.cfg.policy.img_size",
        "train.cfg.image_augmentation.blur",
        "train.datasets[1].wieght",
        "train.datasets[1].item.cache_dir",
        "eval.datasets[0].item.image_root",
    ]
    config = changed(OmegaConf.to_container(OmegaConf.create(v1), resolve=True), dict.fromkeys(unused, 1))
    del config["root"]
    read_config({**config, "epoch_size": 8})
    (notice,) = caplog.messages
    named = notice.partition(": ")[2].partition(". ")[0].split(", ")
    # The outer image_augmentation lacks the new key, so it is no longer the one that applies.
    assert sorted(named) == sorted([*unused, "image_augmentation", "epoch_size (outside cfg)"])


@pytest.mark.parametrize(
    ("scale", "unit", "side", "words"),
    [
        (90, None, 90, None),
        (0.45, None, 90, "in units of 200 pixels"),
        (20, None, 20, "in pixels"),
        (20, 200, 4000, None),
        (2, 1, 2, None),
    ],
)
def test_the_unit_of_scale_is_stated_or_guessed_aloud(tmp_path, caplog, scale, unit, side, words):
    file = evaluation_set(tmp_path, "e", 2, scale=np.full(2, scale))
    item = {"dataset_file": str(file), "img_root": str(tmp_path / "images"), "scale_unit": unit}
    people = read_config({"eval": {"datasets": [{"name": "E", "item": item}]}}).evaluation_sources["E"]()
    assert people[1]["box_size"] == pytest.approx(side * 4 / 3)
    assert [words in said and "scale_unit" in said for said in caplog.messages] == ([True] if words else [])


def test_a_misplaced_key_is_named_though_it_refers_to_one_of_its_name(caplog):
    train = {"datasets": [{"name": "a", "weight": 1, "item": {"urls": "a.tar"}}], "seed": "${seed}"}
    read_config({"seed": 7, "cfg": {"train": train}})
    assert "are not used: train.seed." in caplog.text
