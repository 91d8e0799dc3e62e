"""A window's fields, from those of its cues or clips."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..curation.texts import TEXT_COLUMNS

# Both are columns of the step `transcribe`.
_HYPOTHESIS, _MODEL_LABELLED = "hypothesis", "model_labelled"


def joined_fields(rows: Sequence[Mapping[str, Any]], lengths: Sequence[float]) -> dict[str, Any]:
    """Text is joined and decimals are averaged by length. Any other value stays only if all rows have it."""
    return {name: _joined(name, [row[name] for row in rows], lengths) for name in rows[0] if name != "audio"}


def _joined(name: str, values: list[Any], lengths: Sequence[float]) -> Any:
    if name in (*TEXT_COLUMNS, _HYPOTHESIS) and any(isinstance(value, str) for value in values):
        # A translation that lacks a sentence would look complete.
        if name != _HYPOTHESIS and not all(values):
            return None
        return " ".join(word for value in values for word in (value or "").split())
    if name == _MODEL_LABELLED and True in values:
        return True
    if all(np.array_equal(value, values[0]) for value in values[1:]):
        return values[0]
    if all(isinstance(value, float | None) for value in values):
        known = [pair for pair in zip(values, lengths, strict=True) if pair[0] is not None]
        return sum(value * weight for value, weight in known) / sum(weight for _, weight in known)
    return None
