"""Where anybody speaks in each recording, in whatever split, and whether or not the row is kept."""

from collections.abc import Sequence

import numpy as np

LONG_GAP = 2
"""Seconds. A longer gap between cues may well hold a sentence."""
# Speech that reaches no further into a gap is a matter of rounding.
_TRACE = 0.02


class Speech:
    def __init__(self, facts: Sequence[np.ndarray], longest_cue: float) -> None:
        """`facts` are those of each listing."""
        spans = np.concatenate([part for one in facts for part in (one[one["track"] != 0], _lost(one))])
        self._spans = spans[np.lexsort((spans["start"], spans["track"]))]
        self._tracks, self._longest_cue = self._spans["track"].copy(), longest_cue

    def is_absent(self, track: np.uint64, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """From each of these gaps."""
        spans = self._spans[self._tracks.searchsorted(track) : self._tracks.searchsorted(track, "right")]
        # An end may be mistyped by an hour, which must not part all the cues that lie before it.
        likely = spans[spans["end"] - spans["start"] <= self._longest_cue]
        is_long = ends - starts > LONG_GAP
        is_heard = np.where(is_long, _reach_into(spans, starts, ends), _reach_into(likely, starts, ends))
        return np.asarray(~is_heard | (ends <= starts + _TRACE))


def _reach_into(spans: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    heard = np.maximum.accumulate(np.append(0, spans["end"]))
    return np.asarray(heard[spans["start"].searchsorted(ends - _TRACE)] > starts + _TRACE)


def _lost(facts: np.ndarray) -> np.ndarray:
    """A reject without times is taken to lie between the two segments that it is listed between."""
    known = np.flatnonzero(facts["track"])
    places = np.unique(known.searchsorted(np.flatnonzero(facts["is_lost"])))
    places = places[(places > 0) & (places < len(known))]
    before, after = facts[known[places - 1]], facts[known[places]]
    between = before.copy()
    between["start"], between["end"] = before["end"], after["start"]
    return np.asarray(between[(before["track"] == after["track"]) & (before["end"] < after["start"])])
