"""A list of images or videos with their captions or classes: its columns, its cells and its files."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from operator import getitem
from pathlib import Path
from typing import Any, ClassVar

from ...errors import Reject, ShardsmithError, some
from ...record import Media
from ..folders import label
from ..json_rows import read_json
from ..landmarks import start_of
from ..lists import JSON_START, MediaList
from ..parquet_rows import ParquetTable
from ..parts import Parts
from ..splits import splits_in
from ..tables import Row, Table, columns_for
from ..trace import guess, peeking
from .items import UNASSIGNED, Item, split_meant, split_of_folder, stem_of
from .search import MediaSearch

_ADDRESS = re.compile(r"https?://\S", re.IGNORECASE)
_ADDRESS_CELL = re.compile(r"(\A|[\t|;,])[\" ]*https?://\S", re.IGNORECASE)
_CLASS = re.compile(r"[\w.-]{1,40}", re.ASCII)
_OTHER_KINDS = {
    "of speech": "audio audiofilepath audiopath audiofile wav wavpath",
    "of answers": "conversations messages answer answers response output completion chosen",
}
_ROWS_LOOKED_FOR, _ROWS_IN_A_PART, _LONGEST_LITERAL = 16, 4096, 1 << 20
# What `detect` gives a list.
_IN_PARQUET, _SURE, _WITH_MORE_COLUMNS, _ALSO_IN_FOLDERS, _FILES_ELSEWHERE, _BARELY = 66, 48, 44, 30, 16, 1


class CaptionList(MediaList):
    """Also reads Parquet, and the `rows` that a builder has made of a file in a form of its own."""

    column_names: ClassVar[Mapping[str, str]] = {
        "text": "caption captions text texts sentence sentences comment description prompt alttext alt "
        "captionen captiontext imagecaption rawcaption txt",
        "label": "label class classname labelname category classid labelid breed species target",
        "id": "id key uid sampleid",
        "split": "split subset",
    }
    row_fields = ("file_name", "image_path", "image_url", "image_id", "video_path", "video_id")
    UNASSIGNED, SURE = UNASSIGNED, _SURE

    def __init__(
        self,
        path: Path,
        search: MediaSearch,
        encoding: str | None,
        chosen: Mapping[str, str | None],
        rows: Sequence[Row | Reject] | None = None,
    ) -> None:
        self.search, self._rows = search, rows
        name = label(path, search.source)
        self._parquet = ParquetTable(path, name) if path.suffix.lower() == ".parquet" else None
        self._found: dict[str, list[Path]] = {}
        super().__init__(path, name, encoding, chosen)

    @classmethod
    def may_be_one(cls, path: Path, search: MediaSearch) -> bool:
        """By its start alone, since parsing a large file of another kind would be slow."""
        if path.suffix.lower() == ".parquet":
            return True
        head = cls.head(path)
        if JSON_START.search(head):
            names = "|".join(f"{cls.column_names['text']} {cls.column_names['label']}".split())
            if not re.search(rf'"({names})"\s*:', head.replace("_", ""), re.IGNORECASE):
                return False
        elif re.search(r"\.(txt|list)\b", path.name):
            # Prose may mention a file.
            lines = list(filter(str.strip, head.split("\n")))
            return 2 * sum(map(cls.names_file, lines)) >= len(lines) > 0
        mentioned = (cls.role, "youtube_id", *cls.suffixes)
        return any(word in head.lower() for word in mentioned) or bool(search.seen_suffixes)

    @classmethod
    def names_file(cls, text: str) -> bool:
        return super().names_file(text) or bool(_ADDRESS_CELL.search(text))

    @staticmethod
    def listed_in(cell: str) -> list[Any] | None:
        """The list that a cell holds as JSON or as Python prints it. It is parsed, and never run."""
        if not cell.startswith("[") or len(cell) > _LONGEST_LITERAL:
            return None
        with suppress(ValueError, RecursionError):
            return list(json.loads(cell))
        with (
            suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
            warnings.catch_warnings(),
        ):
            # Of a stray backslash.
            warnings.simplefilter("ignore")
            return value if isinstance(value := ast.literal_eval(cell), list) else None
        return None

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

    def __iter__(self) -> Iterator[Row | Reject]:
        return iter(self.parts())

    def parts(self) -> Parts[Row | Reject]:
        if (rows := self._rows) is not None:
            starts = range(0, len(rows), _ROWS_IN_A_PART)
            return Parts(partial(getitem, rows, slice(at, at + _ROWS_IN_A_PART)) for at in starts)
        return self._parquet.parts() if self._parquet else super().parts()

    @cached_property
    def columns(self) -> list[str]:
        """Of JSON, those of the first rows. The build names any that come later as unused."""
        if table := self._table or self._parquet:
            return table.columns
        return list(dict.fromkeys(name for row in self.first_rows for name in row.cells))

    @cached_property
    def roles(self) -> dict[str, str]:
        with peeking():
            roles = dict(super().roles)
            if "text" in roles and "text" not in self.chosen:
                cells = [row.get(roles["text"]) for row in self.first_rows]
                if roles["text"] == roles.get("label") or (self._is_headerless and not any(cells)):
                    del roles["text"]
                elif self._is_headerless and "label" not in self.chosen and _are_classes(cells):
                    roles["label"] = roles.pop("text")
        # Beside captions, a category is just one more column.
        if "text" in roles and "label" not in self.chosen:
            roles.pop("label", None)
        return roles

    def media_column(self) -> str | None:
        """Files that are here come before addresses, and those before files that are not."""
        named = self.columns_for(self.role)
        columns = list(dict.fromkeys([*named, *self.columns]))
        addresses = [name for name in columns if self._share(name, _ADDRESS.match) > 0.5]
        files = [
            name for name in columns if name not in addresses and self._share(name, self.names_file) > 0.5
        ]
        bare = [*named, *self.columns_for("id"), *(["1"] if self._is_headerless else [])]
        for name in [*files, *(name for name in bare if name not in addresses)]:
            if self._folders_of(name):
                return name
        return next(iter([*filter(self._holds_media, addresses), *files, *named, *addresses]), None)

    def names_of(self, row: Row, column: str) -> list[str]:
        """What the file in a row's `column` may be called, from one of the list's folders."""
        return [row.get(column)]

    def clips_of(self, row: Row, item: Item) -> Iterator[Item | Reject]:
        """For a list with times."""
        yield item

    @cached_property
    def is_remote(self) -> bool:
        with peeking():
            return self._share(self.roles[self.role], _ADDRESS.match) > 0.5

    @cached_property
    def has_addresses(self) -> bool:
        return any(self._share(name, _ADDRESS.match) > 0.5 for name in self.columns)

    @property
    def has_times(self) -> bool:
        return False

    @cached_property
    def media_folders(self) -> list[Path]:
        """Where its files were found, if anywhere."""
        return [] if self.is_remote else self._folders_of(self.roles[self.role])

    @cached_property
    def holds_lists(self) -> bool:
        """Whether a cell may hold several captions. In a table of sentences, `[1, 2]` is just a sentence."""
        if not (column := self.roles.get("text")):
            return False
        share = self._share(column, lambda cell: self.listed_in(cell) is not None)
        return share > (0.5 if self._table or self._parquet else 0)

    @property
    def is_usable(self) -> bool:
        return self.role in self.roles and (
            self.is_remote
            or self.has_times
            or self.chosen.get("text") == "none"
            or bool({"text", "label"} & self.roles.keys())
        )

    def fit(self) -> int:
        """For `detect`. The scores lie between those of the builders that may claim the same file."""
        is_other_kind = any(columns_for(kind, self.columns, _OTHER_KINDS) for kind in _OTHER_KINDS)
        if is_other_kind or (self._parquet and self._parquet.left_out) or not self.is_usable:
            return 0
        column = self.roles[self.role]
        if self.is_remote:
            if not self._holds_media(column):
                return 0
            if self.search.source.is_dir() and self.search.has_stored_media:
                return _BARELY
        elif not self.media_folders:
            is_named = self._share(column, self.names_file) > 0.5 or self.role in column or "tube" in column
            return _FILES_ELSEWHERE if is_named and not self._parquet else 0
        elif "label" in self.roles and not self.has_times and self._labels_follow_folders():
            return _ALSO_IN_FOLDERS
        # `hf_dataset` reads such a list too, and keeps every column with its type.
        elif self.path.name.startswith("metadata.") and "file_name" in self.columns:
            has_card = "\nconfigs:" in self._card()
            return _WITH_MORE_COLUMNS if has_card or set(self.columns) - {*self.roles.values()} else _SURE
        if not self._parquet:
            return _SURE
        # `hf_dataset` keeps a repo's configs apart.
        return _BARELY if len(set(re.findall(r"config_name: *(\S+)", self._card()))) > 1 else _IN_PARQUET

    def say_guesses(self) -> None:
        if self._rows is None:
            super().say_guesses()
        if self._parquet and (left_out := some(self._parquet.left_out)):
            guess(f"{self.name}: columns of bytes or arrays are not read: {left_out}. hf_dataset reads them.")
        if others := [one for one in self.media_folders if one not in (self.path.parent, *self.search.roots)]:
            folders = some(
                [
                    label(one, self.search.source) if one.is_relative_to(self.search.home) else one.name
                    for one in others
                ]
            )
            guess(f"{self.name}: the {self.role}s are in {folders}. --media-root names another folder.")

    def items(
        self, rows: Iterable[Row | Reject], find: Callable[..., Media]
    ) -> Iterator[tuple[str, Item | Reject]]:
        """Each with the split that its row or its file's folder names, if any."""
        roles, folders = self.roles, self.media_folders or [self.path.parent]
        by_folder = not (self.is_remote or "split" in roles or splits_in(self.name.partition("/")[2]))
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
            if by_folder:
                split = self._split_by_folder(file, its_class)
            item = partial(Item, key if file.path else "", file, row.source)
            try:
                captions = self._captions(row.get(roles["text"])) if "text" in roles else ()
                for one in self.clips_of(row, item(captions, its_class, row.cells)):
                    yield split, one if isinstance(one, Item) else item(problem=one)
            except Reject as reject:
                yield split, item(problem=reject.at(key, row.source))

    def _split_by_folder(self, file: Media, its_class: str | None) -> str:
        folders = (name for name in file.name.split("/")[:-1] if name != its_class)
        if split := next(filter(None, map(split_of_folder, folders)), ""):
            guess(f"{self.name}: the splits go by the names of the {self.role}s' folders.")
        return split

    def _split_of(self, row: Row) -> str:
        if "split" not in self.roles:
            return ""
        if (cell := row.get(self.roles["split"])) == "restval":
            guess(f"{self.name}: restval is part of train.")
        return split_meant(cell) if cell else ""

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
        if _ADDRESS.match(reference):
            return find(reference)
        for name in self.search.spellings(self._names(row, self.roles[self.role])):
            if (file := find(name, *folders)).found:
                return file
        return find(next(self.search.spellings(self.names_of(row, self.roles[self.role]))), *folders)

    def _names(self, row: Row, column: str) -> list[str]:
        """A bare name may lie in the folder of its split, of its class, or of both."""
        names = self.names_of(row, column)
        for holder in self._folder_columns:
            if (folder := row.get(holder)) and not re.search(r"[/\\]|\A\.", folder):
                folders = dict.fromkeys([folder, folder.replace(" ", "_")])
                names = [*(f"{one}/{name}" for one in folders for name in names), *names]
        return names

    @cached_property
    def _folder_columns(self) -> list[str]:
        has_text = self.columns_for("text") and "label" not in self.chosen
        roles = ("split",) if has_text else ("label", "split")
        named = ([self.chosen[role]] if role in self.chosen else self.columns_for(role) for role in roles)
        return [its[0] for its in named if its]

    def _folders_of(self, column: str) -> list[Path]:
        if column not in self._found:
            with peeking():
                rows = [
                    row for row in self._rows or self.first_rows if isinstance(row, Row) and row.get(column)
                ]
                spread = rows[:: -(-len(rows) // _ROWS_LOOKED_FOR) or 1]
                names = [self._names(row, column) for row in spread]
            self._found[column] = self.search.folders_of(names, self.path, self.folders)
        return self._found[column]

    def _share(self, column: str, fits: Callable[[str], object]) -> float:
        """Of the first rows' filled cells."""
        with peeking():
            cells = [cell for row in self.first_rows if (cell := row.get(column))]
        return sum(bool(fits(cell)) for cell in cells) / max(1, len(cells))

    def _holds_media(self, addresses: str) -> bool:
        """A corpus of web pages has `url` and `text` too. Many addresses of images have no extension."""
        suffix = re.compile(rf"[^/]/.*\w({'|'.join(map(re.escape, self.suffixes))})\b(?![.-])", re.IGNORECASE)
        if self._share(addresses, lambda cell: suffix.search(cell[:2000].partition("//")[2])) >= 0.25:
            return True
        return self.role in addresses or (
            self.role == "image"
            and {"width", "height"} <= {*self.columns}
            and not self._share(addresses, lambda cell: re.search(r"\.(mp4|webm|mov)\b", cell))
        )

    def _labels_follow_folders(self) -> bool:
        """Whether `image_folder` would find the same classes, or knows the layout."""
        classes: dict[str, set[str]] = {}
        for row in self.first_rows:
            folder = row.get(self.roles[self.role]).replace("\\", "/").rpartition("/")[0].rpartition("/")[2]
            classes.setdefault(folder, set()).add(row.get(self.roles["label"]))
        is_plain = any(name.lower() in self.folders or split_of_folder(name) for name in classes)
        return self._is_headerless or (not is_plain and all(len(its) == 1 for its in classes.values()))

    def _card(self) -> str:
        card = self.search.home / "README.md"
        return start_of(card) if self.search.source.is_dir() else ""

    def _open(self) -> Table | None:
        if self._parquet or self._rows is not None:
            return None
        lines = [line.strip() for line in self.head(self.path, self._encoding).split("\n") if line.strip()]
        ends_a_cell = re.compile(rf"({'|'.join(map(re.escape, self.suffixes))})[,;|]", re.IGNORECASE)
        # An address may hold any separator but a tab.
        is_plain = [
            re.fullmatch(r"(?i)https?://\S+", line) and not ends_a_cell.search(line) for line in lines
        ]
        if lines and 4 * sum(map(bool, is_plain)) >= 3 * len(lines) and is_plain[0]:
            self._is_headerless = True
            return Table(self.path, self.name, ["1"], {}, self._encoding, "1")
        return super()._open()


def _are_classes(cells: list[str]) -> bool:
    """Captions of one word each would hardly repeat, or be numbers."""
    is_odd = len(set(cells)) < len(cells) or not all(map(str.isalpha, cells))
    return is_odd and all(map(_CLASS.fullmatch, cells))
