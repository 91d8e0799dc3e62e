"""Lists folders, without the files that systems and editors leave in them."""

import os
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..locations import is_remote
from ..own_output import is_own_output
from ..record import Media
from ..remote_files import list_remote

_CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir"}


class Entry(NamedTuple):
    name: str
    is_folder: bool


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def entries(folder: Path) -> list[Entry]:
    return sorted(_scan(folder))


def peek(folder: Path, most: int) -> list[Entry]:
    """Some of the entries, for `detect`, which runs on every source and must be quick on a huge one."""
    try:
        return sorted(islice(_scan(folder), most))
    except PermissionError:
        return []


def walk(folder: Path) -> Iterator[str]:
    """Each file's path from `folder` on, in no set order. Links are followed, but not in a circle."""
    return _walk(folder, "", ())


def files_under(folder: Path, name: str) -> Iterator[tuple[str, Media]]:
    """What `walk` gives, each with its file. `name` is what messages call the folder."""
    base = str(folder).rstrip("/")
    return ((path, Media.at(f"{base}/{path}", f"{name}/{path}")) for path in walk(folder))


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
    if (real := folder if is_remote(folder) else folder.resolve()) in above:
        return
    for name, is_folder in _scan(folder):
        if is_folder:
            yield from _walk(folder / name, f"{prefix}{name}/", (*above, real))
        else:
            yield prefix + name


def _scan(folder: Path) -> Iterator[Entry]:
    with nullcontext(list_remote(folder).values()) if is_remote(folder) else os.scandir(folder) as found:
        for entry in found:
            is_folder = entry.is_dir()
            if not is_clutter(entry.name) and not (is_folder and is_own_output(entry.path)):
                yield Entry(entry.name, is_folder)
