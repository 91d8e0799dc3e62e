"""What a row says of how its own images and videos are read, under the names of qwen-vl-utils."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any

import numpy as np

from shardsmith import Reject
from shardsmith.corpus import Conversation, note_row
from shardsmith.media import fit_to_tokens

from .rules import Sampling, Size, Sizing

_MOST_FRAMES = 10_000
_WAY_OUT = " (see --no-row-settings)"
# A frame's time is a float, and a row's is rounded.
_SLACK_SECONDS = 1e-6


@dataclass(frozen=True)
class Settings:
    video_start: float | None = None
    video_end: float | None = None
    fps: float | None = None
    sample_fps: float | None = None
    nframes: int | None = None
    min_frames: int | None = None
    max_frames: int | None = None
    min_pixels: int | None = None
    max_pixels: int | None = None
    total_pixels: int | None = None
    resized_width: int | None = None
    resized_height: int | None = None

    def sizing(self, usual: Sizing) -> Sizing:
        """A row may go under the user's --max-pixels, and never over it."""
        if not (self.min_pixels or self.max_pixels or self.total_pixels):
            return usual
        most = min(filter(None, [self.max_pixels, usual.max_pixels]), default=None)
        fewest = self.min_pixels or usual.min_pixels
        fewest = min(fewest, most) if fewest and most else fewest
        return replace(usual, min_pixels=fewest, max_pixels=most, total_pixels=self.total_pixels)

    def sampling(self, usual: Sampling, most_frames: int | None) -> Sampling:
        """Likewise for `most_frames`, which is --max-frames."""
        rate, most = self.fps or self.sample_fps, most_frames or _MOST_FRAMES
        return Sampling(
            rate or usual.fps,
            min(self.nframes, most) if self.nframes else None if rate else usual.nframes,
            self.min_frames or usual.min_frames,
            min(self.max_frames, most) if self.max_frames else usual.max_frames,
        )

    def asked_size(self, own: Size, side: int) -> Size:
        """The size to fit into the budget."""
        if self.resized_width and self.resized_height:
            return fit_to_tokens((self.resized_width, self.resized_height), side, 0, math.inf)
        return own

    def frames_within(self, seconds: np.ndarray, name: str) -> range:
        start, end = self.video_start or 0, math.inf if self.video_end is None else self.video_end
        first = int(np.searchsorted(seconds, start - _SLACK_SECONDS))
        if not (found := range(first, int(np.searchsorted(seconds, end + _SLACK_SECONDS)))) or start >= end:
            until = "its end" if self.video_end is None else f"{end:g} s"
            raise Reject(
                "bad_time_range",
                f"the row asks for {start:g} s to {until} of {name}, whose frames end at {seconds[-1]:g} s"
                + _WAY_OUT,
            )
        return found


_NAMES = [field.name for field in fields(Settings)]
_NAMES_FOR_IMAGES = ["min_pixels", "max_pixels", "resized_width", "resized_height"]
_ANY_NAME = re.compile("|".join(_NAMES), re.IGNORECASE)
NONE = Settings()


class RowSettings:
    """Those of the whole row, and over them those of one part."""

    def __init__(self, row: Mapping[str, Any], source: str) -> None:
        self._whole, self._parts = NONE, dict[tuple[str, int], Settings]()
        if not _ANY_NAME.search(str(row.get("extra"))):
            return
        extra = Conversation.extra_of(row)
        # A table of images and videos has the columns of both in every row.
        self._whole = _with(NONE, extra, "video" if row["videos"] else "image")
        if self._whole != NONE:
            note_row(f"Rows whose own fps, video_start, max_pixels or the like was applied{_WAY_OUT}", source)
        turns = Conversation.details_in(extra, len(row.get("messages", ())))
        for parts in [*(turn.get("content") for turn in turns), extra.get("images"), extra.get("videos")]:
            for part in parts if isinstance(parts, list) else ():
                self._add(part if isinstance(part, dict) else {})

    def of(self, kind: str, number: int) -> Settings:
        return self._parts.get((kind, number), self._whole)

    def _add(self, part: Mapping[str, Any]) -> None:
        for kind in ("image", "video"):
            if type(number := part.get(f"{kind}_index")) is int:
                # OpenAI's parts hold their address, and so their settings, one level down.
                inner = [value for value in part.values() if isinstance(value, dict)]
                for given in [*inner, part]:
                    self._parts[kind, number] = _with(self.of(kind, number), given, kind)


def _with(settings: Settings, given: Mapping[str, Any], kind: str) -> Settings:
    named = {name.strip().lower(): value for name, value in given.items()}
    # Tables that are saved as JSON fill gaps with null, NaN, "" or -1.
    names = _NAMES if kind == "video" else _NAMES_FOR_IMAGES
    found = {name: named[name] for name in names if named.get(name) not in (None, "", -1)}
    numbers: dict[str, Any] = {name: _number(name, value) for name, value in found.items() if value == value}
    if numbers.keys() & {"fps", "sample_fps"}:
        settings = replace(settings, fps=None, sample_fps=None, nframes=None)
    return replace(settings, **numbers)


def _number(name: str, value: Any) -> float:
    try:
        number = _parsed(str(value))
    except (ArithmeticError, ValueError):
        number = math.nan
    if name.startswith("video_"):
        is_right, wanted = 0 <= number < math.inf, "a number of seconds"
    elif name.endswith("fps"):
        is_right, wanted = 1e-6 <= number <= 1e6, "a number above 0"
    else:
        least, most = (2 - (name == "min_frames"), _MOST_FRAMES) if name.endswith("frames") else (1, 10**12)
        is_right, wanted = least <= number <= most, f"a number from {least} to {most:,}"
        number = int(number) if is_right else number
    if not is_right:
        raise Reject(
            "malformed_row", f"its {name} is {json.dumps(value)[:40]}, and must be {wanted}{_WAY_OUT}"
        )
    return number


def _parsed(text: str) -> float:
    """Also a time such as 1:30, and a rate as FFmpeg writes it: 30000/1001."""
    above, _, below = text.partition("/")
    return reduce(lambda sixties, part: 60 * sixties + part, map(float, above.split(":"))) / float(below or 1)
