"""A dataset's summary, for people."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from shardsmith.locations import is_url

_COUNTS = ("rows", "rejected", "filtered", "shards")
_STOCK_FORMATS = ("parquet", "arrow", "webdataset")


def describe_dataset(summary: dict[str, Any], out: str) -> str:
    splits = summary["splits"]
    table = [["split", *_COUNTS, "size"]]
    table += [
        [name, *(f"{split[c]:,}" for c in _COUNTS), size_text(split["bytes"])]
        for name, split in splits.items()
    ]
    lines = [
        f"{out}: {summary['format']}, builder {summary['builder']}, processor {summary['processor']}",
        "",
        *table_lines(table),
        "",
        f"Columns: {', '.join(summary['columns'])}",
    ]
    if rejected := _reasons(splits, "rejected_by_reason"):
        lines.append(f"Rejected: {rejected}. See {_reject_list(out)}")
    if filtered := _reasons(splits, "filtered_by_reason"):
        lines.append(f"Filtered: {filtered}")
    loader = (
        "datasets.load_dataset"
        if summary["format"] in _STOCK_FORMATS and not is_url(out)
        else "shardsmith.read"
    )
    lines.append(f"Load it with: {loader}({json.dumps(_as_folder(out), ensure_ascii=False)})")
    return "\n".join(lines)


def describe_push(push: dict[str, Any]) -> str:
    arguments = [json.dumps(push["repo_id"])]
    if push["config_name"] != "default":
        arguments.append(json.dumps(push["config_name"]))
    if push["revision"] != "main":
        arguments.append(f"revision={json.dumps(push['revision'])}")
    sent = f"Pushed {push['files_uploaded']:,} files ({size_text(push['bytes_uploaded'])}) to {push['url']}"
    unchanged = f"{push['url']} has this dataset already."
    load = f"Load it with: datasets.load_dataset({', '.join(arguments)})"
    return f"{sent if push['commits'] else unchanged}\n{load}"


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """Names to the left, and the numbers after them to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def _reject_list(out: str) -> str:
    # A format whose readers open every visible file has it under this name.
    hidden = os.path.join(out, "_rejects.jsonl")
    return hidden if os.path.exists(hidden) else os.path.join(out, "rejects.jsonl")


def _as_folder(out: str) -> str:
    """`load_dataset` takes a bare `parquet` or `arrow` for its own loader, and does not expand `~`."""
    path = os.path.expanduser(out.removeprefix("file://"))
    loaders = {
        "arrow",
        "audiofolder",
        "csv",
        "imagefolder",
        "json",
        "pandas",
        "parquet",
        "text",
        "webdataset",
        "xml",
    }
    return f"./{path}" if path in loaders else path


def _reasons(splits: dict[str, Any], field: str) -> str:
    total: Counter[str] = sum((Counter(split[field]) for split in splits.values()), Counter())
    return ", ".join(f"{reason} {count:,}" for reason, count in total.most_common())


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.95:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"
