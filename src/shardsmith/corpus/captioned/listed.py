"""A corpus whose rows come from lists.

The rows that name one file become one item. A first pass keeps 8 bytes of each file, so only those whose rows
lie apart are held in memory, and the rest are listed in parts. Addresses without times are not joined at all.
"""

import posixpath
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import cast

import numpy as np

from ...errors import Reject, ShardsmithError, some
from ...record import Media
from ...storage.files import slashed
from ...storage.paths import location
from ..folders import Folder, label, walk
from ..parts import Parts
from ..splits import group_by_split, split_meant, split_of_folder
from ..tables import Row
from ..trace import guess, peeking
from .items import (
    UNASSIGNED,
    Item,
    any_has_several,
    in_order,
    is_no_class,
    joined,
    quietly,
    say_uncaptioned,
    stem_of,
    uncaptioned,
)
from .lists import CaptionList
from .split_lists import SplitLists

Run = tuple[str, list[Item] | Reject]
"""A split, and neighbouring rows of it that name one file."""


@dataclass
class _Survey:
    """Of a part of a list."""

    files: "array[int]" = field(default_factory=lambda: array("q"))
    runs: "array[int]" = field(default_factory=lambda: array("q"))
    repeats: bool = False
    """Whether neighbouring rows name one file."""
    classes: dict[str, set[str]] = field(default_factory=dict)
    """Each with the names of a few folders that hold its files."""
    splits: set[str] = field(default_factory=set)
    described: set[tuple[str, bool]] = field(default_factory=set)
    """The splits of its items, and whether those have a caption or a class."""
    folders: dict[str, str] = field(default_factory=dict)
    """Those that hold its files, each with the first split that draws on it."""


