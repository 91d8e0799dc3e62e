"""Finds the unread files and columns that would change what the rows mean. Any others are normal."""

import posixpath
import re
from collections.abc import Iterator
from itertools import chain, islice, permutations, product
from operator import le, lt
from pathlib import Path

from ..corpus.captioned.folders import CAPTION_FOLDERS
from ..corpus.folders import label, nearest_files
from ..corpus.landmarks import start_of
from ..corpus.lists import LIST_NAME
from ..corpus.trace import Trace
from ..errors import some
from ..media import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from ..record import Media, Record
from ..storage.paths import location
from .job import Job
from .usage import FileSet, Usage, real_folder

_GO_ON = "--ignore-unread to build without"
_TIME_NAME = re.compile(
    r"start|beg|end(?!er)|stop|finish|onset|offset|time|stamp|span|range|\A(t_?[0-2]|from|to)\Z"
)
_START_NAME, _END_NAME = re.compile(r"start|beg|onset|\Afrom"), re.compile(r"end(?!er)|stop|finish|\Ato")
_LENGTH_NAME = re.compile(r"dur|len|sec")
_TIME_CELL = re.compile(r"[\[(]?\d[\d:.,]* ?[a-z]{,4}(\W{1,5}\d[\d:.,]* ?[a-z]{,4})?[\])]?")
_NUMBER = re.compile(r"\d+([.,]\d+)?")
_RISING_CELLS = 4
_ENGLISH = r"((text|sentence)_?)?en(g|glish)?(_?(text|sentence))?"
_TEXT_OF_TASK = {
    "translate": ("translation", rf".*translat(ion|ed).*|(tgt|target)_?(text|sentence)?|{_ENGLISH}"),
    "transcribe": ("transcript", r"(src|source)_?text"),
}
_OWN_COLUMNS = ("text", "id", "language", "speaker")
_SIDECARS = (".txt", ".TXT", ".caption", ".lab", ".srt", ".vtt", ".json")
_SIDE_FOLDERS = (*CAPTION_FOLDERS, "labels", "transcripts")
_FIELD = (
    r"""(?im)(\A|["',;|\t])\s*((image|raw|alt|en|class)[_ ]?)?({})s?(_?\d|_?name|_?id)?\s*(["',;|\t]|$)"""
)
_CAPTION_FIELD = re.compile(_FIELD.format("caption|text|prompt|sentence|transcript|transcription"))
_TRANSLATION_FIELD = re.compile(_FIELD.format("translation"))
_LABEL_FIELD = re.compile(_FIELD.format("label|class|category|breed|target"))
_LISTS_TRIED, _NAMES_TRIED, _FOLDERS_TRIED = 20, 200, 200

Idle = dict[str, list[str]]
"""The first cells of each column that shapes no row."""


def misreading(job: Job, usage: Usage, trace: Trace, used: FileSet | None) -> str | None:
    """The first, as a message that names the flags which settle it."""
    idle = {column: cells for (_, column), cells in trace.unread_columns().items() if cells}
    # Where the rows come from no table that was watched, all their further columns are just carried along.
    for row in () if trace.seen else usage.samples.records:
        for name, cell in row.fields.items():
            if cell and isinstance(cell, str) and name not in _OWN_COLUMNS:
                idle.setdefault(name, []).append(cell)
    problems = [_uncut_recording(job, usage, idle), _other_language(job, usage, idle, used)]
    if used and _has_bare_media(job, usage):
        problems += [_sidecars(usage, used), _list_of_the_media(job, usage, used)]
    return next(chain(*problems), None)


