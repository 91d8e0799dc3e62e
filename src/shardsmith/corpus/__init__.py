"""The toolkit for builders: text, tables, JSON, folders, tars, split names, and finding media.

A reader takes a file's path, the name that messages call it, and the user's `--encoding`. The methods of
`Builder` fill in the last two.
"""

from ..errors import logger, some, suggest
from ..media.changes import note_row
from ..storage.arrays import parse_npz
from ..storage.pickles import parse_pickle
from ..storage.tar import stream_tar
from .archives import open_archive
from .captioned.base import CaptionedMedia
from .captioned.lists import CaptionList
from .conversations import Conversation
from .downloading import download_media
from .finder import InlineMedia, MediaFinder
from .folders import Folder, is_clutter, label, levels, list_folder, nearest_files, topmost, walk
from .json_rows import JsonRow, read_json, read_json_members, read_json_rows
from .json_tables import as_table_rows
from .json_values import json_text, parse_json
from .landmarks import Landmark, start_of
from .list_times import Segments, TimeColumns
from .lists import MediaList
from .parts import Parts
from .roles import DatasetColumns
from .scores import Score
from .speech import SpeechList, clip_key, find_clip, numbered_table
from .splits import SPLITS, Splits, group_by_split, split_called, split_of, splits_in
from .stm import StmLine, read_stm
from .tables import COLUMN_NAMES, Row, Table, columns_for, say_columns, split_quoted
from .tar_index import tar_samples
from .tar_values import load_member, member_kind
from .tars import FileRange, list_tar, tar_suffixes, tars_by_split
from .text import check_text, check_transcript, filled_lines, open_text, read_lines
from .text_rules import normalize_text
from .trace import ColumnWatch, guess, listed_languages, mark_read, peeking

__all__ = [
    "COLUMN_NAMES",
    "SPLITS",
    "CaptionList",
    "CaptionedMedia",
    "ColumnWatch",
    "Conversation",
    "DatasetColumns",
    "FileRange",
    "Folder",
    "InlineMedia",
    "JsonRow",
    "Landmark",
    "MediaFinder",
    "MediaList",
    "Parts",
    "Row",
    "Score",
    "Segments",
    "SpeechList",
    "Splits",
    "StmLine",
    "Table",
    "TimeColumns",
    "as_table_rows",
    "check_text",
    "check_transcript",
    "clip_key",
    "columns_for",
    "download_media",
    "filled_lines",
    "find_clip",
    "group_by_split",
    "guess",
    "is_clutter",
    "json_text",
    "label",
    "levels",
    "list_folder",
    "list_tar",
    "listed_languages",
    "load_member",
    "logger",
    "mark_read",
    "member_kind",
    "nearest_files",
    "normalize_text",
    "note_row",
    "numbered_table",
    "open_archive",
    "open_text",
    "parse_json",
    "parse_npz",
    "parse_pickle",
    "peeking",
    "read_json",
    "read_json_members",
    "read_json_rows",
    "read_lines",
    "read_stm",
    "say_columns",
    "some",
    "split_called",
    "split_of",
    "split_quoted",
    "splits_in",
    "start_of",
    "stream_tar",
    "suggest",
    "tar_samples",
    "tar_suffixes",
    "tars_by_split",
    "topmost",
    "walk",
]
