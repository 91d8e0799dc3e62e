"""Files that give each class's folder a name in words."""

import re
from pathlib import Path

from shardsmith import ShardsmithError
from shardsmith.corpus import filled_lines, read_json, split_quoted

from .imagenet import NAME_FILES, WORDNET_ID

_COMMENTS = ("//", "#")
_FIRST_CELL = re.compile(r'("[^"]*"|[^\s,;|]+)([\s,;|])')
# map_clsloc.txt has a number between the two.
_NUMBER_BETWEEN = re.compile(r"\A(n\d{8})([ \t,;|])\d+\2(?=\S)")


def read_names(file: Path | bytes, name: str, encoding: str | None) -> dict[str, str]:
    """From `{"0": ["n01440764", "tench"]}`, `{"n01440764": "tench"}` or lines of `n01440764 tench`."""
    lines = [line for _, line in filled_lines(file, name, encoding)]
    first = next((line for line in lines if not line.startswith(_COMMENTS)), "")
    try:
        if first.startswith(("{", "[", "<")):
            members = read_json(file, name, encoding).items() if first[0] == "{" else ()
            pairs = [item if isinstance(item, list) else [key, item] for key, item in members]
        else:
            pairs = list(map(_split_line, _without_title(lines)))
        # Encoding refuses half a character, which JSON can spell.
        if names := {noun.strip(): words.encode().decode().strip() for noun, words in pairs}:
            return names
    except (AttributeError, TypeError, ValueError):
        pass
    raise ShardsmithError(
        f"{name} is not a list of class names. Pass --class-names with a file like {' or '.join(NAME_FILES)}."
    )


def _without_title(lines: list[str]) -> list[str]:
    first = next((at for at, line in enumerate(lines) if WORDNET_ID.match(line.lstrip('"'))), 0)
    # A title or header of several words reads as the name of a class that does not exist, which does no harm.
    return [line for at, line in enumerate(lines) if at >= first or len(_split_line(line)) == 2]


def _split_line(line: str) -> list[str]:
    """The class and its words, whose own commas a spreadsheet may have quoted or made into cells."""
    line = _NUMBER_BETWEEN.sub(r"\1\2", line)
    if not (found := _FIRST_CELL.match(line)):
        return [line]
    separator = "\t" if "\t" in line else found[2]
    if separator != "\t" and separator.isspace():
        noun, words = line.split(maxsplit=1) if line[0] != '"' else (found[1], line[found.end() :])
        return [noun.strip('"'), words]
    noun, *cells = split_quoted(line, separator) or line.split(separator)
    return [noun, separator.join(cells).rstrip(separator)]
