"""Turns counts into the bars, ticks and figures that the page draws."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from .totals import Classes, Distribution, Measures, names_by_number

_TITLES = {
    "duration": ("Duration", "seconds"),
    "tokens": ("Tokens", "in a row"),
    "trained_tokens": ("Trained tokens", "in a row"),
    "trained_share": ("Trained share", "% of a row's tokens"),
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
_MAX_BINS, _MIN_BINS, _MAX_TICKS = 40, 12, 7
_CLASSES_AT_EACH_END = 12
_BARS_FOR_ALL_CLASSES = 100

Chart = dict[str, Any]
"""The values that distributions.html draws one figure from."""


def number(value: float) -> str:
    """With about three significant digits, and no exponent."""
    if abs(value) >= 100 or value == round(value):
        return f"{value:,.0f}"
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def histograms(measures: Measures) -> list[Chart]:
    charts = []
    for name, (title, unit) in _TITLES.items():
        splits = {split: own for split, own in measures.get(name, {}).items() if own.count}
        if any(own.min or own.max for own in splits.values()):
            charts.append({"title": title, "unit": unit, **_histogram(splits)})
    return charts


def _histogram(splits: Mapping[str, Distribution]) -> Chart:
    """The range that each bin covers, the ticks with their places from 0 to 1, and each split's counts."""
    lowest, highest = min(own.min for own in splits.values()), max(own.max for own in splits.values())
    usual = max(own.quantile(0.99) for own in splits.values())
    # A few outliers would squeeze all else into one bar, so they share the last.
    top = usual if usual > lowest and highest - lowest > 2 * (usual - lowest) else highest
    is_whole = all((own.values % 1 == 0).all() for own in splits.values())
    wanted = min(_MAX_BINS, max(_MIN_BINS, 2 * math.isqrt(max(own.count for own in splits.values()))))
    step = max(_round_step(((top - lowest) or 1) / wanted), 1 if is_whole else 0)
    first = math.floor(lowest / step)
    used = math.floor(top / step) - first + 1 + (top < highest)
    # A few bars stand in the middle, at the usual width.
    bins = used if top < highest else max(used, _MIN_BINS)
    first = max(first - (bins - used) // 2, min(first, 0))
    edges = np.round((first + np.arange(bins + 1)) * step, 12)

    single = is_whole and step == 1
    labels = [f"{edge:,.10g}" for edge in edges]
    ranges = [f"{low:,.10g} to {high - is_whole:,.10g}" for low, high in pairwise(edges)]
    names = labels[:-1] if single else ranges
    every = round(_round_step(step * bins / _MAX_TICKS) / step) or 1
    marked = range(-first % every, bins + (not single), every)
    ticks = [((at + single / 2) / bins, labels[at]) for at in marked]
    if highest >= edges[-1]:
        names[-1] = f"{labels[-2]} to {number(highest)}"
        last = 1 - 0.5 / bins
        ticks = [*(tick for tick in ticks if tick[0] < last - 1 / _MAX_TICKS), (last, f"{labels[-2]}+")]
    series = [(split, own.binned(edges), own) for split, own in splits.items()]
    return {"bins": names, "ticks": ticks, "series": series}


def _round_step(minimum: float) -> float:
    power = 10.0 ** math.floor(math.log10(minimum))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= minimum * 0.999)


def balances(classes: Classes, features: Mapping[str, Any]) -> list[Chart]:
    charts = (_balance(column, counts, features[column]) for column, counts in classes.items())
    return [chart for chart in charts if chart["classes"] > 1]


def _balance(column: str, counts: Mapping[str, Counter[str]], feature: Any) -> Chart:
    """The largest and smallest classes by split, and the sizes of all at even steps from large to small."""
    total: Counter[str] = sum(counts.values(), Counter())
    if (names := names_by_number(feature)) is None:
        names = {value: value for value in total}
    ranked = sorted(names, key=lambda value: -total[value])
    left_out = max(0, len(ranked) - 2 * _CLASSES_AT_EACH_END)
    shown = ranked[:_CLASSES_AT_EACH_END] + ranked[_CLASSES_AT_EACH_END + left_out :]
    steps = np.linspace(0, len(ranked) - 1, min(len(ranked), _BARS_FOR_ALL_CLASSES)).round().astype(int)
    absent = {split: sum(not own[value] for value in names) for split, own in counts.items()}
    return {
        "column": column,
        "classes": len(names),
        "shown": [(names[value], {split: own[value] for split, own in counts.items()}) for value in shown],
        "left_out": left_out,
        "ranked": [total[ranked[at]] for at in steps],
        "absent": {split: count for split, count in absent.items() if count},
        "unlabelled": sum(count for value, count in total.items() if value not in names),
    }
