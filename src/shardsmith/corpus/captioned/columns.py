"""A list of images or videos: which columns hold its files, captions, classes and splits."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ...errors import Reject
from ..folders import label
from ..lists import MediaList, is_json
from ..parquet_rows import ParquetTable
from ..parts import Parts
from ..splits import SPLITS, split_meant
from ..tables import Row, Table
from ..text import filled_lines
from ..trace import peeking
from .search import MediaSearch

ADDRESS = re.compile(r"https?://\S", re.IGNORECASE)
_ADDRESS_CELL = re.compile(r"(\A|[\t|;,])[\" ]*https?://\S", re.IGNORECASE)
_NO_FOLDER = re.compile(r"[/\\]|\A\.")
_CLASS = re.compile(r"[\w.-]{1,40}", re.ASCII)
_ROWS_LOOKED_FOR, _ROWS_IN_A_PART, _LONGEST_LITERAL = 16, 4096, 1 << 20
_MOST_UNREPEATED_CLASSES = 200
# As fastai's is_valid: the split of a row whose cell is true, and that of the others.
_FLAGS = {
    "is_valid": ("validation", "train"),
    "is_val": ("validation", "train"),
    "is_test": ("test", "train"),
    "is_train": ("train", "test"),
}


class ListColumns(MediaList):
    """Also reads Parquet, and the `rows` that a builder has made of a file in a form of its own."""

    column_names: ClassVar[Mapping[str, str]] = {
        "text": "caption captions text texts sentence sentences comment description prompt alttext alt "
        "captionen captiontext imagecaption rawcaption txt",
        "label": "label class classname labelname category classid labelid breed species target",
        "id": "id key uid sampleid",
        "split": "split subset set partition isvalid isval istest istrain",
    }
    row_fields = ("file_name", "image_path", "image_url", "image_id", "video_path", "video_id")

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
        self._is_spaced = False
        self._found: dict[str, list[Path]] = {}
        super().__init__(path, name, encoding, chosen)

    @classmethod
    def may_be_one(cls, path: Path, search: MediaSearch) -> bool:
        """By its start alone, since parsing a large file of another kind would be slow."""
        if path.suffix.lower() == ".parquet":
            return True
        head = cls.head(path)
        if is_json(head):
            names = "|".join(f"{cls.column_names['text']} {cls.column_names['label']}".split())
            if not re.search(rf'"({names})\d*"\s*:', head.replace("_", ""), re.IGNORECASE):
                return False
        elif re.search(r"\.(txt|list)\b", path.name):
            # Prose may mention a file.
            lines = list(filter(str.strip, head.split("\n")))
            spaced = cls._spaced_line().fullmatch
            return 2 * sum(bool(cls.names_file(line) or spaced(line)) for line in lines) >= len(lines) > 0
        mentioned = (cls.role, "youtube_id", *cls.suffixes)
        return any(word in head.lower() for word in mentioned) or bool(search.seen_suffixes)

    @classmethod
    def names_file(cls, text: str) -> bool:
        return super().names_file(text) or bool(_ADDRESS_CELL.search(text))

    @classmethod
    def _spaced_line(cls) -> re.Pattern[str]:
        """PATH LABEL, as Caffe and MMAction have it. The path may hold spaces."""
        suffix = "|".join(map(re.escape, cls.suffixes))
        return re.compile(rf"(?i) *([^\t|;,]{{1,1000}}?(?:{suffix}))(?: +([\w.-]+|[\d. -]+))?\s*")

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

    def __iter__(self) -> Iterator[Row | Reject]:
        return iter(self.parts())

    def parts(self) -> Parts[Row | Reject]:
        if self._rows is not None:
            return Parts.batched(self._rows, _ROWS_IN_A_PART)
        if self._is_spaced:
            return Parts([self._spaced_rows])
        return self._parquet.parts() if self._parquet else super().parts()

    def _spaced_rows(self) -> Iterator[Row | Reject]:
        pattern = self._spaced_line()
        for number, line in filled_lines(self.path, self.name, self._encoding):
            source = f"{self.name} line {number}"
            if found := pattern.fullmatch(line):
                yield Row({"1": found[1], "2": found[2] or ""}, source)
            else:
                yield Reject("malformed_row", "the line is not PATH LABEL", source=source)

    @property
    def is_parquet(self) -> bool:
        return bool(self._parquet)

    @property
    def left_out(self) -> list[str]:
        """Parquet's columns of bytes or arrays."""
        return self._parquet.left_out if self._parquet else []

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
                if roles["text"] == roles.get("label") or (self.is_headerless and not any(cells)):
                    del roles["text"]
                elif self.is_headerless and (role := self._role_of_words(cells, roles)) not in self.chosen:
                    roles[role] = roles.pop("text")
        # Beside captions, a category is just one more column.
        if "text" in roles and "label" not in self.chosen:
            roles.pop("label", None)
        return roles

    def _role_of_words(self, cells: list[str], roles: dict[str, str]) -> str:
        """Captions of one word each would hardly repeat, or be numbers. Nor would ids repeat."""
        files = [row.get(roles.get(self.role, "")) for row in self.first_rows]
        if not (self._is_spaced or all(map(_CLASS.fullmatch, filter(None, cells)))):
            return "text"
        if self._is_spaced or len(set(cells)) < len(cells):
            return "label"
        if not any(map(ADDRESS.match, files)):
            are_folders = all(f"/{cell}/" in f"/{file}" for cell, file in zip(cells, files, strict=True))
            if are_folders or (all(map(str.isdecimal, cells)) and len(cells) <= _MOST_UNREPEATED_CLASSES):
                return "label"
        return "text" if all(map(str.isalpha, cells)) else "id"

    def columns_for(self, role: str) -> list[str]:
        named = super().columns_for(role)
        if role == "split":
            # A set may as well be one of trading cards.
            return [name for name in named if name not in ("set", "partition") or self._holds_splits(name)]
        if role == "text":
            usual = self.column_names["text"].split()
            named += [name for name in self.columns if name not in named and _unnumbered(name) in usual]
        return named

    def _holds_splits(self, column: str) -> bool:
        is_numbered = self.share(column, {"0", "1", "2"}.__contains__) == 1
        return is_numbered or self.share(column, lambda cell: split_meant(cell) in SPLITS) > 0

    @cached_property
    def text_columns(self) -> list[str]:
        """Several if they are numbered, as caption_1 and caption_2."""
        if not (first := self.roles.get("text")) or "text" in self.chosen or self.is_headerless:
            return [first] if first else []
        return [name for name in self.columns if _unnumbered(name) == _unnumbered(first)]

    def split_of(self, row: Row) -> str:
        """The split that its cell names, if any."""
        if not (cell := row.get(column := self._split_column)):
            return ""
        if column in _FLAGS:
            return _FLAGS[column][cell.lower() not in ("true", "t", "yes", "y", "1", "1.0")]
        return split_meant(cell)

    def media_column(self) -> str | None:
        """Files that are here come before addresses, and those before files that are not."""
        named = self.columns_for(self.role)
        columns = list(dict.fromkeys([*named, *self.columns]))
        addresses = [name for name in columns if self.share(name, ADDRESS.match) > 0.5]
        files = [
            name for name in columns if name not in addresses and self.share(name, self.names_file) > 0.5
        ]
        bare = [*named, *self.columns_for("id"), *(["1"] if self.is_headerless else [])]
        for name in [*files, *(name for name in bare if name not in addresses)]:
            if self._folders_of(name):
                return name
        return next(iter([*filter(self.holds_media, addresses), *files, *named, *addresses]), None)

    def names_of(self, row: Row, column: str) -> list[str]:
        """What the file in a row's `column` may be called, from one of the list's folders."""
        return [row.get(column)]

    @cached_property
    def is_remote(self) -> bool:
        with peeking():
            return self.share(self.roles[self.role], ADDRESS.match) > 0.5

    @cached_property
    def has_addresses(self) -> bool:
        return any(self.share(name, ADDRESS.match) > 0.5 for name in self.columns)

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
        share = self.share(column, lambda cell: self.listed_in(cell) is not None)
        return share > (0.5 if self._table or self._parquet else 0)

    @property
    def is_usable(self) -> bool:
        return self.role in self.roles and (
            self.is_remote
            or self.has_times
            or "none" in (self.chosen.get("text"), self.chosen.get("label"))
            or bool({"text", "label"} & self.roles.keys())
        )

    def paths_of(self, row: Row, column: str) -> list[str]:
        """A bare name may lie in the folder of its split, of its class, or of both."""
        names = self.names_of(row, column)
        splits = [row.get(self._split_column), *self.search.split_folders.get(self.split_of(row), ())]
        for holders in ([row.get(self._label_column)], splits):
            if plain := [one for one in holders if one and not _NO_FOLDER.search(one)]:
                folders = dict.fromkeys(name for one in plain for name in (one, one.replace(" ", "_")))
                names = [*(f"{one}/{name}" for one in folders for name in names), *names]
        return names

    @cached_property
    def _label_column(self) -> str:
        return self.chosen.get("label") or next(iter(self.columns_for("label")), "")

    @cached_property
    def _split_column(self) -> str:
        return next(iter(self.columns_for("split")), "")

    def _folders_of(self, column: str) -> list[Path]:
        if column not in self._found:
            self._found[column] = self.search.folders_of(self._sampled(column), self.path, self.folders)
        return self._found[column]

    def _sampled(self, column: str) -> list[list[str]]:
        """What the files of some rows may be called."""
        with peeking():
            rows = [row for row in self._rows or self.first_rows if isinstance(row, Row) and row.get(column)]
            return [self.paths_of(row, column) for row in rows[:: -(-len(rows) // _ROWS_LOOKED_FOR) or 1]]

    def share(self, column: str, fits: Callable[[str], object]) -> float:
        """Of the first rows' filled cells."""
        with peeking():
            cells = [cell for row in self.first_rows if (cell := row.get(column))]
        return sum(bool(fits(cell)) for cell in cells) / max(1, len(cells))

    def holds_media(self, addresses: str) -> bool:
        """A corpus of web pages has `url` and `text` too. Many addresses of images have no extension."""
        suffix = re.compile(rf"[^/]/.*\w({'|'.join(map(re.escape, self.suffixes))})\b(?![.-])", re.IGNORECASE)
        if self.share(addresses, lambda cell: suffix.search(cell[:2000].partition("//")[2])) >= 0.25:
            return True
        return self.role in addresses or (
            self.role == "image"
            and {"width", "height"} <= {*self.columns}
            and not self.share(addresses, lambda cell: re.search(r"\.(mp4|webm|mov)\b", cell))
        )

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
            self.is_headerless = True
            return Table(self.path, self.name, ["1"], {}, self._encoding, "1")
        spaced = list(filter(None, map(self._spaced_line().fullmatch, lines)))
        if 4 * len(spaced) >= 3 * len(lines) and any(found[2] for found in spaced):
            self.is_headerless = self._is_spaced = True
            return None
        return super()._open()


def _unnumbered(column: str) -> str:
    return column.replace("_", "").rstrip("0123456789")