class ListedMedia:
    def __init__(
        self, lists: Sequence[CaptionList], find: Callable[..., Media], split_lists: SplitLists
    ) -> None:
        self._split_lists = split_lists
        if any(one.leaves_splits_open for one in lists):
            split_lists.read()
        self._find, self._search, self._role = find, lists[0].search, lists[0].role
        self._held: dict[str, dict[str, list[Item]]] = {}
        # A column of splits says more than the list's name.
        named = [one for one in lists if "split" not in one.roles]
        splits = group_by_split([one.path for one in named], self._search.source)
        self._others = {UNASSIGNED, *(name for name in splits.others if split_meant(name) == name)}
        of_path = {
            path: split_meant(name) for name, its in (splits.usual | splits.others).items() for path in its
        }
        self._by_name = {one: of_path.get(one.path, "") for one in lists}
        self.has_captions = any("text" in one.roles for one in lists)
        self.may_be_shuffled = not any(one.is_remote or one.has_times for one in lists)

    @cached_property
    def splits(self) -> list[str]:
        say_uncaptioned(in_order(self._uncaptioned))
        return in_order((self._all_splits | self._bare_splits) - self._others - self._uncaptioned)

    @cached_property
    def other_splits(self) -> list[str]:
        if UNASSIGNED in self._all_splits:
            guess(f"The {self._role}s that belong to no split are built only with --split {UNASSIGNED}.")
        return in_order(self._all_splits & self._others | self._uncaptioned)

    @property
    def classes(self) -> list[str]:
        return list(self._class_names.values())

    @cached_property
    def _class_names(self) -> dict[str, str]:
        """By what the lists call them, in the order of the labels."""
        folders: dict[str, set[str]] = {}
        for one in self._parts_surveyed:
            for name, its in one.classes.items():
                folders.setdefault(name, set()).update(its)
        if odd := next(filter(is_no_class, folders), None):
            raise ShardsmithError(
                f"The label {odd[:40]} is a list or a measurement, and no class. To keep such labels as "
                "text, pass --label-column none --keep-columns."
            )
        numbers = {name: int(name) for name in folders if re.fullmatch(r"-?\d{1,18}", name)}
        names = sorted(folders, key=lambda name: (name in numbers, numbers.get(name), name))
        if len(numbers) == len(names) > 0:
            if sorted(numbers.values()) != list(range(len(names))):
                guess(
                    f"The classes {some(names)} are numbered anew from 0, "
                    f"so class {names[-1]} is label {len(names) - 1}."
                )
            shown = [folder for name in names for folder in folders[name]]
            if len({*shown}) == len(shown) == len(names) > 1 and all(
                one.is_headerless for one in self._by_name
            ):
                guess("The numbered classes are named after their folders.")
                return dict(zip(names, shown, strict=True))
        return dict(zip(names, names, strict=True))

    @property
    def has_several_captions(self) -> bool:
        if all(map(_is_streamed, self._by_name)):
            return any(one.holds_lists for one in self._by_name)
        return any_has_several(self)

    def items(self, split: str) -> Parts[Item | Reject]:
        lists = [one for one in self._by_name if split in self._splits_of(one)]
        parts = [one.parts().pipe(self._items_in, one, split, self._gathered(split)) for one in lists]
        folders = [folder for folder, its_split in self._folders.items() if its_split == split]
        # A list that is the SOURCE may be the user's own choice of rows.
        unlisted = [partial(self._unlisted, folder) for folder in folders if self._search.source.is_dir()]
        bare = [partial(self._bare, folder) for folder in self._bare_tests if split == "test"]
        return Parts.chain([*parts, Parts([*unlisted, *bare])])

    def _items_in(
        self, rows: Iterable[Row | Reject], table: CaptionList, split: str, gathered: dict[str, list[Item]]
    ) -> Iterator[Item | Reject]:
        if is_bare := split in self._bare_splits:
            guess(f"The rows of split {split} have no captions or labels.")
        names = self._class_names
        for its_split, run in self._runs(rows, table):
            if its_split != split:
                continue
            if isinstance(run, Reject):
                yield run
                continue
            whole = gathered.get(_identity(run[0]), run) if gathered else run
            if whole[0].source == run[0].source:
                checked = [_checked(item, is_bare, table) for item in whole]
                for item in joined([item for item in checked if isinstance(item, Item)]):
                    if isinstance(item, Item) and item.label and names[item.label] != item.label:
                        yield replace(item, label=names[item.label])
                    else:
                        yield item
                yield from (item for item in checked if isinstance(item, Reject))

    def _runs(self, rows: Iterable[Row | Reject], table: CaptionList) -> Iterator[Run]:
        usual = self._usual_split(table)
        is_divided, is_streamed = usual not in self._others, _is_streamed(table)
        placed = (
            (split if split and is_divided else usual, one)
            for split, one in table.items(rows, self._find, self._split_lists)
        )

        def place(pair: tuple[str, Item | Reject]) -> object:
            return object() if is_streamed or isinstance(pair[1], Reject) else (pair[0], _identity(pair[1]))

        for _, same in groupby(placed, place):
            (split, first), *_ = pairs = list(same)
            yield split, first if isinstance(first, Reject) else [cast(Item, one) for _, one in pairs]

    def _usual_split(self, table: CaptionList) -> str:
        """For a row that names none."""
        if named := self._by_name[table]:
            return named
        with peeking():
            named_splits = set(filter(None, map(table.split_of, table.first_rows)))
        return named_splits.pop() if len(named_splits) == 1 else "train"

    @cached_property
    def _surveys(self) -> dict[CaptionList, list[_Survey]]:
        with quietly():
            surveys = {
                one: one.parts().pipe(self._survey, one).collect()
                if not _is_streamed(one) or {"split", "label"} & one.roles.keys()
                else []
                for one in self._by_name
            }
        parts = [one for its in surveys.values() for one in its]
        files = _sorted(one.files for one in parts)
        if any(one.repeats for one in parts) or (files[1:] == files[:-1]).any():
            for table in surveys:
                table.refuse_twins()
        return surveys

    @property
    def _parts_surveyed(self) -> list[_Survey]:
        return [one for surveys in self._surveys.values() for one in surveys]

    def _survey(self, rows: Iterable[Row | Reject], table: CaptionList) -> list[_Survey]:
        survey, is_streamed = _Survey(), _is_streamed(table)
        for split, run in self._runs(rows, table):
            survey.splits.add(split)
            if isinstance(run, Reject):
                continue
            survey.repeats |= len(run) > 1
            for item in run:
                survey.described.add((split, bool(item.label or any(item.captions))))
                if item.label and len(folders := survey.classes.setdefault(item.label, set())) < 2:
                    folders.add(posixpath.basename(posixpath.dirname(item.file.path)))
            if not is_streamed:
                file, identity = run[0].file, _identity(run[0])
                survey.runs.append(hash((split, identity)))
                survey.files.append(hash(identity))
                if file.found and file.size and file.path:
                    survey.folders.setdefault(posixpath.dirname(file.path), split)
        return [survey]

    def _splits_of(self, table: CaptionList) -> set[str]:
        return {split for one in self._surveys[table] for split in one.splits} or {self._usual_split(table)}

    @cached_property
    def _all_splits(self) -> set[str]:
        return {split for table in self._by_name for split in self._splits_of(table)}

    @cached_property
    def _bare_splits(self) -> set[str]:
        """Those without any caption or class, as a test set that keeps its answers to itself."""
        found = {pair for one in self._parts_surveyed for pair in one.described}
        found |= {
            (self._usual_split(one), "text" in one.roles) for one, its in self._surveys.items() if not its
        }
        described = {split for split, is_described in found if is_described}
        bare = {split for split, _ in found} - described
        return (bare if self.has_captions and described else bare & {"test"}) | {
            "test" for _ in self._bare_tests
        }

    @cached_property
    def _uncaptioned(self) -> set[str]:
        """A processor that needs text would reject all their rows."""
        return self._bare_splits if self.has_captions and self._all_splits - self._bare_splits else set()

    def _gathered(self, split: str) -> dict[str, list[Item]]:
        """The rows of the files that are named in more than one place."""
        gathered: dict[str, list[Item]] = {}

        def scattered(rows: Iterable[Row | Reject], table: CaptionList) -> Iterator[Item]:
            for its_split, run in self._runs(rows, table):
                if (
                    its_split == split
                    and isinstance(run, list)
                    and hash((split, _identity(run[0]))) in self._repeated
                ):
                    yield from run

        if self._repeated and split not in self._held:
            with quietly():
                for table in self._by_name:
                    if split in self._splits_of(table) and not _is_streamed(table):
                        for item in table.parts().pipe(scattered, table).collect():
                            gathered.setdefault(_identity(item), []).append(item)
            self._held[split] = gathered
        return self._held.get(split, gathered)

    @cached_property
    def _repeated(self) -> set[int]:
        runs = _sorted(one.runs for one in self._parts_surveyed)
        return set(runs[1:][runs[1:] == runs[:-1]].tolist())

    @cached_property
    def _folders(self) -> dict[str, str]:
        """Those of the corpus that rows draw on, each with the split that answers for its other files."""
        folders: dict[str, str] = {}
        home = _normal(str(self._search.home)) + "/"
        for one in self._parts_surveyed:
            for folder, split in one.folders.items():
                if (_normal(folder) + "/").startswith(home):
                    folders.setdefault(_normal(folder), split)
        return folders

    @cached_property
    def _listed(self) -> np.ndarray:
        return _sorted(one.files for one in self._parts_surveyed)

    def _unlisted(self, folder: str) -> Iterator[Reject]:
        names = self._search.media_in(Folder(location(folder), None))
        hashes = np.array([hash(f"{folder}/{name}") for name in names], np.int64)
        is_listed = self._listed.take(self._listed.searchsorted(hashes), mode="clip") == hashes
        for name in (name for name, listed in zip(names, is_listed, strict=True) if not listed):
            file = Media(name, label(location(folder) / name, self._search.source))
            yield uncaptioned(file, "no_caption" if self.has_captions else "no_label", "no list names it")

    @cached_property
    def _bare_tests(self) -> list[Path]:
        """Folders such as COCO's test2017, which no list names."""
        if "test" in self._all_splits or not self._folders or not self._search.source.is_dir():
            return []
        tests = [
            one.path for one in self._search.within if one.above and split_of_folder(one.path.name) == "test"
        ]
        tests = [one for one in tests if not set(one.parents) & set(tests) and any(self._bare_files(one))]
        if tests:
            names = some([one.name for one in tests])
            guess(f"No list names the {self._role}s in {names}, so split test has no captions or labels.")
        return tests

    def _bare(self, folder: Path) -> Iterator[Item]:
        for path in self._bare_files(folder):
            file = Media.at(str(path), label(path, self._search.source))
            yield Item(stem_of(file.name), file, file.name)

    def _bare_files(self, top: Path) -> Iterator[Path]:
        folders = (one for one in walk(top) if _normal(str(one.path)) not in self._folders)
        return (one.path / name for one in folders for name in self._search.media_in(one))


def _is_streamed(table: CaptionList) -> bool:
    return table.is_remote and not table.has_times


def _checked(item: Item, is_bare: bool, table: CaptionList) -> Item | Reject:
    if item.problem:
        return item.problem
    captions = item.captions if all(item.captions) else tuple(filter(None, item.captions))
    if not is_bare and "text" in table.roles and not captions:
        return Reject("no_caption", f"{item.file.name} has no caption", key=item.key, source=item.source)
    if not is_bare and item.label == "":
        return Reject("no_label", f"{item.file.name} has no class", key=item.key, source=item.source)
    return item if captions is item.captions else replace(item, captions=captions)


def _identity(item: Item) -> str:
    return _normal(item.file.path) if item.file.path else item.source


def _normal(path: str) -> str:
    """One spelling for `a/./b` and `a/../a/b`."""
    if "/." not in (path := slashed(path)):
        return path
    protocol, mark, rest = path.rpartition("://")
    return protocol + mark + posixpath.normpath(rest)


def _sorted(hashes: Iterable["array[int]"]) -> np.ndarray:
    return np.sort(np.concatenate([np.empty(0, np.int64), *(np.frombuffer(one, np.int64) for one in hashes)]))
