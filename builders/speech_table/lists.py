"""Lists of audio files, as a table or JSON, with a header or without: finding them, and their columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain, islice
from pathlib import Path

from shardsmith import Reject, ShardsmithError, UsageError
from shardsmith.corpus import (
    COLUMN_NAMES,
    SPLITS,
    Folder,
    JsonRow,
    Parts,
    Row,
    Table,
    as_table_rows,
    column_name,
    columns_for,
    guess,
    label,
    nearest_files,
    open_text,
    peeking,
    read_json_rows,
    say_columns,
    split_called,
    suggest,
)
from shardsmith.media import AUDIO_SUFFIXES

from .segments import holds_channels, holds_times

_AUDIO_FILE = re.compile(rf"\w\.({'|'.join(s[1:] for s in AUDIO_SUFFIXES)})[\"' ]*([\t|;,}}]|$)", re.I | re.M)
_AUDIO_COLUMN = re.compile(r"(^|[\t|;,{])[\s\"]*(audio|wav)([ _]?(file|path|name))*[ \"]*([\t|;,:]|$)", re.I)
_LIST_NAME = re.compile(r"\.(csv|tsv|psv|txt|list|jsonl?|ndjson|manifest)(\.gz)?\Z", re.IGNORECASE)
_WORKBOOK_NAME = re.compile(r"\.xls[xm]\Z", re.IGNORECASE)
_USUAL_LISTS = ("metadata.csv", "metadata.jsonl", "manifest.json", "manifest.jsonl")
_JSON = re.compile(r'\A\s*[\[{]\s*["\[\]{]|^[^\S\n]*\{\s*"', re.MULTILINE)
_USUAL_COLUMNS = {*COLUMN_NAMES["audio"].split(), *COLUMN_NAMES["text"].split()}
_FLAGGED_ROLES = ("audio", "text", "speaker", "start", "end", "channel")
_SEPARATORS = "\t|;,"
_HEAD = 1 << 16
_SAMPLED_ROWS = 1000
_LINES_ABOVE_A_HEADER = 20
# `detect` runs on every source, so it looks at no more than this of a large folder.
_PEEKED_NAMES = 200


class AudioList:
    """Iterates as a `Row` of text for each row, or a `Reject`. Without a header, columns are 1, 2, 3."""

    def __init__(self, path: Path, name: str, encoding: str | None, chosen: dict[str, str | None]) -> None:
        """`chosen` has the names that the user gave for roles, such as audio and text."""
        self.path, self.name, self._encoding = path, name, encoding
        self._chosen = {role: column_name(name) for role, name in chosen.items() if name}
        self._known = _USUAL_COLUMNS | {
            _squeezed(self._chosen.get(role, "text")) for role in ("audio", "text")
        }
        self._is_headerless = False
        self._table = None if _JSON.search(head := _head(path, name, encoding)) else self._open_table(head)
        with peeking():
            self.first_rows = [row for row in islice(self, _SAMPLED_ROWS) if isinstance(row, Row)]

    def __iter__(self) -> Iterator[Row | Reject]:
        return iter(self._table or self.parts())

    def parts(self) -> Parts[Row | Reject]:
        return self._table.parts() if self._table else self._json_rows().pipe(as_table_rows, self.name)

    @cached_property
    def columns(self) -> list[str]:
        """All of them. In JSON, any row may bring a new one."""
        if self._table:
            return self._table.columns
        with peeking():
            return list(dict.fromkeys(map(column_name, self._json_rows().pipe(_field_names).collect())))

    @cached_property
    def roles(self) -> dict[str, str]:
        """The column that plays each role of `COLUMN_NAMES`, as far as one does."""
        roles = {role: name for role, name in self._chosen.items() if name != "none"}
        for role, name in roles.items():
            if name not in self.columns and self.first_rows:
                hint = suggest(name, self.columns)
                raise UsageError(f"{self.name} has no column {name} for --{role}-column. {hint}")
        if "audio" not in roles and (audio := self._audio_column()):
            roles["audio"] = audio
        for role in (role for role in COLUMN_NAMES if role not in roles and role not in self._chosen):
            if column := self._column_for(role, roles):
                roles[role] = column
        if self._is_headerless and "text" not in roles and "text" not in self._chosen:
            others = [name for name in self.columns if name != roles.get("audio")]
            lengths = {
                name: sum(len(row[name].replace(" ", "")) for row in self.first_rows) for name in others
            }
            # The first long one: a speaker's number may come before it, and a normalised copy after it.
            if wordy := [name for name in others if 3 * lengths[name] >= 2 * max(lengths.values())]:
                roles["text"] = wordy[0]
        return roles

    def _column_for(self, role: str, roles: dict[str, str]) -> str | None:
        rows, named = self.first_rows, columns_for(role, self.columns)
        if role == "start":
            # An onset may be a syllable's.
            named = [name for name in named if "onset" not in name or holds_times(name, rows)]
        if role == "end" and "onset" in roles.get("start", ""):
            named += [name for name in self.columns if name == roles["start"].replace("onset", "offset")]
        if role in ("start", "end"):
            named = [name for name in named if name not in roles.values()]
        if role == "channel":
            named = [name for name in named if holds_channels(name, roles.get("audio", ""), rows)]
        if role == "duration" and "start" in roles:
            named += [name for name in self.columns if re.fullmatch(r"dur(_m?s|_secs?)?", name)]
        return next(iter(named), None)

    def say_guesses(self) -> None:
        guessed = [role for role in _FLAGGED_ROLES if role in self.roles and role not in self._chosen]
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
        return row.get(roles["split"]) if "split" in roles else _split_folder(row.get(roles["audio"]))

    def _json_rows(self) -> Parts[JsonRow | Reject]:
        fields = {"audio_filepath", "audio_path", "file_name", *self._known, *self._chosen.values()}
        return read_json_rows(self.path, self.name, self._encoding, fields)

    def _audio_column(self) -> str | None:
        named = columns_for("audio", self.columns)
        for name in [*named, *self.columns]:
            if 2 * sum(bool(_AUDIO_FILE.search(row.get(name))) for row in self.first_rows) > len(
                self.first_rows
            ):
                return name
        # Names without an extension, as in LJSpeech.
        return next(iter([*named, *columns_for("id", self.columns)]), "1" if self._is_headerless else None)

    def _open_table(self, head: str) -> Table:
        lines = [line for line in head.split("\n") if line.strip(f' "{_SEPARATORS}')]
        files_from = next((at for at, line in enumerate(lines) if _AUDIO_FILE.search(line)), None)
        separator = max(_SEPARATORS, key=lambda mark: sum(mark in line for line in lines[files_from:]))
        # Lists with pipes have no header unless its names are known, so their first clip may be missing.
        if files_from is None and separator != "|":
            top = enumerate(lines[:_LINES_ABOVE_A_HEADER])
            files_from = next((at for at, line in top if _starts_with_clip(line, self.path.parent)), None)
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
            self._is_headerless, required = True, ["1", "2"]
            bare = (re.sub(r'"[^"]*"', "", line) if separator in ",;" else line for line in lines)
            width = Counter(line.count(separator) + 1 for line in bare).most_common(1)[0][0]
            quote = '"' if all(line.startswith('"') for line in lines) else ""
            header = separator.join(f"{quote}{number + 1}{quote}" for number in range(max(width, 2)))
        return Table(self.path, self.name, required or ["audio"], {}, self._encoding, header)


class AudioLists:
    """The lists that are nearest to `source`, or the file that it is."""

    suffixes = AUDIO_SUFFIXES
    folders = ("", "wavs", "wav", "audio", "clips")
    """Where clips lie, from a list's folder."""

    def __init__(self, source: Path) -> None:
        self._source = source

    def peek(self) -> bool:
        """For `detect`: whether a quick look shows one."""
        found = chain(*(nearest_files(self._source, kind, _PEEKED_NAMES) for kind in _KINDS_OF_LIST))
        return any(map(_names_audio, (path for level in found for path in level[:_PEEKED_NAMES])))

    def open(
        self, encoding: str | None, audio: str | None, text: str | None, **more: str | None
    ) -> list[AudioList]:
        """`more` has the columns that the user chose for further roles."""
        for level in map(sorted, chain(*(nearest_files(self._source, kind) for kind in _KINDS_OF_LIST))):
            paths = level if self._source.is_file() else [p for p in level if _names_audio(p, audio)]
            if paths:
                chosen = {"audio": audio, "text": text, **more}
                return [AudioList(path, label(path, self._source), encoding, chosen) for path in paths]
        return []


