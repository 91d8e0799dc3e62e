"""The stage select: the decisions that take all rows. Duplicates go first, then the holdout, then leaks."""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from ...corpus.splits import is_evaluation, is_training
from ...errors import Dropped, ShardsmithError, logger, plural
from ..listing import Listing
from ..rejects import Repeated
from ..spool import DROPPED, respool
from .duplicates import Comparison, shared
from .holdout import STAYS, hold_out
from .neighbours import Pairs
from .settings import CurationSettings
from .survey import Survey


class _Verdict(IntEnum):
    KEPT, DUPLICATE, NEAR_DUPLICATE, CONFLICT, LEAK, GROUP_LEAK = range(6)


_REASONS = {
    _Verdict.DUPLICATE: ("duplicate", "it repeats {key} of {split}"),
    _Verdict.NEAR_DUPLICATE: ("near_duplicate", "it repeats {key} of {split}, resized or encoded anew"),
    _Verdict.CONFLICT: ("conflicting_duplicate", "it repeats {key} of {split}, which has another label"),
    _Verdict.LEAK: ("leak", "its media or text is in {split} too, as {key}"),
    _Verdict.GROUP_LEAK: ("leak", "its {group} is that of {key} in {split}"),
}
_ROWS_AT_ONCE = 4096


class Selection:
    """Rows go by their numbers over all listings."""

    def __init__(self, survey: Survey, settings: CurationSettings) -> None:
        self._survey, self._settings, self._listings = survey, settings, survey.listings
        lengths = list(map(len, self._listings))
        self._starts = np.cumsum([0, *lengths])
        self._names = [listing.split for listing in self._listings] + [one.split for one in settings.holdout]
        self._split = np.repeat(np.arange(len(lengths), dtype=np.int16), lengths)
        self._is_alive = np.concatenate([one.column("flags") & DROPPED == 0 for one in self._listings])
        self._verdict = np.zeros(sum(lengths), np.int8)
        self._repeated = np.zeros(sum(lengths), np.uint32)

    def drop_duplicates(self, comparison: Comparison, *, tries_rows: bool) -> None:
        """With `tries_rows`, a row that will not get through the steps is no first copy."""
        variants = 0
        for number in range(len(self._listings)):
            found = comparison.duplicates(among := (self._split == number) & self._is_alive)
            if tries_rows and len(rows := np.union1d(found.copies, found.firsts)):
                among[rows] = self._rows_made(rows) > 0
                found = comparison.duplicates(among)
            self._drop((found.copies, found.firsts), _Verdict.NEAR_DUPLICATE)
            self._verdict[found.copies[found.is_exact]] = _Verdict.DUPLICATE
            self._verdict[found.copies[found.has_other_label]] = _Verdict.CONFLICT
            variants += found.variants
        if variants:
            logger.warning(
                "--dedup keeps %s with the media or the turns of an earlier one, since another column "
                "differs. --dedup-ignore COLUMN lets it differ.",
                plural(variants, "row"),
            )
        if conflicts := int(np.count_nonzero(self._verdict == _Verdict.CONFLICT)):
            notice = "--dedup left out %s whose first copy has another label. Check them: the reason is %s."
            logger.warning(notice, plural(conflicts, "row"), _REASONS[_Verdict.CONFLICT][0])

    def hold_out(self, split: str) -> None:
        rows = np.flatnonzero((self._split == self._names.index(split)) & self._is_alive)
        if not len(rows):
            raise ShardsmithError(f"--holdout has no row to take: all of {split} are rejected or filtered.")
        grouping, settings = self._survey.grouping()[rows], self._settings
        for flag, column, hashes in [
            ("--group-by", settings.group_by, grouping["group"]),
            ("--stratify", settings.stratify, grouping["stratum"]),
        ]:
            if column and not hashes.any():
                raise ShardsmithError(f"No row of {split} has a {column}. Pass {flag} with another column.")
        if nameless := int(np.count_nonzero(grouping["group"] == 0)):
            logger.warning(
                "Kept in %s for want of a %s: %s.", split, settings.group_by, plural(nameless, "row")
            )
        places = hold_out(
            grouping["group"], grouping["stratum"], settings, split, lambda some: self._rows_made(rows[some])
        )
        self._split[rows[places != STAYS]] = len(self._listings) + places[places != STAYS]

    def drop_leaks(self, comparison: Comparison, held_from: str | None) -> None:
        held_out = [one.split for one in self._settings.holdout]
        trains = np.array([name == held_from or is_training(name) for name in self._names])
        tests = ~trains & [is_evaluation(name) or name in held_out for name in self._names]
        if not (trains.any() and tests.any()):
            raise ShardsmithError(
                f"--drop-leaks needs a training split and an evaluation split, and this build has "
                f"{', '.join(self._names)}. Add --holdout validation=5%, or name both with --split."
            )

        def sides() -> tuple[np.ndarray, np.ndarray]:
            return trains[self._split] & self._is_alive, tests[self._split] & self._is_alive

        had_rows = np.unique(self._split[sides()[0]])
        for pairs in comparison.leaks(*sides()):
            self._drop(pairs, _Verdict.LEAK)
        if self._settings.group_by:
            groups = self._survey.grouping()["group"]
            self._drop(shared(np.arange(len(groups)), groups, *sides()), _Verdict.GROUP_LEAK)
        if len(emptied := np.setdiff1d(had_rows, self._split[sides()[0]])):
            cause = "--group-by" if self._settings.group_by else "--drop-leaks"
            raise ShardsmithError(
                f"The split {self._names[emptied[0]]} would be empty: each of its rows leaks into an "
                f"evaluation split. Leave out {cause}."
            )

    def listings(self) -> list[Listing]:
        """Of each split, in the order that its rows had."""
        folder, found = self._survey.folder, dict[int, Listing]()
        spool = folder / "selected"
        for listing, start in zip(self._listings, self._starts, strict=False):
            for offset in range(0, len(listing), _ROWS_AT_ONCE):
                entries = next(listing[offset : offset + _ROWS_AT_ONCE].entries())
                rows = np.arange(len(entries)) + start + offset
                respool(spool, entries, self._left_out(rows), len(listing.spools))
                for split in np.unique(self._split[rows]).tolist():
                    table, spools = folder / f"selected-{split}", (*listing.spools, str(spool))
                    with open(table, "ab") as file:
                        file.write(entries[self._split[rows] == split].tobytes())
                        length = file.tell() // entries.itemsize
                    found[split] = Listing(self._names[split], str(table), spools, range(length))
        return [found[split] for split in sorted(found)]

    def _rows_made(self, rows: np.ndarray) -> np.ndarray:
        """`rows` are of one listing."""
        crew, number = self._survey.crew, self._split[rows[0]]
        # This machine may be no place for a step's model, and which links are dead changes from run to run.
        if any(step.has_start for step in crew.chain.steps) or crew.chain.remote_rows(self._listings):
            return np.ones_like(rows)
        table = self._survey.folder / "tried"
        return crew.rows_made(self._listings[number].take(rows - self._starts[number], table))

    def _drop(self, pairs: Pairs, verdict: _Verdict) -> None:
        rows, originals = pairs
        self._verdict[rows], self._repeated[rows], self._is_alive[rows] = verdict, originals, False

    def _left_out(self, rows: np.ndarray) -> Iterator[tuple[int, Dropped, None]]:
        places = np.flatnonzero(self._verdict[rows] != _Verdict.KEPT)
        gone, firsts = rows[places], self._repeated[rows[places]]
        names = self._keys_and_sources(np.union1d(gone, firsts))
        for at, row, first in zip(places.tolist(), gone.tolist(), firsts.tolist(), strict=True):
            (reason, detail), (key, source) = _REASONS[_Verdict(self._verdict[row])], names[row]
            original = {"split": self._names[self._split[first]], "key": names[first][0]}
            dropped = Repeated(
                reason, detail.format(**original, group=self._settings.group_by), key=key, source=source
            )
            dropped.repeats = original
            yield at, dropped, None

    def _keys_and_sources(self, rows: np.ndarray) -> dict[int, tuple[str, str]]:
        """`rows` are in order."""
        parts = zip(
            self._listings, self._starts, np.split(rows, rows.searchsorted(self._starts[1:-1])), strict=False
        )
        records = (record for listing, start, own in parts for record in listing.at(own - start))
        return {row: (one.key, one.source) for row, one in zip(rows.tolist(), records, strict=True)}
