"""What kinds of track a file has, by its header."""

from contextlib import suppress
from pathlib import Path

import av

from ..storage.paths import open_stream
from .audio_tracks import picture_of
from .ffmpeg import DamageError, open_container


def tracks_of(path: Path) -> set[str]:
    """For `detect`: which of `audio` and `video` it holds. Nothing, if it does not open."""
    with (
        suppress(av.FFmpegError, DamageError, OSError),
        open_stream(path) as file,
        open_container(file) as its,
    ):
        return {kind for kind, has in (("audio", its.streams.audio), ("video", picture_of(its))) if has}
    return set()
