"""A list's times and channels, which mean what the rest of their column shows them to."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import Reject, UsageError
from ..options import Option
from .tables import Row
from .trace import guess

TIMES = ("start", "end", "duration")
_NUMBER = re.compile(r"\+?([\d.,]+(?:e[-+]?\d+)?)( ?m?s)?", re.IGNORECASE)
_GAP_IN_DIGITS = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
# pandas writes whole numbers so, in a column that has a gap.
_CHANNEL = re.compile(r"([0-9]{1,3})(?:[.,]0+)?")
_GROUPED = re.compile(r"[1-9]\d{,2}([.,])\d{3}(\1\d{3})*")
_TIME = re.compile(r"\d[\d:.,]*( ?m?s)?", re.IGNORECASE)
# But ELAN's ss.msec is seconds.
_MILLISECONDS = re.compile(r"(?<!ss\.)(ms|msec|milliseconds)\W*\Z")
_COUNT = re.compile(r"frame|sample")
_SIDES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}


def _column(help: str) -> Option[str | None]:
    return Option(None, help, metavar="NAME")


class TimeColumns:
    """A base for a builder whose lists may have times. It takes their flags."""

    start_column = _column("The column of the times at which the clips start, or none.")
    end_column = _column("The column of the times at which they end, or none.")
    duration_column = _column("The column of their lengths, where there are no ends.")
    time_unit: Option[str | None] = Option(
        None, "The unit of the times. [default: ms if a column's name says so, else s]", choices=["s", "ms"]
    )
    segments = Option(True, "Cut each clip at its row's offset and duration, or start and end.")

    def check_cutting(self, *roles: str) -> None:
        """Refuse a flag for one of these columns beside `--no-segments`."""
        if not self.segments and (named := [role for role in roles if getattr(self, f"{role}_column")]):
            raise UsageError(f"--{named[0]}-column has no use with --no-segments. Leave one out.")


def holds_times(column: str, rows: Sequence[Row]) -> bool:
    cells = [cell for row in rows if (cell := row.get(column))]
    return 2 * sum(bool(_TIME.fullmatch(cell)) for cell in cells) > len(cells)


def holds_channels(column: str, audio: str, rows: Sequence[Row]) -> bool:
    """Only if rows take different ones of one recording. Otherwise it may be a source's number or name."""
    cells: dict[str, set[str]] = defaultdict(set)
    for row in filter(lambda row: row.get(column), rows):
        cells[row.get(audio)].add(row.get(column).lower())
    numbers = set(map(_number, set[str]().union(*cells.values()) - _SIDES.keys()))
    return any(len(its) > 1 for its in cells.values()) and numbers <= set(range(len(numbers) + 1))


def _number(cell: str) -> int | None:
    return int(found[1]) if (found := _CHANNEL.fullmatch(cell)) else None


class Segments:
    """Reads the columns that `roles` name, as `rows`, the list's first, suggest. `media` is a role."""

    def __init__(
        self, name: str, media: str, roles: Mapping[str, str], rows: Sequence[Row], unit: str | None
    ) -> None:
        self._name, self._media, self._channel = name, roles[media], roles.get("channel")
        # By itself, a duration only describes the clip, and is rounded.
        is_cut = "start" in roles or "end" in roles
        self._columns = {role: roles[role] for role in TIMES if role in roles and is_cut}
        self._units = {role: unit or _unit_of(column) for role, column in self._columns.items()}
        cells = [row.get(column) for row in rows for column in self._columns.values()]
        self._numbers = [found[1] for found in map(_NUMBER.fullmatch, cells) if found]
        self._decimal_mark = _decimal_mark(self._numbers)
        self._has_hundreds = any(number.isdigit() and len(number) > 2 for number in self._numbers)
        self._timed = {row.get(self._media) for row in rows if row.get(self._columns.get("start", ""))}
        if self._numbers and not unit:
            units = (f"{self._columns[role]} in {one}" for role, one in self._units.items())
            guess(f"{name}: the times are {', '.join(units)}. --time-unit changes that.")
        self._first_channel = self._find_first_channel(rows) if self._channel else 0

    def of(self, row: Row) -> dict[str, Any] | None:
        """The keywords of `segment`, or None for the whole file. It raises `Reject`."""
        times = {role: self._time(row.get(column), role) for role, column in self._columns.items()}
        if self._timed and not times["start"]:
            # NeMo leaves out an offset of 0, but an empty cell is a gap.
            is_gap = self._columns["start"] in row.cells and row.get(self._media) in self._timed
            if times.get("end") or is_gap:
                raise Reject("bad_segment", f"its {self._columns['start']} is empty")
        channel = self._channel_of(row.get(self._channel)) if self._channel else None
        if channel is None and not any(times.values()):
            return None
        return {"start": None, **times, "channel": channel}

    def in_key(self, row: Row) -> str:
        """What tells a row's segment from the others of its recording."""
        start = row.get(self._columns.get("start", ""))
        start += "ms" if start and self._units["start"] == "ms" else ""
        parts = [start or "0"] * bool(self._columns) + [row.get(self._channel or "")]
        return "".join("_" + re.sub(r"\W", "_", part) for part in parts if part)

    def _time(self, cell: str, role: str) -> str:
        if not (found := _NUMBER.fullmatch(_GAP_IN_DIGITS.sub("", cell))):
            return cell
        number, unit = found[1], (found[2] or self._units[role]).strip().lower()
        if (grouped := _GROUPED.fullmatch(number)) and self._marks_thousands(grouped, unit):
            guess(f'{self._name}: in a time, "{grouped[1]}" before three digits marks thousands.')
            number = number.replace(grouped[1], "")
        elif grouped and grouped[1] == ",":
            if not self._decimal_mark:
                guess(f'{self._name}: in a time, "," is the decimal mark.')
            number = number.replace(",", ".")
        return number + unit

    def _marks_thousands(self, grouped: re.Match[str], unit: str) -> bool:
        mark = grouped[1]
        if grouped[2] or self._decimal_mark:
            return bool(grouped[2]) or mark != self._decimal_mark
        # No one times speech to the microsecond, but a program may print 500 as 500.000.
        if unit == "ms":
            return not all(number.endswith(f"{mark}000") for number in self._numbers)
        return mark == "," and self._has_hundreds

    def _find_first_channel(self, rows: Sequence[Row]) -> int:
        found = (_number(row.get(self._channel or "")) for row in rows)
        numbers = {number for number in found if number is not None}
        first = int(bool(numbers) and 0 not in numbers and max(numbers) > 1)
        if numbers:
            guess(f"{self._name}: {self._channel} counts channels from {first}. Write A and B to be sure.")
        return first

    def _channel_of(self, cell: str) -> int | None:
        if not cell:
            return None
        number = -1 if (written := _number(cell)) is None else written - self._first_channel
        if (channel := _SIDES.get(cell.lower(), number)) < 0:
            raise Reject(
                "bad_segment", f"{cell[:40]!r} is not a channel, counting from {self._first_channel}"
            )
        return channel


def _unit_of(column: str) -> str:
    if _COUNT.search(column):
        raise UsageError(f"{column} counts samples or frames, which are not read. Add a column of seconds.")
    return "ms" if _MILLISECONDS.search(column) else "s"


def _decimal_mark(numbers: list[str]) -> str | None:
    """The last mark in those that cannot be whole numbers with marked thousands, if they agree."""
    plain = (number.rstrip("0123456789") for number in numbers if not _GROUPED.fullmatch(number))
    marks = {number[-1] for number in plain if number}
    return marks.pop() if len(marks) == 1 else None
