"""Which rows repeat which, from the hashes of their contents. Rows go by their numbers over all splits."""

from collections.abc import Callable, Iterator

import numpy as np

from ...dataset.permutation import hashed
from .contents import Contents
from .neighbours import originals

REASONS = ("duplicate", "near_duplicate", "conflicting_duplicate")
_AT_ONCE = 1 << 18

Pairs = tuple[np.ndarray, np.ndarray]
"""Rows, and for each the row that it repeats."""


class Comparison:
    def __init__(self, contents: Callable[[], Contents], distance: int) -> None:
        """`contents` maps the files anew each time, so that what was read does not stay in memory."""
        self._contents = contents
        original = originals(contents().likenesses, distance)
        self._ids = self._files("content")
        """For each file, the content of the first that is like it."""
        has_likeness = self._files("has_likeness")
        self._ids[has_likeness] = self._ids[has_likeness][original]

    def duplicates(self, rows: np.ndarray) -> Pairs:
        """Among `rows`, of which the earlier stay."""
        rows = rows[(self._rows("rest") != 0)[rows]]
        return _repeats(rows, self._with_files(self._rows("rest"), self._ids)[rows])

    def reasons(self, copies: np.ndarray, firsts: np.ndarray) -> np.ndarray:
        """Which of `REASONS` each pair of duplicates has."""

        def differ(hashes: np.ndarray) -> np.ndarray:
            return np.asarray(hashes[copies] != hashes[firsts])

        is_near = differ(self._with_files(self._rows("rest"), self._files("content")))
        return np.where(differ(self._rows("labels")), 2, is_near)

    def variants(self, rows: np.ndarray) -> int:
        """How many of `rows` have the same files as an earlier one."""
        media = self._with_files(np.zeros(len(self._contents().rows), np.uint64), self._ids)[rows]
        media.sort()
        return int(np.count_nonzero((media[1:] == media[:-1]) & (media[1:] != 0)))

    def leaks(self, is_training: np.ndarray, is_evaluation: np.ndarray) -> Iterator[Pairs]:
        """Rows that share a file; and rows without files that are the same."""
        yield shared(self._files("row"), self._ids, is_training, is_evaluation)
        rest = self._rows("rest")
        rest[self._files("row")] = 0
        yield shared(np.arange(len(rest), dtype=np.uint32), rest, is_training, is_evaluation)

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


def shared(rows: np.ndarray, hashes: np.ndarray, is_training: np.ndarray, is_evaluation: np.ndarray) -> Pairs:
    """The training rows that have a hash of an evaluation row's. `rows` says whose each hash is."""
    held, firsts = np.unique(hashes[is_evaluation[rows]], return_index=True)
    found = np.flatnonzero(is_training[rows] & (hashes != 0) & bool(len(held)))
    pieces = np.array_split(found, len(found) // _AT_ONCE + 1)
    found = np.concatenate(
        [one[held.take(held.searchsorted(hashes[one]), mode="clip") == hashes[one]] for one in pieces]
    )
    leaks, first_found = np.unique(rows[found], return_index=True)
    return leaks, rows[is_evaluation[rows]][firsts[held.searchsorted(hashes[found[first_found]])]]


def _repeats(rows: np.ndarray, hashes: np.ndarray) -> Pairs:
    order = hashes.argsort(kind="stable")
    hashes.sort()
    later = np.flatnonzero(hashes[1:] == hashes[:-1]) + 1
    return rows[order[later]], rows[order[hashes.searchsorted(hashes[later])]]
