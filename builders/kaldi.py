"""Kaldi data directories: wav.scp and text, with segments and utt2spk."""

import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from getopt import GetoptError, getopt, gnu_getopt
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from datasets import Audio, Features, Value

from shardsmith import Builder, Media, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import Splits, group_by_split, guess, nearest_files, some
from shardsmith.media import segment

FILES = ("wav.scp", "text", "segments", "utt2spk", "utt2lang")
ARCHIVE = re.compile(r"\.ark:\d+\Z")
SEGMENT = re.compile(r"(\S+)\s+(\S+)\s+(\S+)(?:\s+(\d{1,3}))?")
# What a shell would expand, or take for more than one command.
SHELL = re.compile(r"[|;&<>`]|\s.*\$")
# A segment may pass its recording's end by so many seconds, as in Kaldi.
OVERSHOOT = 0.5


class Line(NamedTuple):
    key: str
    value: str
    source: str


class Take(NamedTuple):
    """What an entry of wav.scp takes of its file."""

    start: float = 0
    end: float | None = None
    channel: int | None = None


class Lookup:
    """A file's lines by key. Kaldi sorts all its files alike, and then no line waits in memory."""

    def __init__(self, read: Callable[[], Iterator[Line]]) -> None:
        self._read, self._unread = read, read()
        self._skipped: dict[str, list[Line]] = {}

    def take(self, key: str) -> Line | None:
        while key not in self._skipped and (line := next(self._unread, None)):
            self._skipped.setdefault(line.key, []).append(line)
        if key not in self._skipped:
            return self.all.get(key)
        first, *rest = self._skipped.pop(key)
        if rest:
            self._skipped[key] = rest
        return first

    def not_taken(self) -> Iterator[Line]:
        yield from (line for lines in self._skipped.values() for line in lines)
        yield from self._unread

    @cached_property
    def all(self) -> dict[str, Line]:
        return {line.key: line for line in self._read()}


class Kaldi(Builder):
    default_processor = "whisper"
    layout_needs: ClassVar = {"a data directory": r"(^|/)(text|segments|utt2spk)$", "a wav.scp": r"wav\.scp$"}

    keep_columns = Option(False, "Keep utt2spk as the column speaker.")

    @classmethod
    def detect(cls, source: Path) -> int:
        return 80 if data_directories(source) else 0

    def choose_processor(self) -> str:
        return self.default_processor if self._has_text else "audio"

    def columns(self) -> Features:
        texts = ["text", "language"] if self._has_text else ["language"]
        texts += ["speaker"] if self.keep_columns else []
        return Features({"audio": Audio(), **dict.fromkeys(texts, Value("string"))})

    def splits(self) -> list[str]:
        return list(self._splits.usual)

    def other_splits(self) -> list[str]:
        return list(self._splits.others)

    def records(self, split: str) -> Iterator[Record | Reject]:
        if len(folders := self._splits.places(split)) > 1:
            guess(f"Split {split} is made of {some([*map(self.label, folders)])}.")
        for folder in folders:
            yield from self._utterances(folder)

    def _utterances(self, folder: Path) -> Iterator[Record | Reject]:
        files = {name: Lookup(partial(self._lines, folder / name)) for name in FILES}
        clips = "segments" if (folder / "segments").is_file() else "wav.scp"
        is_transcribed = (folder / "text").is_file()
        # Paths start where the recipe ran, which is usually two folders up.
        recording = lru_cache(1024)(partial(self._recording, [folder, folder.parent, folder.parent.parent]))
        for key, text, source in self._lines(folder / ("text" if is_transcribed else clips)):
            clip = files[clips].take(key) if is_transcribed else Line(key, text, source)
            speaker, language = files["utt2spk"].take(key), files["utt2lang"].take(key)
            try:
                if clip is None:
                    raise Reject("missing_media", f"{key} is not in {clips}")
                if clips == "segments":
                    audio = cut(clip, files["wav.scp"].all, recording)
                else:
                    file, take = recording(clip)
                    audio = segment(file, take.start, end=take.end, channel=take.channel)
            except Reject as reject:
                yield reject.at(key, reject.source or (clip.source if clip else source))
                continue
            fields: dict[str, Any] = {"audio": audio, "language": language and language.value}
            fields |= {"text": text if is_transcribed else None} if self._has_text else {}
            fields |= {"speaker": speaker and speaker.value} if self.keep_columns else {}
            cells = {"recording_id": clip.value.split(maxsplit=1)[0] if clips == "segments" else key}
            yield Record(key, fields, source, speaker.value if speaker else "", cells)
        for clip in files[clips].not_taken() if is_transcribed else ():
            unsaid = Reject("empty_text", f"{clip.key} has no line in text", key=clip.key, source=clip.source)
            if clips == "segments":
                with suppress(Reject):
                    unsaid = unsaid.during(cut(clip, files["wav.scp"].all, recording))
            yield unsaid

    def _recording(self, folders: list[Path], line: Line) -> tuple[Media, Take]:
        key, path, source = line
        if path.endswith("|") and (plain := plain_command(path[:-1])):
            return self.find_media(plain[0], *folders), plain[1]
        if path.endswith("|") or path.startswith("|"):
            detail = "it is a shell pipeline, which is never run. Write the audio to a file, and name that"
            raise Reject("shell_pipeline", f"{key} has no file: {detail}", source=source)
        if ARCHIVE.search(path):
            detail = f"{key} lies in a Kaldi archive, which is not read. Write it to a file, and name that"
            raise Reject("unreadable_media", detail, source=source)
        if not path:
            raise Reject("malformed_row", f"{key} has no path", source=source)
        return self.find_media(path.strip('"'), *folders), Take()

    def _lines(self, path: Path) -> Iterator[Line]:
        name = self.label(path)
        for number, line in self.read_lines(path) if path.is_file() else ():
            if words := line.split(maxsplit=1):
                yield Line(words[0], "".join(words[1:]).strip(), f"{name} line {number}")

    @cached_property
    def _has_text(self) -> bool:
        return any((folder / "text").is_file() for folder in data_directories(self.source))

    @cached_property
    def _splits(self) -> Splits:
        if not (folders := data_directories(self.source)):
            raise ShardsmithError(f"{self.source} holds no wav.scp. Name a Kaldi data directory.")
        return group_by_split(folders, self.source)


