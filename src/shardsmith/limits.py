"""How large one input may be, and how closely it is checked. Past a limit its row is rejected, early."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from .errors import Reject
from .options import Option, assign, declared, flag, using

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30}
# Pillow refuses to open more, so a larger image would stop the training that reads it.
_PILLOWS_LARGEST = 178_956_970
# With the rest of its block, such a row stays under 2**31 bytes.
_LARGEST_RECORD = 2 * 10**9
_DEEPEST_JSON = 400
_COMPLAINTS = {
    "max_image_pixels": ("image_too_large", "has more than {} pixels"),
    "max_record_bytes": ("record_too_large", "is larger than {} bytes"),
    "max_record_values": ("too_many_values", "holds more than {} values"),
    "max_json_depth": ("json_too_deep", "is nested more than {} levels deep"),
    "max_audio_seconds": ("audio_too_long", "lasts more than {} s"),
    "max_video_seconds": ("video_too_long", "lasts more than {} s"),
    "max_unpacked_bytes": ("unpacked_too_large", "unpacks to more than {} bytes"),
    "max_download_bytes": ("download_too_large", "is larger than {} bytes"),
}


def byte_size(value: Any) -> int:
    match = re.fullmatch(r"(\d+\.?\d*) *(|[kmgt]|[kmg]i)b?", str(value).strip().lower())
    if not match or (size := int(float(match[1]) * _UNITS[match[2]])) < 1:
        raise ValueError("it takes a size such as 500MB or 1GiB")
    return size


def _record_size(value: Any) -> int:
    if (size := byte_size(value)) > _LARGEST_RECORD:
        raise ValueError("Arrow's offsets hold a row of at most 2GB")
    return size


def _depth(value: Any) -> int:
    if (depth := Option.whole_number()(value)) > _DEEPEST_JSON:
        raise ValueError(f"Python's stack holds at most {_DEEPEST_JSON} levels")
    return depth


def _size(default: int, help: str, parse: Callable[[Any], int] = byte_size) -> Option[int]:
    return Option(default, help, parse=parse, metavar="SIZE")


def _count(default: int, help: str, unit: str) -> Option[int]:
    return Option(default, help, parse=Option.whole_number(), metavar=unit)


class Limits:
    max_image_pixels = _count(_PILLOWS_LARGEST, "Reject an image or a video frame of more pixels.", "N")
    max_record_bytes = _size(10**9, "Reject a row that is larger, as read or as stored.", _record_size)
    max_record_values = _count(10**7, "Reject a row of JSON, or a pickle, with more values.", "N")
    max_json_depth = Option(100, "Reject JSON that is nested deeper.", parse=_depth, metavar="N")
    max_audio_seconds = _count(4 * 3600, "Reject a longer clip or segment.", "SECONDS")
    max_video_seconds = _count(12 * 3600, "Reject a longer video.", "SECONDS")
    max_unpacked_bytes = _size(2 * 10**9, "Reject a compressed member that unpacks to more.")
    max_download_bytes = _size(2 * 10**9, "Reject a larger file at an http(s) address.")
    image_check = Option(
        "full",
        "full also rejects a JPEG that decodes though part of its data is lost. quick is faster.",
        choices=["full", "quick"],
    )

    def exceeded(self, limit: str, what: str, *, key: str = "", source: str = "") -> Reject:
        """The reject for `what`, such as a file's name, which is past the option called `limit`."""
        reason, complaint = _COMPLAINTS[limit]
        detail = f"{what} {complaint.format(f'{getattr(self, limit):,}')}, the limit of {flag(limit)}"
        return Reject(reason, detail, key=key, source=source)

    def check(self, limit: str, amount: float, what: str) -> None:
        if amount > getattr(self, limit):
            raise self.exceeded(limit, what)

    def limits(self) -> "Limits":
        """These values alone, without those of a subclass."""
        assign(alone := Limits(), {name: getattr(self, name) for name in declared(Limits)})
        return alone


_DEFAULTS = Limits()
_current: ContextVar[Limits] = ContextVar("limits")
using_limits = partial(using, _current)


def current_limits() -> Limits:
    """The limits of the running build, for a decoder that several processors share; else the defaults."""
    return _current.get(_DEFAULTS)
