"""A finished shard: its files by role, and its receipt."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..storage.links import check_inside, check_names

STATE_FOLDER = ".shardsmith"

# The roles of a shard's files.
DATA = "data"
INDEX = "index"
REJECTS = "rejects"
FILTERED = "filtered"
STATISTICS = "statistics"
LOCAL_ROLES = frozenset({REJECTS, FILTERED, STATISTICS})
"""No row is read from these, and they are never pushed: they tell of the source and its speakers."""

# The notes of a shard's receipt. Each is there only if it applies.
LISTED = "listed"
"""How many records it stands for, if a step expanded some."""
STAMPS, CONTENT = "stamps", "content"
"""Digests of its media files' times as they were listed, and of their bytes as they were read."""
VANISHED = "vanished"
"""How many of those files were gone by their turn."""
SAMPLE_TIMEOUT = "sample_timeout"
"""That option, if a row was rejected by it."""
CHANGES = "changes"
"""How many images or rows each notice is about: see `media.changes`."""
RETRY = "retry"
"""How many `rows` failed to download for the moment, and at which `attempt` at the shard."""
LOCAL_NOTES = frozenset({STAMPS, CONTENT, VANISHED, CHANGES, RETRY})


def part_role(role: str, part: int) -> str:
    """A shard that outgrows its format's limit goes on in further parts, each numbered as a shard."""
    return f"{role}-{part}" if part else role


@dataclass(frozen=True)
class StoredFile:
    path: str
    """Relative to the dataset's folder."""
    bytes: int
    sha256: str

    def __post_init__(self) -> None:
        # A rebuild deletes the files that the old manifest names.
        check_inside(self.path)


@dataclass(frozen=True)
class Receipt:
    """A finished shard. If none of its rows survived it has no data file."""

    fingerprint: str
    rows: int
    arrow_bytes: int
    rejected: dict[str, int]
    filtered: dict[str, int]
    files: dict[str, StoredFile]
    notes: dict[str, Any] = field(default_factory=dict)
    """Those named above; or what `Format.write_dataset_files` learned about all shards, for the card."""

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Receipt":
        files = {role: StoredFile(**file) for role, file in stored["files"].items()}
        # A staged file is named after these.
        check_names(stored["fingerprint"], *files, *(file.sha256 for file in files.values()))
        return cls(**{**stored, "files": files})

    @property
    def listed(self) -> int:
        return int(
            self.notes.get(LISTED, self.rows + sum(self.rejected.values()) + sum(self.filtered.values()))
        )

    @property
    def parts(self) -> int:
        """How many shard numbers it takes: see `part_role`."""
        return sum(role.startswith(f"{DATA}-") for role in self.files) + 1 if self.rows else 0

    def checksums(self) -> list[str]:
        """Of the files that rows are read from. A mix's checkpoint holds a digest of these, in this order."""
        return [self.files[role].sha256 for role in sorted(self.files) if role not in LOCAL_ROLES]

    def data_files(self) -> list[StoredFile]:
        """The files that the format's own readers open."""
        return [
            file
            for role, file in self.files.items()
            if role not in (INDEX, *LOCAL_ROLES) and not file.path.startswith(f"{STATE_FOLDER}/")
        ]


def paths_of(receipts: Iterable[Receipt]) -> set[str]:
    return {file.path for receipt in receipts for file in receipt.files.values()}
