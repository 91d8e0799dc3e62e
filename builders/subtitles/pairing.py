"""Gives each recording the transcripts that bear its name, beside it or in a parallel folder."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from shardsmith.corpus import Folder, list_folder, split_of, walk

from .names import (
    FORMATS,
    RECORDINGS,
    Transcript,
    extension,
    language_named,
    names_a_kind,
    readings,
    stem,
    title,
)

# From a file that is the SOURCE up to a folder such as audio/, as in audio/train/ann/1.wav.
_LEVELS_UP = 3


@dataclass(eq=False)
class Place:
    """A folder, its names from the corpus's top on, and its files."""

    path: Path
    parts: tuple[str, ...]
    files: list[str]

    def __post_init__(self) -> None:
        self.shelf = tuple(part for part in self.parts if not names_a_kind(part))
        """What it has in common with its parallel folders."""
        self.splits = set(filter(None, map(split_of, self.parts)))


@dataclass(eq=False, slots=True)
class Recording:
    place: Place
    name: str
    transcripts: list[Transcript] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return self.place.path / self.name

    @property
    def key(self) -> str:
        return "/".join([*self.place.shelf, stem(self.name)])


class Loose(NamedTuple):
    """A file that may be a transcript."""

    place: Place
    name: str


def pair(places: Iterable[Place]) -> tuple[list[Recording], list[Loose]]:
    """All recordings, and the files that belong to none. A nearer match is tried before a farther one."""
    places = list(places)
    recordings = [one for place in places for one in _recordings_in(place)]
    loose = [Loose(place, name) for place in places for name in place.files if extension(name) in FORMATS]
    loose = _attach(recordings, loose, lambda place: place)
    # A folder with recordings of its own is no parallel one: its stray transcript has lost its recording.
    taken = {one.place for one in recordings}
    strays, loose = [one for one in loose if one.place in taken], [o for o in loose if o.place not in taken]
    loose = _attach(recordings, loose, lambda place: place.shelf)
    loose = _attach_by_language_folder(recordings, loose)
    for where in (lambda place: place.parts[-1:], lambda place: ()):
        loose = _attach_if_unique(recordings, loose, where)
    return recordings, strays + loose


def _recordings_in(place: Place) -> Iterable[Recording]:
    """Of talk.mp4 and talk.mp3, one."""
    best: dict[str, str] = {}
    for name in place.files:
        if (kind := extension(name)) in RECORDINGS:
            other = best.setdefault(stem(name), name)
            if RECORDINGS.index(kind) < RECORDINGS.index(extension(other)):
                best[stem(name)] = name
    return (Recording(place, name) for name in best.values())


def _index(recordings: list[Recording], where: Callable[[Place], Hashable]) -> dict[Hashable, Recording]:
    # Of audio/talk.mp3 and video/talk.mp4, the one that has a transcript already, or else the audio.
    ranked = sorted(recordings, key=lambda one: (not one.transcripts, RECORDINGS.index(extension(one.name))))
    return {(where(one.place), stem(one.name)): one for one in reversed(ranked)}


def _owner(
    index: dict[Hashable, Recording], where: Hashable, file: Loose
) -> tuple[Recording, Transcript] | None:
    found = ((index.get((where, name)), one) for name, one in readings(file.place.path, file.name))
    return next(((recording, one) for recording, one in found if recording), None)


def _attach(
    recordings: list[Recording], loose: list[Loose], where: Callable[[Place], Hashable]
) -> list[Loose]:
    """Returns the files that are left, as the next two do."""
    index, left = _index(recordings, where) if loose else {}, []
    for file in loose:
        if found := _owner(index, where(file.place), file):
            found[0].transcripts.append(found[1])
        else:
            left.append(file)
    return left


def _attach_by_language_folder(recordings: list[Recording], loose: list[Loose]) -> list[Loose]:
    """As in subs/fr/show.srt."""
    index, left = _index(recordings, lambda place: place.shelf) if loose else {}, []
    for file in loose:
        parts = file.place.parts
        at = next((at for at, part in enumerate(parts[:-1], 1) if names_a_kind(part)), 0)
        language = language_named(parts[at]) if at else None
        shelf = tuple(part for part in parts[:at] + parts[at + 1 :] if not names_a_kind(part))
        if language and (found := _owner(index, shelf, file)):
            found[0].transcripts.append(replace(found[1], language=found[1].language or language))
        else:
            left.append(file)
    return left


def _attach_if_unique(
    recordings: list[Recording], loose: list[Loose], where: Callable[[Place], Hashable]
) -> list[Loose]:
    """For folders of any name. In one that has found its transcripts, a recording that lacks one has none."""
    if not loose:
        return loose
    index, served = _index(recordings, where), {one.place for one in recordings if one.transcripts}
    shelves = defaultdict(set)
    for one in recordings:
        shelves[where(one.place), stem(one.name)].add(one.place.shelf)
    offers = defaultdict(list)
    for file in loose:
        if found := _owner(index, where(file.place), file):
            offers[found[0]].append((file, found[1]))
    attached = set[Loose]()
    for one, its in offers.items():
        first, *others = {file.place for file, _ in its}
        is_unique = not others and len(shelves[where(one.place), stem(one.name)]) == 1
        if is_unique and one.place not in served and len(one.place.splits | first.splits) < 2:
            one.transcripts += [transcript for _, transcript in its]
            attached.update(file for file, _ in its)
    return [file for file in loose if file not in attached]


def places_in(root: Path) -> Iterator[Place]:
    for folder in walk(root):
        yield Place(folder.path, folder.path.parts[len(root.parts) :], folder.files)


def places_around(file: Path) -> Iterator[Place]:
    """The file's folder and its parallel ones, with only the files whose names start as its own does."""
    home = file.parent
    folders = {home, *_kind_folders(home)}
    for depth, above in enumerate([home, *home.parents][:_LEVELS_UP]):
        if names_a_kind(above.name):
            below = home.parts[len(home.parts) - depth :]
            folders.update(top.joinpath(*below) for top in (above.parent, *_kind_folders(above.parent)))
            break
    start = title(file.name)
    for folder in sorted(filter(lambda path: path.is_dir(), folders), key=str):
        yield Place(folder, (), [name for name in Folder(folder, None).files if title(name) == start])


def _kind_folders(top: Path) -> list[Path]:
    return [top / name for name, is_folder in list_folder(top, 10**5) if is_folder and names_a_kind(name)]
