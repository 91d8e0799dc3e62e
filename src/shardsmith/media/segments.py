"""A row's clip before it is decoded: a file, or a segment of a longer one, which reads as a WAV file."""

import math
import os
import re
from dataclasses import dataclass
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any, BinaryIO, ClassVar

from ..errors import Reject
from ..limits import current_limits
from ..record import Media, Record
from ..storage.paths import is_url, open_stream
from .audio import length_of, too_long
from .audio_encoding import as_wav
from .decoded import as_media
from .segment_decoding import cut_segment

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".opus", ".ogg", ".m4a", ".webm", ".aac", ".sph", ".aiff", ".wma")
"""Extensions, in lower case, by which a builder can tell audio files. Decoding goes by content alone."""
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\+?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?(m?s)?", re.IGNORECASE)
_THOUSANDS_OR_NOT = re.compile(r"[1-9]\d{,2},\d{3} ?ms", re.IGNORECASE)
_LATEST_SECOND = 10**9
# Typical of speech corpora. They only size shards, so a wrong guess costs no more than an odd size.
_FILE_BYTES_PER_SECOND = {".wav": 32_000, ".flac": 18_000}
_LOSSY_BYTES_PER_SECOND = 6_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment(Media):
    """Its name holds the times, and so they are part of the row's fingerprint. Its size is a guess."""

    recording: Media
    start: float
    end: float | None
    """None for the recording's end."""
    channel: int | None
    suffix: ClassVar[str] = ".wav"

    @property
    def seconds(self) -> float | None:
        return None if self.end is None else self.end - self.start

    @property
    def local_path(self) -> None:
        return None

    def open_recording(self) -> BinaryIO:
        return open_whole(self.recording)

    def read(self) -> bytes:
        return as_wav(*cut_segment(self))

    def stored(self, content: bytes) -> dict[str, Any]:
        stem = PurePosixPath(self.recording.stored(content)["path"] or "segment").stem
        return {"bytes": content, "path": f"{stem}_{round(self.start * 1000):08d}{self.suffix}"}


def segment(
    recording: Media, start: Any, *, end: Any = None, duration: Any = None, channel: int | None = None
) -> Media:
    """A stretch of a recording. Times are seconds, as numbers or as text, and a bad one raises `Reject`.

    With neither `end` nor `duration` it goes on to the recording's end. `channel` counts from 0. Nothing is
    decoded until `read`, which gives a WAV file.
    """
    first, last = parsed_times(start, end, duration)
    if not recording.found or (first, last, channel) == (0, None, None):
        return recording
    name = name_with_times(recording, first, last) + ("" if channel is None else f" of channel {channel}")
    longest = current_limits().max_audio_seconds
    per_second = _FILE_BYTES_PER_SECOND[".wav"]
    size = recording.size if last is None else math.ceil(min(last - first, longest) * per_second)
    span: dict[str, Any] = {"start": first, "end": last, "channel": channel}
    return Segment(recording.path, name, size, recording.stamp, recording=recording, **span)


def parsed_times(start: Any, end: Any, duration: Any) -> tuple[float, float | None]:
    first = _seconds(start) or 0.0
    last = _seconds(end)
    if last is None and (length := _seconds(duration)) is not None:
        last = round(first + length, 9)
    if last is not None and last <= first:
        raise Reject("bad_segment", f"the segment ends at {last} s, and starts at {first} s")
    return first, last


def name_with_times(recording: Media, start: float, end: float | None) -> str:
    return f"{recording.name} from {start} s" + ("" if end is None else f" to {end} s")


def _seconds(time: Any) -> float | None:
    if time is None or not (text := str(time).strip()):
        return None
    if _THOUSANDS_OR_NOT.fullmatch(text):
        raise Reject("bad_segment", f"the comma in {text!r} may mark thousands or decimals")
    # Spreadsheets write 6,68 and 1,234.5. Whichever mark comes last is the decimal one.
    is_decimal_comma = text.rfind(",") > text.rfind(".")
    plain = text.replace(".", "").replace(",", ".") if is_decimal_comma else text.replace(",", "")
    if found := _TIME.fullmatch(plain):
        hours, minutes, seconds = (float(part or 0) for part in found.groups()[:3])
        seconds /= 1000 if (found[4] or "").lower() == "ms" else 1
        if (total := hours * 3600 + minutes * 60 + seconds) < _LATEST_SECOND:
            return total
    raise Reject("bad_segment", f"{text[:40]!r} is not a time in seconds, from 0 on")


def clip_of(record: Record, max_seconds: float = math.inf) -> Media:
    """The row's `audio`. It raises `Reject` for none, or for a segment whose times exceed `max_seconds`."""
    clip: Media | None = as_media(record.fields["audio"])
    if clip is None:
        raise Reject("missing_media", "the row has no audio")
    if round(listed_seconds(clip) or 0, 6) > max_seconds:
        raise too_long(clip.name, max_seconds)
    return clip


def listed_seconds(clip: Media) -> float | None:
    """The length that the corpus gives a segment. None for a whole file, or a segment with no end."""
    return getattr(clip, "seconds", None)


def stated_seconds(clip: Media) -> float:
    """A clip's length by its times, header or packets. It errs on the long side, and may raise `Reject`.

    A clip that has a length may still fail to decode.
    """
    if (listed := listed_seconds(clip)) is not None:
        return listed
    with open_whole(clip.recording if isinstance(clip, Segment) else clip) as file:
        return max(0, length_of(file, clip.name) - getattr(clip, "start", 0))


def open_whole(whole: Media) -> BinaryIO:
    """For a reader that seeks. Only what is no file of its own is held in memory."""
    if type(whole) is Media and whole.size and is_url(whole.path):
        return open_stream(whole.path)
    return open(whole.local_path, "rb") if whole.local_path else BytesIO(whole.read())


def likely_seconds(clip: Media | None) -> float:
    """A guess from the listed times or the file's size, for `estimate_bytes`. The file is not opened."""
    if clip is None:
        return 0
    suffix = os.path.splitext(clip.name)[1].lower()
    return listed_seconds(clip) or clip.size / _FILE_BYTES_PER_SECOND.get(suffix, _LOSSY_BYTES_PER_SECOND)
