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
from ..storage.web_rules import DEAD_LINKS, DeadLink

TIMEOUT = "timeout"
# A share means little in a small corpus.
ALWAYS_TOLERATED = 10
# Dead links end a build only if they are nearly all; or, so that a long list stops soon, all so far.
_NEARLY_ALL, _HOPELESS_SHARE, _HOPELESS_ROWS = 0.9, 0.999, 10_000


@dataclass(frozen=True)
class RejectLimit:
    amount: float
    is_percent: bool
    spares_dead_links: bool = False
    """Only the default does."""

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


@dataclass(frozen=True)
class Tolerance:
    """A limit, applied to a corpus."""

    limit: RejectLimit
    listed: int
    remote_rows: int = 0
    """Those that are downloaded."""

    @property
    def spared(self) -> tuple[str, ...]:
        """The reasons that do not count against the limit."""
        return DEAD_LINKS if self.limit.spares_dead_links and self.remote_rows else ()

    def room(self, rejected: Mapping[str, int]) -> int:
        """How many more rejects may count. It is below 0 once there are too many."""
        return self.limit.tolerated(self.listed) - sum(rejected.values()) + self._dead_links(rejected)

    def is_passed(self, rejected: Mapping[str, int], done: int = 0) -> bool:
        """`done` rows have been tried so far."""
        dead = self._dead_links(rejected)
        is_hopeless = dead >= max(_HOPELESS_ROWS, _HOPELESS_SHARE * done) if done else False
        nearly_all = max(ALWAYS_TOLERATED, _NEARLY_ALL * self.remote_rows)
        return self.room(rejected) < 0 or dead > nearly_all or is_hopeless

    def complaint(self, rejected: Mapping[str, int], path: Path) -> str:
        """Why the build stops. `path` lists the rejects."""
        rejects = describe_rejects(path, self.listed)
        if self.room(rejected) >= 0:
            return (
                f"Stopped because nearly all downloads failed. {rejects} Check the network and run the same "
                "command again, or pass --max-rejects 100% to take what there is."
            )
        return (
            f"Stopped because rejects passed --max-rejects {self.limit}. {rejects} "
            "Fix them, raise --max-rejects, or build other splits with --split (in load_dataset, splits=)."
        )

    def _dead_links(self, rejected: Mapping[str, int]) -> int:
        return sum(rejected.get(reason, 0) for reason in self.spared)


class Repeated(Filtered):
    """A duplicate or a leak."""

    repeats: dict[str, str]
    """The split and the key of the row that stays."""


def reject_line(split: str, reject: Dropped) -> bytes:
    fields = {name: str(getattr(reject, name)) for name in ("key", "source", "reason", "detail")}
    more: dict[str, object] = {"repeats": reject.repeats} if isinstance(reject, Repeated) else {}
    if isinstance(reject, DeadLink):
        more = {"status": reject.status, "transient": reject.is_transient}
    line = json.dumps({"split": split, **fields, **more}, ensure_ascii=False)
    # Some readers take these for line ends.
    for separator in "\x85\u2028\u2029":
        line = line.replace(separator, f"\\u{ord(separator):04x}")
    return line.encode(errors="replace") + b"\n"


def dropped_of(line: bytes, kind: type[Dropped]) -> Dropped:
    """What a step or a download gave to `reject_line`."""
    fields = json.loads(line)
    kind = DeadLink if "transient" in fields else kind
    dropped = kind(fields["reason"], fields["detail"], key=fields["key"], source=fields["source"])
    if isinstance(dropped, DeadLink):
        dropped.status, dropped.is_transient = fields["status"], fields["transient"]
    return dropped


def reject_texts(path: Path) -> list[str]:
    return [str(dropped_of(line, Dropped)) for line in path.read_bytes().splitlines()]


def describe_rejects(path: Path, listed: int) -> str:
    """How many rows the list at `path` holds, why, and its first."""
    reasons: Counter[str] = Counter()
    first = ""
    with open_stream(path) as lines:
        for line in lines:
            reasons[json.loads(line)["reason"]] += 1
            first = first or str(dropped_of(line, Dropped))
    return (
        f"{reasons.total():,} of {listed:,} rows were rejected ({by_reason(reasons)}). "
        f"They are listed in {path}. The first is {escaped(first)}."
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
