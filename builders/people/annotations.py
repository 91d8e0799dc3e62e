"""One person's annotations, out of a pickle in a training tar or the arrays of an evaluation set."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardsmith import Reject, ShardsmithError
from shardsmith.corpus import parse_npz

PIXELS_PER_SCALE = 200
# What a value of the wrong type or shape raises, wherever it is in a person.
MALFORMED = (AttributeError, IndexError, OverflowError, RecursionError, TypeError, ValueError)
REQUIRED_ARRAYS = ("imgname", "center", "scale")
# What an evaluation set may have for each row. What it lacks is zeros.
_OPTIONAL_ARRAYS = {
    "body_keypoints_2d": (25, 3),
    "extra_keypoints_2d": (19, 3),
    "body_keypoints_3d": (25, 4),
    "extra_keypoints_3d": (19, 4),
    "body_pose": (72,),
    "has_body_pose": (),
    "betas": (10,),
    "has_betas": (),
}
FIT = ("body_pose", "betas", "has_body_pose", "has_betas")

Person = dict[str, Any]


def person_in(entry: Any) -> Person:
    """An entry of a tar's pickle, under the names of the builder's columns."""
    if not isinstance(entry, dict):
        raise ValueError("it is not a dictionary")
    return {
        **_box(_values(entry, "center", 2), _values(entry, "scale", -1)),
        "keypoints_2d": _values(entry, "keypoints_2d", 44, 3),
        "keypoints_3d": _values(entry, "keypoints_3d", 44, 4),
        "extra_info": {} if (extra := entry.get("extra_info")) is None else extra,
        **(_skel_fits(entry) if "orig_poses" in entry else _smpl_fit(entry)),
    }


def _smpl_fit(entry: dict[str, Any]) -> Person:
    return {
        "body_pose": _values(entry, "body_pose", 72),
        "betas": _values(entry, "betas", 10),
        **{name: _values(entry, name, 1).item() for name in ("has_body_pose", "has_betas")},
        **{f"flip_{name}": None for name in FIT},
    }


def _skel_fits(entry: dict[str, Any]) -> Person:
    """HSMR has a second fit, to the mirrored image. Each is valid if its error is small."""
    flip_error = ("flip_pve_mean", 0.05) if "flip_pve_mean" in entry else ("flip_pve_max", 0.65)
    fits: Person = {}
    for prefix, side, (error, most) in (("", "orig", ("orig_pve_max", 0.1)), ("flip_", "flip", flip_error)):
        if error not in entry:
            raise ValueError(f"it has no {error}")
        is_valid = float((np.asarray(entry[error]) < most).item())
        fit = _values(entry, f"{side}_poses", 46), _values(entry, f"{side}_betas", 10), is_valid, is_valid
        fits |= {prefix + name: value for name, value in zip(FIT, fit, strict=True)}
    return fits


class EvaluationSet:
    """The people of an `.npz` file, by position."""

    def __init__(self, content: bytes, name: str) -> None:
        try:
            self._arrays = parse_npz(content, name, [*REQUIRED_ARRAYS, "extra_info", *_OPTIONAL_ARRAYS])
            for fit in ({"body_pose", "has_body_pose"}, {"betas", "has_betas"}):
                if not fit <= self._arrays.keys():
                    self._arrays = {name: array for name, array in self._arrays.items() if name not in fit}
            self._check_shapes()
        except (Reject, *MALFORMED) as error:
            raise ShardsmithError(f"{name} is not a sound evaluation set: {error}. Fetch it again.") from None

    def _check_shapes(self) -> None:
        if missing := [name for name in REQUIRED_ARRAYS if name not in self._arrays]:
            raise ValueError(f"it has no {' or '.join(missing)}")
        for name, array in self._arrays.items():
            shape = {**_OPTIONAL_ARRAYS, "center": (2,)}.get(name)
            if array.shape[:1] != (len(self),) or (shape and array.shape[1:] != shape):
                raise ValueError(f"its {name} has the shape {array.shape}, not {(len(self), *(shape or ()))}")

    def __len__(self) -> int:
        return len(self._arrays["imgname"])

    def __getitem__(self, at: int) -> Person:
        row = {name: array[at] for name, array in self._arrays.items()}
        parts = {
            name: np.array(row.get(name, np.zeros(shape)), np.float32).reshape(shape)
            for name, shape in _OPTIONAL_ARRAYS.items()
        }
        parts["body_keypoints_3d"][1:15, 3] = 0
        for name in ("keypoints_2d", "keypoints_3d"):
            parts[name] = np.concatenate([parts.pop(f"body_{name}"), parts.pop(f"extra_{name}")])
        name = row["imgname"]
        return {
            **parts,
            **_box(_values(row, "center", 2), _values(row, "scale", -1) / PIXELS_PER_SCALE),
            "imgname": name.decode() if isinstance(name, bytes) else str(name),
            "idx": at,
            "extra_info": row.get("extra_info", {}),
        }


def _values(entry: Mapping[str, Any], name: str, *shape: int) -> np.ndarray:
    if name not in entry:
        raise ValueError(f"it has no {name}")
    array = np.array(entry[name], np.float32)
    if shape != (-1,) and array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"its {name} has the shape {array.shape}, not {shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"its {name} holds NaN or infinity")
    return array.reshape(shape)


def _box(center: np.ndarray, scale: np.ndarray) -> Person:
    if len(scale) not in (1, 2) or scale.min() < 0 or scale.max() * PIXELS_PER_SCALE < 1:
        raise ValueError(f"its box has the sides {(scale * PIXELS_PER_SCALE).tolist()}")
    return {"center": center, "scale": np.resize(scale, 2)}


def storable(person: Mapping[str, Any]) -> Person:
    fields = {
        name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in person.items()
    }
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