def _uncut_recording(job: Job, usage: Usage, idle: Idle) -> Iterator[str]:
    options, recording = job.recipe["options"], usage.shared_recording or usage.long_recording
    if options.get("segments") is False or "none" in (options.get("start_column"), options.get("end_column")):
        return
    is_video = "audio" not in job.chain.builder_columns
    if is_video and "start_column" not in options:
        return
    numbers = {column: cells for column, cells in idle.items() if _TIME_CELL.fullmatch(cells[0])}
    times, flags = list(filter(_TIME_NAME.search, numbers)), "--start-column and --end-column"
    if is_video:
        # Its size says little of its length, but a start and an end say enough.
        is_timed = any(map(_START_NAME.search, times)) and any(map(_END_NAME.search, times))
        recording = usage.shared_recording or usage.whole_video * is_timed
    if usage.endless_recording and not usage.has_ends:
        recording, flags = usage.endless_recording, "--end-column or --duration-column"
        # After a start, what else would a lone number be.
        times = (
            times
            or list(filter(_LENGTH_NAME.search, numbers))
            or list(numbers) * bool(usage.shared_recording)
        )
    elif usage.shared_recording:
        unnamed = list(filter(str.isdecimal, numbers)) if is_video else []
        times = times or _shaped_as_times(numbers) or unnamed * (len(unnamed) > 1)
    if times and recording:
        remedy = f"{flags} to cut by them, or " if "start_column" in options else ""
        advice = f"Pass {remedy}"
        if all("frame" in column for column in times):
            advice = "Frames are not read: add the columns start and end in seconds, or pass "
        yield (
            f"The clips are not cut out of {recording} by the columns that look like times: {some(times)}. "
            f"{advice}{_GO_ON} them."
        )


def _shaped_as_times(columns: Idle) -> list[str]:
    """Whatever their names: clock times, stretches that follow each other, or fractions that keep rising."""
    if clocks := [column for column, cells in columns.items() if re.search(r"\d(:| ?-+>? ?)\d", cells[0])]:
        return clocks
    plain = {column: cells for column, cells in columns.items() if all(map(_NUMBER.fullmatch, cells))}
    values = {column: [float(cell.replace(",", ".")) for cell in cells] for column, cells in plain.items()}
    for (first, starts), (second, ends) in permutations(values.items(), 2):
        if all(map(lt, starts, ends)) and 2 * sum(map(le, ends, starts[1:])) >= max(1, len(starts) - 1):
            return [first, second]
    return [
        column
        for column, its in values.items()
        if len(its) >= _RISING_CELLS and all(map(lt, its, its[1:])) and any(value % 1 for value in its)
    ]


def _other_language(job: Job, usage: Usage, idle: Idle, used: FileSet | None) -> Iterator[str]:
    options, texts = job.recipe["options"], [str(row.fields.get("text")) for row in usage.samples.records]
    if (task := str(options.get("task"))) not in _TEXT_OF_TASK or options.get("text_column"):
        return
    what, pattern = _TEXT_OF_TASK[task]
    # The processor takes a column of that name by itself.
    if task == "translate" and "translation" in job.chain.builder_columns:
        return
    for column, cells in idle.items():
        if re.fullmatch(pattern, column.lower()) and not any(text.startswith(cells[0]) for text in texts):
            remedy = f"--text-column {column} to train on it, or " if "text_column" in options else ""
            yield f"With --task {task}, the {what} seems to be the column {column}. Pass {remedy}{_GO_ON} it."
    for path, _, fields in _unread_lists(job, used) if used and task == "translate" else ():
        if _TRANSLATION_FIELD.search(fields):
            yield (
                f"With --task translate, the translations seem to be in {label(path, job.builder.source)}. "
                f"Name it as SOURCE, or pass {_GO_ON} it."
            )


def _has_bare_media(job: Job, usage: Usage) -> bool:
    """Whether the rows come from the files alone, and from no list."""
    columns, rows = job.chain.builder_columns, usage.samples.records
    if "text" in columns and "label" not in columns:
        # Those of a split without captions say nothing of the rest.
        rows = [row for row in rows if row.fields.get("text")]
    is_bare = columns.keys() <= {"image", "audio", "video", "label"}
    return is_bare or any(row.source == media.name for row in rows for media in _files_of(row))


def _files_of(row: Record) -> list[Media]:
    return [value for value in row.fields.values() if isinstance(value, Media) and value.found]