def cut(line: Line, recordings: dict[str, Line], recording: Callable[[Line], tuple[Media, Take]]) -> Media:
    """The stretch that a line of `segments` names."""
    if not (found := SEGMENT.fullmatch(line.value)):
        raise Reject("malformed_row", "a segment takes a recording, a start, an end, and at most a channel")
    name, start, end, channel = found.groups()
    if name not in recordings:
        raise Reject("missing_media", f"the recording {name} is not in wav.scp")
    end = None if re.fullmatch(r"-1(\.0*)?", end) else end
    file, take = recording(recordings[name])
    if take.channel is not None and int(channel or 0):
        raise Reject("bad_segment", f"the recording {name} has no channel {channel}")
    if take.start or take.end is not None:
        start, end = within(take, start, end)
    channel = int(channel) if channel and take.channel is None else take.channel
    return segment(file, start, end=end, channel=channel)


def within(take: Take, start: str, end: str | None) -> tuple[float, float | None]:
    """A segment's times count from the start of what its entry takes."""
    with suppress(ValueError):
        first, last = (
            round(take.start + float(start), 9),
            round(take.start + float(end), 9) if end else take.end,
        )
        if first >= take.start and (last is None or take.end is None):
            return first, last
        if first >= take.start and last is not None and take.end is not None and last <= take.end + OVERSHOOT:
            return first, min(last, take.end)
    raise Reject("bad_segment", f"{start} to {end or -1} is not within what wav.scp takes of the recording")


def plain_command(command: str) -> tuple[str, Take] | None:
    """The file of a command that only decodes one, so that it need not be run."""
    readers = {"sph2pipe": sph2pipe, "flac": flac, "sox": sox}
    with suppress(GetoptError, ValueError):
        program, *words = shlex.split(command)
        if not SHELL.search(command) and (read := readers.get(program.split("/")[-1])):
            path, take = read(words)
            return None if path.startswith("-") else (path, take)
    return None


def sph2pipe(words: list[str]) -> tuple[str, Take]:
    """Like the next two, it raises `ValueError` or `GetoptError` for any other use of the program."""
    pairs, (path,) = gnu_getopt(words, "pf:c:t:")
    options = dict(pairs)
    start, end = options.get("-t", ":").split(":")
    channel = ["1", "2"].index(options["-c"]) if "-c" in options else None
    return path, Take(float(start or 0), float(end) if end else None, channel)


def flac(words: list[str]) -> tuple[str, Take]:
    pairs, (path,) = gnu_getopt(words, "cdsf", ["stdout", "decode", "silent", "totally-silent", "force"])
    if not {"-d", "--decode"} & dict(pairs).keys():
        raise ValueError("it encodes")
    return path, Take()


def sox(words: list[str]) -> tuple[str, Take]:
    # An option before the file, but for its type, overrides its header.
    given, (path, *rest) = getopt(words, "qRDV:t:")
    wanted, (output, *effects) = getopt(
        rest, "t:r:b:c:e:", ["type=", "rate=", "bits=", "channels=", "encoding="]
    )
    if (
        output != "-"
        or dict(given).get("-t") == "raw"
        or not re.fullmatch(r"(remix [1-9])?", " ".join(effects))
    ):
        raise ValueError("it changes the sound")
    if {"-r", "--rate"} & dict(wanted).keys():
        guess(
            "Files keep their own rate, and not the one that wav.scp asks of sox. --sampling-rate sets one."
        )
    return path, Take(channel=int(effects[1]) - 1 if effects else None)


def data_directories(source: Path) -> list[Path]:
    """Those nearest to `source`, as in a recipe's data/train. Those below are pieces, like split4/1."""
    if source.is_file():
        return [source.parent] if source.name in FILES and (source.parent / "wav.scp").is_file() else []
    for paths in nearest_files(source, lambda _: ["wav.scp"]):
        if found := [path.parent for path in paths if path.is_file()]:
            return found
    return []
