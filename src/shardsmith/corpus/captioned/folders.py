"""A corpus without lists: files with their captions beside them, or in a folder for each class."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import dropwhile
from pathlib import Path
from typing import Any

from ...errors import Reject, ShardsmithError
from ...record import Media
from ..folders import Folder, label, walk
from ..json_rows import read_json
from ..landmarks import start_of
from ..parts import Parts
from ..splits import say_splits, split_of_folder
from ..text import read_lines
from ..trace import guess
from .items import UNASSIGNED, Item, any_has_several, in_order, say_uncaptioned, stem_of, uncaptioned
from .search import MediaSearch
from .split_lists import SplitLists

_KINDS = (".caption", ".txt", ".json")
CAPTION_FOLDERS = ("captions", "texts", "text", "txt", "prompts")
_FIELDS = ("caption", "captions", "text", "prompt")
_FIELD = re.compile(rf'(?i)"({"|".join(_FIELDS)})"\s*:\s*["\[]')
_WORD, _NUMBER = re.compile(r"[^\W\d_]+"), re.compile(r"\d[\d.]*(?:[eE][-+]?\d+)?")
_NUMBERS_OF_A_BOX = 4
# kohya's images for regularisation.
_REGULARISATION = re.compile(r"(?i)(\A|/)reg(ulari[sz]ation)?(_\w+)?/\d+_[^/]*\Z")
_NOTE = re.compile(r"(?i)(readme|licen[cs]e|classes|notes?|about)\b|.*_stats\.json\Z")
_FOLDERS_PEEKED, _FILES_PEEKED, _FILES_IN_A_PART = 16, 8, 1000


def caption_peeked(search: MediaSearch) -> list[tuple[Path, Path | None]]:
    """Some of the corpus's media, each with a file that holds its caption, if it has one."""
    folders = [one for one in search.within if search.media_in(one)]
    folders = [one for one in folders if not _is_regularisation(one.path, search.home)] or folders
    pairs = []
    for folder in folders[:_FOLDERS_PEEKED]:
        places = [folder.path, *_side_folders(folder.path, search.home)]
        for name in (names := search.media_in(folder))[:: -(-len(names) // _FILES_PEEKED)]:
            stems = os.path.splitext(name)[0], name
            files = (place / (stem + kind) for place in places for kind in _KINDS for stem in stems)
            pairs.append((folder.path / name, next(filter(_holds_caption, files), None)))
    return pairs


def _holds_caption(path: Path) -> bool:
    text = start_of(path) if path.is_file() else ""
    if path.suffix == ".json":
        return bool(_FIELD.search(text))
    # YOLO's boxes are numbers alone, and KITTI's have a class before them.
    rest, numbers = _NUMBER.subn(" ", text)
    words = len(_WORD.findall(rest))
    return words > 0 and numbers < max(_NUMBERS_OF_A_BOX, 2 * words)


def _is_regularisation(folder: Path, home: Path) -> bool:
    return bool(_REGULARISATION.search(folder.relative_to(home).as_posix()))


def _side_folders(folder: Path, home: Path) -> list[Path]:
    """As captions/train is for images/train."""
    parts = folder.relative_to(home).parts
    places = (
        home.joinpath(*parts[:at], side, *parts[at + 1 :])
        for at in range(max(0, len(parts) - 2), len(parts) or 1)
        for side in CAPTION_FOLDERS
    )
    return [place for place in places if place != folder and place.is_dir()]


@dataclass(frozen=True)
class _Place:
    path: Path
    names: list[str]
    """Of its media."""
    inner: tuple[str, ...]
    """The folders that lead to it."""


class MediaFolders:
    def __init__(
        self,
        search: MediaSearch,
        encoding: str | None,
        has_captions: bool,
        joins_lines: bool,
        split_lists: SplitLists,
    ) -> None:
        self._split_lists = split_lists
        self._search, self._encoding, self._joins_lines = search, encoding, joins_lines
        self.has_captions, self.may_be_shuffled = has_captions, True

    @property
    def splits(self) -> list[str]:
        say_uncaptioned(split for split in self.other_splits if split in self._uncaptioned)
        return in_order(self._places.keys() - self.other_splits)

    @property
    def other_splits(self) -> list[str]:
        others = self._places.keys() & {UNASSIGNED, "reg", *self._uncaptioned}
        return in_order(others) if len(others) < len(self._places) else []

    @cached_property
    def _uncaptioned(self) -> set[str]:
        """The splits without any caption, in a corpus that has some."""
        splits = self._places if self.has_captions and len(self._places) > 1 else {}
        return {
            split
            for split, its in splits.items()
            if not any(_paired(one, self._caption_files(one)) for one in its)
        }

    @cached_property
    def classes(self) -> list[str]:
        names = {_text_of(one.inner[0]) for places in self._places.values() for one in places if one.inner}
        return [] if self.has_captions else sorted(names)

    @property
    def has_several_captions(self) -> bool:
        return any_has_several(self)

    def items(self, split: str) -> Parts[Item | Reject]:
        return Parts(self._parts(self._places[split], split))

    def _parts(self, places: list[_Place], split: str) -> Iterator[Any]:
        files = [self._caption_files(place) if self.has_captions else {} for place in places]
        if self.has_captions:
            is_bare = split in self._uncaptioned
        else:
            is_bare = not any(place.inner for place in places)
        if is_bare and (self.has_captions or self.classes):
            guess(f"The rows of split {split} have no captions or labels, since its folder gives none.")
        for place, captions in zip(places, files, strict=True):
            for at in range(0, len(place.names), _FILES_IN_A_PART):
                yield partial(
                    self._items_in, place, place.names[at : at + _FILES_IN_A_PART], captions, is_bare
                )
            if captions:
                yield partial(self._without_media, place, captions)

    def _items_in(
        self, place: _Place, names: list[str], captions: dict[str, list[Path]], is_bare: bool
    ) -> Iterator[Item | Reject]:
        folder = label(place.path, self._search.source)
        for name in names:
            file, stem = Media.at(str(place.path / name), f"{folder}/{name}"), os.path.splitext(name)[0]
            if is_bare:
                yield Item(stem, file, file.name)
            elif self.has_captions:
                yield self._captioned(stem, file, [*captions.get(name, ()), *captions.get(stem, ())], place)
            elif place.inner:
                yield Item(stem, file, file.name, label=_text_of(place.inner[0]))
            else:
                yield uncaptioned(file, "no_label", "it is in no class's folder")

    def _captioned(self, key: str, file: Media, paths: list[Path], place: _Place) -> Item | Reject:
        if not paths:
            return uncaptioned(
                file, "no_caption", f"it has no {', '.join(_KINDS[:-1])} or {_KINDS[-1]} beside it"
            )
        captions: list[str] = []
        cells: dict[str, Any] = {"folder": _text_of(place.path.name)}
        names = [label(path, self._search.source) for path in paths]
        found: dict[Path, list[str]] = {}
        # img2dataset writes the caption in both of its files, and only the JSON shows where it ends.
        for path, name in sorted(zip(paths, names, strict=True), key=lambda one: not _is_json(one[0])):
            whole = {" ".join(text.split()) for texts in found.values() for text in texts}
            try:
                found[path] = (
                    self._in_json(path, name, cells) if _is_json(path) else self._in_text(path, name, whole)
                )
            except Reject as reject:
                return reject.at(key, name)
        for path in paths:
            said = {" ".join(text.split()) for text in captions}
            captions += [one for one in found[path] if " ".join(one.split()) not in said]
        if not captions:
            return Reject("no_caption", f"the caption of {file.name} is empty", key=key, source=names[0])
        return Item(key, file, names[0], tuple(captions), cells=cells)

    def _in_text(self, path: Path, name: str, whole: set[str]) -> list[str]:
        text = "\n".join(line.strip() for _, line in read_lines(path, name, self._encoding)).strip()
        if "\n" not in text or "\n\n" in text or self._joins_lines or " ".join(text.split()) in whole:
            return [text] if text else []
        guess("Each line of a caption file is a caption. With --join-lines, a file is one caption.")
        return text.split("\n")

    def _in_json(self, path: Path, name: str, cells: dict[str, Any]) -> list[str]:
        try:
            fields = read_json(path, name, self._encoding)
        except ShardsmithError as error:
            raise Reject("malformed_row", str(error)) from None
        if not isinstance(fields, dict):
            return []
        cells |= fields
        named = {field.lower(): value for field, value in fields.items()}
        value: Any = next(filter(None, map(named.get, _FIELDS)), [])
        texts = value if isinstance(value, list) else [value]
        return [text.strip() for text in texts if isinstance(text, str) and text.strip()]

    def _without_media(self, place: _Place, captions: dict[str, list[Path]]) -> Iterator[Reject]:
        # The folder's other files may be in another split.
        whole = replace(place, names=self._search.media_in(Folder(place.path, None)))
        for stem in sorted(captions.keys() - _stems(whole)) if whole.names[0] in place.names else ():
            path = captions[stem][0]
            is_note = _NOTE.match(path.name) or path in self._split_lists.paths
            if not is_note and (not _is_json(path) or _holds_caption(path)):
                source = label(path, self._search.source)
                yield Reject(
                    "missing_media",
                    "the caption has no file of its name",
                    key=stem_of(path.name),
                    source=source,
                )

    def _caption_files(self, place: _Place) -> dict[str, list[Path]]:
        """By their names without the extension, in the order of `_KINDS`."""
        files: dict[str, list[Path]] = {}
        for folder in [place.path, *_side_folders(place.path, self._search.home)]:
            names = Folder(folder, None).files
            for kind in _KINDS:
                for name in names:
                    if name.lower().endswith(kind):
                        files.setdefault(name[: -len(kind)], []).append(folder / name)
        return files

    @cached_property
    def _places(self) -> dict[str, list[_Place]]:
        """By split. Each one's `inner` starts below the split's folder, or below what all have in common."""
        home = self._search.home
        found = ((one.path, self._search.media_in(one)) for one in walk(home))
        places = [_Place(path, names, path.relative_to(home).parts) for path, names in found if names]
        if not places:
            raise ShardsmithError(f"{home} holds no list and no media. Name the corpus's folder or its list.")
        aside = [one for one in places if self.has_captions and _is_regularisation(one.path, home)]
        if not aside or len(aside) == len(places):
            return self._divided(places)
        guess(f"{label(aside[0].path, home)} is for regularisation, and is built only with --split reg.")
        return self._divided([one for one in places if one not in aside]) | {"reg": aside}

    def _divided(self, places: list[_Place]) -> dict[str, list[_Place]]:
        home = self._search.home
        if self.has_captions:
            # Without classes, a split's folder may lie at any depth.
            places = [replace(one, inner=tuple(dropwhile(_is_no_split, one.inner))) for one in places]
            splits = {one.inner[0]: str(split_of_folder(one.inner[0])) for one in places if one.inner}
        else:
            splits = _split_folders(places := _unwrapped(places))
        if self._split_lists.paths and (not splits or self._split_lists.divide_classes):
            return self._by_lists(places, splits)
        if not splits:
            return {"train": places}
        by_split: dict[str, list[_Place]] = {}
        for one in places:
            split = splits.get(one.inner[0]) if one.inner else None
            by_split.setdefault(split or (UNASSIGNED if "train" in splits.values() else "train"), []).extend(
                _below([one]) if split else [one]
            )
        say_splits(
            {split: [one.path for one in by_split[split]] for split in in_order(splits.values())}, home
        )
        if outside := by_split.get(UNASSIGNED):
            folder = label(outside[0].path, home)
            guess(f"What is in no split's folder, as in {folder}, is built only with --split {UNASSIGNED}.")
        return by_split

    def _by_lists(self, places: list[_Place], splits: dict[str, str]) -> dict[str, list[_Place]]:
        """A folder of a split that has no list keeps its files."""
        by_split: dict[str, list[_Place]] = {}
        for one in places:
            own = splits.get(one.inner[0]) if one.inner else None
            is_kept = own not in (None, "train", *self._split_lists.paths.values())
            names: dict[str, list[str]] = {}
            for name in one.names:
                split = str(own) if is_kept else self._split_lists.split_of(f"{one.path.name}/{name}")
                names.setdefault(split, []).append(name)
            for split, its in names.items():
                by_split.setdefault(split, []).append(_Place(one.path, its, one.inner[bool(own) :]))
        if UNASSIGNED in by_split:
            guess(f"What no list of a split names is built only with --split {UNASSIGNED}.")
        return by_split


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _is_no_split(folder: str) -> bool:
    return not split_of_folder(folder)


def _unwrapped(places: list[_Place]) -> list[_Place]:
    """An archive often unpacks into one folder, with the corpus inside that."""
    while len(tops := {one.inner[:1] for one in places}) == 1 and tops != {()}:
        if split_of_folder(places[0].inner[0]):
            break
        places = _below(places)
    return places


def _split_folders(places: Sequence[_Place]) -> dict[str, str]:
    """The split of each top folder that is one. Beside `bus` and `car`, a flat folder `train` is a class."""
    tops = {one.inner[0] for one in places if one.inner}
    splits = {name: split for name in tops if (split := split_of_folder(name))}
    has_classes = any(len(one.inner) > 1 and one.inner[0] in splits for one in places)
    return splits if has_classes or 2 * len(splits) > len(tops) else {}


def _below(places: list[_Place]) -> list[_Place]:
    return [_Place(one.path, one.names, one.inner[1:]) for one in places]


def _stems(place: _Place) -> set[str]:
    return {*place.names, *(os.path.splitext(name)[0] for name in place.names)}


def _paired(place: _Place, captions: dict[str, list[Path]]) -> bool:
    return not _stems(place).isdisjoint(captions)


def _text_of(name: str) -> str:
    """The same text on any system, even for a folder whose name is not UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))
