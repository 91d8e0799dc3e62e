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

from shardsmith import Builder, Media, Option, Record, Reject, ShardsmithError, UsageError
from shardsmith.corpus import (
    SPLITS,
    Parts,
    Row,
    Table,
    guess,
    list_folder,
    listed_languages,
    peeking,
    some,
    topmost,
)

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
ALL = "all"
# Those of the loading script that Mozilla had on the Hugging Face Hub.
HUB_COLUMNS = Features(
    client_id=Value("string"),
    path=Value("string"),
    audio=Audio(sampling_rate=48_000),
    sentence=Value("string"),
    **dict.fromkeys(VOTES, Value("int64")),
    **dict.fromkeys(["age", "gender", "accent", "locale", "segment", "variant"], Value("string")),
)


class Locales(Option[str | tuple[str, ...] | None]):
    """One locale reads as text, and several as a tuple."""

    def convert(self, given: Any) -> Any:
        codes = sorted({plain(code): code for code in super().convert(given) or ()}.values())
        if ALL in map(plain, codes):
            return ALL
        return tuple(codes) if len(codes) > 1 else next(iter(codes), None)


class CommonVoice(Builder):
    default_processor = "whisper"
    config_option = "locale"
    layout_needs: ClassVar = {
        "a list such as validated.tsv": r"(validated|train|dev|test)\.tsv$",
        "clips/": r"clips/",
    }

    locale = Locales(
        None, "Which language of a release, such as hi, or all. Repeatable.", multiple=True, metavar="CODE"
    )
    keep_columns = Option(False, "Keep the speaker and vote columns.")
    hub_columns = Option(False, "Give the columns of the Hub's retired script, with each clip as it is.")

    @classmethod
    def detect(cls, source: Path) -> int:
        if source.is_file():
            paths = [source] if split_of_list(source.name) or (source.parent / "clips").is_dir() else []
        else:
            paths = [path for folder in language_folders(source)[:3] for path in lists_in(folder).values()]
        # Other corpora have a train.tsv too.
        return 90 if any(map(is_common_voice, paths)) else 15 if paths else 0

    def choose_processor(self) -> str:
        return "none" if self.hub_columns else self.default_processor

    def columns(self) -> Features:
        if self._joins_languages:
            listed_languages().update(filter(None, map(self._language_in, self._languages)))
        kept = {name: Value("int32" if name in VOTES else "string") for name in self._kept_columns}
        if self.hub_columns:
            return Features({**HUB_COLUMNS.copy(), **kept})
        return Features({"audio": Audio(), "text": Value("string"), "language": Value("string"), **kept})

    def splits(self) -> list[str]:
        return [split for split in self._lists if split in SPLITS]

    def other_splits(self) -> list[str]:
        return [split for split in self._lists if split not in SPLITS]

    def records(self, split: str) -> Iterator[Record | Reject]:
        return Parts.chain(
            self._table(path).parts().pipe(self._records_in, path) for path in self._lists[split]
        )

    def _records_in(self, rows: Iterable[Row | Reject], path: Path) -> Iterator[Record | Reject]:
        folders, locale = self._clip_folders(path), self._usual_locale(path)
        return (self._record(row, folders, locale) if isinstance(row, Row) else row for row in rows)

    def _record(self, row: Row, folders: list[Path], usual_locale: str) -> Record | Reject:
        cells = row.cells
        if not (name := cells["path"]):
            return Reject("missing_media", "the row names no clip", source=row.source)
        key, audio, language = key_of(name), self._clip(name, folders), cells.get("locale") or usual_locale
        # A release's names hold the language. Others may repeat in the next one.
        if self._joins_languages and not key.startswith(f"common_voice_{language}_"):
            key = f"{language}_{key}"
        try:
            fields: dict[str, Any] = (
                hub_fields(row, audio, language)
                if self.hub_columns
                else {"audio": audio, "text": cells["sentence"], "language": language}
            )
            for column in self._kept_columns:
                fields[column] = parse_cell(column, row.get(column))
        except ValueError:
            return Reject("malformed_row", "a vote count is not a number", key=key, source=row.source)
        return Record(key, fields, row.source, cells.get("client_id", ""), cells)

    def _usual_locale(self, path: Path) -> str:
        """For rows that name none."""
        if path.name.lower().startswith("cv-"):
            return "en"
        return (
            self.locale if isinstance(self.locale, str) and self.locale not in ("", ALL) else path.parent.name
        )

    def _language_in(self, lists: dict[str, Path]) -> str | None:
        """That of the first row, if there is one."""
        with peeking():
            rows = (
                (path, row) for path in lists.values() for row in self._table(path) if isinstance(row, Row)
            )
            return next((row.get("locale") or self._usual_locale(path) for path, row in rows), None)

    def _clip_folders(self, path: Path) -> list[Path]:
        """A media root may be laid out as a release is."""
        homes = [root / path.parent.name for root in self.media_root]
        return [*(home / "clips" for home in homes if home.is_dir()), *clip_folders(path)]

    def _table(self, path: Path) -> Table:
        return self.read_table(path, ["path", "sentence"], aliases={"filename": "path", "text": "sentence"})

    def _clip(self, name: str, folders: list[Path]) -> Media:
        # The second release leaves the extension out of its lists.
        clip = self.find_media(name, *folders)
        return clip if clip.found or "." in name else self.find_media(f"{name}.mp3", *folders)

    @cached_property
    def _joins_languages(self) -> bool:
        return self.locale == ALL or isinstance(self.locale, tuple)

    @cached_property
    def _kept_columns(self) -> list[str]:
        # Even if none is kept: a wrong folder fails before a model is fetched.
        lists = [path for paths in self._lists.values() for path in paths]
        names = [name for path in lists for name in self._table(path).columns] if self.keep_columns else []
        taken = [*NOT_KEPT, *([*HUB_COLUMNS, "accents"] if self.hub_columns else [])]
        return [name for name in dict.fromkeys(names) if name not in taken]

    @cached_property
    def _lists(self) -> dict[str, list[Path]]:
        """Each split's lists, one for each language that has it."""
        joined = {split: [lists[split] for lists in self._languages if split in lists] for split in LISTS}
        return {split: paths for split, paths in joined.items() if paths}

    @cached_property
    def _languages(self) -> list[dict[str, Path]]:
        """Each one's lists, by split."""
        if self.source.is_file():
            if isinstance(self.locale, tuple):
                raise UsageError(f"{self.source.name} is one language's list. Name the release's folder.")
            split = split_of_list(self.source.name)
            return [{split if split in SPLITS else "train": self.source}]
        languages = list(map(self._lists_of, self._folders()))
        trains = (lists["train"] for lists in languages if "train" in lists)
        undivided = [path.parent.name for path in trains if split_of_list(path.name) == "validated"]
        if undivided and self._joins_languages:
            guess(f"Of {some(undivided, 8)}, only validated.tsv has clips, so it goes into train.")
        return languages

    def _lists_of(self, folder: Path) -> dict[str, Path]:
        found = lists_in(folder)
        if any(name.startswith("covost_v2.") for name, _ in list_folder(folder, PEEKED_NAMES)):
            guess("The rows are Common Voice's. --builder covost takes CoVoST's, with their translations.")
        if "validated" in found and not any(self._has_clips(found[s]) for s in SPLITS if s in found):
            if found.keys() & SPLITS and not self._joins_languages:
                guess("Only validated.tsv has clips, so it is built as train.")
            others = {split: path for split, path in found.items() if split not in SPLITS}
            return {"train": found["validated"], **others}
        return found

    def _has_clips(self, path: Path) -> bool:
        folders = self._clip_folders(path)
        with peeking():
            rows = (row for row in self._table(path) if isinstance(row, Row))
            return any(self._clip(row["path"], folders).found for row in rows)

    def _folders(self) -> list[Path]:
        if not (folders := language_folders(self.source)):
            raise ShardsmithError(f"{self.source} holds no Common Voice list, such as validated.tsv.")
        if self.locale == ALL:
            locales = sorted({folder.name for folder in folders})
            guess(f"The splits are made of {some(locales, 8)}.")
        elif isinstance(self.locale, tuple):
            locales = list(self.locale)
        else:
            return [self._folder(folders, self.locale)]
        wanted = {self._folder(folders, locale) for locale in locales}
        if len(wanted) < len(locales):
            raise ShardsmithError(f"{self.source} is one language's folder. Name the release's.")
        return sorted(wanted, key=lambda folder: folder.name)

    def _folder(self, folders: list[Path], locale: str | None) -> Path:
        wanted = [folder for folder in folders if not locale or self._is_locale(folder, locale)]
        if len(wanted) == 1:
            return wanted[0]
        if locale and wanted:
            raise ShardsmithError(f"{self.source} holds several releases of {locale}. Name one's folder.")
        names = ", ".join(sorted({folder.name for folder in folders}))
        problem = f"has no language {locale}" if locale else "holds several languages"
        raise ShardsmithError(
            f"{self.source} {problem}. Pass --locale, or a config name, with all or one of: {names}."
        )

    def _is_locale(self, folder: Path, locale: str) -> bool:
        names = [folder.name]
        if folder == self.source:
            # The folder may have been renamed. Believe its rows, or else the user.
            rows = (row for path in lists_in(folder).values() for row in self._table(path))
            with peeking():
                names.append(next((row.get("locale") for row in rows if isinstance(row, Row)), "") or locale)
        return plain(locale) in map(plain, names)


def plain(locale: str) -> str:
    return locale.lower().replace("_", "-")


def hub_fields(row: Row, audio: Media, locale: str) -> dict[str, Any]:
    fields = {column: parse_cell(column, row.get(column)) for column in HUB_COLUMNS}
    # Release 8 renamed the column.
    return {**fields, "audio": audio, "accent": row.get("accents") or fields["accent"], "locale": locale}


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
