"""Kaldi data directories: wav.scp and text, with segments and utt2spk."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from datasets import Audio, Features, Value

from shardsmith import Builder, Media, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import Splits, group_by_split, logger, nearest_files, some
from shardsmith.media import segment

FILES = ("wav.scp", "text", "segments", "utt2spk", "utt2lang")
ARCHIVE = re.compile(r"\.ark:\d+\Z")


class Line(NamedTuple):
    key: str
    value: str
    source: str


class Lookup:
    """A file's lines by key. Kaldi sorts all its files alike, and then no line waits in memory."""

    def __init__(self, read: Callable[[], Iterator[Line]]) -> None:
        self._read, self._unread = read, read()
        self._passed: dict[str, list[Line]] = {}

    def take(self, key: str) -> Line | None:
        while key not in self._passed and (line := next(self._unread, None)):
            self._passed.setdefault(line.key, []).append(line)
        if key not in self._passed:
            return self.all.get(key)
        first, *rest = self._passed.pop(key)
        if rest:
            self._passed[key] = rest
        return first

    def not_taken(self) -> Iterator[Line]:
        yield from (line for lines in self._passed.values() for line in lines)
        yield from self._unread

    @cached_property
    def all(self) -> dict[str, Line]:
        return {line.key: line for line in self._read()}


class Kaldi(Builder):
    default_processor = "whisper"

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
            logger.warning("Split %s is made of %s.", split, some([*map(self.label, folders)]))
        for folder in folders:
            yield from self._utterances(folder)

    def _utterances(self, folder: Path) -> Iterator[Record | Reject]:
        files = {name: Lookup(partial(self._lines, folder / name)) for name in FILES}
        sounds = "segments" if (folder / "segments").is_file() else "wav.scp"
        # Paths start where the recipe ran, which is usually two folders up.
        recording = lru_cache(1024)(partial(self._recording, [folder, folder.parent, folder.parent.parent]))

        def record(line: Line, text: str | None, sound: Line | None) -> Record | Reject:
            speaker, language = (files[name].take(line.key) for name in ("utt2spk", "utt2lang"))
            try:
                if sound is None:
                    raise Reject("missing_media", f"{line.key} is not in {sounds}")
                is_segment = sounds == "segments"
                audio = (
                    self._segment(sound, files["wav.scp"].all, recording) if is_segment else recording(sound)
                )
            except Reject as reject:
                return reject.at(line.key, reject.source or line.source)
            fields: dict[str, Any] = {"audio": audio, "language": language.value if language else None}
            fields |= {"text": text} if self._has_text else {}
            fields |= {"speaker": speaker.value if speaker else None} if self.keep_columns else {}
            return Record(line.key, fields, line.source, speaker.value if speaker else "")

        for line in self._lines(folder / "text"):
            yield record(line, line.value, files[sounds].take(line.key))
        is_transcribed = (folder / "text").is_file()
        for line in files[sounds].not_taken():
            if is_transcribed:
                yield Reject(
                    "empty_text", f"{line.key} has no line in text", key=line.key, source=line.source
                )
            else:
                yield record(line, None, line)

    def _segment(self, line: Line, recordings: dict[str, Line], recording: Callable[[Line], Media]) -> Media:
        try:
            if not re.fullmatch(r"\S+\s+\S+\s+\S+(\s+\d{1,3})?", line.value):
                raise Reject(
                    "malformed_row", "a segment takes a recording, a start, an end, and at most a channel"
                )
            name, start, end, *channel = line.value.split()
            if name not in recordings:
                raise Reject("missing_media", f"the recording {name} is not in wav.scp")
            return segment(
                recording(recordings[name]),
                start,
                end=None if re.fullmatch(r"-1(\.0*)?", end) else end,
                channel=int(channel[0]) if channel else None,
            )
        except Reject as reject:
            raise reject.at("", reject.source or line.source) from None

    def _recording(self, folders: list[Path], line: Line) -> Media:
        if line.value.endswith("|") or line.value.startswith("|"):
            detail = "it is a shell pipeline, which is never run. Write the audio to a file, and name that"
            raise Reject("shell_pipeline", f"{line.key} has no file: {detail}", source=line.source)
        if ARCHIVE.search(line.value):
            detail = (
                f"{line.key} lies in a Kaldi archive, which is not read. Write it to a file, and name that"
            )
            raise Reject("unreadable_media", detail, source=line.source)
        if not line.value:
            raise Reject("malformed_row", f"{line.key} has no path", source=line.source)
        return self.find_media(line.value.strip('"'), *folders)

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


def data_directories(source: Path) -> list[Path]:
    """Those nearest to `source`, as in a recipe's data/train. Those below are pieces, like split4/1."""
    if source.is_file():
        return [source.parent] if source.name in FILES and (source.parent / "wav.scp").is_file() else []
    for paths in nearest_files(source, lambda _: ["wav.scp"]):
        if found := [path.parent for path in paths if path.is_file()]:
            return found
    return []
