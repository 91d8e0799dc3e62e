"""Lists of media files, as a table or JSON, with a header or without: finding them, and their columns."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import ClassVar

from ..errors import Reject, ShardsmithError, UsageError, suggest
from .folders import Folder, nearest_files
from .json_rows import JsonRow, read_json_rows
from .json_tables import as_table_rows
from .list_times import Segments, holds_channels, holds_times
from .parts import Parts
from .splits import split_called, split_folders_in
from .tables import COLUMN_NAMES, Row, Table, column_name, columns_for, say_columns
from .text import open_text
from .trace import guess, peeking

LIST_NAME = re.compile(r"\.(csv|tsv|psv|txt|list|token|jsonl?|ndjson|manifest)(\.gz)?\Z", re.IGNORECASE)
WORKBOOK_NAME = re.compile(r"\.xls[xm]\Z", re.IGNORECASE)
_USUAL_LISTS = ("metadata.csv", "metadata.jsonl", "manifest.json", "manifest.jsonl")
_JSON_START = re.compile(r'\A\s*[\[{]\s*["\[\]{]|^[^\S\n]*\{\s*"', re.MULTILINE)
_TABLE_LINE = re.compile(r'[^][{}"\s/#].*[\t|;,]|\S[^\t]*\t.*\w\s*\Z')
_FLAGGED_ROLES = ("text", "label", "speaker", "start", "end", "channel")
_SEPARATORS = "\t|;,"
_HEAD = 1 << 16
SAMPLED_ROWS = 1000
_LINES_ABOVE_A_HEADER = 20
_MOST_LISTS = 200


class MediaList:
    """Iterates as a `Row` of text for each row, or a `Reject`. Without a header, columns are 1, 2, 3.

    A subclass says which kind of media it lists.
    """

    role: ClassVar[str]
    """Such as `audio`."""
    suffixes: ClassVar[tuple[str, ...]]
    folders: ClassVar[tuple[str, ...]]
    """Where the files usually lie, from a list's folder."""
    column_names: ClassVar[Mapping[str, str]] = COLUMN_NAMES
    row_fields: ClassVar[tuple[str, ...]] = ("file_name",)
    """Beside those names, which have no underscores: what a row of JSON is known by."""

    def __init__(self, path: Path, name: str, encoding: str | None, chosen: Mapping[str, str | None]) -> None:
        """`chosen` has the names that the user gave for roles, such as audio and text."""
        self.path, self.name, self._encoding = path, name, encoding
        self.chosen = {role: column_name(name) for role, name in chosen.items() if name}
        self._known = {
            name
            for role in self.column_names.keys() & {self.role, "text", "label"}
            for name in [*self.column_names[role].split(), _squeezed(self.chosen.get(role, "text"))]
        }
        self.is_headerless = False
        self._table = self._open()

    @classmethod
    def nearest(cls, source: Path, most: int = sys.maxsize) -> Iterator[list[Path]]:
        """The files that are named as lists are, a level of folders at a time."""
        # A workbook beside a list is usually what that was saved from, so it comes last.
        for kind in (_lists_in, lambda folder: folder.files_named(WORKBOOK_NAME)):
            yield from nearest_files(source, kind, most)

    @staticmethod
    def head(path: Path, encoding: str | None = None) -> str:
        """The first lines of a file. They do not count as read."""
        return _head(path, path.name, encoding)

    @classmethod
    def names_file(cls, text: str) -> bool:
        """Whether a cell in `text` ends with one of `suffixes`."""
        return bool(_file_pattern(cls.suffixes).search(text))

    @classmethod
    def starts_with_file(cls, line: str, path: Path) -> bool:
        """Whether the first cell is the name of a file near the list at `path`, without its extension."""
        name = re.split(r"[\t|;,]", line)[0].strip('" ')
        files = (path.parent / inner / (name + end) for inner in cls.folders for end in cls.suffixes[:3])
        return bool(re.fullmatch(r"\w[\w./-]{,60}", name)) and any(file.is_file() for file in files)

    def __iter__(self) -> Iterator[Row | Reject]:
        return iter(self._table or self.parts())

    def parts(self) -> Parts[Row | Reject]:
        return self._table.parts() if self._table else self._json_rows().pipe(as_table_rows, self.name)

    @cached_property
    def first_rows(self) -> list[Row]:
        with peeking():
            return [row for row in islice(self, SAMPLED_ROWS) if isinstance(row, Row)]

    @cached_property
    def columns(self) -> list[str]:
        """All of them. In JSON, any row may bring a new one."""
        if self._table:
            return self._table.columns
        with peeking():
            return list(dict.fromkeys(map(column_name, self._json_rows().pipe(_field_names).collect())))

    @cached_property
    def roles(self) -> dict[str, str]:
        """The column that plays each role of `column_names`, as far as one does."""
        roles = {role: name for role, name in self.chosen.items() if name != "none"}
        for role, name in roles.items():
            if name not in self.columns and self.first_rows:
                hint = suggest(name, self.columns)
                raise UsageError(f"{self.name} has no column {name} for --{role}-column. {hint}")
        if self.role not in roles and (media := self.media_column()):
            roles[self.role] = media
        for role in self.column_names:
            if role not in (self.role, *self.chosen) and (column := self._column_for(role, roles)):
                roles[role] = column
        if self.is_headerless and "text" not in roles and "text" not in self.chosen:
            others = [name for name in self.columns if name not in roles.values()]
            lengths = {
                name: sum(len(row[name].replace(" ", "")) for row in self.first_rows) for name in others
            }
            # The first long one: a speaker's number may come before it, and a normalised copy after it.
            if wordy := [name for name in others if 3 * lengths[name] >= 2 * max(lengths.values())]:
                roles["text"] = wordy[0]
        return roles

    def columns_for(self, role: str) -> list[str]:
        return columns_for(role, self.columns, self.column_names)

    def segments(self, unit: str | None) -> Segments:
        """What reads its times, which are in `unit` if the user says so."""
        return Segments(self.name, self.role, self.roles, self.first_rows, unit)

    def _column_for(self, role: str, roles: dict[str, str]) -> str | None:
        rows, named = self.first_rows, self.columns_for(role)
        if role == "start":
            # An onset may be a syllable's.
            named = [name for name in named if "onset" not in name or holds_times(name, rows)]
        if role == "end" and "onset" in roles.get("start", ""):
            named += [name for name in self.columns if name == roles["start"].replace("onset", "offset")]
        if role in ("start", "end"):
            named = [name for name in named if name not in roles.values()]
        if role == "channel":
            named = [name for name in named if holds_channels(name, roles.get(self.role, ""), rows)]
        if role == "duration" and "start" in roles:
            named += [name for name in self.columns if re.fullmatch(r"dur(_m?s|_secs?)?", name)]
        return next(iter(named), None)

    def lack_of_columns(self) -> ShardsmithError:
        """For a list whose `roles` lack the media, or what is said of them."""
        if not self.first_rows:
            return ShardsmithError(f"{self.name} has no row that can be read. Check that it is the list.")
        role, flags, choices = self.role, f"--{self.role}-column", self.columns
        if role in self.roles:
            role, choices = "text", [*choices, "none"]
            flags = "--text-column or --label-column" if "label" in self.column_names else "--text-column"
        return ShardsmithError(
            f"No column of {self.name} is known to hold the {role}. "
            f"Pass {flags} with one of: {', '.join(choices)}."
        )

    def say_guesses(self) -> None:
        flagged = (self.role, *_FLAGGED_ROLES)
        guessed = [role for role in flagged if role in self.roles and role not in self.chosen]
        say_columns(self.name, {role: self.roles[role] for role in guessed})
        if others := [
            f"{role} from {self.roles[role]}" for role in ("language", "split") if role in self.roles
        ]:
            guess(f"{self.name}: {', '.join(others)}.")

    @cached_property
    def names_splits(self) -> bool:
        """By a column or, as one `audiofolder` list may for the whole corpus, by the clips' folders."""
        return "split" in self.roles or self.path.name.startswith("metadata.")

    def cells(self, row: Row) -> dict[str, str]:
        """The row's text by role."""
        cells = {role: row.get(name) for role, name in self.roles.items()}
        if self.names_splits and "split" not in cells:
            cells["split"] = self._split_cell(row)
        return cells

    def split_cells(self, usual: str) -> dict[str, set[str]]:
        """What the rows call their splits, by the split that it means. A row without one is in `usual`."""
        with peeking():
            cells = self.parts().pipe(self._distinct_split_cells).collect()
        splits: dict[str, set[str]] = {}
        for cell in cells:
            splits.setdefault(split_called(cell) or usual, set()).add(cell)
        return splits

    def _distinct_split_cells(self, rows: Iterable[Row | Reject]) -> Iterable[str]:
        return dict.fromkeys("" if isinstance(row, Reject) else self._split_cell(row) for row in rows)

    def _split_cell(self, row: Row) -> str:
        roles = self.roles
        return row.get(roles["split"]) if "split" in roles else _split_folder(row.get(roles[self.role]))

    def _json_rows(self) -> Parts[JsonRow | Reject]:
        fields = {*self.row_fields, *self._known, *self.chosen.values()}
        return read_json_rows(self.path, self.name, self._encoding, fields)

    def media_column(self) -> str | None:
        named = self.columns_for(self.role)
        for name in [*named, *self.columns]:
            if 2 * sum(self.names_file(row.get(name)) for row in self.first_rows) > len(self.first_rows):
                return name
        # Names without an extension, as in LJSpeech.
        return next(iter([*named, *self.columns_for("id")]), "1" if self.is_headerless else None)

    def _open(self) -> Table | None:
        head = _head(self.path, self.name, self._encoding)
        return None if is_json(head) else self._open_table(head)

    def _open_table(self, head: str) -> Table:
        lines = [line for line in head.split("\n") if line.strip(f' "{_SEPARATORS}')]
        files_from = next((at for at, line in enumerate(lines) if self.names_file(line)), None)
        separator = max(_SEPARATORS, key=lambda mark: sum(mark in line for line in lines[files_from:]))
        # Lists with pipes have no header unless its names are known, so their first clip may be missing.
        if files_from is None and separator != "|":
            top = enumerate(lines[:_LINES_ABOVE_A_HEADER])
            files_from = next((at for at, line in top if self.starts_with_file(line, self.path)), None)
        above = lines[: _LINES_ABOVE_A_HEADER if files_from is None else files_from]
        splits = [list(map(column_name, line.split(mark))) for line in above for mark in _SEPARATORS]
        known = ([name for name in names if _squeezed(name) in self._known] for names in splits)
        required, header = max(known, key=len, default=[]), None
        if len(required) < 2:
            # Among rows without a header, one that says just "text" must not be taken for one.
            line = "" if not above else above[-1] if files_from else above[0]
            names = list(filter(None, map(column_name, line.split(separator))))
            is_header = self._known & set(map(_squeezed, names)) or (files_from and len(names) > 1)
            required = names if is_header else []
        if lines and not required:
            self.is_headerless, required = True, ["1", "2"]
            bare = (re.sub(r'"[^"]*"', "", line) if separator in ",;" else line for line in lines)
            width = Counter(line.count(separator) + 1 for line in bare).most_common(1)[0][0]
            quote = '"' if all(line.startswith('"') for line in lines) else ""
            header = separator.join(f"{quote}{number + 1}{quote}" for number in range(max(width, 2)))
        return Table(self.path, self.name, required or [self.role], {}, self._encoding, header)


