"""What `build --dry-run` found, for people."""

from collections import Counter
from typing import Any

from .summary import size_text, table_lines

_COUNTS = ("listed", "rows", "rejected", "filtered", "shards")


def describe_dry_run(summary: dict[str, Any]) -> str:
    splits = summary["splits"]
    table = [["split", *_COUNTS, "size"]]
    table += [
        [name, *(f"{split[count]:,}" for count in _COUNTS), size_text(split["bytes"])]
        for name, split in splits.items()
    ]
    width, workers = max(map(len, summary["columns"])), summary["workers"]
    listed = sum(split["listed"] for split in splits.values())
    lines = [
        f"Builder {summary['builder']}, processor {summary['processor']}, format {summary['format']}.",
        "",
        "Columns:",
        *(f"  {name:{width}}  {kind}" for name, kind in summary["column_types"].items()),
        "",
        f"Estimates from {summary['sampled']:,} of {listed:,} rows:",
        *table_lines(table),
        "",
        f"Time: about {_duration(summary['seconds'])} with {workers} worker{'' if workers == 1 else 's'}.",
    ]
    for outcome in ("rejected", "filtered"):
        reasons = sum((Counter(split[f"{outcome}_by_reason"]) for split in splits.values()), Counter[str]())
        if reasons:
            counts = ", ".join(f"{reason} {count:,}" for reason, count in reasons.most_common())
            lines.append(f"{outcome.capitalize()}, by estimate: {counts}.")
    lines += [f"  {reject}" for reject in summary["first_rejects"]]
    if summary["too_many_rejects"]:
        lines.append("With so many rejects the build would fail. Mend them, or raise --max-rejects.")
    return "\n".join([*lines, "Nothing was written."])


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
