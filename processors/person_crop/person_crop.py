"""Crops each person of the people builder, as HSMR's loader does."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from datasets import Array2D, Array3D, Features, List, Value
from PIL.Image import Image, fromarray

from shardsmith import Media, Option, Processor, Record, Reject, ShardsmithError, UsageError
from shardsmith.media import pixels_of, stored_pixels

from .augmentation import Augmentation, checked_settings, draw_augmentation
from .body import mirrored_keypoints, mirrored_smpl_pose, plane_rotation, region_box, rotated_orientation
from .warp import warp

_POSE_COLUMNS = ("body_pose", "betas", "has_body_pose", "has_betas")
_COLUMNS = ("image", "imgname", "center", "scale", "keypoints_2d", "keypoints_3d", *_POSE_COLUMNS)
_PARAMETERS = ("global_orient", "body_pose", "betas")
_PIXELS_PER_SCALE = 200
_EVALUATION_SHAPE = (192, 256)


def _numbers(value: Any, count: int, positive: bool) -> tuple[float, ...]:
    numbers = tuple(map(float, re.split("[,x:]", value) if isinstance(value, str) else value))
    if len(numbers) != count or not all(map(math.isfinite, numbers)) or (positive and min(numbers) <= 0):
        raise ValueError(f"it takes {count} numbers{' above 0' if positive else ''}, with commas between")
    return numbers


class PersonCrop(Processor):
    """As a processor it only crops. An instance is also a `Mix` transform, which augments as `augm` says."""

    libraries = ("pillow", "scipy")

    img_patch_size = Option(256, "Side of a person's crop.", parse=Option.whole_number(), metavar="PIXELS")
    img_mean: Option[tuple[float, ...]] = Option(
        (0.485, 0.456, 0.406),
        "Taken from a crop's red, green and blue, which run from 0 to 1.",
        parse=lambda value: _numbers(value, 3, positive=False),
        metavar="R,G,B",
    )
    img_std: Option[tuple[float, ...]] = Option(
        (0.229, 0.224, 0.225),
        "What they are then divided by.",
        parse=lambda value: _numbers(value, 3, positive=True),
        metavar="R,G,B",
    )
    bbox_shape: Option[tuple[float, ...] | None] = Option(
        None,
        "First grow each box to this shape. [default: 192,256 for an evaluation set, else none]",
        parse=lambda value: _numbers(value, 2, positive=True),
        metavar="W,H",
    )
    border_mode = Option(
        "constant", "What lies outside the image: black, or its edge.", choices=["constant", "replicate"]
    )

    def __init__(
        self, *, augm: Mapping[str, Any] | None = None, augment: bool = True, **options: Any
    ) -> None:
        settings = checked_settings(augm)
        self._augmentation = settings if augment else None
        known = {name: member for name, member in vars(PersonCrop).items() if isinstance(member, Option)}
        for name, value in options.items():
            if name not in known:
                raise UsageError(
                    f"PersonCrop has no option {name}. It has augm, augment, {', '.join(known)}."
                )
            setattr(self, name, known[name].convert(value))

    def __call__(self, sample: Mapping[str, Any], rng: np.random.Generator | None = None) -> dict[str, Any]:
        """A training sample. `Mix` passes an `rng` that is seeded from the sample's position."""
        if missing := [name for name in _COLUMNS if name not in sample]:
            raise ShardsmithError(
                f"PersonCrop takes the people builder's rows, and {sample.get('key', 'this one')} has no "
                f"{missing[0]}. Build with --builder people and no --processor, or give the tars to Mix as "
                '{"path": TARS, "people": True}.'
            )
        change = Augmentation()
        if self._augmentation:
            change = draw_augmentation(self._augmentation, rng or np.random.default_rng())
        names = {name: sample[name] for name in ("key", "source") if name in sample}
        return {**self._crop(sample, change, self.bbox_shape), **names}

    def evaluation_sample(self, person: Mapping[str, Any]) -> dict[str, Any]:
        """A row of an evaluation set, which is never augmented."""
        sample = self._crop(person, Augmentation(), self.bbox_shape or _EVALUATION_SHAPE)
        del sample["mask"], sample["_trans"], sample["pid"]
        return {
            "img_patch": sample.pop("img"),
            **sample,
            "imgname_rel": person["imgname"],
            "personid": 0,
            "idx": person["idx"],
            "extra_info": person["extra_info"],
            "bbox_expand_factor": sample["box_size"] / (sample["_scale"].max() * _PIXELS_PER_SCALE),
        }

    def features(self, columns: Features) -> Features:
        if missing := [name for name in _COLUMNS if name not in columns]:
            raise ShardsmithError(f"person_crop needs a column called {missing[0]}. Pass --builder people.")
        size, number, numbers = self.img_patch_size, Value("float32"), List(Value("float32"))
        pixels = Array3D((3, size, size), "float32")
        if "idx" in columns:
            own = {"img_patch": pixels, "imgname_rel": Value("string"), "bbox_expand_factor": number}
            own |= {"personid": Value("int64"), "idx": columns["idx"], "extra_info": columns["extra_info"]}
        else:
            own = {"img": pixels, "mask": Array2D((size, size), "float32"), "pid": Value("int64")}
            own |= {"_trans": Array2D((2, 3), "float32")}
        return Features(
            {
                **own,
                "imgname": Value("string"),
                "keypoints_2d": Array2D((44, 3), "float32"),
                "keypoints_3d": Array2D((44, 4), "float32"),
                "orig_keypoints_2d": Array2D((44, 3), "float32"),
                "box_center": numbers,
                "box_size": number,
                "_scale": numbers,
                "img_size": numbers,
                "smpl_params": dict.fromkeys(_PARAMETERS, numbers),
                "has_smpl_params": dict.fromkeys(_PARAMETERS, number),
                "smpl_params_is_axis_angle": dict.fromkeys(_PARAMETERS, Value("bool")),
                "augm_record": {"do_flip": Value("bool"), "rot": number},
            }
        )

    def process(self, record: Record) -> dict[str, Any]:
        if "idx" in record.fields:
            return dict(_storable(self.evaluation_sample(record.fields)))
        return dict(_storable(self._crop(record.fields, Augmentation(), self.bbox_shape)))

    def estimate_bytes(self, record: Record) -> int:
        # A channel has only 256 different values, so its floats compress to about half.
        return 6 * self.img_patch_size**2

    def _crop(
        self, person: Mapping[str, Any], change: Augmentation, shape: tuple[float, ...] | None
    ) -> dict[str, Any]:
        image, mask = _image_and_mask(person)
        center, scale, original, keypoints_3d = (
            np.array(person[name], np.float32) for name in ("center", "scale", "keypoints_2d", "keypoints_3d")
        )
        size, sides = self.img_patch_size, scale.astype(float) * _PIXELS_PER_SCALE
        # The longer side of the box, once that has grown to `shape`.
        box_size = float((sides / shape).max() * max(shape) if shape else sides.max())
        middle, side = (change.region and region_box(original, *change.region)) or (center, box_size)
        middle = middle + side * np.array(change.shift, float)
        keypoints_2d = original.copy()
        if change.flip:
            middle[0] = image.width - 1 - middle[0]
            keypoints_2d = mirrored_keypoints(keypoints_2d, image.width - 1)
            keypoints_3d = mirrored_keypoints(keypoints_3d, 0)
        rotation = plane_rotation(-change.degrees)
        linear = rotation * size / (side * change.zoom)
        matrix = np.column_stack([linear, size / 2 - linear @ middle])
        keypoints_2d[:, :2] = (keypoints_2d[:, :2] @ linear.T + matrix[:, 2]) / size - 0.5
        keypoints_3d[:, :2] = keypoints_3d[:, :2] @ rotation.T
        # The warp mirrors the image as it goes.
        mirror = [[-1, 0, image.width - 1], [0, 1, 0], [0, 0, 1]] if change.flip else np.eye(3)
        patch = warp(image, mask, matrix @ mirror, size, self.border_mode == "replicate")
        coverage = patch[..., 3] / np.float32(255)
        return {
            "img": self._normalised(patch, change.gains),
            "mask": coverage if coverage.max() >= 0.5 else np.ones_like(coverage),
            "keypoints_2d": keypoints_2d,
            "keypoints_3d": keypoints_3d,
            "orig_keypoints_2d": original,
            "box_center": center,
            "box_size": np.float32(box_size),
            "_scale": scale,
            "img_size": np.array(image.size, np.float32),
            **_parameters(person, change),
            "_trans": matrix.astype(np.float32),
            "imgname": person["imgname"],
            "pid": person.get("pid", 0),
            "augm_record": {"do_flip": change.flip, "rot": np.float32(change.degrees)},
        }

    def _normalised(self, patch: np.ndarray, gains: tuple[float, ...]) -> np.ndarray:
        pixels = patch[..., :3].transpose(2, 0, 1).astype(np.float32, order="C")
        for channel, gain, mean, std in zip(pixels, gains, self.img_mean, self.img_std, strict=True):
            channel *= gain
            channel.clip(0, 255, out=channel)
            channel -= 255 * mean
            channel /= 255 * std
        return pixels


