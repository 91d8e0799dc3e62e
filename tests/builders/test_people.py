import json
import pickle

import numpy as np
import pytest
from datasets import load_dataset
from support.outputs import IN_PROCESS, rejects
from support.people import HEIGHT, WIDTH, evaluation_set, members, npz, person, picture, write_tar

import shardsmith
from shardsmith import Mix, ShardsmithError, UsageError
from shardsmith.builders.people import People
from shardsmith.processors.person_crop import PersonCrop

MASKS = np.random.default_rng(0).random((3, HEIGHT, WIDTH)) < 0.5


def built(source, out, split="train", **options):
    shardsmith.build(source, out, **{**IN_PROCESS, "max_rejects": "100%", **options})
    return list(shardsmith.read(out, split))


def filtered(out):
    return shardsmith.info(out)["splits"]["train"]["filtered_by_reason"]


def confidences(*values):
    keypoints = person()["keypoints_2d"]
    keypoints[:, 2] = [*values, *[0] * (44 - len(values))]
    return keypoints


@pytest.fixture
def tars(tmp_path):
    masked = [person(at, extra_info={"detection_npz_idx": np.int64(2 - at)}) for at in range(2)]
    samples = {
        "set/a": members(masked, **{"detection.npz": npz(masks=MASKS)}),
        "set/b": {"png": picture(1, "PNG"), "data.pyd": pickle.dumps([person(2, "4d-humans")])},
    }
    return write_tar(tmp_path / "tars/000.tar", samples).parent


@pytest.mark.parametrize("format", ["parquet", "arrow", "webdataset"])
def test_one_row_for_each_person(tars, out, format):
    first, second, third = built(tars, out, format=format)
    assert [(row["imgname"], row["pid"]) for row in (first, second, third)] == [
        ("set/a", 0),
        ("set/a", 1),
        ("set/b", 0),
    ]
    np.testing.assert_equal([np.asarray(row["mask"]) for row in (first, second)], [MASKS[2], MASKS[1]])
    assert shardsmith.read(out, decode=False)[0]["image"] == picture()
    np.testing.assert_equal(second["keypoints_3d"], person(1)["keypoints_3d"])
    np.testing.assert_equal(np.float32(second["flip_body_pose"]), person(1)["flip_poses"])
    assert (third["mask"], third["flip_body_pose"], len(third["body_pose"])) == (None, None, 72)
    assert json.loads(third["extra_info"]) == {"fitting_loss": {"reprojection_loss": 100}}


def test_load_dataset_takes_the_builder(tars):
    rows = load_dataset("shardsmith:people", data_dir=str(tars), split="train")
    assert list(rows["pid"]) == [0, 1, 0] and rows[0]["image"].size == (WIDTH, HEIGHT)


@pytest.mark.parametrize(
    ("changes", "options", "flags"),
    [
        ({"orig_pve_max": 0.1, "flip_pve_max": 0.64}, {}, [0, 0, 1, 1]),
        ({"orig_pve_max": 0.09, "flip_pve_max": 0.65}, {}, [1, 1, 0, 0]),
        ({"flip_pve_mean": 0.04, "flip_pve_max": 9}, {}, [1, 1, 1, 1]),
        ({"flip_pve_mean": 0.05, "orig_pve_max": np.nan}, {}, [0, 0, 0, 0]),
        (
            {"flip_betas": np.full(10, -3.1), "orig_betas": np.full(10, 3)},
            {"suppress_betas_thresh": 3},
            [1, 1, 1, 0],
        ),
        (
            {"flip_betas": np.full(10, 4)},
            {"suppress_betas_thresh": 3, "poses_betas_simultaneous": True},
            [1, 1, 0, 0],
        ),
    ],
)
def test_the_flags_of_each_side(tmp_path, changes, options, flags):
    tar = write_tar(tmp_path / "a.tar", {"a": members([person(**changes)])})
    (row,) = Mix([{"path": tar, "people": options}], 1)
    names = [f"{side}has_{name}" for side in ("", "flip_") for name in ("body_pose", "betas")]
    assert [row[name] for name in names] == flags
    (regular,) = Mix([{"path": tar, "people": {**options, "betas_reg": True}}], 1)
    assert [regular[name] for name in names] == [flags[0], 1, flags[2], 1]
    assert [regular["betas"].any(), regular["flip_betas"].any()] == flags[1::2]


