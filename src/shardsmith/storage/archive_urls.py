"""`archive:///data/pets.zip/pets/cat/1.jpg` is the file `cat/1.jpg` of a zip or a plain tar.

So an archive is read as any store is. Its top is a folder with the archive's own name, since builders go by
such names as `dev-clean`.
"""

import errno
import os
import posixpath
from functools import lru_cache
from pathlib import Path
from typing import Any

import fsspec
import upath.registry

from .archives import Archive, stem_of
from .paths import local_part


class ArchivePath(upath.UPath):
    __slots__ = ()


class ArchiveFileSystem(fsspec.AbstractFileSystem):
    protocol = "archive"
    root_marker = "/"

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return _facts(path := self._strip_protocol(path), *_find(path))

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        archive, folder = _find(path := self._strip_protocol(path))
        if folder not in archive.folders:
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
        names = archive.folders[folder]
        found = [_facts(f"{path}/{name}", archive, posixpath.join(folder, name)) for name in names]
        return found if detail else [facts["name"] for facts in found]

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        archive, name = _find(self._strip_protocol(path))
        return archive.read(name)[start:end]

    def _open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        archive, name = _find(path)
        if mode != "rb" or name not in archive.files:
            raise OSError(f"{path} is no file, or is opened for writing")
        return archive.open(name)


fsspec.register_implementation("archive", ArchiveFileSystem, clobber=True)
upath.registry.register_implementation("archive", ArchivePath, clobber=True)


@lru_cache(1024)
def archive_path(url: str) -> ArchivePath:
    """To make one takes longer than to read a small member."""
    return ArchivePath(url if url.endswith(":///") else url.rstrip("/"))


def _facts(path: str, archive: Archive, name: str) -> dict[str, Any]:
    if name in archive.folders:
        return {"name": path, "size": 0, "type": "directory"}
    return {"name": path, "size": archive.files[name].size, "type": "file", "etag": archive.version(name)}


def _find(path: str) -> tuple[Archive, str]:
    """The archive, and the path of a file or folder in it."""
    path = posixpath.normpath(path)
    local = local_part(path)
    if (file := _file_above(posixpath.dirname(local))) and stem_of(file.name):
        top, _, name = local[len(str(file)) + 1 :].partition("/")
        if top == stem_of(file.name) and (
            name in (archive := Archive.at(file)).files or name in archive.folders
        ):
            return archive, name
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def _file_above(path: str) -> Path | None:
    return next((Path(place) for place in _archive_names_in(path) if os.path.isfile(place)), None)


@lru_cache(4096)
def _archive_names_in(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[: at + 1]) for at, name in enumerate(parts) if stem_of(name)]
