import io
import pickle
from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation
from support.people import HEIGHT, WIDTH, person, picture

from shardsmith import Reject, ShardsmithError, UsageError
from shardsmith.builders.people.person import person_in
from shardsmith.processors.person_crop import PersonCrop
from shardsmith.processors.person_crop.augmentation import checked_settings, draw_augmentation
from shardsmith.processors.person_crop.body import region_box
from shardsmith.processors.person_crop.warp import warp

PAIRS = "2-5 3-6 4-7 9-12 10-13 11-14 15-16 17-18 19-22 20-23 21-24 25-30 26-29 27-28 31-36 32-35 33-34"
RAW = {"img_mean": (0, 0, 0), "img_std": (1 / 255,) * 3}
SEEDS = st.integers(0, 2**32)


def twins(pairs, length):
    order = list(range(length))
    for first, second in (map(int, pair.split("-")) for pair in pairs.split()):
        order[first], order[second] = second, first
    return order


def row(entry=None, **changes):
    annotations = person_in(entry or person())
    return {**annotations, "image": picture(), "mask": None, "imgname": "a/b", "pid": 1, **changes}


def about(axis, radians):
    return cv2.Rodrigues(np.eye(3)["xyz".index(axis)] * float(radians))[0]


@given(
    seed=SEEDS,
    degrees=st.floats(-180, 180),
    zoom=st.floats(0.1, 8),
    center=st.tuples(st.floats(-80, 140), st.floats(-80, 140)),
    replicate=st.booleans(),
)
def test_the_warp_is_opencvs_and_scipys(seed, degrees, zoom, center, replicate):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 70, 2)
    pixels, mask = rng.integers(0, 256, (height, width, 3), np.uint8), rng.random((height, width)) < 0.5
    matrix = cv2.getRotationMatrix2D(center, degrees, zoom)
    matrix[:, 2] += np.subtract(24, center)
    ours = warp(Image.fromarray(pixels), mask, matrix, 48, replicate).astype(float)
    border = cv2.BORDER_REPLICATE if replicate else cv2.BORDER_CONSTANT
    colours = cv2.warpAffine(pixels, matrix, (48, 48), flags=cv2.INTER_LINEAR, borderMode=border)
    theirs = np.dstack([colours, cv2.warpAffine(mask * np.uint8(255), matrix, (48, 48))])
    # OpenCV 4 rounds positions to a 32nd of a pixel, and in noise a neighbour may differ by 255.
    assert abs(ours - theirs).max() <= 9 and abs(ours - theirs).mean() < 1.5
    inverse = cv2.invertAffineTransform(matrix)
    planes = [(plane, "nearest" if replicate else "grid-constant") for plane in pixels.transpose(2, 0, 1)]
    for at, (plane, mode) in enumerate([*planes, (mask * 255, "grid-constant")]):
        exact = ndimage.affine_transform(
            plane.astype(float), inverse[::-1, 1::-1], inverse[::-1, 2], (48, 48), order=1, mode=mode
        )
        assert abs(ours[..., at] - exact).max() <= 2


@given(seed=SEEDS, marked=st.lists(st.integers(0, 43), min_size=3, max_size=3, unique=True))
def test_markers_drawn_at_keypoints_are_found_at_the_new_keypoints(seed, marked):
    entry = person(seed)
    points = entry["keypoints_2d"][marked, :2]
    ys, xs = np.mgrid[:HEIGHT, :WIDTH]
    # One soft dot in each channel.
    dots = np.dstack([200 * np.exp(-((xs - x) ** 2 + (ys - y) ** 2) / 4) for x, y in points])
    crop = PersonCrop(**RAW, augm={"EXTREME_CROP_AUG_RATE": 0.3, "EXTREME_CROP_AUG_LEVEL": 1})
    sample = crop(row(entry, image=dots.round().astype(np.uint8)), np.random.default_rng(seed))
    names = twins(PAIRS, 44) if sample["augm_record"]["do_flip"] else range(44)
    zoom = np.hypot(*sample["_trans"][0, :2])
    for channel, keypoint in zip(sample["img"], marked, strict=True):
        expected = (sample["keypoints_2d"][names[keypoint], :2] + 0.5) * 256
        if (abs(expected - 128) < 128 - 7 * zoom).all():
            assert np.hypot(*(ndimage.center_of_mass(channel)[::-1] - expected)) < 0.05 * zoom
        elif (abs(expected - 128) > 128 + 7 * zoom).any():
            assert not channel.any()


