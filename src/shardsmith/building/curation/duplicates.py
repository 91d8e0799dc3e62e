"""Which rows repeat which, from the hashes of their contents. Rows go by their numbers over all splits."""

import numpy as np

from ...dataset.permutation import hashed
from .contents import Contents
from .neighbours import originals

REASONS = ("duplicate", "near_duplicate", "conflicting_duplicate")
_AT_ONCE = 1 << 18

Pairs = tuple[np.ndarray, np.ndarray]
"""Rows, and for each the row that it repeats."""


class Comparison:
    def __init__(self, contents: Contents, distance: int) -> None:
        self._rows, self._files = contents.rows, contents.files
        original = originals(contents.likenesses, distance)
        self._ids = np.array(self._files["content"])
        """For each file, the content of the first that is like it."""
        alike = np.flatnonzero(self._files["has_likeness"])
        self._ids[alike] = self._ids[alike[original]]

    def duplicates(self, rows: np.ndarray) -> Pairs:
        """Among `rows`, of which the earlier stay."""
        rows = rows[self._rows["rest"][rows] != 0]
        return _repeats(rows, self._with_files(self._rows["rest"], self._ids)[rows])

    def reasons(self, copies: np.ndarray, firsts: np.ndarray) -> np.ndarray:
        """Which of `REASONS` each pair of duplicates has."""
        exact, labels = self._with_files(self._rows["rest"], self._files["content"]), self._rows["labels"]
        return np.where(labels[copies] != labels[firsts], 2, exact[copies] != exact[firsts]).astype(np.uint8)

    def variants(self, rows: np.ndarray) -> int:
        """How many of `rows` have the same files as another."""
        media = self._with_files(np.zeros(len(self._rows), np.uint64), self._ids)[rows]
        return len(_repeats(rows[media != 0], media[media != 0])[0])

    def leaks(self, is_training: np.ndarray, is_evaluation: np.ndarray) -> Pairs:
        """Rows that share a file; and rows without files that are the same."""
        bare = self._rows["rest"] != 0
        bare[self._files["row"]] = False
        rows = np.concatenate([self._files["row"], np.flatnonzero(bare).astype(np.uint32)])
        return shared(rows, np.concatenate([self._ids, self._rows["rest"][bare]]), is_training, is_evaluation)

    def _with_files(self, hashes: np.ndarray, files: np.ndarray) -> np.ndarray:
        """The order of a row's files counts."""
        total, rows = np.array(hashes), np.array(self._files["row"])
        for start in range(0, len(rows), _AT_ONCE):
            own = rows[start : start + _AT_ONCE]
            places = np.arange(start + 1, start + 1 + len(own)) - rows.searchsorted(own)
            np.add.at(total, own, hashed(files[start : start + _AT_ONCE], places))
        return total


def shared(rows: np.ndarray, hashes: np.ndarray, is_training: np.ndarray, is_evaluation: np.ndarray) -> Pairs:
    """The training rows that have a hash of an evaluation row's. `rows` says whose each hash is."""
    held, firsts = np.unique(hashes[is_evaluation[rows]], return_index=True)
    found = np.flatnonzero(is_training[rows] & (hashes != 0) & bool(len(held)))
    found = found[held.take(held.searchsorted(hashes[found]), mode="clip") == hashes[found]]
    leaks, first_found = np.unique(rows[found], return_index=True)
    return leaks, rows[is_evaluation[rows]][firsts[held.searchsorted(hashes[found[first_found]])]]


def _repeats(rows: np.ndarray, hashes: np.ndarray) -> Pairs:
    order = hashes.argsort(kind="stable")
    hashes = hashes[order]
    later = np.flatnonzero(hashes[1:] == hashes[:-1]) + 1
    return rows[order[later]], rows[order[hashes.searchsorted(hashes[later])]]
