"""A shard's statistics: an Arrow stream with a row for each of its rows, which the report adds up.

The hashes are 64 bits of XXH3, with 0 for "none". Every other column is a list, since a row may have any
number of images, or no duration.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from ..errors import needs_repair
from ..formats.receipts import STATISTICS, Receipt
from ..storage.paths import open_stream

CONTENT = "content"
"""The hash of the row's source: its media, and its other values but for names."""
MEDIA = "media"
"""The hash of all of its source media together."""
SPEAKER = "speaker"
FILES = "files"
"""The hash of each source file, or of each cut of a recording."""
RECORDINGS = "recordings"
"""The hash of each recording that the row is cut from."""
CLIPS, CLIPS_TYPE = "clips", pa.list_(pa.string())
"""A copy of that column of windows, so that a clip is found without reading the shards."""

HASH_FIELDS = [
    *(pa.field(name, pa.uint64()) for name in (CONTENT, MEDIA, SPEAKER)),
    *(pa.field(name, pa.list_(pa.uint64())) for name in (FILES, RECORDINGS)),
]
MEASURE_PREFIX, MEASURE_TYPE = "measure:", pa.list_(pa.float32())
CLASS_PREFIX, CLASS_TYPE = "class:", pa.list_(pa.string())
"""After the prefix comes a column's name. A `ClassLabel` is held as its number."""
_STAND_IN = re.compile("speaker-([0-9a-f]{16})")


def read_statistics(path: Path) -> Iterator[pa.RecordBatch]:
    with open_stream(path) as file:
        yield from pa.ipc.open_stream(file)


def checked_statistics(out: Path, shard: Receipt) -> Iterator[pa.RecordBatch]:
    path, rows = out / shard.files[STATISTICS].path, 0
    try:
        for batch in read_statistics(path):
            batch.validate(full=True)
            if (rows := rows + len(batch)) > shard.rows:
                break
            yield batch
    except (OSError, pa.ArrowException) as error:
        # Arrow's own OSError, for a cut stream, has no number. Any other is the storage's.
        if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
            raise
        raise needs_repair(path) from None
    if rows != shard.rows:
        raise needs_repair(path)


def text_hash(text: str, seed: int = 0) -> int:
    return xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"), seed)


def speaker_hash(name: object) -> int:
    """The name itself is not stored, since a dataset's folder gets shared."""
    if found := _STAND_IN.fullmatch(text := str(name)):
        return int(found[1], 16)
    return text_hash(text)


def speaker_of(hashed: int) -> str:
    """A name with that hash, for a build that takes a built dataset as its source."""
    return f"speaker-{hashed:016x}"
