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
from ..splits import say_splits
from ..text import read_lines
from ..trace import guess
from .items import UNASSIGNED, Item, any_has_several, in_order, split_of_folder, stem_of, uncaptioned
from .search import MediaSearch

_KINDS = (".caption", ".txt", ".json")
_SIDE_FOLDERS = ("captions", "texts", "text", "txt", "prompts")
_FIELDS = ("caption", "captions", "text", "prompt")
_FIELD = re.compile(rf'(?i)"({"|".join(_FIELDS)})"\s*:\s*["\[]')
# Not YOLO's boxes, which are numbers alone.
_WORD = re.compile(r"[^\W\d_eE]")
_NOTE = re.compile(r"(?i)(readme|licen[cs]e|classes|notes?|about)\b|.*_stats\.json\Z")
_FOLDERS_PEEKED, _FILES_PEEKED, _FILES_IN_A_PART = 16, 8, 1000


def caption_peeked(search: MediaSearch) -> list[tuple[Path, Path | None]]:
    """Some of the corpus's media, each with a file that holds its caption, if it has one."""
    folders = [one for one in search.within if search.media_in(one)][:_FOLDERS_PEEKED]
    pairs = []
    for folder in folders:
        places = [folder.path, *_side_folders(folder.path, search.home)]
        for name in (names := search.media_in(folder))[:: -(-len(names) // _FILES_PEEKED)]:
            stems = os.path.splitext(name)[0], name
            files = (place / (stem + kind) for place in places for kind in _KINDS for stem in stems)
            pairs.append((folder.path / name, next(filter(_holds_caption, files), None)))
    return pairs


def _holds_caption(path: Path) -> bool:
    return path.is_file() and bool((_FIELD if path.suffix == ".json" else _WORD).search(start_of(path)))


def _side_folders(folder: Path, home: Path) -> list[Path]:
    """As captions/train is for images/train."""
    parts = folder.relative_to(home).parts
    places = (
        home.joinpath(*parts[:at], side, *parts[at + 1 :])
        for at in range(max(0, len(parts) - 2), len(parts) or 1)
        for side in _SIDE_FOLDERS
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
        self, search: MediaSearch, encoding: str | None, has_captions: bool, joins_lines: bool
    ) -> None:
        self._search, self._encoding, self._joins_lines = search, encoding, joins_lines
        self.has_captions, self.may_be_shuffled = has_captions, True

    @property
    def splits(self) -> list[str]:
        return in_order(self._places.keys() - {UNASSIGNED})

    @property
    def other_splits(self) -> list[str]:
        return [UNASSIGNED] if UNASSIGNED in self._places else []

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
            is_bare = split == "test" and not any(map(_paired, places, files))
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
        for path, name in zip(paths, names, strict=True):
            try:
                found = (
                    self._in_json(path, name, cells)
                    if path.suffix.lower() == ".json"
                    else self._in_text(path, name)
                )
            except Reject as reject:
                return reject.at(key, name)
            # img2dataset writes the caption in both of its files.
            said = {*captions, " ".join(captions)}
            captions += [one for one in found if one not in said and " ".join(one.split()) not in said]
        if not captions:
            return Reject("no_caption", f"the caption of {file.name} is empty", key=key, source=names[0])
        return Item(key, file, names[0], tuple(captions), cells=cells)

    def _in_text(self, path: Path, name: str) -> list[str]:
        text = "\n".join(line.strip() for _, line in read_lines(path, name, self._encoding)).strip()
        if "\n" not in text or "\n\n" in text or self._joins_lines:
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
        for stem in sorted(captions.keys() - _stems(place)):
            path = captions[stem][0]
            if not _NOTE.match(path.name) and (path.suffix.lower() != ".json" or _holds_caption(path)):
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
        if self.has_captions:
            # Without classes, a split's folder may lie at any depth.
            places = [replace(one, inner=tuple(dropwhile(_is_no_split, one.inner))) for one in places]
            splits = {one.inner[0]: str(split_of_folder(one.inner[0])) for one in places if one.inner}
        else:
            splits = _split_folders(places := _unwrapped(places))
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
