"""A zip or a plain tar on this machine, as a tree of files that are read where they lie."""

import bisect
import io
import os
import posixpath
import re
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from stat import S_ISLNK
from typing import NamedTuple

from ..errors import Reject, ShardsmithError, damaged
from ..limits import current_limits
from .compression import check_growth
from .stamps import Stamp, local_stamp
from .streams import RangeStream
from .tar import TAR_NAME, USUAL_GROWTH, list_members

_SUFFIX = re.compile(rf"\.zip\Z|{TAR_NAME.pattern}", re.IGNORECASE)
_ENCRYPTED, _NAME_IS_UTF8 = 0x1, 0x800
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)
_LONGEST_LINK, _LONGEST_CHAIN = 4096, 8
# Links to folders multiply files: a few thousand of each would make millions.
_ALIASES_PER_FILE, _FREE_ALIASES = 10, 1000
_PIECE = 1 << 20


def stem_of(name: str) -> str:
    """An archive's name without its extension. For any other name it is empty."""
    return name[: found.start()] if (found := _SUFFIX.search(name)) else ""


class Member(NamedTuple):
    size: int
    place: int | zipfile.ZipInfo
    """In a tar, the offset of its content."""

    @property
    def is_compressed(self) -> bool:
        return not isinstance(self.place, int) and self.place.compress_type != zipfile.ZIP_STORED


