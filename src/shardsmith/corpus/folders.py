"""Lists and searches folders, without the files that systems and editors leave in them."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError
from ..options import using
from ..storage.files import slashed
from ..storage.paths import is_remote
from ..storage.stamps import list_remote

_CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir"}
# A folder with more is one of media or classes, and would be slow to look through.
_MAX_SUBFOLDERS = 100
_NEAR_LEVELS = 2
_REMEMBERED_LISTINGS = 512

_own_output: ContextVar[tuple[str, ...]] = ContextVar("own_output", default=())


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


class _Names(NamedTuple):
    """What a folder holds, unsorted: a search wants few of a million files, or none."""

    files: list[str]
    folders: list[str]


def _scan(folder: Path, most: int | None) -> _Names:
    files: list[str] = []
    folders: list[str] = []
    room = sys.maxsize if most is None else most
    try:
        with nullcontext(list_remote(folder).values()) if is_remote(folder) else os.scandir(folder) as found:
            for entry in found:
                if not room:
                    break
                if is_clutter(name := entry.name) or (
                    (is_folder := entry.is_dir()) and is_own_output(entry.path)
                ):
                    continue
                (folders if is_folder else files).append(name)
                room -= 1
    except PermissionError:
        if most is None:
            raise
        return _Names([], [])
    return _Names(files, folders)


_Scanner = Callable[[Path, int | None], _Names]
_scanner: ContextVar[_Scanner] = ContextVar("scanner", default=_scan)


def remembering_folders() -> AbstractContextManager[_Scanner]:
    """Within this, a folder is read once, though every builder's `detect` searches it."""
    scan: _Scanner = lru_cache(_REMEMBERED_LISTINGS)(_scan)
    return using(_scanner, scan)


def list_folder(folder: Path, most: int | None = None) -> list[tuple[str, bool]]:
    """The sorted names in a folder, and whether each is a folder.

    `most` is for `detect`, which runs on every source: it must be quick on a huge one, and never fail.
    """
    return Folder(folder, most).entries


@dataclass
class Folder:
    """A step of a search, which lists it on first use. The search enters what is left in `subfolders`."""

    path: Path
    most: int | None
    above: tuple[Path, ...] = ()

    @cached_property
    def _names(self) -> _Names:
        return _scanner.get()(self.path, self.most)

    @cached_property
    def entries(self) -> list[tuple[str, bool]]:
        files, folders = self._names
        return sorted([(name, False) for name in sorted(files)] + [(name, True) for name in folders])

    @property
    def files(self) -> list[str]:
        return sorted(self._names.files)

    def files_named(self, pattern: re.Pattern[str]) -> list[str]:
        """Those of `files` in whose name `pattern` occurs. It is quicker, as it sorts no others."""
        return sorted(filter(pattern.search, self._names.files))

    @property
    def is_partly_listed(self) -> bool:
        """Whether the listing stopped at `most` names."""
        return sum(map(len, self._names)) == self.most

    @cached_property
    def subfolders(self) -> list["Folder"]:
        """Links are followed, but not in a circle."""
        trail = (*self.above, self.real)
        inner = (Folder(self.path / name, self.most, trail) for name in sorted(self._names.folders))
        return [folder for folder in inner if folder.real not in trail]

    @cached_property
    def real(self) -> Path:
        return self.path if is_remote(self.path) else self.path.resolve()


def walk(folder: Path, depth: int | None = None, most: int | None = None) -> Iterator[Folder]:
    """`folder` and those to `depth` levels below it, in the order of their paths."""
    waiting = [Folder(folder, most)]
    while waiting:
        yield (found := waiting.pop())
        if len(found.above) != depth:
            waiting += reversed(found.subfolders)


def topmost(
    folder: Path, fits: Callable[[Folder], object], depth: int, most: int | None = None
) -> Iterator[Path]:
    """`folder` if it `fits`, else those below it that do."""
    for found in walk(folder, depth, most):
        if fits(found):
            yield found.path
            found.subfolders = []


def levels(folder: Path, depth: int | None = None, most: int | None = None) -> Iterator[list[Folder]]:
    """As `walk`, but the nearest first and a level at a time. It enters no folder that is removed."""
    level = [Folder(folder, most)]
    while level:
        yield level
        level = [inner for found in level if len(found.above) != depth for inner in found.subfolders]


def nearest_files(
    source: Path, wanted: Callable[[Folder], Iterable[str]], most: int = sys.maxsize
) -> Iterator[list[Path]]:
    """For annotations: a file whatever its name; or a folder's `wanted` files, and the next two levels'."""
    if source.is_file():
        yield [source]
        return
    # The source itself is listed whole, since a list may lie among a million clips.
    for level in levels(source, _NEAR_LEVELS, sys.maxsize):
        yield [folder.path / name for folder in level[:most] for name in wanted(folder)]
        if len(level[0].above) == _NEAR_LEVELS:
            return
        level[:] = [one for one in level[:most] if len(one._names.folders) <= _MAX_SUBFOLDERS]
        for folder in level:
            folder.most = most


def label(path: Path, source: Path) -> str:
    """`path` from the corpus's folder on, so that nothing stored names a place on this machine."""
    folder = source if source.is_dir() else source.parent
    try:
        return slashed(os.path.relpath(str(path), str(folder.parent)))
    except ValueError:  # on Windows, no path leads to another drive
        return Path(str(path)).name


def hiding_output(source: Path, out: Path) -> AbstractContextManager[object]:
    """Keeps a build from listing its own OUT, as the second `shardsmith build . out` would."""
    real_source, real_out = (_prefix(path if is_remote(path) else path.resolve()) for path in (source, out))
    if real_source == real_out:
        raise UsageError(
            f"SOURCE and OUT are both {out}, and a build never replaces its input. Name another OUT."
        )
    as_listed = _prefix(source) + real_out.removeprefix(real_source)
    return using(_own_output, (real_out, as_listed) if real_out.startswith(real_source) else ())


def is_own_output(path: Path | str) -> bool:
    """Whether a path under SOURCE is the running build's OUT, or lies in it."""
    return bool(spellings := _own_output.get()) and _prefix(path).startswith(spellings)


def _prefix(path: Path | str) -> str:
    return slashed(path).rstrip("/") + "/"