def test_filters_at_their_edges_in_a_build_and_in_a_mix(tmp_path, out):
    def loss(value):
        return person(extra_info={"fitting_loss": np.array({"reprojection_loss": value})})

    kept = [
        person(keypoints_2d=confidences(0.3, 0.3, 0.3, 0.3, 0.3, 0.29)),
        loss(30999),
        person(extra_info=None),
        person(scale=np.array([0.11, 1])),
        person(has_body_pose=np.array(1.0), orig_pve_max=5),
    ]
    dropped = [
        person(keypoints_2d=confidences(1, 1, 1, 1, 0.29)),
        loss(31000),
        person(scale=np.array([0.1, 1])),
        person(has_body_pose=np.array(0.0)),
        person(kind="4d-humans", has_betas=np.array(0.0)),
    ]
    broken = "aic-train-vitpose/3d33283b40610d87db660b62982f797d50a7366b"
    samples = {
        "a": members([*dropped, *kept]),
        "mine": members(kept),
        broken: {"jpg": b"?"},
        "z": members([]),
    }
    tar = write_tar(tmp_path / "a.tar", samples)
    options = {"suppress_kp_conf_thresh": 0.3, "filter_reproj_thresh": 31000, "filter_min_bbox_size": 20}
    options |= {"filter_no_poses": True, "poses_betas_simultaneous": True, "exclude_keys": ["mine"]}
    rows = built(tar, out, **options)
    assert [row["pid"] for row in rows] == [5, 6, 7, 8, 9] and not rejects(out)
    assert np.count_nonzero(rows[0]["keypoints_2d"][:, 2]) == 5
    once = dict.fromkeys(["few_keypoints", "high_reprojection_loss", "small_box", "no_people"], 1)
    assert filtered(out) == {**once, "no_pose": 2, "excluded_key": 2}
    mixed = Mix([{"path": tar, "people": options}], epoch_size=5)
    assert sorted(sample["key"] for sample in mixed) == [row["key"] for row in rows]
    unfiltered = Mix([{"path": tar, "people": {"filter_num_kp": 0}}])
    assert unfiltered.summary()[0]["size"] == 15


def test_bad_samples_and_people_are_named_and_the_rest_kept(tmp_path, out):
    wrong = [
        person(center=None),
        person(keypoints_2d=np.ones((17, 3))),
        person(scale=np.zeros(2)),
        person(orig_poses=np.full(46, np.nan)),
        "a person",
    ]
    numbered = [person(extra_info={"detection_npz_idx": at}) for at in (0, 3)]
    samples = {
        "mixed": members([*wrong, person()]),
        "no-image": {"data.pyd": pickle.dumps([person()])},
        "no-people": {"jpg": picture()},
        "code": members([person(extra_info={"f": print})]),
        "not-a-list": members(person()),
        "cut": {**members([person()]), "jpg": picture()[:900]},
        "masks": members([*numbered, person()], **{"detection.npz": npz(masks=MASKS[:, :5])}),
    }
    assert [row["key"] for row in built(write_tar(tmp_path / "a.tar", samples), out)] == ["mixed_5"]
    assert {reject["key"]: reject["reason"] for reject in rejects(out)} == {
        **{f"mixed_{at}": "bad_person" for at in range(5)},
        "no-image": "missing_member",
        "no-people": "missing_member",
        "code": "bad_pickle",
        "not-a-list": "bad_person",
        "cut_0": "bad_image",
        "masks_0": "bad_mask",
        "masks_1": "bad_mask",
        "masks_2": "bad_person",
    }


def test_training_from_tars_equals_training_from_a_build_and_is_fresh_each_pass(tars, out):
    built(tars, out)
    crop = PersonCrop(img_patch_size=32)

    def by_person(source, decode):
        rows = Mix([source], epoch_size=3, decode=decode)
        return {
            (row["imgname"], row["pid"]): crop(row, np.random.default_rng(3)) | {"key": 0, "source": 0}
            for row in rows
        }

    direct = {"path": tars, "people": True}
    for decode in (True, False):
        np.testing.assert_equal(by_person(out, decode), by_person(direct, decode))
    first, again = (list(Mix([direct], epoch_size=12, transform=crop)) for _ in range(2))
    np.testing.assert_equal(first, again)
    assert len({sample["img"].tobytes() for sample in first}) == 12


@pytest.mark.parametrize("format", ["parquet", "webdataset"])
def test_as_a_processor_it_only_crops(tars, tmp_path, out, format):
    crops = built(tars, out, processor="person_crop", img_patch_size=32, format=format)
    for stored, row in zip(crops, built(tars, tmp_path / "whole"), strict=True):
        np.testing.assert_equal(stored, PersonCrop(img_patch_size=32, augment=False)(row))
        assert stored["augm_record"] == {"do_flip": False, "rot": 0}


