"""The part of the stage select that decides which records share a window, and puts them side by side."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from ...errors import ShardsmithError, logger, plural
from ...processor import WindowRules
from ...record import Record
from ..curation.crew import Crew
from ..listing import Listing
from ..spool import JOINED, respool
from .facts import facts_of
from .layout import SLIGHT_OVERLAP, Cue, fits, lay_out, packed
from .places import PLACE, Place, text_of
from .speech import LONG_GAP, Speech

_ROWS_AT_ONCE = 4096


def plan_windows(
    listings: Sequence[Listing], listed: Sequence[Listing], crew: Crew, cache: Path
) -> list[Listing]:
    """`listed` are the `listings` before any row was left out or moved."""
    rules = crew.chain.window_rules
    assert rules
    facts = [facts_of(listing, crew, rules, cache) for listing in listings]
    if rules.same_speaker and not any(one["has_speaker"].any() for one in facts):
        raise ShardsmithError("The corpus names no speakers. Leave out --same-speaker, or name their column.")
    spoken = facts if listings == listed else [facts_of(one, crew, None, cache) for one in listed]
    speech = Speech(spoken, rules.seconds)
    plans = [_Plan(one, speech, rules) for one in facts]
    planned = [plan.applied_to(listing) for plan, listing in zip(plans, listings, strict=True)]
    _say_what_is_assumed(plans, crew, rules)
    return planned


class _Plan:
    """Of one listing. Records go by their numbers in it."""

    def __init__(self, facts: np.ndarray, speech: Speech, rules: WindowRules) -> None:
        self._facts, self._speech, self._rules = facts, speech, rules
        self.long_gaps = self.cut_off = self.tracks = 0
        is_usable = facts["is_kept"] & fits(facts["end"] - facts["start"], facts["tokens"], rules)
        # Each record is sorted to where the first of its track, or of its packed window, was listed.
        self._leader = np.arange(len(facts))
        self._is_cue = np.zeros(len(facts), bool)
        for rows in _groups(facts["track"], is_usable & (facts["track"] != 0)):
            if len(rows) > 1 or not rules.pack:
                self._leader[rows], self._is_cue[rows] = rows[0], True
        for rows in _groups(facts["company"], is_usable & ~self._is_cue) if rules.pack else ():
            seconds, tokens = facts["end"][rows] - facts["start"][rows], facts["tokens"][rows]
            self._leader[rows] = rows[
                list(packed(zip(seconds.tolist(), tokens.tolist(), strict=True), rules))
            ]
        self._order = np.lexsort((np.where(self._is_cue, facts["start"], 0), self._leader))

    def applied_to(self, listing: Listing) -> Listing:
        if not (self._rules.pack or self._is_cue.any()):
            return listing
        ordered = listing.take(self._order, Path(f"{listing.table}-ordered"))
        spool, rows = Path(f"{listing.table}-placed"), self._placed(ordered)
        with open(path := f"{listing.table}-windows", "wb") as table:
            for start in range(0, len(ordered), _ROWS_AT_ONCE):
                entries = next(ordered[start : start + _ROWS_AT_ONCE].entries())
                placed = [(at, *row) for at, row in enumerate(islice(rows, len(entries))) if row]
                respool(spool, entries, placed, len(listing.spools))
                entries["flags"][[at for at, _, place in placed if place.joins]] |= JOINED
                table.write(entries.tobytes())
        return replace(ordered, table=path, spools=(*listing.spools, str(spool)))

    def _placed(self, ordered: Listing) -> Iterator[tuple[Record, Place] | None]:
        """For each record, in the new order. None if it stays as it is."""
        texts: list[str] = []
        for record, (place, has_prompt, is_said) in zip(ordered, self._places(), strict=True):
            if not isinstance(record, Record) or place == Place():
                yield None
                continue
            if not place.joins:
                place, texts = place._replace(previous_text=" ".join(texts) if has_prompt else ""), []
            if is_said and self._rules.previous_text:
                texts.append(text_of(record.fields, self._rules.text_column))
            yield replace(record, cells={**(record.cells or {}), PLACE: place}), place

    def _places(self) -> Iterator[tuple[Place, bool, bool]]:
        """Each with whether the window before it leads up to it, and whether its text is of use."""
        for rows in _runs(self._order, self._leader):
            if self._is_cue[rows[0]]:
                yield from self._places_in_track(self._facts[rows])
            else:
                yield from ((Place(joins=at > 0), False, False) for at in range(len(rows)))

    def _places_in_track(self, facts: np.ndarray) -> Iterator[tuple[Place, bool, bool]]:
        rules, starts = self._rules, facts["start"]
        max_gap = math.inf if rules.max_gap is None else rules.max_gap
        # The gap before each cue, and the one after the last.
        heard = np.maximum.accumulate(np.append(0, facts["end"]))
        is_quiet = self._speech.is_absent(facts["track"][0], heard, np.append(starts, math.inf))
        gaps, is_alike = starts - heard[:-1], np.append(False, facts["company"][1:] == facts["company"][:-1])
        follows = is_alike & is_quiet[:-1] & (gaps <= max_gap)
        takes_gaps = is_quiet[:-1] & (rules.seconds <= max_gap < math.inf)
        columns = starts, facts["end"], facts["tokens"], follows, np.where(takes_gaps, heard[:-1], starts)
        cues, end = list(map(Cue, *(column.tolist() for column in columns))), 0.0
        self.tracks += len(cues) > 1
        for frame in lay_out(cues, rules):
            first, stop = frame.cues.start, frame.cues.stop
            self.long_gaps += bool((gaps[first + 1 : stop] > LONG_GAP).any())
            self.cut_off += bool(stop < len(cues) and gaps[stop] < -SLIGHT_OVERLAP)
            quiet = [(max(end, float(heard[first])), frame.start)] if is_quiet[first] else []
            if stop == len(cues) and is_quiet[-1]:
                quiet.append((float(heard[-1]), math.inf))
            for at in range(first, stop):
                following = cues[at + 1]._replace(tokens=math.inf) if at + 1 < len(cues) else None
                place = Place(True, cues[at]._replace(quiet_from=cues[at].start), following)
                if at == first:
                    cue = cues[at]._replace(quiet_from=frame.start)
                    place = Place(False, cue, following, quiet=tuple(quiet if rules.no_speech else ()))
                yield place, bool(is_alike[at]), bool(cues[at].tokens)
            end = frame.end


def _groups(values: np.ndarray, among: np.ndarray) -> Iterator[np.ndarray]:
    """The rows with each value, in their order."""
    rows = np.flatnonzero(among)
    return _runs(rows[values[rows].argsort(kind="stable")], values)


def _runs(rows: np.ndarray, values: np.ndarray) -> Iterator[np.ndarray]:
    own = values[rows]
    cuts = [0, *(np.flatnonzero(own[1:] != own[:-1]) + 1).tolist(), len(rows)]
    return (rows[start:stop] for start, stop in pairwise(cuts) if start < stop)


def _say_what_is_assumed(plans: Sequence[_Plan], crew: Crew, rules: WindowRules) -> None:
    if rules.max_gap is None and (count := sum(plan.long_gaps for plan in plans)):
        logger.warning(
            "A gap of over %s s between segments is taken to hold no speech, in %s. If it may, pass "
            "--max-gap with the longest pause to bridge.",
            LONG_GAP,
            plural(count, "window"),
        )
    if count := sum(plan.cut_off for plan in plans):
        logger.warning(
            "Cues overlap at the end of %s, whose sound so holds words of the next. Check the cues' times.",
            plural(count, "window"),
        )
    if (
        rules.previous_text
        and any(plan.tracks for plan in plans)
        and not (first := crew.chain.steps[0]).rules
    ):
        logger.warning("Prompts are the text as it is listed, before %s changes or drops any.", first.name)
