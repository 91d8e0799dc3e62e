"""Files that are whole or absent after a crash."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from .paths import filesystem, is_remote

_WRITE_BACK_BYTES = 16 << 20
_STORES_WITHOUT_FOLDERS = ("s3://", "s3a://", "gs://", "gcs://", "az://", "abfs://")


class HashedFile:
    """A new file that hashes what is written to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = open(path, "wb")  # noqa: SIM115
        self._hash = hashlib.sha256()
        self._size = self._written_back = 0
        self._head, self._is_hashing = b"", True

    def write(self, content: bytes) -> None:
        if self._is_hashing:
            self._hash.update(content)
        self._size += self._file.write(content)
        if self._size - self._written_back >= _WRITE_BACK_BYTES and hasattr(os, "posix_fadvise"):
            # Starts the disk on these bytes now, so that the closing fsync has little to wait for.
            length = self._size - self._written_back
            os.posix_fadvise(self._file.fileno(), self._written_back, length, os.POSIX_FADV_DONTNEED)
            self._written_back = self._size

    def reserve_head(self, size: int, guess: bytes | None = None) -> None:
        if self._size:
            raise ValueError(f"{self.path.name} has content already, so it is too late for a head")
        self._head, self._is_hashing = guess or bytes(size), guess is not None
        self.write(self._head)

    def fill_head(self, content: bytes) -> None:
        if len(content) != len(self._head):
            raise ValueError(f"{self.path.name} has room for a head of {len(self._head)}, not {len(content)}")
        self._is_hashing &= content == self._head
        self._file.seek(0)
        self._file.write(content)
        self._file.seek(self._size)

    def tell(self) -> int:
        return self._size

    def finish(self) -> str:
        """Make the file durable, and give its SHA-256."""
        self._file.flush()
        # A hash starts at the first byte, so a file with an unforeseen head is read back.
        digest = self._hash.hexdigest() if self._is_hashing else sha256_of(self.path)
        os.fsync(self._file.fileno())
        return digest

    def close(self) -> None:
        self._file.close()


@contextmanager
def atomic_file(path: Path, draft: Path) -> Iterator[BinaryIO]:
    """What is written to `draft` then replaces `path`, unless that has the same content already."""
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(draft, "wb") as file:
            yield file
        if not path.is_file() or sha256_of(path) != sha256_of(draft):
            sync(draft)
            move(draft, path)
            sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def write_anew(path: Path, content: bytes) -> None:
    """Writing in place would change whatever file `path` is a symbolic or hard link to."""
    if not is_remote(path):
        delete(path)
    path.write_bytes(content)


def move(source: Path, destination: Path) -> None:
    """Atomic on a disk. In a store it is a copy and a delete, so for a moment both exist."""
    if is_remote(destination):
        remote, name = filesystem(destination)
        make_folder(destination.parent)
        if is_remote(source):
            remote.cp_file(filesystem(source)[1], name)
        else:
            remote.put_file(str(source), name)
        delete(source)
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.replace(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # `data` is a link to another disk.
        delete(draft := destination.with_name(f".{destination.name}.part"))
        shutil.copyfile(source, draft)
        sync(draft)
        os.replace(draft, destination)
        sync(destination.parent)
        source.unlink()


def delete(path: Path) -> None:
    with suppress(FileNotFoundError):
        if is_remote(path):
            remote, name = filesystem(path)
            remote.rm_file(name)
        else:
            path.unlink()


def delete_folder(folder: Path) -> None:
    """For our own leftovers, which the next build clears if this fails."""
    if not is_remote(folder):
        shutil.rmtree(folder, ignore_errors=True)
        return
    remote, name = filesystem(folder)
    with suppress(OSError):
        remote.rm(name, recursive=True)


def remove_if_empty(folder: Path) -> None:
    # A UPath would remove it with all that it holds.
    if not is_remote(folder):
        with suppress(OSError):
            folder.rmdir()


def make_folder(folder: Path) -> None:
    # An object store has no folders, and s3fs would take this as permission to create a mistyped bucket.
    if not str(folder).startswith(_STORES_WITHOUT_FOLDERS):
        folder.mkdir(parents=True, exist_ok=True)


def names_in(folder: Path) -> set[str]:
    try:
        return {path.name for path in folder.iterdir()}
    except (FileNotFoundError, NotADirectoryError):
        return set()


def sync(path: Path) -> None:
    """Make a file's content, or a folder's names, durable."""
    if os.name != "posix" or is_remote(path):
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