def _sidecars(usage: Usage, used: FileSet) -> Iterator[str]:
    files = [media for row in usage.samples.records for media in _files_of(row)]
    for suffix in _SIDECARS:
        names = [name for media in files if (name := _sidecar(media, suffix, used))]
        # A stray note is no caption.
        if names and 10 * len(names) >= len(files):
            yield (
                f"The media have captions or labels beside them, such as {names[0]}, which are not read. "
                f"{_sidecar_remedy(files[0].name.lower(), suffix)}, or pass {_GO_ON} them."
            )


def _sidecar_remedy(media: str, suffix: str) -> str:
    is_video = media.endswith(VIDEO_SUFFIXES)
    if (is_video or media.endswith(AUDIO_SUFFIXES)) and suffix not in (".caption", ".lab"):
        return "Pass --builder subtitles if they are transcripts" + is_video * " or video_clips if captions"
    if suffix in (".txt", ".TXT", ".caption", ".json") and (builder := _builder_of_captions(media)):
        return f"Pass --builder {builder} if they are captions"
    return "List them in a metadata.csv with the columns file_name and text"


def _builder_of_captions(media: str) -> str | None:
    if media.lower().endswith(IMAGE_SUFFIXES):
        return "captioned_images"
    return "video_clips" if media.lower().endswith(VIDEO_SUFFIXES) else None


def _sidecar(media: Media, suffix: str, used: FileSet) -> str | None:
    places = [(_stem(media.path), _stem(media.name)), (media.path, media.name)]
    # As in images/train/1.jpg and labels/train/1.txt.
    for depth, folder in product((2, 3), _SIDE_FOLDERS if suffix == ".txt" else ()):
        path, name = (_stem(text).split("/") for text in (media.path, media.name))
        if len(name) >= depth:
            path[-depth] = name[-depth] = folder
            places.append(("/".join(path), "/".join(name)))
    for stem, shown in places:
        if Media.at(stem + suffix, shown).size and not _is_in(used, file := location(stem + suffix)):
            return shown + suffix if suffix != ".json" or _CAPTION_FIELD.search(start_of(file)) else None
    return None


def _list_of_the_media(job: Job, usage: Usage, used: FileSet) -> Iterator[str]:
    source, labels = job.builder.source, job.chain.builder_columns.get("label")
    suffixes = {"", *(posixpath.splitext(path)[1] for path in islice(usage.folders.values(), _FOLDERS_TRIED))}
    for path, head, fields in _unread_lists(job, used):
        if re.search(r"(?i)caption|\.token", path.name) or _CAPTION_FIELD.search(fields):
            what = "captions"
        elif _LABEL_FIELD.search(fields) and getattr(labels, "num_classes", 0) < 2:
            what = "labels"
        else:
            continue
        cells = dict.fromkeys(cell.strip() for cell in re.split(r'[",;|\t\n/\\#]', head))
        # A list may leave the extension out.
        names = [cell + suffix for cell in islice(cells, _NAMES_TRIED) for suffix in suffixes]
        if any(used.holds(folder, names).any() for folder in islice(usage.folders, _FOLDERS_TRIED)):
            remedy = "Save it beside them as a metadata.csv with a column file_name"
            if builder := _builder_of_captions(next(iter(usage.folders.values()))):
                remedy = f"Name it as SOURCE with --builder {builder}"
            yield (
                f"{label(path, source)} gives the media {what}, and is not read. "
                f"{remedy}, or pass {_GO_ON} it."
            )


def _unread_lists(job: Job, used: FileSet) -> Iterator[tuple[Path, str, str]]:
    """The nearest few, each with its start and the part of that which names its fields."""
    source = job.builder.source
    lists = nearest_files(source, lambda folder: folder.files_named(LIST_NAME), _LISTS_TRIED)
    for path in islice(chain.from_iterable(lists), _LISTS_TRIED) if source.is_dir() else ():
        if not _is_in(used, path):
            head = start_of(path)
            yield path, head, head if head.lstrip().startswith(("{", "[")) else head.partition("\n")[0]


def _stem(path: str) -> str:
    return posixpath.splitext(path)[0]


def _is_in(used: FileSet, path: Path) -> bool:
    return bool(used.holds(real_folder(path.parent), [path.name])[0])
