"""The text that the commands print about a dataset, a dry run, a push or a mix."""

import json
import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from shardsmith.dataset.account import unused_lines
from shardsmith.dataset.manifest import REJECT_LIST, total
from shardsmith.dataset.opening import PUSHED_FOLDER
from shardsmith.errors import by_reason, escaped, plural, size_text, some
from shardsmith.storage.paths import is_url

_COUNTS = ("rows", "rejected", "filtered", "shards")
# `formats` and `datasets` know these two, but are too slow to import for `info`.
_STOCK_FORMATS = ("parquet", "arrow", "webdataset")
_STOCK_LOADERS = (*_STOCK_FORMATS, "audiofolder", "csv", "imagefolder", "json", "pandas", "text", "xml")
# `load_dataset` takes such a path for a pattern, a chain of URLs or a script.
_MISREAD_BY_STOCK = re.compile(r"[*?[]|::|\.py$")


def describe_dataset(summary: dict[str, Any], out: str) -> str:
    splits, name = summary["splits"], escaped(out)
    lines = [
        f"{name}: {summary['format']}, builder {summary['builder']}, processor {summary['processor']}",
        "",
        *_split_table(splits, _COUNTS),
        "",
        f"Columns: {', '.join(summary['columns'])}",
    ]
    if {"recording", "start", "clips"} <= set(summary["columns"]):
        lines.append(f"Cues or clips listed: {sum(split['listed'] for split in splits.values()):,}")
    if rejected := _reasons(splits, "rejected_by_reason"):
        # A format whose readers open every visible file hides the list.
        prefix = "_" if os.path.exists(os.path.join(out, f"_{REJECT_LIST}")) else ""
        lines.append(f"Rejected: {by_reason(rejected)}. See {os.path.join(name, prefix + REJECT_LIST)}")
    if filtered := _reasons(splits, "filtered_by_reason"):
        reason = shlex.quote(next(iter(filtered))) if len(filtered) == 1 else "NAME"
        lines.append(
            f"Filtered: {by_reason(filtered)}. See shardsmith show {shlex.quote(name)} --reason {reason}"
        )
    lines += _unused_lines(summary)
    lines.append(f"Load it with: {_loading_call(summary, out)}")
    return "\n".join(lines)


def describe_plan(plan: dict[str, Any], out: str) -> str:
    shards, place = plan["shards_to_build"], shlex.quote(out)
    rows, reused = plural(plan["listed"], "row"), plan["shards_reused"]
    lines = [f"Planned {rows}: {plural(shards, 'shard')} to build, {reused:,} to reuse."]
    lines += _unused_lines(plan)
    if shards:
        lines.append(
            f"Choose N up to {shards}, and for each I from 0 to N-1 run: shardsmith work {place} --part I/N"
        )
    return "\n".join([*lines, f"Then run: shardsmith publish {place}"])


def describe_push(push: dict[str, Any], summary: dict[str, Any]) -> str:
    sent = f"Pushed {push['files_uploaded']:,} files ({size_text(push['bytes_uploaded'])}) to {push['url']}"
    unchanged = f"{push['url']} has this dataset already."
    return f"{sent if push['commits'] else unchanged}\nLoad it with: {_hub_loading_call(push, summary)}"


def describe_mix(mix: dict[str, Any]) -> str:
    rows = [["Source", "Samples", "Share", "Drawn per epoch", "Passes per epoch"]]
    for source in mix["sources"]:
        size, drawn, passes = source["size"], source["samples_per_epoch"], source["passes_per_epoch"]
        passes_text = f"{passes:,.2f}" if passes >= 0.1 else f"{passes:.2g}"
        rows.append([source["name"], f"{size:,}", f"{source['share']:.2%}", f"{drawn:,}", passes_text])
    lines = [*_table_lines(rows), f"An epoch is {mix['epoch_size']:,} samples, over all ranks."]
    for column, names in mix["class_names"].items():
        lines.append(f"Merged, {column} has {len(names):,} classes: {some(names)}.")
    return "\n".join(lines)


def _loading_call(summary: dict[str, Any], out: str) -> str:
    # `load_dataset` does not expand `~`, and takes a bare `parquet` or `arrow` for its own loader.
    folder = os.path.expanduser(out.removeprefix("file://"))
    folder = f"./{folder}" if folder in _STOCK_LOADERS else folder
    is_misread = is_url(out) or _MISREAD_BY_STOCK.search(os.path.realpath(folder))
    if summary["format"] not in _STOCK_FORMATS or is_misread:
        return _read_call(summary, folder)
    return f"datasets.load_dataset({_quoted(folder)})"


def _hub_loading_call(push: dict[str, Any], summary: dict[str, Any]) -> str:
    repo, config, revision = push["repo_id"], push["config_name"], push["revision"]
    if summary["format"] not in _STOCK_FORMATS:
        url = f"hf://datasets/{repo}" + ("" if revision == "main" else f"@{quote(revision, safe='')}")
        return _read_call(summary, url if config == "default" else f"{url}/{PUSHED_FOLDER}/{config}")
    names = _quoted(repo) if config == "default" else _quoted(repo, config)
    branch = "" if revision == "main" else f", revision={_quoted(revision)}"
    return f"datasets.load_dataset({names}{branch})"


def _read_call(summary: dict[str, Any], place: str) -> str:
    filled = [name for name, split in summary["splits"].items() if split["rows"]]
    return f"shardsmith.read({_quoted(place) if 'train' in filled else _quoted(place, filled[0])})"


def _quoted(*arguments: str) -> str:
    return ", ".join(json.dumps(text, ensure_ascii=False) for text in arguments)


def _table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """Names to the left, and the numbers after them to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def _unused_lines(summary: dict[str, Any]) -> list[str]:
    lines = unused_lines(summary.get("unused", {}))
    return ["Not used:", *(f"  {line}" for line in lines)] if lines else []


def _reasons(splits: dict[str, Any], field: str) -> Counter[str]:
    return total(split[field] for split in splits.values())


def describe_dry_run(summary: dict[str, Any]) -> str:
    splits, width = summary["splits"], max(map(len, summary["columns"]))
    listed = sum(split["listed"] for split in splits.values())
    lines = [
        f"Builder {summary['builder']}, processor {summary['processor']}, format {summary['format']}.",
        "",
        "Columns:",
        *(f"  {name:{width}}  {kind}" for name, kind in summary["column_types"].items()),
        "",
        f"Estimates from {summary['sampled']:,} of {listed:,} rows:",
        *_split_table(splits, ("listed", *_COUNTS)),
        "",
        f"Time: about {_duration(summary['seconds'])} with {plural(summary['workers'], 'worker')}.",
    ]
    for outcome in ("rejected", "filtered"):
        if reasons := _reasons(splits, f"{outcome}_by_reason"):
            lines.append(f"{outcome.capitalize()}, by estimate: {by_reason(reasons)}.")
    lines += [f"  {reject}" for reject in summary["first_rejects"]]
    lines += _unused_lines(summary)
    if summary["too_many_rejects"]:
        lines.append("With so many rejects the build would fail. Fix them, or raise --max-rejects.")
    return "\n".join([*lines, "Nothing was written."])


def _split_table(splits: dict[str, Any], counts: Sequence[str]) -> list[str]:
    rows = [
        [name, *(f"{split[count]:,}" for count in counts), size_text(split["bytes"])]
        for name, split in splits.items()
    ]
    return _table_lines([["split", *counts, "size"], *rows])


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
