"""Finds the unread files and columns that would change what the rows mean. Any others are normal."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from ..corpus.folders import label, nearest_files
from ..corpus.text import open_text
from ..corpus.trace import Trace
from ..errors import ShardsmithError, some
from ..record import Media, Record
from ..storage.paths import location
from .job import Job
from .usage import FileSet, Usage, real_folder

_GO_ON = "--ignore-unread to build without"
_TIME_NAME = re.compile(
    r"start|beg|end(?!er)|stop|finish|onset|offset|time|stamp|span|range|\A(t_?[0-2]|from|to)\Z"
)
_TIME_CELL = re.compile(r"[\[(]?\d[\d:.,]* ?[a-z]{,4}(\W{1,5}\d[\d:.,]* ?[a-z]{,4})?[\])]?")
_TEXT_OF_TASK = {
    "translate": ("translation", r".*translat.*|(tgt|target)_?(text)?|(text_)?en(g|glish)?(_text)?"),
    "transcribe": ("transcript", r"(src|source)_?text"),
}
_OWN_COLUMNS = ("text", "id", "language", "speaker")
_SIDECARS = (".txt", ".caption", ".lab", ".srt", ".vtt", ".json")
_LIST = re.compile(r"\.(csv|tsv|jsonl?|txt|token)\Z", re.IGNORECASE)
_FILE_NAME = re.compile(r"[^\s\"',;|/\\]{1,200}\.\w{2,4}\b")
_FIELD = r"""(?i)(\A|["',;|\t])\s*\w*({})s?\s*(["',;|\t]|$)"""
_CAPTION_FIELD = re.compile(
    _FIELD.format("caption|text|prompt|sentence|transcript|transcription"), re.MULTILINE
)
_LABEL_FIELD = re.compile(_FIELD.format("label|class|category|breed|target"), re.MULTILINE)
_HEAD, _LISTS_TRIED, _NAMES_TRIED, _FOLDERS_TRIED = 1 << 16, 20, 50, 1000


def misreading(job: Job, usage: Usage, trace: Trace, used: FileSet | None) -> str | None:
    """The first, as a message that names the flags which settle it."""
    idle = {column: cell for (_, column), cell in trace.unread_columns().items() if cell}
    if usage.samples and not trace.seen:
        # The rows come from no table that was watched, so all their further columns are just carried along.
        fields = usage.samples[0].fields.items()
        idle = {name: cell for name, cell in fields if isinstance(cell, str) and name not in _OWN_COLUMNS}
    problems = [_uncut_recording(job, usage, idle), _other_language(job, usage, idle)]
    if used and _has_bare_media(job, usage):
        problems += [_sidecars(usage, used), _list_of_the_media(job, usage, used)]
    return next(chain(*problems), None)


def _uncut_recording(job: Job, usage: Usage, idle: dict[str, str]) -> Iterator[str]:
    options, recording = job.recipe["options"], usage.shared_recording or usage.long_recording
    if options.get("segments") is False or "none" in (options.get("start_column"), options.get("end_column")):
        return
    numbers = [column for column, cell in idle.items() if _TIME_CELL.fullmatch(cell)]
    times = list(filter(_TIME_NAME.search, numbers))
    # Whatever their names, if rows share a recording. One whole number is rather a count or an id.
    if usage.shared_recording and not times and (numbers[1:] or not all(idle[n].isdigit() for n in numbers)):
        times = numbers
    if times and recording:
        remedy = "--start-column and --end-column to cut by them, or " if "start_column" in options else ""
        yield (
            f"The clips are not cut out of {recording} by the columns that look like times: {some(times)}. "
            f"Pass {remedy}{_GO_ON} them."
        )


def _other_language(job: Job, usage: Usage, idle: dict[str, str]) -> Iterator[str]:
    options, text = job.recipe["options"], usage.samples[0].fields.get("text") if usage.samples else None
    if (task := str(options.get("task"))) not in _TEXT_OF_TASK or options.get("text_column"):
        return
    what, pattern = _TEXT_OF_TASK[task]
    # The processor takes a column of that name by itself.
    if task == "translate" and "translation" in job.chain.builder_columns:
        return
    for column, cell in idle.items():
        if re.fullmatch(pattern, column.lower()) and not str(text).startswith(cell):
            remedy = f"--text-column {column} to train on it, or " if "text_column" in options else ""
            yield f"With --task {task}, the {what} seems to be the column {column}. Pass {remedy}{_GO_ON} it."


def _has_bare_media(job: Job, usage: Usage) -> bool:
    """Whether the rows come from the files alone, and from no list."""
    is_bare = job.chain.builder_columns.keys() <= {"image", "audio", "video", "label"}
    return is_bare or any(row.source == media.name for row in usage.samples for media in _files_of(row))


def _files_of(row: Record) -> list[Media]:
    return [value for value in row.fields.values() if isinstance(value, Media) and value.found]


def _sidecars(usage: Usage, used: FileSet) -> Iterator[str]:
    files = [media for row in usage.samples for media in _files_of(row)]
    for suffix in _SIDECARS:
        names = [name for media in files if (name := _sidecar(media, suffix, used))]
        # A stray note is no caption.
        if names and 10 * len(names) >= len(files):
            yield (
                f"The media have captions or labels beside them, such as {names[0]}, which are not read. "
                f"List them in a metadata.csv with the columns file_name and text, or pass {_GO_ON} them."
            )


def _sidecar(media: Media, suffix: str, used: FileSet) -> str | None:
    for path, name in ((_stem(media.path), _stem(media.name)), (media.path, media.name)):
        if Media.at(path + suffix, name).size and not _is_in(used, file := location(path + suffix)):
            return name + suffix if suffix != ".json" or _CAPTION_FIELD.search(_head(file)) else None
    return None


def _list_of_the_media(job: Job, usage: Usage, used: FileSet) -> Iterator[str]:
    source, labels = job.builder.source, job.chain.builder_columns.get("label")
    lists = nearest_files(source, lambda folder: folder.files_named(_LIST), _LISTS_TRIED)
    for path in islice(chain.from_iterable(lists), _LISTS_TRIED) if source.is_dir() else ():
        head = _head(path)
        # A table names its columns in its first line, and JSON throughout.
        fields = head if head.lstrip().startswith(("{", "[")) else head.partition("\n")[0]
        if re.search("(?i)caption|token", path.name) or _CAPTION_FIELD.search(fields):
            what = "captions"
        elif _LABEL_FIELD.search(fields) and getattr(labels, "num_classes", 0) < 2:
            what = "labels"
        else:
            continue
        names, folders = _FILE_NAME.findall(head)[:_NAMES_TRIED], islice(usage.folders, _FOLDERS_TRIED)
        if not _is_in(used, path) and any(used.holds(folder, names).any() for folder in folders):
            yield (
                f"{label(path, source)} gives the media {what}, and is not read. Save it beside them as a "
                f"metadata.csv with a column file_name, or pass {_GO_ON} it."
            )


def _stem(path: str) -> str:
    return posixpath.splitext(path)[0]


def _is_in(used: FileSet, path: Path) -> bool:
    return bool(used.holds(real_folder(path.parent), [path.name])[0])


def _head(path: Path) -> str:
    with suppress(OSError, ShardsmithError), open_text(path, path.name) as text:
        return text.read(_HEAD)
    return ""
