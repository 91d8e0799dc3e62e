"""Duplicates within a dataset, and leaks between its splits, from the hashes in its statistics."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import pyarrow as pa

from ..dataset.statistics import CONTENT, FILES, MEDIA, RECORDINGS, SPEAKER
from .repeats import EXAMPLE_ROWS, Groups, RepeatFinder

LISTED_GROUPS = 100
COPIES, VARIANTS, TEXTS = "copies", "variants", "texts"
LEAKS = (FILES, TEXTS, RECORDINGS, SPEAKER)


@dataclass(frozen=True)
class Group:
    size: int
    examples: list[tuple[str, int]]
    """Some of its rows, each as a split and a position, with every split that it touches among them."""


@dataclass(frozen=True)
class Leak:
    """`rows` of `split` share `items` files, speakers or the like with `other`."""

    split: str
    other: str
    items: int
    rows: int | None
    """None if a row can have several such items, and so might be counted twice."""


@dataclass
class Finding:
    groups: int = 0
    rows: int = 0
    largest: list[Group] = field(default_factory=list)
    leaks: list[Leak] = field(default_factory=list)


class Overlaps:
    def __init__(self, split_rows: Mapping[str, int], spill: IO[bytes], *, shares_media: bool) -> None:
        """`shares_media` says that different rows are expected to have the same media."""
        self._names, self._split_rows = list(split_rows), list(split_rows.values())
        self._ends = np.cumsum(self._split_rows)
        self._shares_media = shares_media
        self._finders: dict[str, RepeatFinder] = defaultdict(lambda: RepeatFinder(spill))
        self._several_in_a_row: set[str] = set()
        self._added = 0

    def add(self, batch: pa.RecordBatch) -> None:
        """The next rows, in the order of the splits."""
        rows = np.arange(self._added, self._added + len(batch))
        self._added += len(batch)
        content, media, speaker = (batch[name].to_numpy() for name in (CONTENT, MEDIA, SPEAKER))
        has_media = media != 0
        self._finders[COPIES].add(content, rows)
        if not self._shares_media:
            self._finders[VARIANTS].add(media[has_media], rows[has_media], content[has_media])
        if len(self._names) == 1:
            return
        self._finders[TEXTS].add(content[~has_media], rows[~has_media])
        self._finders[SPEAKER].add(speaker[speaker != 0], rows[speaker != 0])
        for kind in (FILES, RECORDINGS):
            lengths = np.diff(batch[kind].offsets.to_numpy())
            if lengths.max() > 1:
                self._several_in_a_row.add(kind)
            self._finders[kind].add(batch[kind].flatten().to_numpy(), rows.repeat(lengths))

    def findings(self) -> dict[str, Finding]:
        """One for each kind of overlap that this dataset could have."""
        return {kind: self._find(kind, finder) for kind, finder in self._finders.items() if finder.added}

    def _find(self, kind: str, finder: RepeatFinder) -> Finding:
        finding = Finding()
        items, rows = np.zeros((2, len(self._names), len(self._names)), np.int64)
        for groups in finder.groups():
            if kind == VARIANTS:
                groups = groups.where(groups.varies(groups.entries["variant"]))
            elif kind in LEAKS:
                groups = groups.where(groups.varies(self._splits(groups.entries["row"])))
            if not len(groups):
                continue
            sizes = groups.sizes()
            finding.groups += len(groups)
            finding.rows += int(sizes.sum())
            best = np.lexsort((groups.entries["row"][groups.starts], -sizes))[:LISTED_GROUPS]
            finding.largest += [Group(int(sizes[at]), self._examples(groups.rows(at))) for at in best]
            finding.largest.sort(key=self._rank)
            del finding.largest[LISTED_GROUPS:]
            if kind in LEAKS:
                self._count_pairs(groups, items, rows)
        finding.leaks = self._leaks(items, None if kind in self._several_in_a_row else rows)
        return finding

    def _rank(self, group: Group) -> tuple[int, int, int]:
        split, position = group.examples[0]
        return -group.size, self._names.index(split), position

    def _splits(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._ends.searchsorted(rows, "right"))

    def _examples(self, rows: np.ndarray) -> list[tuple[str, int]]:
        splits = self._splits(rows := np.unique(rows))
        place_in_split = np.arange(len(rows)) - splits.searchsorted(splits)
        chosen = np.sort(place_in_split.argsort(kind="stable")[:EXAMPLE_ROWS])
        starts = self._ends - self._split_rows
        return [(self._names[splits[at]], int(rows[at] - starts[splits[at]])) for at in chosen]

    def _count_pairs(self, groups: Groups, items: np.ndarray, rows: np.ndarray) -> None:
        from scipy.sparse import csr_array

        places = np.arange(len(groups)).repeat(groups.lengths()), self._splits(groups.entries["row"])
        weights = csr_array((groups.entries["weight"].astype(np.int64), places), (len(groups), len(items)))
        present = weights.sign()
        items += (present.T @ present).toarray()
        rows += (weights.T @ present).toarray()

    def _leaks(self, items: np.ndarray, rows: np.ndarray | None) -> list[Leak]:
        """Each pair of splits once, seen from the one that is tested on: not train, or else the smaller."""
        order = sorted(range(len(items)), key=lambda at: (self._names[at] != "train", -self._split_rows[at]))
        return [
            Leak(self._names[own], self._names[other], count, None if rows is None else int(rows[own, other]))
            for place, other in enumerate(order)
            for own in order[place + 1 :]
            if (count := int(items[own, other]))
        ]
