"""Turns counts into the bars, ticks and figures that the page draws."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from datasets import ClassLabel

from ..storage.columns import LIST_FEATURES
from .distribution import Distribution
from .tally import Tally

_TITLES = {
    "duration": ("Duration", "seconds"),
    "tokens": ("Tokens", "in a row"),
    "visual_tokens": ("Visual tokens", "in a row"),
    "characters": ("Text length", "characters"),
    "turns": ("Turns", "in a conversation"),
    "width": ("Image width", "pixels"),
    "height": ("Image height", "pixels"),
    "video_seconds": ("Video length", "seconds to the last stored frame"),
    "video_frames": ("Frames", "stored of a video"),
    "array_rows": ("Array length", "rows"),
    "captions": ("Captions", "in a row"),
}
_MOST_BINS, _FEWEST_BINS, _MOST_TICKS = 40, 12, 7
_CLASSES_AT_EACH_END = 12
_BARS_FOR_ALL_CLASSES = 100


@dataclass(frozen=True)
class Series:
    split: str
    counts: list[int]
    values: Distribution


@dataclass(frozen=True)
class Histogram:
    title: str
    unit: str
    bins: list[str]
    """What each bar covers."""
    ticks: list[tuple[float, str]]
    """Each with its place, from 0 to 1."""
    series: list[Series]


@dataclass(frozen=True)
class Balance:
    column: str
    classes: int
    shown: list[tuple[str, dict[str, int]]]
    """The largest and the smallest classes, with their rows in each split."""
    left_out: int
    ranked: list[int]
    """The sizes of classes at even steps from the largest to the smallest."""
    absent: dict[str, int]
    """How many of the classes each split lacks."""
    unlabelled: int


def number(value: float) -> str:
    """With about three significant digits, and no exponent."""
    if abs(value) >= 100 or value == round(value):
        return f"{value:,.0f}"
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def histograms(tally: Tally) -> list[Histogram]:
    charts = []
    for name, (title, unit) in _TITLES.items():
        splits = {split: own for split, own in tally.measures.get(name, {}).items() if own.count}
        if any(own.least or own.most for own in splits.values()):
            charts.append(_histogram(title, unit, splits))
    return charts


def _histogram(title: str, unit: str, splits: Mapping[str, Distribution]) -> Histogram:
    least, most = min(own.least for own in splits.values()), max(own.most for own in splits.values())
    usual = max(own.quantile(0.99) for own in splits.values())
    # A few outliers would squeeze all else into one bar, so they share the last.
    top = usual if usual > least and most - least > 2 * (usual - least) else most
    is_whole = all((own.values % 1 == 0).all() for own in splits.values())
    wanted = min(_MOST_BINS, max(_FEWEST_BINS, 2 * math.isqrt(max(own.count for own in splits.values()))))
    step = max(_round_step(((top - least) or 1) / wanted), 1 if is_whole else 0)
    first = math.floor(least / step)
    used = math.floor(top / step) - first + 1 + (top < most)
    # A few bars stand in the middle, at the usual width.
    bins = used if top < most else max(used, _FEWEST_BINS)
    first = max(first - (bins - used) // 2, min(first, 0))
    edges = np.round((first + np.arange(bins + 1)) * step, 12)

    single = is_whole and step == 1
    names = [
        f"{low:,.10g}" if single else f"{low:,.10g} to {high - is_whole:,.10g}"
        for low, high in pairwise(edges)
    ]
    every = round(_round_step(step * bins / _MOST_TICKS) / step) or 1
    ticks = [
        ((at + single / 2) / bins, f"{edges[at]:,.10g}")
        for at in range(bins + (not single))
        if (first + at) % every == 0
    ]
    if most >= edges[-1]:
        names[-1] = f"{edges[-2]:,.10g} to {number(most)}"
        last = 1 - 0.5 / bins
        ticks = [*(tick for tick in ticks if tick[0] < last - 1 / _MOST_TICKS), (last, f"{edges[-2]:,.10g}+")]
    return Histogram(title, unit, names, ticks, [_series(*pair, edges) for pair in splits.items()])


def _series(split: str, own: Distribution, edges: np.ndarray) -> Series:
    places = (Distribution.rounded(edges).searchsorted(own.values, "right") - 1).clip(0, len(edges) - 2)
    return Series(split, np.bincount(places, own.counts, len(edges) - 1).astype(int).tolist(), own)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * 0.999)


def balances(tally: Tally, features: Mapping[str, Any]) -> list[Balance]:
    charts = (_balance(column, counts, features[column]) for column, counts in tally.classes.items())
    return [chart for chart in charts if chart.classes > 1]


def _balance(column: str, counts: Mapping[str, Counter[str]], feature: Any) -> Balance:
    feature = feature.feature if isinstance(feature, LIST_FEATURES) else feature
    total: Counter[str] = sum(counts.values(), Counter())
    names = {value: value for value in total}
    if isinstance(feature, ClassLabel):
        names = {str(at): name for at, name in enumerate(feature.names)}
    ranked = sorted(names, key=lambda value: -total[value])
    left_out = max(0, len(ranked) - 2 * _CLASSES_AT_EACH_END)
    shown = ranked[:_CLASSES_AT_EACH_END] + ranked[_CLASSES_AT_EACH_END + left_out :]
    steps = np.linspace(0, len(ranked) - 1, min(len(ranked), _BARS_FOR_ALL_CLASSES)).round().astype(int)
    absent = {split: sum(not own[value] for value in names) for split, own in counts.items()}
    return Balance(
        column,
        len(names),
        [(names[value], {split: own[value] for split, own in counts.items()}) for value in shown],
        left_out,
        [total[ranked[at]] for at in steps],
        {split: count for split, count in absent.items() if count},
        sum(count for value, count in total.items() if value not in names),
    )
