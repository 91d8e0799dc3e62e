"""Files that are whole or absent after a crash."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

_WRITE_BACK_BYTES = 16 << 20


class HashedFile:
    """A new file that hashes what is written to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = open(path, "wb")  # noqa: SIM115
        self._hash = hashlib.sha256()
        self._size = self._written_back = 0

    def write(self, content: bytes) -> None:
        self._hash.update(content)
        self._size += self._file.write(content)
        if self._size - self._written_back >= _WRITE_BACK_BYTES and hasattr(os, "posix_fadvise"):
            # Starts the disk on these bytes now, so that the closing fsync has little to wait for.
            length = self._size - self._written_back
            os.posix_fadvise(self._file.fileno(), self._written_back, length, os.POSIX_FADV_DONTNEED)
            self._written_back = self._size

    def tell(self) -> int:
        return self._size

    def finish(self) -> str:
        """Make the file durable, and give its SHA-256."""
        self._file.flush()
        os.fsync(self._file.fileno())
        return self._hash.hexdigest()

    def close(self) -> None:
        self._file.close()


def write_atomically(path: Path, pieces: Iterable[bytes], scratch: Path) -> None:
    """Replace `path`, unless it has this content already. `scratch` is a folder on the same disk."""
    draft = scratch / "draft"
    with open(draft, "wb") as file:
        file.writelines(pieces)
        file.flush()
        if path.is_file() and sha256_of(path) == sha256_of(draft):
            return
        os.fsync(file.fileno())
    move(draft, path)
    sync(path.parent)


def move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    os.replace(source, destination)


def sync(path: Path) -> None:
    """Make a file's content, or a folder's names, durable."""
    if os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sha256_of(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
