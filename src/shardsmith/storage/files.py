"""Files that are whole or absent after a crash."""

import errno
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from .paths import filesystem, is_on_hdfs, is_remote

_WRITE_BACK_BYTES = 16 << 20
_STORES_WITHOUT_FOLDERS = ("s3://", "s3a://", "gs://", "gcs://", "az://", "abfs://")
# Windows' errors for a file that is open or mapped: access denied, sharing violation, user-mapped file.
_IN_USE = (5, 32, 1224)
_SECONDS_IN_USE = 3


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
        if sys.platform == "linux" and self._size - self._written_back >= _WRITE_BACK_BYTES:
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
    """A rename on a disk or HDFS. In a store it is a copy and a delete, so for a moment both exist."""
    if is_remote(destination):
        remote, name = filesystem(destination)
        make_folder(destination.parent)
        if is_on_hdfs(source):
            remote.mv(filesystem(source)[1], name)
            return
        if is_remote(source):
            remote.cp_file(filesystem(source)[1], name)
        else:
            remote.put_file(str(source), name)
        delete(source)
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        _once_closed(os.replace, source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # `data` is a link to another disk.
        delete(draft := destination.with_name(f".{destination.name}.part"))
        shutil.copyfile(source, draft)
        sync(draft)
        _once_closed(os.replace, draft, destination)
        sync(destination.parent)
        delete(source)


def delete(path: Path) -> None:
    with suppress(FileNotFoundError):
        if is_remote(path):
            remote, name = filesystem(path)
            remote.rm_file(name)
        else:
            _once_closed(os.unlink, path)


def _once_closed(change: Callable[..., None], *paths: Path) -> None:
    """Windows moves or deletes no file that is open, be it by our readers or by a virus scanner."""

    def is_in_use(error: BaseException) -> bool:
        return getattr(error, "winerror", None) in _IN_USE

    try:
        return change(*paths)
    except OSError as error:
        if not is_in_use(error):
            raise
    import tenacity

    from .open_files import close_files

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_in_use),
        before=lambda _: close_files(),
        wait=tenacity.wait_exponential(0.01, max=0.5),
        stop=tenacity.stop_after_delay(_SECONDS_IN_USE),
        reraise=True,
    )
    try:
        retrying(change, *paths)
    except OSError as error:
        if is_in_use(error):
            error.add_note("Close the programs that have it open, and drop the arrays read from it.")
        raise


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
    # Windows cannot open a folder, and syncs only what is open for writing.
    if is_remote(path) or (sys.platform == "win32" and path.is_dir()):
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":
            import fcntl

            # There, fsync leaves the bytes in the drive's own cache. Not every file system has this call.
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def slashed(path: object) -> str:
    """With the separator that every system takes, so that names are the same on all."""
    return str(path).replace(os.sep, "/")


def changed_at(status: os.stat_result) -> int:
    """In nanoseconds. Windows tells no change time, and gives that of the file's creation in its place."""
    return max(status.st_ctime_ns, status.st_mtime_ns) if sys.platform == "win32" else status.st_ctime_ns
