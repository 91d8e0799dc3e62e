"""A stretch of a longer recording, which any processor can read as if it were a WAV file."""

import math
import re
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any, BinaryIO

from ..errors import Reject
from ..limits import current_limits
from ..locations import is_url, open_stream
from ..record import Media
from .wav import as_wav

# That of 16 kHz speech. It only sizes shards.
_BYTES_PER_SECOND = 32_000
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?(m?s)?", re.IGNORECASE)
_LATEST_SECOND = 10**9


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment(Media):
    """Its name holds the times, and so they are part of the row's fingerprint. Its size is a guess."""

    recording: Media
    start: float
    end: float | None
    """None for the recording's end."""
    channel: int | None

    @property
    def seconds(self) -> float | None:
        return None if self.end is None else self.end - self.start

    @property
    def local_path(self) -> None:
        return None

    def open_recording(self) -> BinaryIO:
        whole = self.recording
        if type(whole) is Media and whole.size and is_url(whole.path):
            return open_stream(whole.path)
        return open(whole.local_path, "rb") if whole.local_path else BytesIO(whole.read())

    def read(self) -> bytes:
        return as_wav(*_cutter()(self))

    def stored(self, content: bytes) -> dict[str, Any]:
        stem = PurePosixPath(self.recording.stored(content)["path"] or "segment").stem
        return {"bytes": content, "path": f"{stem}_{round(self.start * 1000):08d}.wav"}


def cut(recording: Media, start: Any, end: Any, duration: Any, channel: int | None) -> Media:
    """See `Builder.segment`."""
    first = _seconds(start) or 0.0
    last = _seconds(end)
    if last is None and (length := _seconds(duration)) is not None:
        last = round(first + length, 9)
    if last is not None and last <= first:
        raise Reject("bad_segment", f"the segment ends at {last} s, and starts at {first} s")
    if not recording.found or (first, last, channel) == (0, None, None):
        return recording
    name = f"{recording.name} from {first} s" + ("" if last is None else f" to {last} s")
    name += "" if channel is None else f" of channel {channel}"
    longest = current_limits().max_audio_seconds
    size = recording.size if last is None else math.ceil(min(last - first, longest) * _BYTES_PER_SECOND)
    return Segment(
        recording.path,
        name,
        size,
        recording.stamp,
        recording=recording,
        start=first,
        end=last,
        channel=channel,
    )


def _seconds(time: Any) -> float | None:
    if time is None or not (text := str(time).strip()):
        return None
    # Spreadsheets write 6,68 and 1,234.5. Whichever mark comes last is the decimal one.
    is_decimal_comma = text.rfind(",") > text.rfind(".")
    plain = text.replace(".", "").replace(",", ".") if is_decimal_comma else text.replace(",", "")
    if found := _TIME.fullmatch(plain):
        hours, minutes, seconds = (float(part or 0) for part in found.groups()[:3])
        seconds /= 1000 if (found[4] or "").lower() == "ms" else 1
        if (total := hours * 3600 + minutes * 60 + seconds) < _LATEST_SECOND:
            return total
    raise Reject("bad_segment", f"{text[:40]!r} is not a time in seconds, from 0 on")


@cache
def _cutter() -> Any:
    from ..registry import installed

    return installed("decoders")["Segment"].load()
