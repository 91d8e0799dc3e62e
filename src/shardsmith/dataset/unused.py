"""What a build saw in its corpus and did not read, as counts with examples.

It lies beside the manifest and not in it: it changes no shard, and its names are not for the Hub.
"""

import json
from pathlib import Path
from typing import TypedDict

from ..errors import plural
from ..formats.receipts import STATE_FOLDER

UNUSED_PATH = f"{STATE_FOLDER}/unused.json"
MEDIA, ANNOTATIONS, OTHER_FILES, COLUMNS = "media", "annotations", "other_files", "columns"
_NOUNS = {MEDIA: "media file", ANNOTATIONS: "annotation file", OTHER_FILES: "other file", COLUMNS: "column"}


class Count(TypedDict):
    count: int
    examples: list[str]


Unused = dict[str, Count]
"""By kind. A kind that was all read is left out."""


def stored_unused(out: Path) -> Unused | None:
    """None where it is not known, as for a copy from the Hub."""
    try:
        stored = json.loads((out / UNUSED_PATH).read_bytes())
        return {
            kind: Count(count=int(its["count"]), examples=list(map(str, its["examples"])))
            for kind, its in stored.items()
            if kind in _NOUNS
        }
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
