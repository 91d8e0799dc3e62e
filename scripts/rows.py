"""`shardsmith show`, and the text that it prints about a row."""

import json
from collections.abc import Generator, Iterator
from itertools import islice
from typing import Any

import click

from shardsmith.dataset.opening import opened
from shardsmith.errors import escaped, plural

from .flags import PATH, Command, json_flag, storage_options_flag
from .terminal import json_pieces, stream

_ROWS, _LONGEST = 3, 400


@click.command(cls=Command)
@click.argument("out", type=PATH)
@click.argument("key", required=False)
@click.option("--split", "splits", multiple=True, metavar="NAME", help="Look only in this split. Repeatable.")
@click.option(
    "-n",
    "--rows",
    type=click.IntRange(1),
    metavar="N",
    help=f"Show this many. [default: {_ROWS} of each split; with KEY or --reason, all]",
)
@click.option(
    "--reason",
    "reasons",
    multiple=True,
    metavar="NAME|all",
    help="List the rows that were rejected or filtered for this reason. Repeatable.",
)
@click.option("--model", metavar="NAME", help="Whose tokenizer decodes token ids. [default: the build's]")
@storage_options_flag
@json_flag
def show(
    out: str,
    key: str | None,
    splits: tuple[str, ...],
    rows: int | None,
    reasons: tuple[str, ...],
    model: str | None,
    storage_options: dict[str, Any] | None,
    as_json: bool,
) -> None:
    """Print the first rows of the dataset in OUT, or what became of the row called KEY.

    Token ids are decoded, and media are described. If no row was called KEY, the exit status is 1.

    \b
    Examples:
      shardsmith show out --split test -n 10
      shardsmith show out common_voice_hi_23795238
      shardsmith show out --reason duplicate
    """
    if key is not None and reasons:
        raise click.UsageError("Pass KEY or --reason, not both.")
    from shardsmith.reporting.lookup import Lookup

    def pieces() -> Generator[str, None, None]:
        with opened(out, storage_options) as folder:
            lookup = Lookup(folder, splits, model)
            if key is None and not reasons:
                entries = lookup.first_rows(rows or _ROWS)
            else:
                entries = islice(lookup.left_out(reasons) if key is None else lookup.find(key), rows)
            if as_json:
                yield from json_pieces(entries)
                return
            for number, entry in enumerate(entries):
                lines = [_one_line(entry)] if reasons else _lines(entry, _LONGEST if key is None else None)
                yield ("" if not number else "\n" if reasons else "\n\n") + "\n".join(lines)

    stream(pieces())


def _one_line(entry: dict[str, Any]) -> str:
    why = ": ".join(filter(None, [entry["source"], entry["detail"]]))
    if (first := entry.get("repeats")) and first["key"] not in entry["detail"]:
        why += f" (repeats {first['split']} {first['key']})"
    return escaped(f"{entry['split']}  {entry['key'] or '(no key)'}  {entry['reason']}  {why}".rstrip())


def _lines(entry: dict[str, Any], longest: int | None) -> Iterator[str]:
    """Each is escaped on its own, so that no text of a row can pass for another line."""
    if entry["outcome"] == "written":
        fields = [field for name in entry["values"] for field in _fields(entry, name)]
    else:
        repeats = " ".join(entry.get("repeats", {}).values())
        told = {entry["outcome"]: entry["reason"], "detail": entry["detail"], "repeats": repeats}
        fields = [field for field in [*told.items(), ("source", entry["source"])] if field[1]]
    yield escaped(f"{entry['split']}  {entry['key'] or '(no key)'}")
    width = max((len(escaped(name)) for name, _ in fields), default=0)
    for name, text in fields:
        if longest and len(text) > longest:
            text = f"{text[:longest]}… ({len(text):,} characters)"
        yield f"  {escaped(name):{width}}  {escaped(text)}"


def _fields(entry: dict[str, Any], name: str) -> list[tuple[str, str]]:
    """A line for each turn, file or caption, with the column's name on the first."""
    value, decoded = entry["values"][name], entry["decoded"].get(name)
    if isinstance(decoded, str):
        return [(name, f"{plural(len(value), 'token')}: {decoded}")]
    value = decoded or value
    if value is None or value == []:
        return []
    is_long = isinstance(value, list) and isinstance(value[0], str | dict)
    return [("" if at else name, _text(item)) for at, item in enumerate(value if is_long else [value])]


def _text(value: Any) -> str:
    match value:
        case {"role": str(role), "content": str(content), **rest} if not any(rest.values()):
            return f"{role}: {content}"
        case dict():
            return ", ".join(f"{name}: {_text(part)}" for name, part in value.items() if part is not None)
        case list():
            return f"[{', '.join(map(_text, value))}]"
        case float():
            return f"{value:.8g}"
    return value if isinstance(value, str) else json.dumps(value)
