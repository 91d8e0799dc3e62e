"""Mozilla Common Voice: a release's root, one language's folder, or one of its lists."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

from datasets import Audio, Features, Value

from shardsmith import Builder, Media, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import SPLITS, Row, Table, guess, list_folder, peeking, topmost

# The second name is that of the first release, which is English only.
LISTS = {
    "train": ("train.tsv", "cv-valid-train.csv"),
    "validation": ("dev.tsv", "cv-valid-dev.csv"),
    "test": ("test.tsv", "cv-valid-test.csv"),
    "validated": ("validated.tsv",),
    "invalidated": ("invalidated.tsv", "cv-invalid.csv"),
    "other": ("other.tsv", "cv-other-train.csv"),
}
SPLIT_OF = {name: split for split, names in LISTS.items() for name in names}
PEEKED_NAMES = 100
VOTES = ("up_votes", "down_votes")
NOT_KEPT = ("path", "sentence", "locale", "key", "audio", "language", "duration")
AROUND_KEY = re.compile(r"^.*\bclips/|^(\w:)?/.*/|\.\w{2,4}$")


class CommonVoice(Builder):
    default_processor = "whisper"
    config_option = "locale"
    layout_needs: ClassVar = {
        "a list such as validated.tsv": r"(validated|train|dev|test)\.tsv$",
        "clips/": r"clips/",
    }

    locale: Option[str | None] = Option(None, "Which language of a release, such as hi.", metavar="CODE")
    keep_columns = Option(False, "Keep the speaker and vote columns.")

    @classmethod
    def detect(cls, source: Path) -> int:
        if source.is_file():
            paths = [source] if split_of_list(source.name) or (source.parent / "clips").is_dir() else []
        else:
            paths = [path for folder in language_folders(source)[:3] for path in lists_in(folder).values()]
        # Other corpora have a train.tsv too.
        return 90 if any(map(is_common_voice, paths)) else 15 if paths else 0

    def columns(self) -> Features:
        kept = {name: Value("int32" if name in VOTES else "string") for name in self._kept_columns}
        return Features({"audio": Audio(), "text": Value("string"), "language": Value("string"), **kept})

    def splits(self) -> list[str]:
        return [split for split in self._lists if split in SPLITS]

    def other_splits(self) -> list[str]:
        return [split for split in self._lists if split not in SPLITS]

    def records(self, split: str) -> Iterator[Record | Reject]:
        path = self._lists[split]
        usual_locale = "en" if path.name.lower().startswith("cv-") else self.locale or path.parent.name
        return self._table(path).parts().pipe(self._records_in, clip_folders(path), usual_locale)

    def _records_in(
        self, rows: Iterable[Row | Reject], folders: list[Path], locale: str
    ) -> Iterator[Record | Reject]:
        return (self._record(row, folders, locale) if isinstance(row, Row) else row for row in rows)

    def _record(self, row: Row, folders: list[Path], usual_locale: str) -> Record | Reject:
        cells = row.cells
        if not (name := cells["path"]):
            return Reject("missing_media", "the row names no clip", source=row.source)
        key = key_of(name)
        audio, language = self._clip(name, folders), cells.get("locale") or usual_locale
        fields: dict[str, Any] = {"audio": audio, "text": cells["sentence"], "language": language}
        try:
            for column in self._kept_columns:
                fields[column] = parse_cell(column, row.get(column))
        except ValueError:
            return Reject("malformed_row", "a vote count is not a number", key=key, source=row.source)
        return Record(key, fields, row.source, cells.get("client_id", ""), cells)

    def _table(self, path: Path) -> Table:
        return self.read_table(path, ["path", "sentence"], aliases={"filename": "path", "text": "sentence"})

    def _clip(self, name: str, folders: list[Path]) -> Media:
        # The second release leaves the extension out of its lists.
        clip = self.find_media(name, *folders)
        return clip if clip.found or "." in name else self.find_media(f"{name}.mp3", *folders)

    @cached_property
    def _kept_columns(self) -> list[str]:
        lists = self._lists.values()  # even if none is kept: a wrong folder fails before a model is fetched
        names = [name for path in lists for name in self._table(path).columns] if self.keep_columns else []
        return [name for name in dict.fromkeys(names) if name not in NOT_KEPT]

    @cached_property
    def _lists(self) -> dict[str, Path]:
        if self.source.is_file():
            split = split_of_list(self.source.name)
            return {split if split in SPLITS else "train": self.source}
        found = lists_in(folder := self._folder())
        if any(name.startswith("covost_v2.") for name, _ in list_folder(folder, PEEKED_NAMES)):
            guess("The rows are Common Voice's. --builder covost takes CoVoST's, with their translations.")
        if "validated" in found and not any(self._has_clips(found[s]) for s in SPLITS if s in found):
            if found.keys() & SPLITS:
                guess("Only validated.tsv has clips, so it is built as train.")
            others = {split: path for split, path in found.items() if split not in SPLITS}
            return {"train": found["validated"], **others}
        return found

    def _has_clips(self, path: Path) -> bool:
        folders = clip_folders(path)
        with peeking():
            rows = (row for row in self._table(path) if isinstance(row, Row))
            return any(self._clip(row["path"], folders).found for row in rows)

    def _folder(self) -> Path:
        folders = language_folders(self.source)
        if not folders:
            raise ShardsmithError(f"{self.source} holds no Common Voice list, such as validated.tsv.")
        wanted = [folder for folder in folders if not self.locale or self._is_locale(folder, self.locale)]
        if len(wanted) == 1:
            return wanted[0]
        if self.locale and wanted:
            raise ShardsmithError(
                f"{self.source} holds several releases of {self.locale}. Name one's folder."
            )
        names = ", ".join(sorted({folder.name for folder in folders}))
        problem = f"has no language {self.locale}" if self.locale else "holds several languages"
        raise ShardsmithError(
            f"{self.source} {problem}. Pass --locale, or a config name, with one of: {names}."
        )

    def _is_locale(self, folder: Path, locale: str) -> bool:
        names = [folder.name]
        if folder == self.source:
            # The folder may have been renamed. Believe its rows, or else the user.
            rows = (row for path in lists_in(folder).values() for row in self._table(path))
            with peeking():
                names.append(next((row.get("locale") for row in rows if isinstance(row, Row)), "") or locale)
        return locale.lower().replace("_", "-") in [name.lower().replace("_", "-") for name in names]


def clip_folders(path: Path) -> list[Path]:
    return [path.parent / "clips", path.parent]


def key_of(name: str) -> str:
    """A clip's name, without the folders that hold all clips and without its extension."""
    # A shortcut for the names in a release.
    if name.endswith(".mp3") and "/" not in name and "\\" not in name:
        return name.removesuffix(".mp3")
    return AROUND_KEY.sub("", name.replace("\\", "/"))