def _parameters(person: Mapping[str, Any], change: Augmentation) -> dict[str, Any]:
    # SKEL cannot be mirrored by arithmetic, so such a person carries a second fit, made to the mirror image.
    is_skel = person.get("flip_body_pose") is not None
    prefix = "flip_" if is_skel and change.flip else ""
    pose, betas, has_pose, has_betas = (np.array(person[prefix + name], np.float32) for name in _POSE_COLUMNS)
    if change.flip and not is_skel:
        pose = mirrored_smpl_pose(pose)
    parts = {
        "smpl_params": (rotated_orientation(pose[:3], -change.degrees, is_skel), pose[3:], betas),
        "has_smpl_params": (has_pose[()], has_pose[()], has_betas[()]),
        "smpl_params_is_axis_angle": (True, True, False),
    }
    return {name: dict(zip(_PARAMETERS, values, strict=True)) for name, values in parts.items()}


def _image_and_mask(person: Mapping[str, Any]) -> tuple[Image, np.ndarray | None]:
    name = person["imgname"]
    image, mask = _decoded(person["image"], name), person.get("mask")
    if image.mode.startswith(("I", "F")):
        # The warp's conversion would clip it to white.
        image = pixels_of(image)
    if mask is not None and not isinstance(mask, np.ndarray):
        mask = np.asarray(_decoded(mask, f"the mask of {name}").convert("L"))
    if mask is not None and mask.shape[::-1] != image.size:
        raise Reject("bad_mask", f"{name} has the size {image.size}, and its mask {mask.shape[::-1]}")
    return image, mask


def _decoded(value: Any, name: str) -> Image:
    """The pixels as they are stored. The annotations ignore EXIF, so it must not rotate the image."""
    if isinstance(value, Image | np.ndarray):
        return value if isinstance(value, Image) else fromarray(value)
    if isinstance(value, Media):
        value = value.read()
    return stored_pixels(value["bytes"] if isinstance(value, dict) else value, name)


def _storable(value: Any) -> Any:
    """With vectors and NumPy's scalars as Python's, which every format can hold."""
    if isinstance(value, dict):
        return {name: _storable(part) for name, part in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) and value.ndim < 2 else value
