"""A file's size and stamp, which changes whenever its content does: on a disk, or in a store."""

import errno
import hashlib
import os
import posixpath
import stat
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..errors import ShardsmithError, storage_error
from .paths import filesystem, is_absent, is_remote, location, public_name

Stamp = tuple[int, int]

# A path from another machine may lead into a folder that this user cannot enter, such as /root.
_NO_SUCH_FILE = {errno.EACCES, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP}
# Windows' answer to a name with a character that it forbids, such as ? or *.
_NO_SUCH_FILE.add(errno.EINVAL)
# What the stores call the things that change with a file's content.
_CHECKSUMS = ("ETag", "etag", "md5Hash", "crc32c", "blob_id")
_TIMES = ("generation", "LastModified", "Last-Modified", "last_modified", "mtime", "created")


def local_stamp(path: str | Path) -> tuple[int, Stamp | None]:
    """The size, and the modification and change times, or None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_SUCH_FILE:
            raise
        return 0, None
    # The change time gives away an edit that restores the modification time.
    stamp = status.st_mtime_ns, status.st_ctime_ns
    return (status.st_size, stamp) if stat.S_ISREG(status.st_mode) else (0, None)


def _remote_stamp(facts: dict[str, Any]) -> Stamp:
    # WebHDFS has its own name for the time.
    facts = {"mtime": facts.get("modificationTime"), **facts}
    # A checksum outlasts a copy, and times do not.
    version = repr(list(filter(None, map(facts.get, _CHECKSUMS))) or list(map(facts.get, _TIMES))).encode()
    return int.from_bytes(hashlib.blake2b(version, digest_size=7).digest()), 0


@dataclass(frozen=True)
class StampedFile:
    """A local or remote file, as it was when it was found."""

    path: Path
    size: int
    stamp: Stamp

    @classmethod
    def find(cls, path: Path) -> "StampedFile | None":
        if not is_remote(path):
            size, stamp = local_stamp(path)
            return stamp and cls(path, size, stamp)
        remote, name = filesystem(path)
        try:
            facts = remote.info(name)
        except FileNotFoundError as error:
            if is_absent(error):
                return None
            raise storage_error(public_name(path), error.__cause__ or error) from error
        if facts["size"] is None:
            raise ShardsmithError(f"The server gives no size for {public_name(path)}. Download it.")
        return cls(path, facts["size"], _remote_stamp(facts))

    @classmethod
    def at(cls, path: Path) -> "StampedFile":
        if (file := cls.find(path)) is None:
            raise ShardsmithError(f"{public_name(path)} does not exist. Check the path or the pattern.")
        return file

    def __str__(self) -> str:
        return public_name(self.path)


@dataclass(frozen=True, slots=True)
class RemoteEntry:
    """A file or folder in a listing. It has the parts of `os.DirEntry` that we use."""

    name: str
    path: str
    size: int
    stamp: Stamp | None

    def is_dir(self) -> bool:
        return self.stamp is None


@lru_cache(4096)
def list_remote(folder: Path) -> dict[str, RemoteEntry]:
    """A folder's entries by name. One request lists a thousand, so this is how a corpus is looked at."""
    remote, path = filesystem(folder)
    try:
        found = remote.ls(path, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    entries = {}
    # A store may list a folder's own marker, or a file as its own content.
    for facts in (facts for facts in found if facts["name"].strip("/") != path.strip("/")):
        name = posixpath.basename(facts["name"].rstrip("/"))
        stamp = None if facts["type"] == "directory" else _remote_stamp(facts)
        entries[name] = RemoteEntry(name, f"{str(folder).rstrip('/')}/{name}", facts.get("size") or 0, stamp)
    return entries


def remote_entry(url: str) -> RemoteEntry | None:
    protocol, _, path = url.partition("://")
    folder, name = posixpath.split(posixpath.normpath(path))
    return list_remote(location(f"{protocol}://{folder}")).get(name) if folder else None
