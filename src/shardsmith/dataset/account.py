"""A build's account of its corpus: what it saw and did not read, and what it guessed.

It lies beside the manifest and not in it: it changes no shard, and its names are not for the Hub.
"""

import json
from pathlib import Path
from typing import TypedDict

from ..errors import plural
from ..formats.receipts import STATE_FOLDER

ACCOUNT_PATH = f"{STATE_FOLDER}/account.json"
MEDIA, ANNOTATIONS, OTHER_FILES, COLUMNS = "media", "annotations", "other_files", "columns"
_NOUNS = {MEDIA: "media file", ANNOTATIONS: "annotation file", OTHER_FILES: "other file", COLUMNS: "column"}


class Count(TypedDict):
    count: int
    examples: list[str]


Unused = dict[str, Count]
"""By kind. A kind that was all read is left out."""


class Account(TypedDict):
    unused: Unused
    guesses: list[str]


def stored_account(out: Path) -> Account | None:
    """None where it is not known, as for a copy from the Hub."""
    try:
        stored = json.loads((out / ACCOUNT_PATH).read_bytes())
        unused = {
            kind: Count(count=int(its["count"]), examples=list(map(str, its["examples"])))
            for kind, its in stored["unused"].items()
            if kind in _NOUNS
        }
        return Account(unused=unused, guesses=list(map(str, stored["guesses"])))
    except (FileNotFoundError, AttributeError, KeyError, OverflowError, TypeError, ValueError):
        return None


def heading(kind: str, count: Count) -> str:
    return plural(count["count"], _NOUNS[kind])


def unused_lines(unused: Unused) -> list[str]:
    """Such as `3 media files: a.wav, b.wav, c.wav`."""
    lines = []
    for kind, count in unused.items():
        more = count["count"] - len(count["examples"])
        lines.append(
            f"{heading(kind, count)}: {', '.join(count['examples'])}"
            + (f" and {more:,} more" if more else "")
        )
    return lines
