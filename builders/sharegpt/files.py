"""Finds the JSON files of conversations among a corpus's other files, and their splits."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shardsmith import ShardsmithError
from shardsmith.corpus import SPLITS, label, logger, nearest_files, open_text, some, split_of, splits_in

_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.gz)?\Z", re.IGNORECASE)
_PIECE, _OVERLAP = 1 << 16, 256
# Enough to get past a picture that is written out in the first row.
_HEAD = 1 << 24
# Every build asks every builder whether it fits, so a folder of many or large files gets only a glance.
_FILES_AT_A_GLANCE, _FILES_READ_FAR_AT_A_GLANCE = 200, 4


def has_json(source: Path, pattern: str) -> bool:
    """Whether `find_json` would find something, as far as a glance can tell."""
    for files in _candidates(source):
        for number, path in enumerate(files[:_FILES_AT_A_GLANCE]):
            with suppress(OSError, ShardsmithError):
                if _head_matches(path, pattern, _HEAD if number < _FILES_READ_FAR_AT_A_GLANCE else _PIECE):
                    return True
    return False


def find_json(source: Path, pattern: str) -> list[Path]:
    """The source if it is a file; else the JSON files nearest to it in whose start `pattern` occurs."""
    for files in _candidates(source):
        fits = {path: path == source or _head_matches(path, pattern, _HEAD) for path in files}
        if any(fits.values()):
            if others := [label(path, source) for path in files if not fits[path]]:
                logger.warning("Left out as another kind of JSON file: %s.", some(others))
            return [path for path in files if fits[path]]
    return []


def by_split(paths: list[Path], folder: Path) -> dict[str, list[Path]]:
    """`val.json`, `test/0.jsonl`, `dev-00001.jsonl`; and `chat_test.json` if some name says train."""
    anywhere = {path: splits_in(path.relative_to(folder).as_posix()) for path in paths}
    has_train = any("train" in found for found in anywhere.values())
    files: dict[str, list[Path]] = {split: [] for split in SPLITS}
    for path in paths:
        names = [part.lower() for part in path.relative_to(folder).parts]
        whole = [split_of(re.sub(r"([\W_\d]+of)?[\W_\d]*(\.[a-z]+)*\Z", "", name)) for name in names]
        files[next(filter(None, [*whole, *(anywhere[path] if has_train else ())]), "train")].append(path)
    return {split: found for split, found in files.items() if found}


def _head_matches(path: Path, pattern: str, length: int) -> bool:
    # Searched and not parsed, so that a file with broken JSON or in another encoding is not skipped.
    text = ""
    with open_text(path, path.name) as file:
        while length > 0 and (piece := file.read(_PIECE)):
            text, length = text[-_OVERLAP:] + piece, length - len(piece)
            if re.search(pattern, text):
                return True
    return False


def _candidates(source: Path) -> Iterator[list[Path]]:
    levels = nearest_files(source, lambda folder: filter(_JSON_NAME.search, folder.files))
    return (sorted(files, key=_natural_order) for files in levels)


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """A sort key by which part-2 comes before part-10."""
    parts = re.split(r"([0-9]+)", name := path.as_posix())
    return [int(part) if number % 2 else part for number, part in enumerate(parts)], name
