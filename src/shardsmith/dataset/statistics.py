"""A shard's statistics: an Arrow stream with a row for each of its rows, which the report adds up.

The hashes are 64 bits of XXH3, with 0 for "none". Measures and classes are lists, since a row may have any
number of images, or no duration.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
from xxhash import xxh3_64_intdigest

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

HASH_FIELDS = [
    *(pa.field(name, pa.uint64()) for name in (CONTENT, MEDIA, SPEAKER)),
    *(pa.field(name, pa.list_(pa.uint64())) for name in (FILES, RECORDINGS)),
]
SPEAKER_NAME = "speaker_name"
"""For a build that takes this dataset as its source. Release 2a6ff34 stored only the hash."""
MEASURE_PREFIX, MEASURE_TYPE = "measure:", pa.list_(pa.float32())
CLASS_PREFIX, CLASS_TYPE = "class:", pa.list_(pa.string())
"""After the prefix comes a column's name. A `ClassLabel` is held as its number."""


def read_statistics(path: Path) -> Iterator[pa.RecordBatch]:
    with open_stream(path) as file:
        yield from pa.ipc.open_stream(file)


def speaker_names(speakers: Iterable[object]) -> pa.Array:
    """As bytes, since a name that comes from a folder's need not be valid Unicode."""
    return pa.array([_encoded(speaker) if speaker else b"" for speaker in speakers], pa.binary())


def speakers_in(batch: pa.RecordBatch) -> list[str] | list[int]:
    """Each row's name, or else each row's hash."""
    if SPEAKER_NAME not in batch.schema.names:
        return list(batch[SPEAKER].to_pylist())
    return [name.decode(errors="surrogatepass") for name in batch[SPEAKER_NAME].to_pylist()]


def speaker_hash(speaker: object) -> int:
    return xxh3_64_intdigest(_encoded(speaker))


def _encoded(speaker: object) -> bytes:
    return str(speaker).encode(errors="surrogatepass")
