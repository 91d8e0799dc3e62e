"""The base of the builders of captioned or labelled images and videos: it chooses the layout."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from datasets import ClassLabel, Features, List, Value

from ...errors import Reject, ShardsmithError, logger, some
from ...options import Option
from ...record import Record
from ..folders import Folder, label, nearest_files
from ..lists import LIST_NAME, WORKBOOK_NAME
from ..parts import Parts
from ..scores import Score
from ..tables import Row
from ..trace import guess, peeking
from .fits import are_side_tables
from .folders import MediaFolders, caption_peeked
from .items import Item, Layout
from .listed import ListedMedia
from .lists import CaptionList
from .search import PEEKED_NAMES, MediaSearch
from .split_lists import SplitLists

_LIST = re.compile(rf"{LIST_NAME.pattern}|{WORKBOOK_NAME.pattern}|\.parquet\Z", re.IGNORECASE)
# Kaggle's, whose labels are made up.
_SUBMISSION = re.compile(r"submission", re.IGNORECASE)
_MAY_BE_A_CAPTION = re.compile(r"\.(txt|json)\Z", re.IGNORECASE)
_USUAL_LIST = re.compile(r"caption|token|metadata|dataset|list|urls|datainfo", re.IGNORECASE)
_PEEKED_LISTS = 12
_OWN_COLUMNS = ("key", "text", "captions")


class CaptionedMedia:
    """A first base for a builder of files with captions or classes, which lie beside them or in lists."""

    list_class: ClassVar[type[CaptionList]]
    always_has_captions: ClassVar[bool] = False
    """Whether the column `captions` is there even if no file has more than one."""

    text_column: Option[str | None] = Option(None, "The column of text, or none.", metavar="NAME")
    label_column: Option[str | None] = Option(None, "The column of classes, or none.", metavar="NAME")
    keep_columns = Option(False, "Keep the list's other columns, as text.")
    row_per_caption = Option(False, "Make a row of each caption, not one of each file or clip.")
    join_lines = Option(False, "Take a caption file of several lines as one caption.")

    @classmethod
    def media_feature(cls) -> Any:
        """You write this, and the next three."""
        raise NotImplementedError

    @classmethod
    def known_files(cls, paths: Sequence[Path]) -> list[Path]:
        """Those of `paths`, the lists on one level of folders, that are in a well-known corpus's own form."""
        raise NotImplementedError

    def known_rows(self, path: Path) -> Iterable[Row | Reject]:
        """One such file as the rows of a table."""
        raise NotImplementedError

    @classmethod
    def fit_of_folders(cls, pairs: Sequence[tuple[Path, Path | None]]) -> int:
        """For `detect`, from some of the media, each with its caption file or None."""
        raise NotImplementedError

    @classmethod
    def detect(cls, source: Path) -> int:
        search = MediaSearch(source, cls.list_class.suffixes)
        with peeking():
            pairs = caption_peeked(search) if source.is_dir() else []
            of_folders = cls.fit_of_folders(pairs) if pairs else 0
            # Of videos, class folders are this builder's in any case.
            if pairs and cls.list_class.role == "image" and SplitLists(search).divide_classes:
                of_folders = Score.SPLIT_LISTS
            for paths in _nearest_lists(search, PEEKED_NAMES):
                if cls.known_files(paths[:PEEKED_NAMES]):
                    return (
                        Score.KNOWN_CORPUS
                        if search.seen_suffixes or source.is_file()
                        else Score.FILES_ELSEWHERE
                    )
                fits = dict(filter(None, (cls._fit_of(path, search) for path in paths[:_PEEKED_LISTS])))
                if fits and not are_side_tables(list(fits), paths, _are_captioned(pairs)):
                    first, *others = fits.values()
                    return max(first, of_folders, *(fit for fit in others if fit == Score.SPLIT_LISTS))
        return of_folders

    @classmethod
    def _fit_of(cls, path: Path, search: MediaSearch) -> tuple[CaptionList, int] | None:
        # The user's --encoding is not known yet.
        for encoding in (None, "latin-1"):
            with suppress(OSError, ShardsmithError):
                table = (
                    cls.list_class(path, search, encoding, {})
                    if cls.list_class.may_be_one(path, search)
                    else None
                )
                return (table, fit) if table and (fit := table.fit()) else None
        return None

    @property
    def default_shuffle(self) -> int | None:
        """Classes come one after another, so that each shard would hold only a few."""
        return 0 if self._layout.classes and self._layout.may_be_shuffled else None

    def columns(self) -> Features:
        layout, columns = self._layout, {self.list_class.role: self.media_feature()}
        if layout.has_captions:
            columns["text"] = Value("string")
        if self._has_captions_column:
            columns["captions"] = List(Value("string"))
        if layout.classes:
            columns["label"] = ClassLabel(names=list(layout.classes))
        return Features(columns | dict.fromkeys(self._kept_columns, Value("string")))

    def splits(self) -> Sequence[str]:
        return self._layout.splits

    def other_splits(self) -> Sequence[str]:
        return self._layout.other_splits

    def records(self, split: str) -> Parts[Record | Reject]:
        numbers = {name: number for number, name in enumerate(self._layout.classes)}
        return self._layout.items(split).pipe(self._records, self.columns(), numbers)

    def open_list(self, path: Path, rows: Sequence[Row | Reject] | None = None) -> CaptionList:
        kind, builder = self.list_class, self._builder
        chosen = {role: getattr(self, f"{role}_column", None) for role in kind.column_names}
        return kind(path, self._search, builder.encoding, chosen, rows)

    def _records(
        self, items: Iterable[Item | Reject], columns: Features, numbers: Mapping[str | None, int]
    ) -> Iterator[Record | Reject]:
        role, kept = self.list_class.role, self._kept_columns
        for item in items:
            if isinstance(item, Reject):
                yield item
                continue
            fields: dict[str, Any] = {role: item.clip or item.file}
            if "text" in columns:
                fields["text"] = item.captions[0] if item.captions else None
            if "captions" in columns:
                fields["captions"] = list(item.captions)
            if numbers:
                fields["label"] = numbers.get(item.label)
            if kept:
                # They are only carried along, so times among them still count as unread.
                with peeking():
                    fields |= {name: (item.cells or {}).get(name, "") for name in kept}
            if self.row_per_caption and item.captions:
                for number, text in enumerate(item.captions):
                    key = item.key and f"{item.key}_{number}"
                    yield Record(key, fields | {"text": text}, item.source, cells=item.cells)
            else:
                yield Record(item.key, fields, item.source, cells=item.cells)

    @property
    def _builder(self) -> Any:
        """This, as the `Builder` that it also is."""
        return self

    @cached_property
    def _search(self) -> MediaSearch:
        return MediaSearch(self._builder.source, self.list_class.suffixes, self._builder.media_root)

    @cached_property
    def _has_captions_column(self) -> bool:
        is_possible = self._layout.has_captions and not self.row_per_caption
        return is_possible and (self.always_has_captions or self._layout.has_several_captions)

    @cached_property
    def _kept_columns(self) -> list[str]:
        lists = self._lists if self.keep_columns else []
        used = {
            name
            for one in lists
            for name in (one.roles.get(one.role), one.roles.get("label"), *one.text_columns)
        }
        used |= {"label"} if self._layout.classes else set()
        names = dict.fromkeys(name for one in lists for name in one.columns)
        return [name for name in names if name not in (*used, *_OWN_COLUMNS, self.list_class.role)]

    @cached_property
    def _layout(self) -> Layout:
        for one in self._lists:
            one.say_guesses()
        if self._lists:
            return ListedMedia(self._lists, self._builder.find_media, self._split_lists)
        has_captions = self._has_caption_files and self.text_column != "none"
        return MediaFolders(
            self._search, self._builder.encoding, has_captions, self.join_lines, self._split_lists
        )

    @cached_property
    def _split_lists(self) -> SplitLists:
        return SplitLists(self._search, self._builder.encoding)

    @cached_property
    def _has_caption_files(self) -> bool:
        return self._search.source.is_dir() and any(caption for _, caption in caption_peeked(self._search))

    @cached_property
    def _lists(self) -> list[CaptionList]:
        """The nearest, or none where the folders say it all."""
        search, role = self._search, self.list_class.role
        if search.source.is_file() and not self.known_files([search.source]):
            return [_checked(self.open_list(search.source))]
        has_flags = bool(self._named_columns)
        for paths in _nearest_lists(search):
            if known := self.known_files(paths):
                return self._known_lists(known)
            likely = (path for path in paths if has_flags or _may_be_one(self.list_class, path, search))
            lists = [one for path in likely if (one := self._open_among_others(path))]
            usable = [one for one in lists if one.is_usable]
            # Beside captioned files, a list of addresses is where they were downloaded from.
            is_outdone = not has_flags and not any(
                one.media_folders and not one.has_addresses for one in usable
            )
            if (
                usable
                and not has_flags
                and are_side_tables(usable, paths, _are_captioned(caption_peeked(search)))
            ):
                names = some([one.name for one in usable])
                guess(f"The folders say more than {names}. To build from a list, name it as SOURCE.")
            elif usable and not (is_outdone and self._has_caption_files):
                if any(one.leaves_splits_open for one in usable):
                    lists = [one for one in lists if one in usable or one.path not in self._split_lists.paths]
                tests = [one for one in lists if role in one.roles and "test" in one.path.name.lower()]
                chosen = [one for one in lists if one in usable or one in tests]
                if left_out := [one.name for one in lists if one not in chosen and role in one.roles]:
                    logger.warning("Left out, since they have no text or class: %s.", some(left_out))
                return chosen
        if has_flags:
            raise ShardsmithError(
                f"{search.source} holds no list with those columns. Name the list as SOURCE."
            )
        return []

    @property
    def _named_columns(self) -> list[str]:
        flags = [getattr(self, f"{role}_column") for role in (self.list_class.role, "text", "label")]
        return [flag for flag in flags if flag not in (None, "none")]

    def _open_among_others(self, path: Path) -> CaptionList | None:
        """None for a list of something else. One that is damaged stops the build."""
        names = [re.sub(r"[\W_]", "", flag.lower()) for flag in self._named_columns]
        if names and path.suffix.lower() != ".parquet":
            head = re.sub(r"[\W_]", "", self.list_class.head(path, self._builder.encoding).lower())
            if not any(name in head or name.isdecimal() for name in names):
                return None
        table = self.open_list(path)
        is_ours = names or table.role not in table.roles or not table.is_usable or table.fit()
        return table if is_ours or table.media_folders else None

    def _known_lists(self, paths: list[Path]) -> list[CaptionList]:
        rows = {path: list(self.known_rows(path)) for path in paths}
        lists = [_checked(self.open_list(path, its)) for path, its in rows.items() if its]
        if not lists:
            raise ShardsmithError(f"{label(paths[0], self._search.source)} lists no files. Fetch it again.")
        # The annotations come as one download, and the media as one for each split.
        here = [one for one in lists if one.media_folders] or lists
        if absent := [one.name for one in lists if one not in here]:
            guess(
                f"Left out, since their files are not here: {some(absent)}. --media-root says where they are."
            )
        return here


