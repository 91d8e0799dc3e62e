"""Whether a list is what a corpus is about, or belongs to another builder."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ..landmarks import start_of
from ..lists import SAMPLED_ROWS
from ..scores import Score
from ..splits import split_of_folder, splits_in
from ..tables import columns_for
from ..trace import peeking
from .columns import ListColumns
from .items import is_no_class

_OTHER_KINDS = {
    "of speech": "audio audiofilepath audiopath audiofile wav wavpath",
    "of answers": "conversations messages answer answers response output completion chosen",
}


def fit_of(table: ListColumns) -> int:
    """For `detect`."""
    is_other_kind = any(columns_for(kind, table.columns, _OTHER_KINDS) for kind in _OTHER_KINDS)
    if is_other_kind or table.left_out or not table.is_usable:
        return 0
    roles, search, column = table.roles, table.search, table.roles[table.role]
    card = start_of(search.home / "README.md") if search.source.is_dir() else ""
    # `hf_dataset` reads such a list too, and keeps every column with its type.
    is_metadata = table.path.name.startswith("metadata.") and "file_name" in table.columns
    is_labels = "label" in roles and not table.has_times
    if table.is_remote:
        if not table.holds_media(column):
            return 0
        if search.source.is_dir() and search.has_stored(len(table.first_rows)):
            return Score.BARELY
    elif not table.media_folders:
        is_named = table.share(column, table.names_file) > 0.5 or table.role in column or "tube" in column
        return Score.IMAGES_ELSEWHERE if is_named and not table.is_parquet else 0
    elif is_labels and (is_metadata or table.share(roles["label"], is_no_class)):
        return Score.TYPED_LABELS
    elif is_labels and _labels_follow_folders(table):
        return Score.SPLIT_LISTS if _holds_files_out(table) else Score.CLASSES_ALSO_IN_FOLDERS
    elif is_metadata:
        has_more = "\nconfigs:" in card or set(table.columns) - {*roles.values()}
        return Score.METADATA_WITH_MORE if has_more else Score.CAPTION_LIST
    if not table.is_parquet:
        return Score.CAPTION_LIST
    # `hf_dataset` keeps a repo's configs apart.
    return Score.BARELY if len(set(re.findall(r"config_name: *(\S+)", card))) > 1 else Score.PARQUET_LIST


def are_side_tables(tables: Sequence[ListColumns], paths: Sequence[Path], has_caption_files: bool) -> bool:
    """Whether folders or caption files describe the media, and `tables` only add notes or name a few.

    `paths` are all the lists on their level.
    """
    search, with_lists = tables[0].search, {path.parent for path in paths}
    if search.source.is_file() or any(one.is_remote or one.has_times for one in tables):
        return False
    if has_caption_files:
        seen = sum(search.counts.values())
    else:
        seen = sum(search.counts[one] for one in search.class_folders if one not in with_lists)
    with peeking():
        rows = sum(1 for one in tables if one.roles.get("text") != "description" for _ in islice(one, seen))
    return 2 * rows < seen


def _labels_follow_folders(table: ListColumns) -> bool:
    """Whether `image_folder` would find the same classes, or knows the layout."""
    classes: dict[str, set[str]] = {}
    for row in table.first_rows:
        folder = row.get(table.roles[table.role]).replace("\\", "/").rpartition("/")[0].rpartition("/")[2]
        classes.setdefault(folder, set()).add(row.get(table.roles["label"]))
    is_plain = any(name.lower() in table.folders or split_of_folder(name) for name in classes)
    return table.is_headerless or (not is_plain and all(len(its) == 1 for its in classes.values()))


def _holds_files_out(table: ListColumns) -> bool:
    """Whether it gives a file another split than train, and the file's folders do not."""
    search, own = table.search, next(iter(splits_in(table.path.name)), "train")
    # The other splits may come further down.
    may_go_on = "split" in table.roles and len(table.first_rows) == SAMPLED_ROWS
    for split, row in {table.split_of(row) or own: row for row in table.first_rows}.items():
        found = search.find(table.paths_of(row, table.roles[table.role]), table.media_folders)
        if (
            found
            and (split != "train" or may_go_on)
            and split not in splits_in(f"{search.home.name}/{found[1].name}")
        ):
            return True
    return False