def split_of_list(name: str) -> str | None:
    """Also for a list that was gzipped, or that a spreadsheet saved as `Dev.csv`."""
    name = name.lower().removesuffix(".gz")
    return SPLIT_OF.get(name) or (
        SPLIT_OF.get(f"{name[:-4]}.tsv") if name.endswith((".csv", ".txt")) else None
    )


def lists_in(folder: Path) -> dict[str, Path]:
    entries = list_folder(folder, PEEKED_NAMES)
    # Of a folder that was listed whole, no more need be asked.
    names = SPLIT_OF if len(entries) == PEEKED_NAMES else [name for name, _ in entries if name in SPLIT_OF]
    found = {
        SPLIT_OF[name]: folder / name for name in SPLIT_OF if name in names and (folder / name).is_file()
    }
    for name, is_folder in entries:
        split = None if is_folder else split_of_list(name)
        if split and split not in found and is_common_voice(folder / name, by_name=name.lower() in SPLIT_OF):
            found[split] = folder / name
    return {split: found[split] for split in LISTS if split in found}


def is_common_voice(path: Path, by_name: bool = True) -> bool:
    """Whether its header names a release's own columns or, with `by_name`, just the two that are needed."""
    headers = (["client_id"], ["up_votes"], ["path", "sentence"])[: 3 if by_name else 2]
    # Any bytes are Latin-1, and these names are the same in all encodings like it.
    for encoding, required in product((None, "latin-1"), headers):
        with suppress(OSError, ShardsmithError):
            if Table(path, path.name, required, encoding=encoding).columns:
                return True
    return False


def language_folders(source: Path) -> list[Path]:
    """`source` if it is a language's, else those in it, as in `cv-corpus-17.0-2024-03-15/hi`."""
    found = topmost(source, lambda folder: lists_in(folder.path), depth=2, most=sys.maxsize)
    return [path for path in found if not any(part[0] == "_" for part in path.relative_to(source).parts)]


def parse_cell(column: str, text: str) -> str | int | None:
    if column not in VOTES:
        return text
    # A spreadsheet may write 2 as 2.0 or 2,0.
    votes = float(text.removesuffix(",0")) if text else None
    if votes and not (votes.is_integer() and abs(votes) < 2**31):
        raise ValueError(text)
    return votes if votes is None else int(votes)
