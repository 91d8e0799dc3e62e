"""Lists and searches folders, without the files that systems and editors leave in them."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from ..errors import UsageError
from ..options import using
from ..storage.paths import is_remote
from ..storage.stamps import list_remote

_CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir"}
# A folder with more is one of media or classes, and would be slow to look through.
_MAX_SUBFOLDERS = 100

_own_output: ContextVar[tuple[str, ...]] = ContextVar("own_output", default=())


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def list_folder(folder: Path, most: int | None = None) -> list[tuple[str, bool]]:
    """The sorted names in a folder, and whether each is a folder.

    `most` is for `detect`, which runs on every source: it must be quick on a huge one, and never fail.
    """
    try:
        with nullcontext(list_remote(folder).values()) if is_remote(folder) else os.scandir(folder) as found:
            kept = (
                one
                for one in found
                if not (is_clutter(one.name) or (one.is_dir() and is_own_output(one.path)))
            )
            return sorted((entry.name, entry.is_dir()) for entry in islice(kept, most))
    except PermissionError:
        if most is None:
            raise
        return []


@dataclass
class Folder:
    """A step of a search, which lists it on first use. The search enters what is left in `subfolders`."""

    path: Path
    most: int | None
    above: tuple[Path, ...] = ()

    @cached_property
    def entries(self) -> list[tuple[str, bool]]:
        return list_folder(self.path, self.most)

    @property
    def files(self) -> list[str]:
        return [name for name, is_folder in self.entries if not is_folder]

    @cached_property
    def subfolders(self) -> list["Folder"]:
        """Links are followed, but not in a circle."""
        trail = (*self.above, self.real)
        inner = (Folder(self.path / name, self.most, trail) for name, is_folder in self.entries if is_folder)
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
    for level in levels(source, 2, sys.maxsize):
        yield [folder.path / name for folder in level[:most] for name in wanted(folder)]
        level[:] = [one for one in level[:most] if sum(kind for _, kind in one.entries) <= _MAX_SUBFOLDERS]
        for folder in level:
            folder.most = most


def label(path: Path, source: Path) -> str:
    """`path` from the corpus's folder on, so that nothing stored names a place on this machine."""
    folder = source if source.is_dir() else source.parent
    return Path(os.path.relpath(str(path), str(folder.parent))).as_posix()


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
    return str(path).replace(os.sep, "/").rstrip("/") + "/"
