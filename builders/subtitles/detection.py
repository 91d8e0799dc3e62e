"""For `detect`: a quick look for recordings with transcripts, in a source of any size."""

import re
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

from shardsmith.corpus import Score, list_folder

from .names import FORMATS, RECORDINGS, SUBTITLES, extension, readings, title
from .pairing import Place, Recording, pair, places_around
from .transcripts import is_transcript

# More than folders of images, which here are thumbnails.
ONLY_SUBTITLED = 36
# More than a table, which a cue or an info.json that mentions song.mp3 looks like.
NO_TABLE = 55
_NAMES, _FOLDERS_OF_A_LEVEL, _DEPTH, _FILES = 1000, 16, 5, 8
_OF_OTHER_CORPORA = ("csv", "tsv", "jsonl", "xlsx", "parquet", "npy", "npz")
_COMPANION = re.compile(r"(?i)(readme|licen[cs]e|cover|folder|poster|fanart|archive)\b|.*\.(md|nfo|log)\Z")


def score(source: Path) -> int:
    if source.is_file():
        if (kind := extension(source.name)) not in (*RECORDINGS, *FORMATS):
            return 0
        # Without its recording too, since the builder's message then says what to do.
        if kind in ("srt", "vtt"):
            return NO_TABLE
        its = [one for one in pair(places_around(source))[0] if is_named(source, one)]
        return Score.ANY_PAIRS if _any_transcript(its) else 0
    places = list(_first_places(source))
    recordings = pair(places)[0]
    if not _any_transcript(recordings) and not _any_transcript(pair(_completed(places))[0]):
        return 0
    subtitled = sum(any(its.format in SUBTITLES for its in one.transcripts) for one in recordings)
    names = [name for place in places for name in place.files if extension(name) not in SUBTITLES]
    # yt-dlp writes one for each video and playlist.
    infos = [name for name in names if name.endswith(".info.json")]
    titles = set(map(title, [*infos, *(one.name for one in recordings)]))
    if 2 * subtitled <= len(recordings) or not all(_is_companion(name, titles) for name in names):
        return Score.ANY_PAIRS
    return NO_TABLE if infos else ONLY_SUBTITLED


def _is_companion(name: str, titles: set[str]) -> bool:
    """What is called after a recording, as its thumbnail is, makes no corpus. A table or features do."""
    return extension(name) not in _OF_OTHER_CORPORA and (
        title(name) in titles or bool(_COMPANION.match(name))
    )


def is_named(source: Path, recording: Recording) -> bool:
    return source in (recording.path, *(transcript.path for transcript in recording.transcripts))


def _any_transcript(recordings: list[Recording]) -> bool:
    transcripts = (transcript for one in recordings for transcript in one.transcripts)
    return any(map(is_transcript, sorted(transcripts, key=lambda one: one.format == "json")[:_FILES]))


def _first_places(source: Path) -> Iterator[Place]:
    """Each folder leads to its first few, so that parallel trees are entered at the same names."""
    level: list[tuple[str, ...]] = [()]
    for _ in range(_DEPTH + 1):
        share, above, level = max(1, _FOLDERS_OF_A_LEVEL // max(1, len(level))), level, []
        for parts in above:
            entries = list_folder(path := source.joinpath(*parts), _NAMES)
            yield Place(path, parts, [name for name, is_folder in entries if not is_folder])
            level += islice(((*parts, name) for name, is_folder in entries if is_folder), share)


def _completed(places: list[Place]) -> list[Place]:
    """The first names of a huge folder may hold no pair, so it is asked for some transcripts' recordings."""
    files = [(place.path, name) for place in places for name in place.files if extension(name) in FORMATS]
    stems = [name for file in files[:_FILES] for name, _ in readings(*file)]
    for place in [place for place in places if 2 * len(place.files) > _NAMES][:_FILES]:
        kinds = {name.rpartition(".")[2] for name in place.files if extension(name) in RECORDINGS}
        names = (f"{name}.{kind}" for name, kind in product(stems, sorted(kinds)))
        place.files += [name for name in names if (place.path / name).is_file()]
    return places
