"""What the user should know of images and rows that were kept. A build counts it and says it once."""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from copy import deepcopy
from functools import partial
from typing import Any

from ..options import using

ENLARGED, FIRST_FRAME, STRETCHED = "enlarged", "first_frame", "stretched"
_NOTICES = {
    ENLARGED: "Images that were smaller than the crop, and were enlarged",
    FIRST_FRAME: "Images with several frames or pages, of which rows give only the first",
    STRETCHED: "Deep images that were stretched to 8 bits, each from its own lowest to its highest value",
}

Changes = set[tuple[str, str, int]]
"""A change, with the file's name and size. Base64 images all have one name."""
Counts = dict[str, dict[str, Any]]
"""For each change, how many `images` had it, and an `example`."""

_changes: ContextVar[Changes] = ContextVar("image_changes")
noting_changes = partial(using, _changes)


def note_change(change: str, name: str, size: int) -> None:
    _changes.get(set()).add((change, name, size))


def note_row(notice: str, source: str) -> None:
    """For a processor. The build ends by saying `NOTICE: 12, such as SOURCE.`, so `notice` is fixed text."""
    note_change(notice, source, 0)


def counted(changes: Changes, earlier: Counts | None = None) -> Counts:
    counts: Counts = deepcopy(earlier or {})
    for change, name, _ in sorted(changes):
        counts.setdefault(change, {"images": 0, "example": name})["images"] += 1
    return counts


def notices(several: Iterable[Counts]) -> Iterator[str]:
    """One sentence for each kind of change in any of them."""
    several = list(several)
    for change in sorted(set().union(*several)):
        words = _NOTICES.get(change, change)
        found = [counts[change] for counts in several if change in counts]
        yield f"{words}: {sum(one['images'] for one in found):,}, such as {found[0]['example']}."
