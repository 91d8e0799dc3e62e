"""What the processors of speech know about a row's clip before they decode it."""

import math
import os

from shardsmith import Media, Record, Reject

from .audio_decoding import too_long

# Typical of speech corpora. They only size shards, so a wrong guess costs no more than an odd size.
_FILE_BYTES_PER_SECOND = {".wav": 32_000, ".flac": 18_000}
_LOSSY_BYTES_PER_SECOND = 6_000


def clip_of(record: Record, max_seconds: float = math.inf) -> Media:
    """The row's audio. A segment that is too long is rejected by its times alone."""
    clip: Media | None = record.fields["audio"]
    if clip is None:
        raise Reject("missing_media", "the row has no audio")
    if round(listed_seconds(clip) or 0, 6) > max_seconds:
        raise too_long(clip.name, max_seconds)
    return clip


def listed_seconds(clip: Media) -> float | None:
    """The length that the corpus gives a segment."""
    return getattr(clip, "seconds", None)


def likely_seconds(clip: Media | None) -> float:
    if clip is None:
        return 0
    suffix = os.path.splitext(clip.name)[1].lower()
    return listed_seconds(clip) or clip.size / _FILE_BYTES_PER_SECOND.get(suffix, _LOSSY_BYTES_PER_SECOND)


def check_text(text: str | None) -> str:
    if not text or text.isspace():
        raise Reject("empty_text", "the sentence is empty")
    return text
