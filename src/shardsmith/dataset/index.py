"""A shard's index: one JSON line for each block, with its place in the data file and its rows' keys."""

import json
from collections.abc import Iterator, Sequence

from ..formats.base import Block
from ..storage.open_files import open_ranges
from ..storage.stamps import StampedFile


def index_line(offset: int, size: int, keys: Sequence[str]) -> bytes:
    return json.dumps({"offset": offset, "size": size, "keys": keys}, separators=(",", ":")).encode() + b"\n"


def read_index(file: StampedFile) -> Iterator[tuple[Block, list[str]]]:
    first = 0
    for number, line in enumerate(open_ranges(file).read(0, file.size).splitlines()):
        entry = json.loads(line)
        yield Block(number, first, len(keys := entry["keys"]), entry["offset"], entry["size"]), keys
        first += len(keys)