class Archive:
    def __init__(self, path: Path, size: int, stamp: Stamp | None) -> None:
        self.path, self._size, self._stamp = path, size, stamp
        self.files: dict[str, Member] = {}
        """By their paths, none of which leads out. A link stands as the files that it leads to."""
        self.escaping: list[str] = []
        """The paths and links that lead out of the archive or to nothing, and are left out."""
        links: dict[str, str] = {}
        is_zip = path.suffix.lower() == ".zip"
        for name, member in self._zip_members(links) if is_zip else self._tar_members(links):
            if _is_inside(name):
                self.files[name] = member
            else:
                self.escaping.append(name)
        self._follow(links)
        self.folders: dict[str, list[str]] = {"": []}
        """The names in each."""
        for name in self.files:
            self._enter(name)
        check_growth(str(path), self.unpacked_size, size, USUAL_GROWTH)

    @staticmethod
    def at(path: Path) -> "Archive":
        return _indexed(path, *local_stamp(path))

    @property
    def unpacked_size(self) -> int:
        return sum(member.size for member in set(self.files.values()))

    def version(self, name: str) -> str:
        """Changes with a file's content. A tar has no checksums, so there it changes with the tar's times."""
        place = self.files[name].place
        return str([self._stamp, place] if isinstance(place, int) else place.CRC)

    def read(self, name: str) -> bytes:
        """A damaged member raises `Reject`, since the others are sound."""
        member = self.files[name]
        if isinstance(member.place, int):
            return self._read_at(member.place, member.size)
        if member.is_compressed:
            current_limits().check("max_unpacked_bytes", member.size, name)
        try:
            with self._zip.open(member.place) as file:
                return file.read(member.size)
        except _DAMAGE as error:
            raise Reject("unreadable_media", f"{name} is damaged in {self.path.name} ({error})") from None

    def open(self, name: str) -> io.RawIOBase:
        member = self.files[name]
        if isinstance(place := member.place, int):
            return RangeStream(lambda start, length: self._read_at(place + start, length), member.size)
        return RangeStream(_unzipped(self, name, os.getpid()).read_at, member.size)

    def stream(self, name: str) -> Callable[[], bytes]:
        """A function that gives a file's next piece, which is empty at its end."""
        place = self.files[name].place
        with self._reporting_damage(name):
            file = self.open(name) if isinstance(place, int) else self._zip.open(place)

        def next_piece() -> bytes:
            with self._reporting_damage(name):
                return file.read(_PIECE) or b""

        return next_piece

    def _read_at(self, start: int, length: int) -> bytes:
        # No file stays open, so forks share no position in one.
        with open(self.path, "rb") as file:
            if os.fstat(file.fileno()).st_size != self._size:
                raise ShardsmithError(f"{self.path} changed after it was listed. Run the command again.")
            file.seek(start)
            return file.read(length)

    def _tar_members(self, links: dict[str, str]) -> Iterator[tuple[str, Member]]:
        with open(self.path, "rb") as file:
            for name, place in list_members(file, str(self.path), 0, self._size, links):
                if place:
                    yield name, Member(place[1], place[0])

    def _zip_members(self, links: dict[str, str]) -> Iterator[tuple[str, Member]]:
        with self._reporting_damage():
            self._zip = zipfile.ZipFile(RangeStream(self._read_at, self._size))
        for entry in self._zip.infolist():
            name = entry.filename
            if not entry.flag_bits & _NAME_IS_UTF8:
                # The bytes as they are, as `unzip` gives them: macOS and Linux write UTF-8 without saying so.
                name = name.encode("cp437").decode(errors="surrogateescape")
            if (name := name.replace("\\", "/")).endswith("/"):
                continue
            if entry.flag_bits & _ENCRYPTED:
                raise ShardsmithError(f"{self.path} needs a password. Unpack it, and name the folder.")
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                method = zipfile.compressor_names.get(entry.compress_type, "an unknown method")  # type: ignore[attr-defined]
                raise ShardsmithError(f"{self.path} is packed with {method}. Unpack it, and name the folder.")
            name = posixpath.normpath(name).lstrip("/")
            if S_ISLNK(entry.external_attr >> 16):
                with self._reporting_damage(name), self._zip.open(entry) as file:
                    links[name] = posixpath.join(
                        posixpath.dirname(name), os.fsdecode(file.read(_LONGEST_LINK))
                    )
            else:
                yield name, Member(entry.file_size, entry)

    def _follow(self, links: dict[str, str]) -> None:
        names = sorted(self.files) if links else []
        room = _ALIASES_PER_FILE * len(names) + len(links) + _FREE_ALIASES
        for link, target in links.items():
            for _ in range(_LONGEST_CHAIN):
                target = posixpath.normpath(links.get(target, target))
            # "0" is the character after "/".
            below = names[bisect.bisect_left(names, f"{target}/") : bisect.bisect_left(names, f"{target}0")]
            if not _is_inside(link) or not (found := [target] if target in self.files else below):
                self.escaping.append(link)
            elif (room := room - len(found)) < 0:
                raise ShardsmithError(
                    f"The links in {self.path} repeat its files many times over. Unpack it."
                )
            else:
                self.files |= {link + name.removeprefix(target): self.files[name] for name in found}

    def _enter(self, path: str) -> None:
        while True:
            path, _, name = path.rpartition("/")
            if path in self.folders:
                return self.folders[path].append(name)
            if path in self.files:
                raise damaged(self.path, f"{path} is both a file and a folder")
            self.folders[path] = [name]

    @contextmanager
    def _reporting_damage(self, member: str = "") -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise damaged(self.path, f"{member}: {error}" if member else error) from None


# A corpus may hold an archive for each of some hundred speakers.
_indexed = lru_cache(512)(Archive)


def _is_inside(path: str) -> bool:
    """For a normalised path. On Windows, a backslash or a drive would lead out too."""
    return ".." not in path.replace("\\", "/").split("/") and path != "." and not os.path.splitdrive(path)[0]


class _Unzipped:
    """A member in a temporary file, as far as it has been read: a deflated stream cannot seek."""

    def __init__(self, archive: Archive, name: str, _process: int) -> None:
        self._file = tempfile.SpooledTemporaryFile(_PIECE)  # noqa: SIM115
        self._start, self._lock = partial(archive.stream, name), threading.Lock()
        self._next_piece = self._start()

    def read_at(self, start: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(0, os.SEEK_END)
            try:
                while self._file.tell() < start + length and (piece := self._next_piece()):
                    self._file.write(piece)
            except BaseException:
                # Or the next read would take the member to end here.
                self._file.truncate(0)
                self._next_piece = self._start()
                raise
            self._file.seek(start)
            return self._file.read(length)

    def __del__(self) -> None:
        self._file.close()


_unzipped = lru_cache(4)(_Unzipped)
