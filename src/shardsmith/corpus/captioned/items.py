"""A file or a clip with what the corpus says of it, whichever layout it came from."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ...errors import Reject
from ...record import Media
from ..parts import Parts
from ..splits import SPLITS, split_called
from ..trace import Trace, peeking, tracing

UNASSIGNED = "unassigned"
"""The split of what lies outside a corpus's own splits. It is built only when asked for."""
_SPLIT_FOLDER = re.compile(r"([a-z]+)[_ -]?(20\d\d|images|imgs|videos|set|data)?")
_OTHER_NAMES = {"validate": "validation", "eval": "validation", "restval": "train"}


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
            yield (
                replace(first, captions=tuple(c for item in same for c in item.captions))
                if same[1:]
                else first
            )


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


def uncaptioned(file: Media, reason: str, cause: str) -> Reject:
    return Reject(reason, cause, key=stem_of(file.name), source=file.name)


def stem_of(path: str) -> str:
    return re.sub(r"\A.*[/\\]|\.[A-Za-z\d]{2,4}\Z", "", path[-1000:])


def split_meant(word: str) -> str:
    return _OTHER_NAMES.get(name := split_called(word), name)


def split_of_folder(name: str) -> str | None:
    """`val`, `train2017` and `test_images` name splits. `test_tube` and kohya's `10_train` do not."""
    found = _SPLIT_FOLDER.fullmatch(name.lower())
    return split if found and (split := split_meant(found[1])) in SPLITS else None


def in_order(splits: Iterable[str]) -> list[str]:
    return sorted(set(splits), key=lambda split: ((*SPLITS, split).index(split), split))