@given(seed=SEEDS)
def test_a_sample_is_what_opencv_makes_of_the_mirrored_image(seed):
    image = Image.open(io.BytesIO(picture(seed)))
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[30:90, 40:90] = True
    settings = {"EXTREME_CROP_AUG_RATE": 0}
    sample = PersonCrop(img_patch_size=64, augm=settings)(
        row(image=image, mask=mask), np.random.default_rng(seed)
    )
    drawn = draw_augmentation(checked_settings(settings), np.random.default_rng(seed))
    layers, center = np.dstack([image, mask * np.uint8(255)]), (82, 58) + 100 * np.array(drawn.shift)
    if drawn.flip:
        layers, center[0] = layers[:, ::-1], WIDTH - 1 - center[0]
    matrix = cv2.getRotationMatrix2D(tuple(center), drawn.degrees, 64 / (100 * drawn.zoom))
    matrix[:, 2] += 32 - center
    np.testing.assert_allclose(sample["_trans"], matrix, atol=1e-4)
    patch = cv2.warpAffine(layers, matrix, (64, 64)) / 255
    expected = ((patch[..., :3] * drawn.gains).clip(0, 1) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    error = abs(sample["img"] - expected.transpose(2, 0, 1))
    assert error.max() < 0.2 and error.mean() < 0.01
    assert abs(sample["mask"] - patch[..., 3]).max() < 0.04


@given(seed=SEEDS, kind=st.sampled_from(["hsmr", "4d-humans"]))
def test_3d_keypoints_and_poses_follow_the_image(seed, kind):
    entry = person(seed, kind, flip_pve_max=np.float32(0.7))
    sample = PersonCrop(img_patch_size=8)(row(entry), np.random.default_rng(seed))
    flip, turn = sample["augm_record"]["do_flip"], -np.radians(sample["augm_record"]["rot"])
    points = entry["keypoints_3d"][twins(PAIRS, 44)] * (-1, 1, 1, 1) if flip else entry["keypoints_3d"]
    expected = np.column_stack([points[:, :3] @ about("z", turn).T, points[:, 3]])
    np.testing.assert_allclose(sample["keypoints_3d"], expected, atol=1e-5)
    found = sample["smpl_params"]
    if kind == "hsmr":
        side = "flip" if flip else "orig"
        pose, betas = entry[f"{side}_poses"], entry[f"{side}_betas"]
        before, after = (
            about("y", q[2]) @ about("x", q[1]) @ about("z", q[0]) for q in (pose, found["global_orient"])
        )
        np.testing.assert_allclose(after, about("x", turn) @ before, atol=1e-5)
    else:
        joints, betas = Rotation.from_rotvec(entry["body_pose"].reshape(24, 3).astype(float)), entry["betas"]
        if flip:
            mirror, order = np.diag([-1, 1, 1]), twins("1-2 4-5 7-8 10-11 13-14 16-17 18-19 20-21 22-23", 24)
            joints = Rotation.from_matrix(mirror @ joints.as_matrix()[order] @ mirror)
        pose, after = joints.as_rotvec().ravel(), cv2.Rodrigues(found["global_orient"])[0]
        np.testing.assert_allclose(after, about("z", turn) @ joints.as_matrix()[0], atol=1e-5)
    np.testing.assert_allclose(found["body_pose"], pose[3:], atol=1e-5)
    np.testing.assert_equal(found["betas"], betas)
    assert set(sample["has_smpl_params"].values()) == {0 if flip and kind == "hsmr" else 1}


def test_the_keys_and_what_is_left_unaugmented():
    given = row(key="k", source="s")
    before = pickle.dumps(given)
    sample = PersonCrop()(given, np.random.default_rng(1))
    assert pickle.dumps(given) == before
    shapes = {"img": (3, 256, 256), "mask": (256, 256), "keypoints_2d": (44, 3), "keypoints_3d": (44, 4)}
    for name, shape in {**shapes, "_trans": (2, 3)}.items():
        value = sample.pop(name)
        assert (value.shape, value.dtype) == (shape, np.float32)
    assert sample.pop("augm_record").keys() == {"do_flip", "rot"}
    assert [len(part) for part in sample.pop("smpl_params").values()] == [3, 43, 10]
    np.testing.assert_equal(
        sample,
        {
            "orig_keypoints_2d": given["keypoints_2d"],
            "box_center": [82, 58],
            "box_size": 100,
            "_scale": np.float32([0.4, 0.5]),
            "img_size": [WIDTH, HEIGHT],
            "has_smpl_params": {"global_orient": 1, "body_pose": 1, "betas": 1},
            "smpl_params_is_axis_angle": {"global_orient": True, "body_pose": True, "betas": False},
            "imgname": "a/b",
            "pid": 1,
            "key": "k",
            "source": "s",
        },
    )


def test_draws_keep_to_their_rates_and_bounds():
    rng, settings = np.random.default_rng(0), checked_settings(None)
    draws = [draw_augmentation(settings, rng) for _ in range(4000)]
    for name, rate in {"degrees": 0.6, "flip": 0.5, "region": 0.1}.items():
        assert np.mean([bool(getattr(draw, name)) for draw in draws]) == pytest.approx(rate, abs=0.025)
    for name, bounds in {
        "degrees": (-60, 60),
        "zoom": (0.7, 1.3),
        "shift": (-0.02, 0.02),
        "gains": (0.8, 1.2),
    }.items():
        drawn = np.array([getattr(draw, name) for draw in draws])
        assert (drawn.min(), drawn.max()) == pytest.approx(bounds, abs=1e-3)
    assert not any(draw_augmentation(checked_settings({"DO_FLIP": False}), rng).flip for _ in range(50))


def indices(text):
    ranges = [part.split("-") for part in text.split(",")]
    return [at for ends in ranges for at in range(int(ends[0]), int(ends[-1]) + 1)]


@pytest.mark.parametrize("column", range(4), ids=["0-full", "0-upper", "1-full", "1-upper"])
def test_extreme_crops_frame_each_region_as_often_as_the_table_says(column):
    table = [
        ("0-9,12,15-18,27,28,31-43", 1.1, (7, 0, 2, 0)),
        ("0-2,5,15-18,33,34,37,38,42,43", 1.2, (2, 9, 1, 2)),
        ("0-2,5,15-18,37,38,42,43", 1.3, (1, 1, 1, 2)),
        ("1,2,5,8,9,12,27,28,33,34,37,39-41", 1.1, (0, 0, 1, 2)),
        ("2-4,31-33", 1.1, (0, 0, 1, 2)),
        ("5-7,34-36", 1.1, (0, 0, 1, 2)),
        ("8-14,19-30,39", 1.1, (0, 0, 1, 0)),
        ("9-11,22-27", 1.1, (0, 0, 1, 0)),
        ("12-14,19-21,28-30", 1.1, (0, 0, 1, 0)),
    ]
    for seed in range(60):
        keypoints = person(seed)["keypoints_2d"]
        keypoints[indices("10,11,13,14,25,26,29,30"), 2] = 1 - column % 2
        expected = Counter()
        for region, margin, tenths in table:
            points = keypoints[indices(region), :2]
            middle, side = (points.min(0) + points.max(0)) / 2, 1.2 * margin * np.ptp(points, axis=0).max()
            expected[tuple(np.round([*middle, side], 6))] += tenths[column]
        boxes = [region_box(keypoints, column // 2, (tenth + 0.5) / 10) for tenth in range(10)]
        assert Counter(tuple(np.round([*middle, side], 6)) for middle, side in boxes) == +expected


def test_no_extreme_crop_of_a_partial_faint_or_tiny_body():
    partial, faint, tiny = (person()["keypoints_2d"] for _ in range(3))
    partial[[4, 31], 2], faint[:, 2], tiny[:, :2] = 0, 0.03, tiny[:, :2] / 100
    assert [region_box(keypoints, 1, 0.1) for keypoints in (partial, faint, tiny)] == [None] * 3


def test_borders_and_masks():
    white, outside = np.full((HEIGHT, WIDTH, 3), 255, np.uint8), person(center=np.zeros(2))
    for mode, corner in (("constant", 0), ("replicate", 255)):
        sample = PersonCrop(**RAW, augment=False, border_mode=mode)(row(outside, image=white))
        assert sample["img"][:, 0, 0].tolist() == pytest.approx([corner] * 3)
        assert (sample["mask"][0, 0], sample["mask"][-1, -1]) == (0, 1)
    assert (PersonCrop()(row(mask=np.zeros((HEIGHT, WIDTH), bool)))["mask"] == 1).all()


@pytest.mark.parametrize(("scale", "side"), [((0.6, 0.5), 160), ((0.3, 0.5), 100)])
def test_the_box_grows_to_a_shape(scale, side):
    sample = PersonCrop(bbox_shape="192,256")(row(person(scale=np.array(scale))))
    assert sample["box_size"] == pytest.approx(side)


def test_exif_never_turns_the_image():
    exif, crop = Image.Exif(), PersonCrop(augment=False)
    exif[0x0112] = 6
    np.testing.assert_equal(crop(row(image=picture(exif=exif))), crop(row()))


def test_bad_rows_are_named():
    with pytest.raises(Reject, match="a/b is cut or damaged"):
        PersonCrop()(row(image=picture()[:900]))
    with pytest.raises(Reject, match=r"size \(160, 120\), and its mask \(3, 2\)"):
        PersonCrop()(row(mask=np.ones((2, 3))))
    with pytest.raises(ShardsmithError, match='"people": True'):
        PersonCrop()({"key": "a", "jpg": b"", "data.pyd": []})


@pytest.mark.parametrize(
    "options",
    [
        {"size": 3},
        {"img_std": (1, 0, 1)},
        {"img_mean": 0.5},
        {"border_mode": "wrap"},
        {"augm": {"ROT": 3}},
        {"augm": {"SCALE_FACTOR": 1}},
        {"augm": {"ROT_AUG_RATE": "often"}},
        {"augm": {"EXTREME_CROP_AUG_LEVEL": 2}},
    ],
)
def test_wrong_options_are_refused(options):
    with pytest.raises(UsageError):
        PersonCrop(**options)


def test_a_deep_image_is_cropped_with_its_tones():
    grey = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH), np.uint8)
    deep, usual = (PersonCrop(augment=False)(row(image=image)) for image in (grey * np.uint16(257), grey))
    np.testing.assert_array_equal(deep["img"], usual["img"])
