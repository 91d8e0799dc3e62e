"""The random changes to one crop, and the settings that they are drawn from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from shardsmith import UsageError

# HSMR's names and values. It has TRANS_AUG_RATE too, and never reads it.
_DEFAULTS = {
    "SCALE_FACTOR": 0.3,
    "ROT_FACTOR": 30,
    "TRANS_FACTOR": 0.02,
    "COLOR_SCALE": 0.2,
    "ROT_AUG_RATE": 0.6,
    "TRANS_AUG_RATE": 0.5,
    "DO_FLIP": True,
    "FLIP_AUG_RATE": 0.5,
    "EXTREME_CROP_AUG_RATE": 0.1,
    "EXTREME_CROP_AUG_LEVEL": 1,
}


@dataclass(frozen=True, slots=True)
class Augmentation:
    """The defaults change nothing."""

    shift: tuple[float, float] = (0, 0)
    """In sides of the box."""
    zoom: float = 1
    degrees: float = 0
    flip: bool = False
    gains: tuple[float, ...] = (1, 1, 1)
    region: tuple[int, float] | None = None
    """The level and the draw of an extreme crop."""


def checked_settings(given: Mapping[str, Any] | None) -> dict[str, float]:
    # In a configuration without the level, HSMR takes 0.
    settings = _DEFAULTS if given is None else {**_DEFAULTS, "EXTREME_CROP_AUG_LEVEL": 0, **given}
    for name, value in settings.items():
        if name not in _DEFAULTS:
            raise UsageError(f"augm has no setting {name}. Choose from: {', '.join(_DEFAULTS)}.")
        is_number = isinstance(value, Real) and math.isfinite(value)
        if name in ("DO_FLIP", "EXTREME_CROP_AUG_LEVEL"):
            fits, wanted = value in (0, 1), "true or false" if name == "DO_FLIP" else "0 or 1"
        elif name == "SCALE_FACTOR":
            fits, wanted = is_number and 0 <= value < 1, "a number from 0 to just under 1"
        elif name.endswith("_RATE"):
            fits, wanted = is_number and 0 <= value <= 1, "a number from 0 to 1"
        else:
            fits, wanted = is_number and value >= 0, "a number, 0 or more"
        if not fits:
            raise UsageError(f"{name} in augm cannot be {value!r}: it takes {wanted}.")
    return {name: float(value) for name, value in settings.items()}


def draw_augmentation(settings: Mapping[str, float], rng: np.random.Generator) -> Augmentation:
    # Every number is drawn whatever the settings, so changing one setting leaves the other changes alone.
    x, y, zoom, turn = rng.standard_normal(4).clip([-1, -1, -1, -2], [1, 1, 1, 2]).tolist()
    if_turn, if_flip, if_region, region = rng.random(4).tolist()
    gains = 1 + rng.uniform(-1, 1, 3) * settings["COLOR_SCALE"]
    level = int(settings["EXTREME_CROP_AUG_LEVEL"])
    return Augmentation(
        shift=(x * settings["TRANS_FACTOR"], y * settings["TRANS_FACTOR"]),
        zoom=1 + zoom * settings["SCALE_FACTOR"],
        degrees=turn * settings["ROT_FACTOR"] if if_turn < settings["ROT_AUG_RATE"] else 0,
        flip=bool(settings["DO_FLIP"]) and if_flip < settings["FLIP_AUG_RATE"],
        gains=tuple(gains.tolist()),
        region=(level, region) if if_region < settings["EXTREME_CROP_AUG_RATE"] else None,
    )