def is_json(head: str) -> bool:
    """A title may lie above JSON, and a table's cell may start as JSON does."""
    lines = list(filter(str.strip, head.split("\n"))) if _JSON_START.search(head) else []
    return 2 * sum(bool(_TABLE_LINE.match(line[:2000])) for line in lines) <= len(lines) > 0


@cache
def _file_pattern(suffixes: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(rf"\w({'|'.join(map(re.escape, suffixes))})[\"' ]*([\t|;,}}]|$)", re.I | re.M)


def _lists_in(folder: Folder) -> list[str]:
    names = set(folder.files_named(LIST_NAME))
    if folder.is_partly_listed or len(names) > _MOST_LISTS:
        # A transcript beside each clip, most likely.
        names = {name for name in names if not name.endswith(".txt")}
        names |= {name for name in _USUAL_LISTS if (folder.path / name).is_file()}
    return sorted(names, key=lambda name: name not in _USUAL_LISTS)


def _split_folder(path: str) -> str:
    """The folder in a relative path that is called just as a split is, if any."""
    return (
        "" if path.startswith(("/", "\\")) else next(filter(str.isalpha, split_folders_in(path)), "").lower()
    )


def _squeezed(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def _head(path: Path, name: str, encoding: str | None) -> str:
    with open_text(path, name, encoding) as file:
        text = file.read(_HEAD).lstrip("\ufeff")
    return text if len(text) < _HEAD - 1 else text.rpartition("\n")[0] or text


def _field_names(rows: Iterable[JsonRow | Reject]) -> Iterable[str]:
    names: dict[str, object] = {}
    for row in rows:
        if isinstance(row, JsonRow):
            names |= row.fields
    return names
