"""What the commands print, with the control characters in users' text escaped."""

import json
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import click

from shardsmith.errors import escaped
from shardsmith.workers.stderr import Stderr

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# tqdm goes back to an outer bar with this.
_LINE_UP = "\x1b[A"
_PIECES_AT_ONCE = 256


class EscapingStderr(Stderr):
    """For what is not worded by us: libraries' warnings, logs and bars, and tracebacks."""

    def write(self, text: str) -> int:
        pieces = _COLOUR.sub("", text).split(_LINE_UP)
        super().write(_LINE_UP.join(escaped(piece, keep="\n\r\t") for piece in pieces))
        return len(text)


def say(line: object, *, err: bool = False) -> None:
    click.echo(escaped(str(line)), err=err)


def show(describe: Callable[..., str], *values: Any, as_json: bool = False) -> None:
    """Print what `describe` makes of `values`, or the first of them as JSON."""
    if as_json:
        show_json(values[0])
        return
    # Names are escaped first, so that tables line up and the line breaks that are left are ours.
    summaries = [_all_escaped(value) if isinstance(value, dict) else value for value in values]
    click.echo(escaped(describe(*summaries), keep="\n"))


def show_json(value: Any) -> None:
    """It is all printable ASCII, and so needs no more escaping."""
    click.echo(json.dumps(value, indent=2))


def stream(pieces: Generator[str, None, None]) -> None:
    """Print text that is escaped already. A closed pipe raises here, and is not blamed on the reading."""
    with closing(pieces):
        while some := list(islice(pieces, _PIECES_AT_ONCE)):
            click.echo("".join(some), nl=False)
    click.echo()


def json_pieces(value: Any, line_start: str = "\n") -> Iterator[str]:
    """An iterator, as `value` or as one of its members, stands for a list that may be too long to hold."""
    is_dict, inner = isinstance(value, dict), f"{line_start}  "
    if not any(hasattr(part, "__next__") for part in (value.values() if is_dict else [value])):
        yield json.dumps(value)
        return
    opening, closing = "{}" if is_dict else "[]"
    yield opening
    comma = ""
    for item in value:
        yield f"{comma}{inner}{json.dumps(item)}: " if is_dict else comma + inner
        yield from json_pieces(value[item] if is_dict else item, inner)
        comma = ","
    yield line_start + closing if comma else closing


def _all_escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {_all_escaped(name): _all_escaped(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_all_escaped, value))
    return escaped(value) if isinstance(value, str) else value