def _lists_in(folder: Folder) -> list[str]:
    names = set(folder.files_named(_LIST_NAME))
    if folder.is_partly_listed or len(names) > _PEEKED_NAMES:
        # A transcript beside each clip, most likely.
        names = {name for name in names if not name.endswith(".txt")}
        names |= {name for name in _USUAL_LISTS if (folder.path / name).is_file()}
    return sorted(names, key=lambda name: name not in _USUAL_LISTS)


def _workbooks_in(folder: Folder) -> list[str]:
    return folder.files_named(_WORKBOOK_NAME)


# A workbook beside a list is usually what that was saved from, so it counts only where there is none.
_KINDS_OF_LIST = (_lists_in, _workbooks_in)


def _split_folder(path: str) -> str:
    """The folder in a relative path that is called just as a split is, if any."""
    return _split_among(path.replace("\\", "/").rpartition("/")[0])


@lru_cache(1024)
def _split_among(path: str) -> str:
    folders = path.lower().split("/")
    named = (name for name in folders if split_called(name) in (*SPLITS, "eval") and name.isalpha())
    return next(named, "") if folders[0] else ""


def _squeezed(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def _names_audio(path: Path, column: str | None = None) -> bool:
    """Searched and not parsed, so that a list with a broken row or in another encoding is not skipped."""
    with suppress(OSError, ShardsmithError):
        lines = [line for line in _head(path, path.name, None).split("\n") if line.strip()]
        if re.search(r"\.(txt|list)\b", path.name):
            # Prose has commas, and may mention a file.
            rows = [line for line in lines if "|" in line or "\t" in line or line.startswith("{")]
            lines = rows if 2 * len(rows) > len(lines) else []
        top = lines[:_LINES_ABOVE_A_HEADER]
        if any(map(_AUDIO_FILE.search, top)) or any(map(_AUDIO_COLUMN.search, top[:1])):
            return True
        if column and any(_squeezed(column) in _squeezed(line) for line in top):
            return True
        if top and "|" in top[-1] and (re.match(r"LJ\d", top[-1]) or (path.parent / "wavs").is_dir()):
            return True
        return any(_starts_with_clip(line, path.parent) for line in top[-2:])
    return False


def _starts_with_clip(line: str, folder: Path) -> bool:
    """Whether the first cell is the name of a clip nearby, without its extension."""
    name = re.split(r"[\t|;,]", line)[0].strip('" ')
    paths = (folder / inner / (name + end) for inner in AudioLists.folders for end in AUDIO_SUFFIXES[:3])
    return bool(re.fullmatch(r"\w[\w./-]{,60}", name)) and any(path.is_file() for path in paths)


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
