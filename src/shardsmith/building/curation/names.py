"""What the names in `--where`, `--group-by` and `--stratify` mean, and how soon each is known."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from datasets import Audio, ClassLabel, Features, Image, Value, Video

from ...corpus.json_values import DECODER, json_text
from ...corpus.tables import column_name
from ...corpus.trace import guess
from ...errors import UsageError
from ...record import Media, Record
from ...storage.columns import ARRAY_FEATURES, LIST_FEATURES, MEDIA_FEATURES, has_feature
from .measures import LEVELS, SIZE, Measurer, media_in
from .texts import characters_in, text_columns

# The stages at which a name is known. From 0 on, they are the numbers of the steps.
LISTED, MEASURED = -2, -1
CORPUS = "corpus"
_SOUND_MEASURES = ("duration", "loudness", "silent_share", "clipped_share")
_TOKEN_COLUMNS = ("input_ids", "labels")


class Subject(NamedTuple):
    """A row that is being judged."""

    record: Record
    fields: Mapping[str, Any]
    """As they are by now."""
    split: str = ""
    measurer: Measurer | None = None


class Label(NamedTuple):
    """A class, which is a name as text and an index as a number."""

    text: str
    number: int


@dataclass(frozen=True)
class Name:
    text: str
    stage: int
    value: Callable[[Subject], Any]
    type: pa.DataType | None = None
    """None for a cell, which is text or a number by the way it is used."""
    is_kept: bool = False


class Names:
    def __init__(self, columns: Features, made: Sequence[Features]) -> None:
        """`columns` are the builder's, and `made` those of each step's results."""
        self._columns, self._made = columns, made
        self._known = {name.text.lower(): name for name in [*self._measures(), *self._of_any_record()]}
        for stage, features in [*reversed(list(enumerate(made))), (LISTED, columns)]:
            self._known |= {name.text.lower(): name for name in _of_columns(features, stage)}
        self._asked: dict[str, Name] = {}
        self._cells: dict[str, str] = {}
        """The columns of the corpus that were asked for and are not kept, each with the flag that asks."""

    def find(self, path: Sequence[str], flag: str) -> tuple[Name, list[str]]:
        """For a path such as `meta.source`. In a column of structs, the rest is for SQL to find."""
        is_corpus = len(path) > 1 and path[0].lower() == CORPUS and CORPUS not in self._known
        first, *rest = path[is_corpus:]
        name = self._known.get(first.lower())
        if name and not (is_corpus and name.text not in self._columns):
            self._asked[name.text] = name
        else:
            self._cells.setdefault(cell := column_name(first), flag)
            name = Name(f"{CORPUS}.{cell}" if name else cell, LISTED, partial(_cell, cell))
        if rest and name.type is None:
            return Name(".".join([name.text, *rest]), name.stage, partial(_inside, name, rest)), []
        return name, rest

    def column(self, text: str, flag: str) -> Name:
        """One that is known before any media is opened."""
        name, rest = self.find([text] if text.lower() in self._known else text.split("."), flag)
        if name.stage != LISTED:
            raise UsageError(
                f"{flag} takes a column of the corpus, and {name.text} is measured or made later."
            )
        return Name(text, LISTED, partial(_inside, name, rest)) if rest else name

    def check(self, seen: Collection[str]) -> None:
        """Once the corpus is listed. `seen` are the names of its cells."""
        cells = set(map(column_name, seen))
        for cell, flag in self._cells.items():
            if cell not in cells:
                raise UsageError(self._unknown(cell, flag, cells))
        for name in self._asked.values():
            if name.stage != LISTED and name.text in cells:
                guess(f"{name.text} in --where is measured. The corpus's own column is {CORPUS}.{name.text}.")
            if name.text == "length" and not name.is_kept and not any(map(self._first, _TOKEN_COLUMNS)):
                guess("No step makes tokens, so length in --where counts characters.")
            classes = getattr(self._columns.get(name.text), "names", [])
            if any(its.isdecimal() and int(its) != at for at, its in enumerate(classes)):
                guess(f"In --where, {name.text} = 2 is the class of index 2, and '2' that of name 2.")

    def cell_names(self) -> set[str] | None:
        """Those that must be listed with each record. None if no cell matters, not even by its name."""
        names = {*self._cells, *({"speaker", "recording"} & self._asked.keys())}
        return names if names or any(name.stage != LISTED for name in self._asked.values()) else None

    def _unknown(self, wrong: str, flag: str, cells: set[str]) -> str:
        usable = [name for name in self._known.values() if flag == "--where" or name.stage == LISTED]
        names = sorted({name.text for name in usable} | (cells - self._known.keys()))
        sentences = [f"{flag} names {wrong}, which is no column."]
        if nearest := get_close_matches(wrong, names, n=1):
            sentences.append(f"Did you mean {nearest[0]}?")
        elif flag == "--where":
            sentences.append("Text goes in single quotes.")
        return " ".join([*sentences, f"The names are: {', '.join(names)}."])

    def _of_any_record(self) -> Iterator[Name]:
        yield Name("key", LISTED, lambda row: row.record.key)
        yield Name("split", LISTED, lambda row: row.split)
        yield Name("speaker", LISTED, lambda row: row.record.speaker or _cell("speaker", row))
        if kind := next((one for one in (Audio, Video) if has_feature(self._columns, one)), None):
            yield Name("recording", LISTED, partial(_recording, self._columns, kind))

    def _measures(self) -> Iterator[Name]:
        def number(text: str, stage: int, value: Callable[[Subject], Any]) -> Name:
            return Name(text, stage, value, pa.float64())

        columns = self._columns
        sound = partial(_measure, columns, Audio, LEVELS)
        size = partial(_measure, columns, Image, SIZE)
        measures = []
        if has_feature(columns, Audio):
            measures += [
                number(text, MEASURED, partial(sound, at)) for at, text in enumerate(_SOUND_MEASURES)
            ]
        if has_feature(columns, Image):
            width, height = partial(size, 0), partial(size, 1)
            measures += [number("width", MEASURED, width), number("height", MEASURED, height)]
            measures.append(number("aspect_ratio", MEASURED, partial(_ratio, width, height)))
        for text in text_columns(columns)[:1]:
            characters = partial(_characters, text)
            measures += [number("characters", LISTED, characters), number("length", LISTED, characters)]
            if seconds := self._first("duration") or next(
                (m for m in measures if m.text == "duration"), None
            ):
                measures.append(
                    number("chars_per_second", seconds.stage, partial(_ratio, characters, seconds.value))
                )
        for tokens in filter(None, map(self._first, reversed(_TOKEN_COLUMNS))):
            measures.append(number("length", tokens.stage, partial(_count, tokens.value)))
        yield from measures

    def _first(self, column: str) -> Name | None:
        """As the corpus has it, or else the first step that makes it."""
        stages = [(LISTED, self._columns), *enumerate(self._made)]
        return next(
            (one for stage, its in stages for one in _of_columns(its, stage) if one.text == column), None
        )


def as_text(value: Any) -> str:
    if isinstance(value, Label):
        return value.text
    if isinstance(value, dict | list | bool):
        return json_text(value)
    return "" if value is None else str(value)


def _of_columns(features: Features, stage: int) -> Iterator[Name]:
    for column, feature in features.items():
        if not has_feature(feature, ARRAY_FEATURES):
            is_cell = isinstance(feature, ClassLabel) or _plain_feature(feature) == Value("string")
            kind = None if is_cell else Features({column: _plain_feature(feature)}).arrow_schema.types[0]
            yield Name(column, stage, partial(_field, column, feature, stage), kind, is_kept=True)


def _field(column: str, feature: Any, stage: int, row: Subject) -> Any:
    value = (row.record.fields if stage == LISTED else row.fields).get(column)
    if isinstance(feature, ClassLabel) and value is not None:
        number = feature.encode_example(value)
        return Label(feature.int2str(int(number)), number) if number >= 0 else None
    return value if type(value) is str else _plain_value(value, feature)


def _plain_feature(feature: Any) -> Any:
    """A media file goes by its name."""
    if isinstance(feature, dict):
        return {name: _plain_feature(part) for name, part in feature.items()}
    if isinstance(feature, LIST_FEATURES):
        return type(feature)(_plain_feature(feature.feature))
    is_text = isinstance(feature, Value) and feature.dtype.endswith(("string", "binary"))
    return Value("string") if is_text or isinstance(feature, MEDIA_FEATURES) else feature


def _plain_value(value: Any, feature: Any) -> Any:
    if isinstance(value, Media):
        return value.name
    if isinstance(value, dict):
        if not isinstance(feature, dict):
            return value.get("path")
        return {name: _plain_value(value.get(name), part) for name, part in feature.items()}
    if isinstance(value, list | tuple) and isinstance(feature, LIST_FEATURES):
        return [_plain_value(item, feature.feature) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _cell(name: str, row: Subject) -> Any:
    return (row.record.cells or {}).get(name)


def _inside(name: Name, path: Sequence[str], row: Subject) -> Any:
    """Within an object, or within text that is one in JSON."""
    if isinstance(value := name.value(row), str):
        with suppress(ValueError, RecursionError):
            value = DECODER.decode(value)
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _first_media(columns: Features, kind: type, row: Subject) -> Media | None:
    return next((media for media, its in media_in(row.fields, columns) if isinstance(its, kind)), None)


def _recording(columns: Features, kind: type, row: Subject) -> Any:
    clip = _first_media(columns, kind, row)
    return _cell("recording", row) or (clip and getattr(clip, "recording", clip).name)


def _measure(columns: Features, kind: type, measure: str, at: int, row: Subject) -> Any:
    assert row.measurer
    media = _first_media(columns, kind, row)
    return media and row.measurer.of(media, measure)[at]


def _characters(column: str, row: Subject) -> int:
    return characters_in(row.fields[column] if column in row.fields else row.record.fields.get(column))


def _count(items: Callable[[Subject], Any], row: Subject) -> int | None:
    return None if (value := items(row)) is None else len(value)


def _ratio(above: Callable[[Subject], Any], below: Callable[[Subject], Any], row: Subject) -> float | None:
    with suppress(TypeError, ValueError, ZeroDivisionError):
        return float(above(row)) / float(below(row))
    return None
