"""Finds the folders whose files a list names, since lists seldom say where those lie."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from ...record import Media
from ..finder import MediaFinder
from ..folders import Folder, levels
from ..splits import splits_in

_DEPTH, _NAMES, _FOLDERS_OF_A_LEVEL, _SUFFIXES_TRIED = 4, 200, 32, 4
_OF_ANNOTATIONS = re.compile(r"annot|text|list|caption|label|meta|split", re.IGNORECASE)
_TAR = re.compile(r"\.(tar|tgz)\b", re.IGNORECASE)


class MediaSearch:
    """A quick look at the folders in and around `source`, for files with one of `suffixes`."""

    def __init__(self, source: Path, suffixes: tuple[str, ...], roots: Sequence[Path] = ()) -> None:
        self.source, self.suffixes, self.roots = source, suffixes, tuple(roots)
        self.home = source if source.is_dir() else source.parent
        self._probe = MediaFinder(source)

    @cached_property
    def within(self) -> list[Folder]:
        """The first folders of the corpus, nearest first, each with its first names."""
        return list(_first_folders(self.home, _DEPTH))

    @cached_property
    def _around(self) -> list[Folder]:
        # As for annotations/captions_val2017.json, whose images are in ../val2017.
        above = _first_folders(self.home.parent, 2) if _OF_ANNOTATIONS.search(self.home.name) else ()
        return [*(one for root in self.roots for one in _first_folders(root, _DEPTH)), *self.within, *above]

    def media_in(self, folder: Folder) -> list[str]:
        return [name for name in folder.files if name.lower().endswith(self.suffixes)]

    @cached_property
    def seen_suffixes(self) -> list[str]:
        """As they are written, the commonest first."""
        seen = Counter(os.path.splitext(name)[1] for one in self._around for name in self.media_in(one))
        return [suffix for suffix, _ in seen.most_common(_SUFFIXES_TRIED)]

    @property
    def has_stored_media(self) -> bool:
        """Whether there are tars or folders of media, of which a list of addresses is only the origin."""
        return any(one.files_named(_TAR) or (one.above and self.media_in(one)) for one in self.within)

    def spellings(self, names: Iterable[str]) -> Iterator[str]:
        """A list may leave the extension out."""
        for name in names:
            if name.lower().endswith(self.suffixes):
                yield name
            else:
                yield from (name + suffix for suffix in self.seen_suffixes)
                yield name

    def folders_of(self, rows: Sequence[Sequence[str]], path: Path, usual: Sequence[str]) -> list[Path]:
        """Those that hold the files of the list at `path`. Each of `rows` is what a file may be called."""
        chosen: list[Path] = []
        wanted = [list(self.spellings(names)) for names in rows]
        found: list[list[str]] = []
        for folder, is_foreign in self._candidates(path, usual):
            if not wanted or (is_foreign and chosen):
                break
            held = [names for names in wanted if self._holds(folder, names)]
            # One that has the same names as another is of masks or thumbnails, and no more of the same.
            if held and not any(self._holds(folder, names) for names in found):
                chosen.append(folder)
                found += held
                wanted = [names for names in wanted if names not in held]
        return chosen

    def _holds(self, folder: Path, names: list[str]) -> bool:
        return any(self._is_file(self._probe.find(name, [folder])) for name in names)

    @staticmethod
    def _is_file(media: Media) -> bool:
        return media.found and not os.path.isdir(media.path)

    def _candidates(self, path: Path, usual: Sequence[str]) -> Iterator[tuple[Path, bool]]:
        """The likeliest first, and whether each is named for another split than the list is."""
        own = set(splits_in(path.name) or splits_in(path.parent.name))
        starts = [*self.roots, path.parent, self.home]
        near = [*(start / name for start in starts for name in usual), path.parent.parent]
        yield from ((folder, False) for folder in dict.fromkeys(near) if folder.is_dir())
        ranks = {}
        for one in self._around if self.seen_suffixes else ():
            named = set(splits_in("/".join(one.path.parts[len(one.path.parts) - len(one.above) :])))
            is_usual = any(name and name in one.path.name.lower() for name in usual)
            ranks[one.path] = bool(own and named and not own & named), not own & named, not is_usual
        yield from ((one, ranks[one][0]) for one in sorted(ranks, key=ranks.__getitem__) if one not in near)


def _first_folders(top: Path, depth: int) -> Iterator[Folder]:
    for level in levels(top, depth, _NAMES):
        # Each folder leads to its first few, so that a thousand classes in train do not hide val.
        share = max(1, _FOLDERS_OF_A_LEVEL // len(level))
        for folder in level:
            yield folder
            if len(folder.above) < depth:
                folder.subfolders = folder.subfolders[:share]
