"""Finds the folders whose files a list names, since lists seldom say where those lie."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from ...media import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from ...record import Media
from ..finder import MediaFinder
from ..folders import Folder, levels
from ..splits import split_of_folder, splits_in

PEEKED_NAMES, _DEPTH, _FOLDERS_OF_A_LEVEL, _SUFFIXES_TRIED = 200, 4, 32, 4
_ANY_MEDIA = (*AUDIO_SUFFIXES, *IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
_LARGEST_COMPARED = 1 << 24
_ANNOTATIONS = "(annot[a-z]*|text|list|caption|label|meta(data)?|split)s?"
_OF_ANNOTATIONS = re.compile(rf"\A{_ANNOTATIONS}|{_ANNOTATIONS}\Z", re.IGNORECASE)
_OF_ILLUSTRATIONS = re.compile(r"assets?|docs?|fig(ure)?s?|static|demos?|examples?", re.IGNORECASE)
_OF_MEDIA = re.compile(r"image|img|photo|video|clip", re.IGNORECASE)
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

    @cached_property
    def counts(self) -> dict[Path, int]:
        """How many files were seen in each of the corpus's folders, apart from a repo's illustrations."""
        inner = (one for one in self.within if not (one.above and _OF_ILLUSTRATIONS.fullmatch(one.path.name)))
        return {one.path: count for one in inner if (count := len(self.media_in(one)))}

    @cached_property
    def class_folders(self) -> list[Path]:
        """Those that may be classes: several, and named neither for a split nor for what they hold."""
        inner = (path for path in self.counts if path != self.home)
        found = [path for path in inner if not (split_of_folder(path.name) or _OF_MEDIA.search(path.name))]
        return found if found[1:] else []

    @cached_property
    def split_folders(self) -> dict[str | None, list[str]]:
        """What the folders of each split are called."""
        names: dict[str | None, list[str]] = {}
        for name in dict.fromkeys(one.path.name for one in self._around):
            names.setdefault(split_of_folder(name), []).append(name)
        return names

    def has_stored(self, rows: int) -> bool:
        """Whether there are tars or folders of media, of which a list of addresses is only the origin."""
        stored = sum(count for path, count in self.counts.items() if path != self.home)
        has_tars = any(one.files_named(_TAR) for one in self.within)
        return has_tars or bool(self.class_folders) or 2 * stored > min(rows, PEEKED_NAMES)

    def find(self, names: Iterable[str], folders: Sequence[Path]) -> tuple[str, Media] | None:
        """The first of `names` that is a file in one of `folders`, as it is spelled there."""
        found = ((name, self._probe.find(name, folders)) for name in self.spellings(names))
        return next(((name, file) for name, file in found if self._is_ours(file)), None)

    def _is_ours(self, file: Media) -> bool:
        is_other_kind = (path := file.path.lower()).endswith(_ANY_MEDIA) and not path.endswith(self.suffixes)
        return file.found and not is_other_kind and not os.path.isdir(file.path)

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
        wanted = list(map(list, rows))
        found: list[list[str]] = []
        for folder, is_foreign in self._candidates(path, usual):
            if not wanted or (is_foreign and chosen):
                break
            held = [names for names in wanted if self.find(names, [folder])]
            # One that has the same names as another is of masks or thumbnails, and no more of the same.
            if held and not any(self.find(names, [folder]) for names in found):
                chosen.append(folder)
                found += held
                wanted = [names for names in wanted if names not in held]
        return chosen

    def twin_of(self, rows: Sequence[Sequence[str]], path: Path, chosen: Sequence[Path]) -> Path | None:
        """A folder with other files of the same names as those in `chosen`, which the list may mean too."""
        if {*chosen} <= {path.parent, *self.roots}:
            return None
        top = path.parent if all(path.parent in one.parents for one in chosen) else None
        found = list(filter(None, (self.find(names, chosen) for names in rows)))
        # Kaggle's Flickr30k has its folder again inside itself.
        same = {*chosen, *(one / one.name for one in chosen)}
        for folder, is_foreign in self._candidates(path, ()):
            if not (is_foreign or folder in same or (top and top not in folder.parents)):
                others = ((file, self.find([name], [folder])) for name, file in found)
                if any(other and _differ(file, other[1]) for file, other in others):
                    return folder
        return None

    def siblings_of(self, rows: Sequence[Sequence[str]], path: Path, chosen: Sequence[Path]) -> list[Path]:
        """Where a list may go on, past its first `rows`: as images_002 is to images_001."""
        inner = (
            one for one in chosen if one not in (path.parent, path.parent.parent, self.home, *self.roots)
        )
        parents, own = dict.fromkeys(one.parent for one in inner), _splits_of(path)
        return [
            one.path
            for parent in parents
            for one in Folder(parent, None).subfolders
            if one.path not in chosen
            and not _is_foreign(own, set(splits_in(one.path.name)))
            and not any(self.find(names, [one.path]) for names in rows)
        ]

    def _candidates(self, path: Path, usual: Sequence[str]) -> Iterator[tuple[Path, bool]]:
        """The likeliest first, and whether each is named for another split than the list is."""
        own = _splits_of(path)
        starts = [*self.roots, path.parent, self.home]
        near = [*(start / name for start in starts for name in usual), path.parent.parent]
        yield from ((folder, False) for folder in dict.fromkeys(near) if folder.is_dir())
        ranks = {}
        for one in self._around if self.seen_suffixes else ():
            named = set(splits_in("/".join(one.path.parts[len(one.path.parts) - len(one.above) :])))
            is_usual = any(name and name in one.path.name.lower() for name in usual)
            ranks[one.path] = _is_foreign(own, named), not own & named, not is_usual
        yield from ((one, ranks[one][0]) for one in sorted(ranks, key=ranks.__getitem__) if one not in near)


def _splits_of(path: Path) -> set[str]:
    return set(splits_in(path.name) or splits_in(path.parent.name))


def _is_foreign(own: set[str], named: set[str]) -> bool:
    return bool(own and named and not own & named)


def _differ(one: Media, other: Media) -> bool:
    """An archive that was unpacked twice leaves copies."""
    return one.size != other.size or (0 < one.size < _LARGEST_COMPARED and one.read() != other.read())


def _first_folders(top: Path, depth: int) -> Iterator[Folder]:
    for level in levels(top, depth, PEEKED_NAMES):
        # Each folder leads to its first few, so that a thousand classes in train do not hide val.
        share = max(1, _FOLDERS_OF_A_LEVEL // len(level))
        for folder in level:
            yield folder
            if len(folder.above) < depth:
                folder.subfolders = folder.subfolders[:share]
