"""A file or a clip with what the corpus says of it, whichever layout it came from."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ...errors import Reject
from ...record import Media
from ..parts import Parts
from ..splits import SPLITS
from ..trace import Trace, guess, peeking, tracing

UNASSIGNED = "unassigned"
"""The split of what lies outside a corpus's own splits. It is built only when asked for."""
_NO_CLASS = re.compile(r"\[.*\]|\{.*\}|-?\d*\.\d+(e[-+]?\d+)?|-?[\d.]+([ ,;|]+-?[\d.]+)+", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Item:
    key: str
    file: Media
    source: str
    captions: tuple[str, ...] = ()
    label: str | None = None
    cells: Mapping[str, Any] | None = None
    clip: Media | None = None
    """The stretch of `file` that it is about, if it has times."""
    problem: Reject | None = None
    """Of a bad row that names its file, which is then not rejected again as one that no list names."""
    listed_by: str = ""


class Layout(Protocol):
    @property
    def splits(self) -> Sequence[str]: ...
    @property
    def other_splits(self) -> Sequence[str]: ...
    @property
    def classes(self) -> Sequence[str]: ...
    @property
    def has_captions(self) -> bool: ...
    @property
    def has_several_captions(self) -> bool: ...
    @property
    def may_be_shuffled(self) -> bool:
        """Not addresses, whose list sets the pace for each host, nor clips, which are decoded together."""

    def items(self, split: str) -> Parts[Item | Reject]: ...


def joined(items: Sequence[Item]) -> Iterator[Item | Reject]:
    """Those of one file: one for each stretch of it, in order of start, with all its captions."""
    stretches: dict[str, list[Item]] = {}
    for item in items:
        # A missing file has no stretches, so only the keys tell its clips apart.
        stretch = "" if not item.clip else item.clip.name if item.file.found else item.key
        stretches.setdefault(stretch, []).append(item)
    for same in sorted(stretches.values(), key=lambda same: getattr(same[0].clip, "start", 0)):
        first = same[0]
        if len(labels := sorted({item.label for item in same if item.label})) > 1:
            detail = f"{first.file.name} is listed as both {labels[0]} and {labels[1]}"
            yield Reject("several_labels", detail, key=first.key, source=first.source)
        else:
            yield replace(first, captions=_all_captions(same)) if same[1:] else first


def _all_captions(same: list[Item]) -> tuple[str, ...]:
    """Two people may write the same, but a second list that repeats a caption is a copy of the first."""
    first_in: dict[str, str] = {}
    return tuple(
        text
        for item in same
        for text in item.captions
        if first_in.setdefault(text, item.listed_by) == item.listed_by
    )


def say_uncaptioned(splits: Iterable[str]) -> None:
    for split in splits:
        guess(f"Split {split} has no captions, so it is built only with --split {split}.")


def any_has_several(layout: Layout) -> bool:
    """Lists the whole corpus to learn whether an item has more than one caption."""

    def summary(items: Iterable[Item | Reject]) -> list[bool]:
        return [any(isinstance(item, Item) and len(item.captions) > 1 for item in items)]

    splits = (*layout.splits, *layout.other_splits)
    with quietly():
        return any(any(layout.items(split).pipe(summary).collect()) for split in splits)


@contextmanager
def quietly() -> Iterator[None]:
    """For a pass before the listing, in which each worker would repeat the guesses that the listing says."""
    with peeking(), tracing(Trace(is_aloud=False)):
        yield


def is_no_class(label: str) -> bool:
    """A list or a measurement."""
    return bool(_NO_CLASS.fullmatch(label))


def uncaptioned(file: Media, reason: str, cause: str) -> Reject:
    return Reject(reason, cause, key=stem_of(file.name), source=file.name)


def stem_of(path: str) -> str:
    return re.sub(r"\A.*[/\\]|\.[A-Za-z\d]{2,4}\Z", "", path[-1000:])


def in_order(splits: Iterable[str]) -> list[str]:
    return sorted(set(splits), key=lambda split: ((*SPLITS, split).index(split), split))