@pytest.mark.parametrize(
    ("scale", "sides"), [([90, 90], [90, 90]), ([[90], [90]], [90, 90]), ([[30, 60], [30, 60]], [30, 60])]
)
@pytest.mark.parametrize("dtype", ["U", "S", "O"])
def test_an_evaluation_set_with_only_what_is_required(tmp_path, out, scale, sides, dtype):
    names = np.array(["e/0.jpg", "e/1.jpg"], dtype)
    path = evaluation_set(tmp_path, "e", 2, scale=np.array(scale), imgname=names, betas=np.ones((2, 10)))
    _, row = built(path, out, media_root=tmp_path / "images")
    assert (row["imgname"], row["idx"], row["has_betas"], row["extra_info"]) == ("e/1.jpg", 1, 0, "{}")
    assert np.multiply(row["scale"], 200) == pytest.approx(sides)
    assert not any(np.any(row[name]) for name in ("keypoints_2d", "keypoints_3d", "body_pose", "betas"))


def test_an_evaluation_set_in_the_layout_of_spin(tmp_path, out, caplog):
    path = evaluation_set(tmp_path, "e", 2, scale=np.array([0.5, 2.0]), part=np.ones((2, 24, 3)))
    rows = built(path, out, media_root=tmp_path / "images")
    assert [row["scale"] for row in rows] == [[0.5, 0.5], [2, 2]]
    assert caplog.text.count("set --scale-unit to 1 or 200") == caplog.text.count("are not read: part.") == 1
    (row,) = built(path, out, media_root=tmp_path / "images", scale_unit=1)
    assert row["scale"] == pytest.approx([0.01, 0.01])


def test_an_evaluation_set_is_cropped_as_that_loader_does(tmp_path, out):
    arrays = {
        "body_keypoints_2d": np.tile([80, 60, 1], (3, 25, 1)),
        "extra_keypoints_2d": np.tile([110, 0, 1], (3, 19, 1)),
        "body_keypoints_3d": np.ones((3, 25, 4)),
        "body_pose": np.full((3, 72), 0.5),
        "has_body_pose": np.ones(3),
        "extra_info": np.array([{"gender": "f", "seen": np.arange(2)}] * 3),
    }
    path = evaluation_set(tmp_path, "e", 3, **arrays)
    (tmp_path / "images/e/0.jpg").unlink()
    options = {"processor": "person_crop", "media_root": tmp_path / "images", "exclude_keys": "e/1.jpg"}
    (row,) = built(path, out, **options)
    assert [reject["reason"] for reject in rejects(out)] == ["missing_media"]
    assert row["img_patch"].shape == (3, 256, 256) and not row.keys() & {"img", "mask", "_trans", "pid"}
    assert (row["box_size"], row["bbox_expand_factor"]) == pytest.approx((120, 4 / 3))
    np.testing.assert_allclose(row["keypoints_2d"][24:26], [[0, 0, 1], [0.25, -0.5, 1]], atol=1e-6)
    assert row["keypoints_3d"][:, 3].tolist() == [1] + [0] * 14 + [1] * 10 + [0] * 19
    assert row["smpl_params"]["global_orient"] == pytest.approx([0.5] * 3)
    assert row["has_smpl_params"] == {"global_orient": 1, "body_pose": 1, "betas": 0}
    assert (row["imgname_rel"], row["personid"], row["idx"]) == ("e/2.jpg", 0, 2)
    assert json.loads(row["extra_info"]) == {"gender": "f", "seen": [0, 1]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"center": None}, "it has no center"),
        ({"scale": np.ones(3)}, r"scale has the shape \(3,\)"),
        ({"extra_keypoints_3d": np.ones((2, 14, 4))}, r"not \(2, 19, 4\)"),
        ({"extra_info": np.array([sorted, sorted])}, "builtins.sorted"),
    ],
)
def test_an_unsound_evaluation_set_is_an_error(tmp_path, out, changes, message):
    with pytest.raises(ShardsmithError, match=message):
        built(evaluation_set(tmp_path, "e", 2, **changes), out, builder="people")


def test_wrong_use(tmp_path, out):
    for name in "ab":
        evaluation_set(tmp_path, name, 1)
    with pytest.raises(ShardsmithError, match="several evaluation sets"):
        built(tmp_path, out)
    for options in ({"filter_kp": 1}, {"filter_num_kp": -1}):
        with pytest.raises(UsageError, match=r"filter.num.kp"):
            Mix([{"path": tmp_path, "people": options}])
    assert not People.detect(write_tar(tmp_path / "other.tar", {"a": {"jpg": picture(), "cls": b"1"}}))
