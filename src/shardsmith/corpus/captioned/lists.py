"""A list's rows as items: each with its file, its captions or class, and its split."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ...errors import Reject, ShardsmithError, some
from ...record import Media
from ..folders import label
from ..json_rows import read_json
from ..splits import split_folders_in, split_of_folder, splits_in
from ..tables import Row
from ..trace import guess
from .columns import ADDRESS, ListColumns
from .fits import fit_of
from .items import Item, stem_of
from .split_lists import SplitLists


class CaptionList(ListColumns):
    @staticmethod
    def join_captions(
        path: Path, name: str, encoding: str | None, members: tuple[str, str], ids: tuple[str, str]
    ) -> Iterator[tuple[dict[str, Any], list[Any], str] | Reject]:
        """For JSON with two `members`, a list of files and one of captions, which `ids` tie together.

        Gives each file's entry with its captions and its source, and a `Reject` for a caption of no file.
        """
        whole = read_json(path, name, encoding)
        files, captions = (whole.get(member, []) if isinstance(whole, dict) else None for member in members)
        if not (isinstance(files, list) and isinstance(captions, list)):
            raise ShardsmithError(f"{name} lacks the lists {' and '.join(members)}. Fetch it again.")
        texts: dict[str, list[Any]] = {str(one.get(ids[0])): [] for one in files if isinstance(one, dict)}
        strays = []
        for number, one in enumerate(captions, 1):
            if (owner := str(one.get(ids[1])) if isinstance(one, dict) else "") in texts:
                texts[owner].append(one.get("caption"))
            else:
                detail = f"its {ids[1]} is not among the {members[0]}"
                strays.append(
                    Reject("missing_media", detail, key=owner, source=f"{name} {members[1]} {number}")
                )
        for number, one in enumerate(files, 1):
            source = f"{name} {members[0]} {number}"
            if isinstance(one, dict) and one.get(ids[0]) is not None:
                yield one, texts[str(one[ids[0]])], source
            else:
                yield Reject("malformed_row", f"the entry has no {ids[0]}", source=source)
        yield from strays

    def fit(self) -> int:
        return fit_of(self)

    def clips_of(self, row: Row, item: Item) -> Iterator[Item | Reject]:
        """For a list with times."""
        yield item

    def say_guesses(self) -> None:
        if self._rows is None:
            super().say_guesses()
        if self.text_columns[1:]:
            guess(f"{self.name}: the captions are in {some(self.text_columns)}. --text-column picks one.")
        if left_out := some(self.left_out):
            guess(f"{self.name}: columns of bytes or arrays are not read: {left_out}. hf_dataset reads them.")
        if others := [one for one in self.media_folders if one not in (self.path.parent, *self.search.roots)]:
            folders = some(list(map(self._shown, others)))
            guess(f"{self.name}: the {self.role}s are in {folders}. --media-root names another folder.")

    def refuse_twins(self) -> None:
        """For a list that repeats a name: it may mean several captions of a file, or several files."""
        rows, folders = self._sampled(self.roles[self.role]), self.media_folders
        if twin := self.search.twin_of(rows, self.path, folders):
            raise ShardsmithError(
                f"{self.name} repeats names that are files in both {self._shown(folders[0])} and "
                f"{self._shown(twin)}. Put each file's folder before its name, or pass --media-root with "
                "the one folder that is meant."
            )

    def _shown(self, folder: Path) -> str:
        return label(folder, self.search.source) if folder.is_relative_to(self.search.home) else folder.name

    @cached_property
    def leaves_splits_open(self) -> bool:
        return not (self.is_remote or "split" in self.roles or splits_in(self.name.partition("/")[2]))

    def items(
        self, rows: Iterable[Row | Reject], find: Callable[..., Media], split_lists: SplitLists
    ) -> Iterator[tuple[str, Item | Reject]]:
        """Each with the split that its row, its file's folder or a list of splits names, if any."""
        roles, folders = self.roles, self.media_folders or [self.path.parent]
        for row in rows:
            if isinstance(row, Reject):
                yield "", row
                continue
            split, reference = self._split_of(row), row.get(roles[self.role])
            key = row.get(roles.get("id", "")) if self.is_remote else stem_of(reference)
            if not reference:
                yield split, Reject("missing_media", f"the row names no {self.role}", source=row.source)
                continue
            file = self._find(row, reference, find, folders)
            its_class = row.get(roles["label"]) if "label" in roles else None
            if self.leaves_splits_open:
                split = (
                    split_lists.split_of(file.path)
                    if split_lists.paths
                    else self._split_by_folder(file, its_class)
                )
            item = partial(Item, key if file.path else "", file, row.source, listed_by=self.name)
            try:
                captions = tuple(text for name in self.text_columns for text in self._captions(row.get(name)))
                for one in self.clips_of(row, item(captions, its_class, row.cells)):
                    yield split, one if isinstance(one, Item) else item(problem=one)
            except Reject as reject:
                yield split, item(problem=reject.at(key, row.source))

    def _split_by_folder(self, file: Media, its_class: str | None) -> str:
        folders = (name for name in split_folders_in(file.name) if name != its_class)
        if split := next(filter(None, map(split_of_folder, folders)), ""):
            guess(f"{self.name}: the splits go by the names of the {self.role}s' folders.")
        return split

    def _split_of(self, row: Row) -> str:
        if "split" in self.roles and row.get(self.roles["split"]) == "restval":
            guess(f"{self.name}: restval is part of train.")
        return self.split_of(row)

    def _captions(self, cell: str) -> tuple[str, ...]:
        if not self.holds_lists or not cell.startswith("["):
            return (cell,)
        if (listed := self.listed_in(cell)) is None:
            if (self._table and not cell.endswith("]")) or cell.startswith(("['", '["')):
                raise Reject("malformed_row", f"its {self.roles['text']} is a list that does not parse")
            return (cell,)
        texts = (one.get("raw", one.get("caption")) if isinstance(one, dict) else one for one in listed)
        return tuple("" if text is None else str(text).strip() for text in texts)

    def _find(self, row: Row, reference: str, find: Callable[..., Media], folders: list[Path]) -> Media:
        if ADDRESS.match(reference):
            return find(reference)
        names = list(self.search.spellings(self.paths_of(row, self.roles[self.role])))
        for name in names:
            if (file := find(name, *folders)).found:
                return file
        # Those folders were chosen by the first rows alone.
        for name in names if self._siblings else ():
            if (file := find(name, *self._siblings)).found:
                return file
        return find(next(self.search.spellings(self.names_of(row, self.roles[self.role]))), *folders)

    @cached_property
    def _siblings(self) -> list[Path]:
        return self.search.siblings_of(self._sampled(self.roles[self.role]), self.path, self.media_folders)
