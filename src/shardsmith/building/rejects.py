"""The reject list, and the limit past which a build fails."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..errors import Dropped, Filtered, by_reason, escaped
from ..storage.paths import open_stream

TIMEOUT = "timeout"
# A share means little in a small corpus.
ALWAYS_TOLERATED = 10


@dataclass(frozen=True)
class RejectLimit:
    amount: float
    is_percent: bool

    @classmethod
    def parse(cls, value: object) -> "RejectLimit":
        text = str(value).strip()
        if text.isdecimal():
            return cls(int(text), is_percent=False)
        if re.fullmatch(r"(\d+\.?\d*|\.\d+)%?", text):
            percent = float(text[:-1]) if text.endswith("%") else 100 * float(text)
            if percent <= 100:
                return cls(percent, is_percent=True)
        raise ValueError("it takes a share such as 5%, or a number of rows")

    def tolerated(self, listed: int) -> int:
        rows = math.floor(round(self.amount * listed / 100, 6)) if self.is_percent else int(self.amount)
        return max(ALWAYS_TOLERATED, rows)

    def __str__(self) -> str:
        return f"{self.amount:g}%" if self.is_percent else f"{self.amount:.0f}"


class Repeated(Filtered):
    """A duplicate or a leak."""

    repeats: dict[str, str]
    """The split and the key of the row that stays."""


def reject_line(split: str, reject: Dropped) -> bytes:
    fields = {name: str(getattr(reject, name)) for name in ("key", "source", "reason", "detail")}
    repeats = {"repeats": reject.repeats} if isinstance(reject, Repeated) else {}
    line = json.dumps({"split": split, **fields, **repeats}, ensure_ascii=False)
    # Some readers take these for line ends.
    for separator in "\x85\u2028\u2029":
        line = line.replace(separator, f"\\u{ord(separator):04x}")
    return line.encode(errors="replace") + b"\n"


def reject_texts(path: Path) -> list[str]:
    return [_text(json.loads(line)) for line in path.read_bytes().splitlines()]


def _text(reject: dict[str, str]) -> str:
    return str(Dropped(reject["reason"], reject["detail"], source=reject["source"]))


def describe_rejects(path: Path, listed: int) -> str:
    """How many rows the list at `path` holds, why, and its first."""
    reasons: Counter[str] = Counter()
    first = ""
    with open_stream(path) as lines:
        for reject in map(json.loads, lines):
            reasons[reject["reason"]] += 1
            first = first or _text(reject)
    return (
        f"{reasons.total():,} of {listed:,} rows were rejected ({by_reason(reasons)}). "
        f"They are listed in {path}. The first is {escaped(first)}."
    )


def too_many_rejects(path: Path, listed: int, limit: RejectLimit) -> str:
    return (
        f"Stopped because rejects passed --max-rejects {limit}. {describe_rejects(path, listed)} "
        "Fix them, raise --max-rejects, or build other splits with --split (in load_dataset, splits=)."
    )


def no_survivor(path: Path, listed: int, filtered_lists: Iterable[Path]) -> str:
    if not path.stat().st_size:
        first = "".join(f" The first is {reject_texts(one)[0]}." for one in islice(filtered_lists, 1))
        return f"No row survived: the options filter out all {listed:,}. Loosen them.{first}"
    return f"No row survived. {describe_rejects(path, listed)}"


def none_held_out(split: str, reasons: Mapping[str, int] | None = None) -> str:
    counts = f" ({by_reason(reasons)})" if reasons else ""
    return (
        f"The split {split} would be empty: the rows that --holdout took were all rejected or filtered as "
        f"they were processed{counts}. Hold out more, or pass another --holdout-seed."
    )
