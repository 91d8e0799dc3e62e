"""The stage measure: facts that need a media file. They are cached by the file's place, size and times."""

import hashlib
import json
import pickle
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

from datasets import config
from xxhash import xxh3_64, xxh3_64_intdigest, xxh3_128_digest

from ...errors import Reject, ShardsmithError
from ...limits import Limits
from ...media.images import inspect_image
from ...media.levels import levels_of
from ...media.perceptual import Likeness, picture_likeness, sound_likeness
from ...media.segments import Segment, stated_seconds
from ...options import describe
from ...record import Media, content_read
from ...storage.columns import LIST_FEATURES
from ...storage.files import digest
from ..code import media_digest
from ..spool import code_of

CONTENT, SIZE, SECONDS, LEVELS, PICTURE, SOUND = "content", "size", "seconds", "levels", "picture", "sound"
_LIBRARIES = ("av", "numpy", "pillow", "simplejpeg", "soxr")
# Another process may be writing.
_WAIT_SECONDS = 600
_STREAMED_BYTES = 1 << 20


def media_in(value: Any, feature: Any) -> Iterator[tuple[Media, Any]]:
    """Each file of a row or of a value, with what it is declared as. A mask only annotates its image."""
    if isinstance(value, Media):
        yield value, feature
    elif isinstance(value, Mapping) and isinstance(feature, dict):
        for name, item in value.items():
            if not isinstance(item, str | int | None) and name != "mask":
                yield from media_in(item, feature.get(name))
    elif isinstance(value, list | tuple) and isinstance(feature, LIST_FEATURES):
        for item in value if value and not isinstance(value[0], str | int | float) else ():
            yield from media_in(item, feature.feature)


def cache_of(source: Path, limits: Limits) -> Path:
    """A new one for whatever could change a measure, or make a file a reject."""
    makers = [media_digest(), *map(version, _LIBRARIES), describe(limits)]
    return Path(
        config.HF_DATASETS_CACHE, "shardsmith-measures", f"{digest([str(source), makers])[:24]}.sqlite"
    )


class Measurer:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.new: dict[bytes, str] = {}

    def of(self, media: Media, measure: str) -> Any:
        """Raises `Reject` for a file that has no such measure."""
        key = xxh3_128_digest(pickle.dumps([measure, code_of(cast(Any, type(media))), media], 4))
        if (stored := self.new.get(key)) is None:
            found = self._database.execute("SELECT value FROM measures WHERE key = ?", [key]).fetchall()
            stored = found[0][0] if found else self._measure(media, measure, key)
        if isinstance(value := json.loads(stored), dict):
            raise Reject(**value)
        return value

    def _measure(self, media: Media, measure: str, key: bytes) -> str:
        try:
            value = self._of_segment(media) if measure == CONTENT and isinstance(media, Segment) else None
            self.new[key] = json.dumps(value or _MEASURES[measure](media))
        except Reject as reject:
            # A file that is gone or forbidden may be back with the same times.
            if reject.reason in ("missing_media", "unreadable_media"):
                raise
            self.new[key] = json.dumps({"reason": reject.reason, "detail": reject.detail})
        return self.new[key]

    def _of_segment(self, clip: Segment) -> int:
        cut = [self.of(clip.recording, CONTENT), clip.start, clip.end, clip.channel]
        return xxh3_64_intdigest(repr(cut).encode())


@contextmanager
def measuring(path: Path) -> Iterator[Measurer]:
    """What is measured within this is kept at its end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, _WAIT_SECONDS)) as database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute(
                "CREATE TABLE IF NOT EXISTS measures (key BLOB PRIMARY KEY, value TEXT) WITHOUT ROWID"
            )
            yield (measurer := Measurer(database))
            with database:
                database.executemany("INSERT OR REPLACE INTO measures VALUES (?, ?)", measurer.new.items())
    except sqlite3.Error as error:
        raise ShardsmithError(
            f"The cache of measures {path} cannot be used ({error}). Delete it, or set "
            "HF_DATASETS_CACHE to a folder on a local disk."
        ) from None


def _content(media: Media) -> int:
    # A recording or a video may be larger than any row.
    if type(media) is Media and media.size > _STREAMED_BYTES and (path := media.local_path):
        with open(path, "rb") as file:
            return int.from_bytes(hashlib.file_digest(file, cast(Any, xxh3_64)).digest())
    return xxh3_64_intdigest(content_read(media) or media.read())


def _size(media: Media) -> tuple[int, int]:
    image = inspect_image(media.read(), media.name)
    return image.width, image.height


def _with_content(likeness_of: Callable[[Media], Likeness]) -> Callable[[Media], Any]:
    def measure(media: Media) -> Any:
        bits, levels = likeness_of(media)
        return xxh3_64_intdigest(content_read(media) or media.read()), bits.hex(), levels

    return measure


_MEASURES: dict[str, Callable[[Media], Any]] = {
    CONTENT: _content,
    SIZE: _size,
    SECONDS: stated_seconds,
    LEVELS: levels_of,
    PICTURE: _with_content(picture_likeness),
    SOUND: _with_content(sound_likeness),
}
