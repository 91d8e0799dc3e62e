"""The people of an evaluation `.npz` file."""

import numpy as np

from shardsmith import Reject, ShardsmithError
from shardsmith.corpus import guess, logger, parse_npz

from .person import MALFORMED, PIXELS_PER_SCALE, Person, box, floats

REQUIRED = ("imgname", "center", "scale")
# The other arrays of an evaluation set, with the shape of a row. One that it lacks reads as zeros.
_OPTIONAL = {
    "body_keypoints_2d": (25, 3),
    "extra_keypoints_2d": (19, 3),
    "body_keypoints_3d": (25, 4),
    "extra_keypoints_3d": (19, 4),
    "body_pose": (72,),
    "has_body_pose": (),
    "betas": (10,),
    "has_betas": (),
}
# SPIN's names for keypoints and fits. Its files have the required arrays too.
_OF_SPIN = ("part", "openpose", "S", "pose", "shape")
# HSMR's files give `scale` in pixels. SPIN's, like HSMR's tars, give it in units of 200.
SCALE_UNITS = (1, PIXELS_PER_SCALE)
# At a median of 16, boxes have either 16 pixels or 3,200. Up to twice that, neither is beyond belief.
_LEAST_IN_PIXELS, _SURELY_IN_PIXELS = 16, 32


class EvaluationSet:
    """Its people, by position."""

    def __init__(self, content: bytes, name: str, scale_unit: int | None, option: str) -> None:
        """Without a `scale_unit` it is guessed. `option` tells the user where to state it."""
        try:
            arrays = parse_npz(content, name, [*REQUIRED, "extra_info", *_OPTIONAL, *_OF_SPIN])
            unread = [array for array in _OF_SPIN if arrays.pop(array, None) is not None]
            self._arrays = _checked_arrays(arrays)
            self._unit = scale_unit or _guessed_unit(arrays["scale"], name, option)
        except (Reject, *MALFORMED) as error:
            raise ShardsmithError(f"{name} is not a valid evaluation set: {error}. Fetch it again.") from None
        if unread:
            notice = (
                "These arrays of %s are not read: %s. Keypoints and fits are read under HSMR's names alone."
            )
            logger.warning(notice, name, ", ".join(unread))

    def __len__(self) -> int:
        return len(self._arrays["imgname"])

    def __getitem__(self, at: int) -> Person:
        row = {name: array[at] for name, array in self._arrays.items()}
        parts = {
            name: np.array(row.get(name, np.zeros(shape)), np.float32).reshape(shape)
            for name, shape in _OPTIONAL.items()
        }
        parts["body_keypoints_3d"][1:15, 3] = 0
        for name in ("keypoints_2d", "keypoints_3d"):
            parts[name] = np.concatenate([parts.pop(f"body_{name}"), parts.pop(f"extra_{name}")])
        name = row["imgname"]
        return {
            **parts,
            **box(floats(row, "center", 2), floats(row, "scale", -1) / (PIXELS_PER_SCALE / self._unit)),
            "imgname": name.decode() if isinstance(name, bytes) else str(name),
            "idx": at,
            "extra_info": row.get("extra_info", {}),
        }


def _checked_arrays(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Without a pose or betas that lack their flag, or a flag by itself."""
    if missing := [name for name in REQUIRED if name not in arrays]:
        raise ValueError(f"it has no {' or '.join(missing)}")
    for fit in ({"body_pose", "has_body_pose"}, {"betas", "has_betas"}):
        if not fit <= arrays.keys():
            arrays = {name: array for name, array in arrays.items() if name not in fit}
    rows = len(arrays["imgname"])
    for name, array in arrays.items():
        shape = {**_OPTIONAL, "center": (2,)}.get(name, ())
        if array.shape[:1] != (rows,) or (shape and array.shape[1:] != shape):
            raise ValueError(f"its {name} has the shape {array.shape}, not {(rows, *shape)}")
    return arrays


def _guessed_unit(scale: np.ndarray, name: str, option: str) -> int:
    # An array of objects may hold one side for some people, and two for others.
    sides = np.hstack([np.empty(0), *scale]) if scale.dtype == object else scale
    sides = sides[np.isfinite(sides) & (sides > 0)]
    if not sides.size or (median := float(np.median(sides))) >= _SURELY_IN_PIXELS:
        return 1
    unit, words = (PIXELS_PER_SCALE, "units of 200 pixels") if median < _LEAST_IN_PIXELS else (1, "pixels")
    guess(
        f"The scale of {name} is taken to be in {words}, since its median is {median:.3g}. "
        f"To state the unit, set {option} to 1 or 200."
    )
    return unit
