"""What the builders of speech corpora share: lists of clips, and finding a clip whatever its extension."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from datasets import Audio, Features, Value

from ..errors import UsageError, suggest
from ..options import Option
from ..record import Media
from .tables import Row, Table, column_name, columns_for
from .text import first_lines
from .trace import peeking

USUAL_SUFFIXES = (".flac", ".wav", ".mp3", ".opus", ".ogg", ".m4a", ".sph")
_NOT_KEPT = ("key", "audio", "text", "language", "duration")
_SNIFFED_LINES = 20


def find_clip(find_media: Callable[..., Media], name: str, *folders: Path) -> Media:
    """The audio file `name`, or else a copy that was converted to another format."""
    if (clip := find_media(name, *folders)).found:
        return clip
    stem = name.rpartition(".")[0] or name
    copies = (find_media(stem + suffix, *folders) for suffix in USUAL_SUFFIXES if stem + suffix != name)
    return next((copy for copy in copies if copy.found), clip)


def clip_key(path: str) -> str:
    """A clip's name, without its folders and its extension."""
    return re.sub(r"^.*[/\\]|\.\w{2,4}$", "", path[-1000:])


def numbered_table(path: Path, name: str, encoding: str | None, width: int) -> Table:
    """A table with no header, whose rows start with an id. Its columns are called 1, 2, 3 and so on."""
    lines = [line for _, line in first_lines(path, name, encoding, _SNIFFED_LINES)]
    starts = Counter(
        found.groups() for line in lines if (found := re.match(r' *("?)[\w.-]+\1 *([\t,;|])', line))
    )
    quote, separator = max(starts, key=starts.__getitem__, default=("", "\t"))
    columns = [str(number + 1) for number in range(width)]
    return Table(path, name, columns, None, encoding, separator.join(quote + one + quote for one in columns))


class SpeechList:
    """A first base for the builder of a corpus that is a table. It takes the flags of any speech table."""

    usual_columns: ClassVar[tuple[str, str]]
    """Those of the audio and of the text, if the user names no others."""

    audio_column: Option[str | None] = Option(None, "The column of audio.", metavar="NAME")
    text_column: Option[str | None] = Option(None, "The column of text, or none.", metavar="NAME")
    keep_columns = Option(False, "Keep the list's other columns, as text.")
    segments = Option(True, "Cut each clip at its row's times, if it has any.")

    def list_columns(self) -> Sequence[str]:
        """You write this: the columns that the corpus's lists have."""
        raise NotImplementedError

    def choose_processor(self) -> str:
        return "audio" if self.text_column == "none" else "whisper"

    def columns(self) -> Features:
        _, text, kept = self._chosen
        texts = [*(["text"] if text else []), "language", *kept]
        return Features({"audio": Audio(), **dict.fromkeys(texts, Value("string"))})

    def audio_of(self, row: Row) -> str:
        return row.get(self._chosen[0])

    def fields_of(self, row: Row, audio: Media, language: str | None) -> dict[str, Any]:
        _, text, kept = self._chosen
        fields: dict[str, Any] = {"audio": audio, "language": language}
        if text:
            fields["text"] = row.get(text)
        return fields | {column: row.get(column) for column in kept}

    @cached_property
    def _chosen(self) -> tuple[str, str | None, list[str]]:
        with peeking():
            columns = list(dict.fromkeys(self.list_columns()))
        audio = column_name(self.audio_column or self.usual_columns[0])
        text = None if self.text_column == "none" else column_name(self.text_column or self.usual_columns[1])
        for flag, column in (("--audio-column", audio), ("--text-column", text)):
            if column and columns and column not in columns:
                raise UsageError(f"The corpus has no column {column} for {flag}. {suggest(column, columns)}")
        used = [audio, text, *columns_for("language", columns)[:1], *columns_for("duration", columns)[:1]]
        others = [column for column in columns if column not in (*used, *_NOT_KEPT)]
        return audio, text, others if self.keep_columns or not text else []
