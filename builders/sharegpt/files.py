"""Finds the JSON files of a corpus of conversations, and the split of each."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from string import ascii_lowercase

from shardsmith import ShardsmithError
from shardsmith.corpus import SPLITS, label, logger, nearest_files, open_text, some, split_of, splits_in

JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.gz)?\Z", re.IGNORECASE)
# A file's head is searched in pieces. It is long enough to get past a base64 image in the first row.
HEAD, PIECE, OVERLAP = 1 << 24, 1 << 16, 256
# `detect` runs on every source, so it searches this many files, and all but a few only in their first piece.
PEEKED_FILES, PEEKED_HEADS = 200, 4
# What follows the name of a split: `-00001-of-00004.jsonl.gz`.
NAME_END = re.compile(r"([\W_\d]+of)?[\W_\d]*(\.[a-z]+)*\Z")
EVAL = re.compile(r"(?<![a-z])eval(uation)?(?![a-z])")


def has_json(source: Path, pattern: str, head: int = HEAD) -> bool:
    """Whether `find_json` would find something, going by a quick check."""
    for files in json_files(source):
        for number, path in enumerate(files[:PEEKED_FILES]):
            with suppress(OSError, ShardsmithError):
                if head_matches(path, pattern, head if number < PEEKED_HEADS else PIECE):
                    return True
    return False


def find_json(source: Path, pattern: str) -> list[Path]:
    """The source if it is a file; else the JSON files nearest to it in whose start `pattern` occurs."""
    for files in json_files(source):
        fits = {path: path == source or head_matches(path, pattern, HEAD) for path in files}
        if any(fits.values()):
            if others := [label(path, source) for path in files if not fits[path]]:
                logger.warning("Left out as another kind of JSON file: %s.", some(others))
            return [path for path in files if fits[path]]
    return []


def by_split(paths: list[Path], folder: Path) -> dict[str, list[Path]]:
    """`val.json`, `test/0.jsonl`, `dev-00001.jsonl`; with care, `chat_test.json` and `chat_eval.json`."""
    names = {path: path.relative_to(folder).as_posix().lower() for path in paths}
    has_train = any("train" in splits_in(name) for name in names.values())
    stems = {NAME_END.sub("", name) for name in names.values()}
    found = {path: named_split(name, has_train, stems) for path, name in names.items()}
    evaluated = [path for path in paths if not found[path] and is_for_evaluation(names[path], has_train)]
    if any(found[path] in (None, "train") for path in paths if path not in evaluated):
        found |= dict.fromkeys(evaluated, "eval" if "validation" in found.values() else "validation")
    files = {
        split: [path for path in paths if (found[path] or "train") == split] for split in (*SPLITS, "eval")
    }
    return {split: members for split, members in files.items() if members}


def named_split(name: str, has_train: bool, stems: set[str]) -> str | None:
    """One word among others may mean something else, as in `software_dev.json`. So it needs a second sign."""
    whole = [split_of(NAME_END.sub("", part)) for part in name.split("/")]
    before, word = last_word(name)
    among_others = splits_in(name) if has_train else splits_in(word) if before in stems else []
    return next(filter(None, [*whole, *among_others]), None)


def is_for_evaluation(name: str, has_train: bool) -> bool:
    words = [name] if has_train else [last_word(part)[1] for part in name.split("/")]
    return any(map(EVAL.search, words))


def last_word(name: str) -> tuple[str, str]:
    """`chat` and `val`, of `chat_val.json`."""
    stem = NAME_END.sub("", name)
    before = stem.rstrip(ascii_lowercase)
    return NAME_END.sub("", before), stem[len(before) :]


def head_matches(path: Path, pattern: str, length: int) -> bool:
    # Searched and not parsed, so that a file with broken JSON or in another encoding is not skipped.
    text = ""
    with open_text(path, path.name) as file:
        while length > 0 and (piece := file.read(PIECE)):
            text, length = text[-OVERLAP:] + piece, length - len(piece)
            if re.search(pattern, text):
                return True
    return False


def json_files(source: Path) -> Iterator[list[Path]]:
    levels = nearest_files(source, lambda folder: folder.files_named(JSON_NAME))
    return (sorted(files, key=natural_order) for files in levels)


def natural_order(path: Path) -> tuple[list[str | int], str]:
    """A sort key by which part-2 comes before part-10."""
    parts = re.split(r"([0-9]+)", name := path.as_posix())
    return [int(part) if number % 2 else part for number, part in enumerate(parts)], name
