"""Tars and evaluation sets laid out as HSMR's and 4D-Humans's, with made-up people."""

import io
import pickle
import tarfile

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 160, 120


def person(seed=0, kind="hsmr", **changes):
    rng = np.random.default_rng(seed)
    entry = {
        "keypoints_2d": np.column_stack([rng.uniform((50, 30), (110, 90), (44, 2)), np.ones(44)]),
        "keypoints_3d": np.column_stack([rng.normal(size=(44, 3)), rng.random(44)]).astype(np.float32),
        "center": np.array([82.0, 58.0]),
        "scale": np.array([0.4, 0.5]),
        "extra_info": {"fitting_loss": np.array({"reprojection_loss": np.float32(100)})},
    }
    if kind == "hsmr":
        for side in ("orig", "flip"):
            entry[f"{side}_poses"] = rng.uniform(-1, 1, 46).astype(np.float32)
            entry[f"{side}_betas"] = rng.uniform(-1, 1, 10).astype(np.float32)
            entry[f"{side}_pve_max"] = np.float32(0.01)
    else:
        entry["body_pose"] = rng.uniform(-1, 1, 72).astype(np.float32)
        entry["betas"] = rng.uniform(-1, 1, 10).astype(np.float32)
        entry["has_body_pose"], entry["has_betas"] = np.array(1.0), np.array(1.0)
    return {name: value for name, value in {**entry, **changes}.items() if value is not None}


def picture(seed=0, encoding="JPEG", **options):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(coarse).resize((WIDTH, HEIGHT)).save(file := io.BytesIO(), encoding, **options)
    return file.getvalue()


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def members(people, seed=0, **others):
    return {"jpg": picture(seed), "data.pyd": pickle.dumps(people), **others}


def write_tar(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for key, files in samples.items():
            for suffix, content in files.items():
                header = tarfile.TarInfo(f"{key}.{suffix}")
                header.size = len(content)
                tar.addfile(header, io.BytesIO(content))
    return path


def evaluation_set(folder, name, count, **changes):
    """Its images are in `folder`/images."""
    (folder / "images" / name).mkdir(parents=True, exist_ok=True)
    for at in range(count):
        (folder / f"images/{name}/{at}.jpg").write_bytes(picture(at))
    arrays = {
        "imgname": np.array([f"{name}/{at}.jpg" for at in range(count)]),
        "center": np.tile([80.0, 60.0], (count, 1)),
        "scale": np.full(count, 90.0),
        **changes,
    }
    path = folder / f"{name}.npz"
    path.write_bytes(npz(**{name: array for name, array in arrays.items() if array is not None}))
    return path


def hsmr_config(folder):
    """A whole configuration file's content: 24 and 8 people to train on, and 9 and 3 to evaluate."""
    for name, shards in (("big", 3), ("small", 1)):
        for shard in range(shards):
            samples = {f"{name}/{shard}-{at}": members([person(at), person(at + 9)], at) for at in range(4)}
            samples[f"{name}/{shard}-unseen"] = members([person(keypoints_2d=np.full((44, 3), 0.2))])
            write_tar(folder / f"{name}/{shard:06}.tar", samples)
    evaluation_set(folder, "walk", 9)
    evaluation_set(folder, "run", 3)
    item = {"img_root": "${root}/images"}
    return {
        "_target_": "lib.data.modules.hmr2_fashion.skel_wds.DataModule",
        "name": "made-up",
        "root": str(folder),
        "cfg": {
            "train": {
                "shared_ds_opt": {
                    "SUPPRESS_KP_CONF_THRESH": 0.3,
                    "SUPPRESS_BETAS_THRESH": 3.0,
                    "SUPPRESS_BAD_POSES": False,
                    "POSES_BETAS_SIMULTANEOUS": True,
                    "FILTER_NO_POSES": False,
                    "FILTER_NUM_KP": 4,
                    "FILTER_NUM_KP_THRESH": 0.0,
                    "FILTER_REPROJ_THRESH": 31000,
                    "BETAS_REG": True,
                },
                "datasets": [
                    {"name": "BIG", "weight": 0.3, "item": {"urls": "${root}/big/{000000..000002}.tar"}},
                    {
                        "name": "SMALL",
                        "weight": 0.1,
                        "item": {"urls": "${root}/small/000000.tar", "epoch_size": 5},
                    },
                ],
                "dataloader": {"batch_size": 4, "num_workers": 0, "drop_last": True, "prefetch_factor": 2},
            },
            "eval": {
                "datasets": [
                    {
                        "name": "WALK",
                        "item": {**item, "dataset_file": "${root}/walk.npz", "kp_list": [25, 26, 43]},
                    },
                    {"name": "RUN", "item": {**item, "dataset_file": "${root}/run.npz", "kp_list": [0]}},
                ],
                "dataloader": {"batch_size": 4, "num_workers": 0, "drop_last": True, "shuffle": False},
            },
            "policy": {
                "img_patch_size": 16,
                "img_mean": [0.485, 0.456, 0.406],
                "img_std": [0.229, 0.224, 0.225],
            },
            "augm": {
                "SCALE_FACTOR": 0.3,
                "ROT_FACTOR": 30,
                "TRANS_AUG_RATE": 0.5,
                "EXTREME_CROP_AUG_LEVEL": 1,
            },
        },
    }


def hsmr_v1_config(folder):
    """The same people, for HSMR's other data module, with every key that its stock configuration has."""
    config = hsmr_config(folder)
    content, shared = (
        config["cfg"],
        {"image_augmentation": "${...image_augmentation}", "policy": "${...policy}"},
    )
    del content["train"]["shared_ds_opt"], content["augm"]
    content["train"]["cfg"] = {
        "suppress_pgt_params_pve_max_thresh": 0.06,
        "suppress_kp_conf_thresh": 0.3,
        "suppress_betas_thresh": 3.0,
        "poses_betas_simultaneous": True,
        "filter_insufficient_kp_cnt": 4,
        "suppress_insufficient_kp_thresh": 0.0,
        "filter_reproj_err_thresh": 31000,
        "regularize_invalid_betas": True,
        **shared,
    }
    content["train"]["datasets"][0]["item"]["name"] = "big-train"
    content["eval"]["cfg"] = shared
    content["eval"]["datasets"][0]["item"]["use_hips"] = True
    content["image_augmentation"] = {
        "trans_factor": 0.02,
        "bbox_scale_factor": 0.3,
        "rot_aug_rate": 0.6,
        "rot_factor": 30,
        "do_flip": True,
        "flip_aug_rate": 0.5,
        "extreme_crop_aug_rate": 0.1,
        "half_color_scale": 0.2,
    }
    content["policy"] |= {"focal_length": 5000, "bbox_shape": None}
    content["mocap"] = None
    return {**config, "_target_": "lib.data.modules.hsmr_v1.data_module.DataModule"}
