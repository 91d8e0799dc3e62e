"""What the plan of the windows tells a worker. It travels with each record, to any machine."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...processor import WindowRules
from ...record import Record
from .layout import Cue

PLACE = "its window"
"""Among a record's cells. No column has a space in its name."""


class Place(NamedTuple):
    joins: bool = False
    """Whether it shares a window with the record before it."""
    cue: Cue | None = None
    """None for a clip."""
    following: Cue | None = None
    previous_text: str = ""
    quiet: tuple[tuple[float, float], ...] = ()
    """Stretches without speech beside it, which no window holds."""


def place_of(record: Any) -> Place:
    place: Place = (getattr(record, "cells", None) or {}).get(PLACE, Place())
    return place


def company(record: Record, fields: Mapping[str, Any], rules: WindowRules) -> tuple[Any, ...]:
    """Only rows that agree in this share a window. A speaker without a name is like no other."""
    return fields.get("language") or None, (record.speaker or [record.key]) if rules.same_speaker else None


def text_of(fields: Mapping[str, Any], column: str) -> str:
    return " ".join((fields.get(column) or "").split())
