"""One person's annotations, image and mask, out of a training tar."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
import PIL.Image

from shardsmith import Media, Reject
from shardsmith.corpus import parse_npz
from shardsmith.media import checked_size

PIXELS_PER_SCALE = 200
# What a value of the wrong type or shape raises, wherever it is in a person.
MALFORMED = (AttributeError, IndexError, OverflowError, RecursionError, TypeError, ValueError)
FIT = ("body_pose", "betas", "has_body_pose", "has_betas")

Person = dict[str, Any]


def person_in(entry: Any, max_error: float | None = None) -> Person:
    """An entry of a tar's pickle, under the names of the builder's columns."""
    if not isinstance(entry, dict):
        raise ValueError("it is not a dictionary")
    return {
        **box(floats(entry, "center", 2), floats(entry, "scale", -1)),
        "keypoints_2d": floats(entry, "keypoints_2d", 44, 3),
        "keypoints_3d": floats(entry, "keypoints_3d", 44, 4),
        "extra_info": {} if (extra := entry.get("extra_info")) is None else extra,
        **(_skel_fits(entry, max_error) if "orig_poses" in entry else _smpl_fit(entry)),
    }


def _smpl_fit(entry: dict[str, Any]) -> Person:
    return {
        "body_pose": floats(entry, "body_pose", 72),
        "betas": floats(entry, "betas", 10),
        **{name: floats(entry, name, 1).item() for name in ("has_body_pose", "has_betas")},
        **{f"flip_{name}": None for name in FIT},
    }


def _skel_fits(entry: dict[str, Any], max_error: float | None) -> Person:
    """HSMR has a second fit, to the mirrored image. Each is valid if its error is small."""
    if max_error:
        orig, flip = ("orig_pve_max", max_error), ("flip_pve_max", max_error)
    else:
        orig = ("orig_pve_max", 0.1)
        flip = ("flip_pve_mean", 0.05) if "flip_pve_mean" in entry else ("flip_pve_max", 0.65)
    fits: Person = {}
    for prefix, side, (error, limit) in (("", "orig", orig), ("flip_", "flip", flip)):
        if error not in entry:
            raise ValueError(f"it has no {error}")
        is_valid = float((np.asarray(entry[error]) < limit).item())
        fit = floats(entry, f"{side}_poses", 46), floats(entry, f"{side}_betas", 10), is_valid, is_valid
        fits |= {prefix + name: value for name, value in zip(FIT, fit, strict=True)}
    return fits


def floats(entry: Mapping[str, Any], name: str, *shape: int) -> np.ndarray:
    if name not in entry:
        raise ValueError(f"it has no {name}")
    array = np.array(entry[name], np.float32)
    if shape != (-1,) and array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"its {name} has the shape {array.shape}, not {shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"its {name} holds NaN or infinity")
    return array.reshape(shape)


def box(center: np.ndarray, scale: np.ndarray) -> Person:
    if len(scale) not in (1, 2) or scale.min() < 0 or scale.max() * PIXELS_PER_SCALE < 1:
        raise ValueError(f"its box has the sides {(scale * PIXELS_PER_SCALE).tolist()}")
    return {"center": center, "scale": np.resize(scale, 2)}


def storable(person: Mapping[str, Any]) -> Person:
    fields = {name: item.tolist() if isinstance(item, np.ndarray) else item for name, item in person.items()}
    return {**fields, "extra_info": json.dumps(_json_value(person["extra_info"]))}


def _json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(_json_value(name)): _json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_json_value, value if isinstance(value, list | tuple) else sorted(value, key=repr)))
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    return str(value) if isinstance(value, complex) else value


@dataclass(frozen=True, slots=True, kw_only=True)
class Checked(Media):
    """An image that must decode. It is never turned or resized, which would move it from its keypoints."""

    file: Media

    @classmethod
    def of(cls, file: Media) -> "Checked":
        return cls(file.path, file.name, file.size, file.stamp, file=file)

    def read(self) -> bytes:
        content = self.file.read()
        checked_size(content, self.name)
        return content

    def stored(self, content: bytes) -> dict[str, Any]:
        return self.file.stored(content)


@dataclass(frozen=True, slots=True, kw_only=True)
class Mask(Media):
    """One person's mask out of an image's detections, as a PNG."""

    detections: Media
    image: Media
    number: int

    @classmethod
    def of(cls, file: Media, image: Media, person: Person) -> "Mask":
        number = mask_number(person)
        path, name = f"mask{number}.png", f"mask {number} in {file.name}"
        return cls(path, name, file.size, file.stamp, detections=file, image=image, number=number)

    def read(self) -> bytes:
        mask = PIL.Image.fromarray(mask_in(self.detections.read(), self.detections.name, self.number))
        if mask.size != (size := checked_size(self.image.read(), self.image.name)):
            raise Reject("bad_mask", f"{self.name} has the size {mask.size}, and its image {size}")
        mask.save(file := BytesIO(), "PNG")
        return file.getvalue()


def mask_number(person: Person) -> int:
    if (number := person["extra_info"].get("detection_npz_idx")) is None:
        raise ValueError("its extra_info has no detection_npz_idx, to pick its mask by")
    return int(np.asarray(number).item())


def mask_in(content: bytes, name: str, number: int) -> np.ndarray:
    masks = parse_npz(content, name, ["masks"]).get("masks", np.empty(0))
    if masks.ndim != 3 or masks.dtype.kind not in "biuf" or not -len(masks) <= number < len(masks):
        raise Reject("bad_mask", f"{name} has no mask {number}")
    return np.asarray(masks[number] >= 1)