def _are_captioned(pairs: Sequence[tuple[Path, Path | None]]) -> bool:
    return 2 * sum(bool(caption) for _, caption in pairs) >= len(pairs) > 0


def _may_be_one(kind: type[CaptionList], path: Path, search: MediaSearch) -> bool:
    with suppress(OSError, ShardsmithError):
        return kind.may_be_one(path, search)
    return False


def _checked(table: CaptionList) -> CaptionList:
    if not table.is_usable:
        raise table.lack_of_columns()
    return table


def _nearest_lists(search: MediaSearch, *most: int) -> Iterator[list[Path]]:
    def lists_in(folder: Folder) -> list[str]:
        names = [name for name in folder.files_named(_LIST) if not _SUBMISSION.search(name)]
        if folder.is_partly_listed or len(names) > PEEKED_NAMES:
            names = [name for name in names if _USUAL_LIST.search(name) or not _MAY_BE_A_CAPTION.search(name)]
        media = search.media_in(folder) if names else []
        stems = {*media, *(name.rpartition(".")[0] for name in media)}
        names = [name for name in names if name.rpartition(".")[0] not in stems]
        # A workbook beside a list is usually what that was saved from.
        lists = {name.rpartition(".")[0] for name in names if ".xls" not in name.lower()}
        names = [name for name in names if ".xls" not in name.lower() or name.rpartition(".")[0] not in lists]
        return sorted(names, key=lambda name: not _USUAL_LIST.search(name))

    return filter(None, nearest_files(search.source, lists_in, *most))
