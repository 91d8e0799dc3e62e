"""Lists and fetches the files of a remote corpus."""

import hashlib
import posixpath
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from .locations import filesystem, location

# What the stores call the thing that changes with a file's content.
_VERSION_FIELDS = (
    "ETag",
    "etag",
    "md5Hash",
    "crc32c",
    "generation",
    "blob_id",
    "mtime",
    "last_modified",
    "created",
)


@dataclass(frozen=True, slots=True)
class RemoteEntry:
    """A file or folder in a listing. It has the parts of `os.DirEntry` that we use."""

    name: str
    path: str
    size: int
    version: int | None
    """None for a folder."""

    def is_dir(self) -> bool:
        return self.version is None


def list_remote(folder: Path | str) -> dict[str, RemoteEntry]:
    """A folder's entries by name. One request lists a thousand, so this is how a corpus is looked at."""
    return _listing(location(folder))


def remote_entry(url: str) -> RemoteEntry | None:
    protocol, _, path = url.partition("://")
    folder, name = posixpath.split(posixpath.normpath(path))
    return list_remote(f"{protocol}://{folder}").get(name) if folder else None


def fetch(url: str) -> bytes:
    remote, path = filesystem(location(url))
    try:
        return bytes(remote.cat_file(path))
    except Exception as error:
        # The file was listed a moment ago, so the fault is the store's or the credentials', never the row's.
        raise OSError(f"{url} could not be fetched: {error}") from error


def forget_listings() -> None:
    _listing.cache_clear()


@lru_cache(4096)
def _listing(folder: Path) -> dict[str, RemoteEntry]:
    remote, path = filesystem(folder)
    try:
        found = remote.ls(path, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    # A store may list a folder's own marker, or a file as its own content.
    inside = (info for info in found if info["name"].strip("/") != path.strip("/"))
    entries = (_entry(folder, info) for info in inside)
    return {entry.name: entry for entry in entries}


def _entry(folder: Path, info: dict[str, Any]) -> RemoteEntry:
    name = posixpath.basename(info["name"].rstrip("/"))
    version = repr([info.get(field) for field in _VERSION_FIELDS]).encode()
    digest = int.from_bytes(hashlib.blake2b(version, digest_size=7).digest())
    url = f"{str(folder).rstrip('/')}/{name}"
    return RemoteEntry(name, url, info.get("size") or 0, None if info["type"] == "directory" else digest)
