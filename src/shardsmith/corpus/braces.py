"""Brace patterns as in bash, such as `{train,extra}-{000..999}.tar`, expanded a name at a time.

`braceexpand` builds each range whole before it gives a name, and a few digits too many then take all memory.
"""

import re
from collections.abc import Iterator
from itertools import chain, pairwise

from braceexpand import braceexpand

_NUMBERS = re.compile(r"(-?\d+)\.\.(-?\d+)(?:\.\.-?(\d+))?")
_LETTERS = re.compile(r"[A-Za-z]\.\.[A-Za-z](?:\.\.-?\d+)?")


def expand_braces(pattern: str) -> Iterator[str]:
    """Raises ValueError at once if the braces do not pair up."""
    if pattern.count("{") != pattern.count("}"):
        raise ValueError(pattern)
    return _names(pattern)


def _names(pattern: str) -> Iterator[str]:
    if not (group := _first_group(pattern)):
        yield pattern
        return
    start, *_, end = group
    before, after = pattern[:start], pattern[end + 1 :]
    for middle in _choices(pattern, group):
        for rest in _names(after) if "{" in after else [after]:
            yield before + middle + rest


def _first_group(pattern: str) -> list[int]:
    """Where its braces are, and between them its own commas."""
    depth, places = 0, []
    for mark in re.finditer("[{,}]", pattern):
        depth += mark[0] == "{"
        if depth == 1:
            places.append(mark.start())
            if mark[0] == "}":
                return places
        depth -= mark[0] == "}"
    return []


def _choices(pattern: str, group: list[int]) -> Iterator[str]:
    parts = [pattern[start + 1 : end] for start, end in pairwise(group)]
    if len(parts) > 1:
        return chain.from_iterable(map(_names, parts))
    if numbers := _NUMBERS.fullmatch(parts[0]):
        return _counted(*numbers.groups("1"))
    if _LETTERS.fullmatch(parts[0]):
        return iter(braceexpand(f"{{{parts[0]}}}"))
    return (f"{{{name}}}" for name in _names(parts[0]))


def _counted(first: str, last: str, step: str) -> Iterator[str]:
    is_padded = any(re.match(r"-?0\d", end) for end in (first, last))
    width = max(len(first), len(last)) if is_padded else 1
    sign = 1 if int(first) < int(last) else -1
    return (f"{number:0{width}}" for number in range(int(first), int(last) + sign, sign * (int(step) or 1)))
