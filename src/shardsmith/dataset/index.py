"""A shard's index: one JSON line for each block, with its place in the data file and its rows' keys."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..formats.base import Block
from ..storage.paths import open_stream


def index_line(offset: int, size: int, keys: Sequence[str]) -> bytes:
    return json.dumps({"offset": offset, "size": size, "keys": keys}, separators=(",", ":")).encode() + b"\n"


def read_index(path: Path) -> Iterator[tuple[Block, list[str]]]:
    with open_stream(path) as lines:
        for number, line in enumerate(lines):
            entry = json.loads(line)
            yield Block(number, len(entry["keys"]), entry["offset"], entry["size"]), entry["keys"]
