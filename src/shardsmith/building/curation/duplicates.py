"""Which rows repeat which, from the hashes of their contents.

Rows go by their numbers over all splits, in the corpus's order. A set of them is a mask.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...dataset.permutation import hashed
from .contents import Contents
from .neighbours import Pairs, copies_among, copies_of

_AT_ONCE = 1 << 18


class Duplicates(NamedTuple):
    copies: np.ndarray
    firsts: np.ndarray
    is_exact: np.ndarray
    has_other_label: np.ndarray
    variants: int
    """How many more rows have the files of an earlier one, and differ in the rest."""


class Comparison:
    def __init__(self, contents: Callable[[], Contents], distance: int) -> None:
        """`contents` maps the files anew each time, so that what was read does not stay in memory."""
        self._contents, self._distance = contents, distance

    def duplicates(self, among: np.ndarray) -> Duplicates:
        near, originals = copies_among(self._contents().likenesses, self._likened(among), self._distance)
        ids = self._files("content")
        ids[near] = ids[originals]
        rows = _numbers(among & (self._rows("rest") != 0))
        copies, firsts = _repeats(rows, self._with_files(self._rows("rest"), ids)[rows])
        media = self._with_files(np.zeros(len(among), np.uint64), ids)
        media[copies] = media[~among] = 0
        media.sort()
        variants = int(np.count_nonzero((media[1:] == media[:-1]) & (media[1:] != 0)))
        del ids, media, rows
        exact, labels = self._with_files(self._rows("rest"), self._files("content")), self._rows("labels")
        return Duplicates(
            copies, firsts, exact[copies] == exact[firsts], labels[copies] != labels[firsts], variants
        )

    def leaks(self, training: np.ndarray, evaluation: np.ndarray) -> Iterator[Pairs]:
        """Rows with near files; rows that share a file; and rows without files that are the same."""
        near, originals = copies_of(
            self._contents().likenesses, self._likened(evaluation), self._likened(training), self._distance
        )
        rows = self._files("row")
        leaks, firsts = np.unique(rows[near], return_index=True)
        yield leaks, rows[originals[firsts]]
        yield shared(rows, self._files("content"), training, evaluation)
        rest = self._rows("rest")
        rest[rows] = 0
        yield shared(np.arange(len(rest), dtype=np.uint32), rest, training, evaluation)

    def _likened(self, rows: np.ndarray) -> np.ndarray:
        """The files of these rows that have a perceptual hash."""
        return _numbers(rows[self._files("row")] & self._files("has_likeness"))

    def _rows(self, column: str) -> np.ndarray:
        return np.array(self._contents().rows[column])

    def _files(self, column: str) -> np.ndarray:
        return np.array(self._contents().files[column])

    def _with_files(self, hashes: np.ndarray, files: np.ndarray) -> np.ndarray:
        """Adds each row's files, whose order counts, to its hash."""
        rows = self._files("row")
        for start in range(0, len(rows), _AT_ONCE):
            own = rows[start : start + _AT_ONCE]
            places = np.arange(start + 1, start + 1 + len(own)) - rows.searchsorted(own)
            np.add.at(hashes, own, hashed(files[start : start + _AT_ONCE], places))
        return hashes


def shared(rows: np.ndarray, hashes: np.ndarray, training: np.ndarray, evaluation: np.ndarray) -> Pairs:
    """The training rows that have a hash of an evaluation row's. `rows` says whose each hash is."""
    held, firsts = np.unique(hashes[evaluation[rows]], return_index=True)
    asked = _numbers(training[rows] & (hashes != 0) & bool(len(held)))
    pieces = np.array_split(asked, len(asked) // _AT_ONCE + 1)
    found = np.concatenate(
        [one[held.take(held.searchsorted(hashes[one]), mode="clip") == hashes[one]] for one in pieces]
    )
    leaks, first_found = np.unique(rows[found], return_index=True)
    return leaks, rows[evaluation[rows]][firsts[held.searchsorted(hashes[found[first_found]])]]


def _numbers(mask: np.ndarray) -> np.ndarray:
    return np.arange(len(mask), dtype=np.uint32).compress(mask)


def _repeats(rows: np.ndarray, hashes: np.ndarray) -> Pairs:
    order = hashes.argsort(kind="stable")
    hashes.sort()
    later = np.flatnonzero(hashes[1:] == hashes[:-1]) + 1
    return rows[order[later]], rows[order[hashes.searchsorted(hashes[later])]]
