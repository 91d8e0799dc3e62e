"""GigaSpeech: the segments that GigaSpeech.json lists, cut from its recordings."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from datasets import Audio, Features, Value

from shardsmith import Builder, Filtered, Media, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import ColumnWatch, JsonRow, Landmark, find_clip, guess
from shardsmith.media import segment

LIST = Landmark(r"(?i).*gigaspeech.*\.json(\.gz)?", 1, start=r'"audios"\s*:\s*\[')
# Each holds those after it.
SUBSETS = ("XL", "L", "M", "S", "XS")
HELD_OUT = {"validation": "DEV", "test": "TEST"}
PUNCTUATION = {"COMMA": ",", "PERIOD": ".", "QUESTIONMARK": "?", "EXCLAMATIONPOINT": "!"}
TAG = re.compile(rf"\s*<({'|'.join(PUNCTUATION)}|SIL|MUSIC|NOISE|OTHER)>")
NOT_OF_A_SEGMENT = ("segments", "duration")
# A subset counts as downloaded with this share of its recordings.
DOWNLOADED = 0.9


class Survey(NamedTuple):
    listed: Counter[str]
    """Recordings by subset."""
    on_disk: Counter[str]
    held_out: list[JsonRow]
    """The few recordings of DEV and TEST, which spares two more passes over gigabytes of JSON."""


class GigaSpeech(Builder):
    default_processor = "whisper"
    # Between its segments lies speech that was left untranscribed, or to a larger subset.
    processor_defaults: ClassVar = {"max_gap": 1.0}
    config_option = "subset"
    layout_needs: ClassVar = {
        "a GigaSpeech.json": r"gigaspeech\.json",
        "recordings": r"audio/(audiobook|podcast|youtube)/",
    }

    subset: Option[str | None] = Option(
        None, "Which subset is train. [default: the largest on disk]", parse=str.upper, choices=SUBSETS
    )
    keep_tags = Option(False, "Keep tags such as <COMMA> and <sil> in the text, as written.")

    @classmethod
    def detect(cls, source: Path) -> int:
        return 60 if LIST.is_in(source) else 0

    def columns(self) -> Features:
        return Features({"audio": Audio(), "text": Value("string"), "language": Value("string")})

    def splits(self) -> list[str]:
        on_disk = [split for split, subset in self._subsets.items() if self._survey.on_disk[subset]]
        return on_disk or list(self._subsets)

    def other_splits(self) -> list[str]:
        return [split for split in self._subsets if split not in self.splits()]

    def records(self, split: str) -> Iterator[Record | Reject | Filtered]:
        subset, name = self._subsets[split], self.label(self._path)
        watched, watched_segment = ColumnWatch(name), ColumnWatch(name)
        for row in self._survey.held_out if split in HELD_OUT else self._recordings():
            if isinstance(row, Reject):
                yield row
                continue
            fields = watched(row.fields)
            recording, of_recording = self._recording(fields), subsets_of(fields)
            about = {name: cell for name, cell in row.fields.items() if name not in NOT_OF_A_SEGMENT}
            for number, listed in enumerate(fields["segments"], 1):
                subsets = subsets_of(said := watched_segment(listed), of_recording)
                key, source = str(said.get("sid") or ""), f"{row.source}, segment {number}"
                try:
                    if subset in subsets:
                        yield self._record(key, said, recording, source, about | listed)
                    elif not subsets and split == "train":
                        raise Filtered("no_subset", "the segment is in no subset")
                except (Reject, Filtered) as dropped:
                    yield dropped.at(key, source)

    def _record(
        self, key: str, said: dict[str, Any], recording: Media, source: str, cells: dict[str, Any]
    ) -> Record:
        start, end, text = said.get("begin_time"), said.get("end_time"), said.get("text_tn")
        if start in (None, "") or end in (None, "") or not isinstance(text, str):
            raise Reject("malformed_row", "a segment takes begin_time, end_time and text_tn")
        if not self.keep_tags and "<" in text:
            text = TAG.sub(lambda tag: PUNCTUATION.get(tag[1], ""), text).strip()
            if not re.search(r"\w", text):
                raise Filtered("no_speech", "the text is only tags")
        speaker = str(said.get("speaker") or "")
        fields = {"audio": segment(recording, start, end=end), "text": text, "language": "en"}
        return Record(key, fields, source, "" if speaker == "N/A" else speaker, cells)

    def _recordings(self) -> Iterator[JsonRow | Reject]:
        for row in self.read_json_rows(self._path, ["aid", "segments"]):
            if isinstance(row, JsonRow) and not is_recording(row.fields):
                yield Reject("malformed_row", "a recording takes a path and segments", source=row.source)
            else:
                yield row

    def _recording(self, fields: dict[str, Any]) -> Media:
        return find_clip(self.find_media, fields["path"], self._path.parent)

    @cached_property
    def _path(self) -> Path:
        if len(paths := [self.source] if self.source.is_file() else LIST.find(self.source)) != 1:
            raise ShardsmithError(
                f"{self.source} does not hold one GigaSpeech.json. Name that file as SOURCE."
            )
        return paths[0]

    @cached_property
    def _survey(self) -> Survey:
        survey = Survey(Counter(), Counter(), [])
        for row in self._recordings():
            if isinstance(row, Reject):
                continue
            own = subsets_of(row.fields)
            subsets = set[str]().union(*(subsets_of(said, own) for said in row.fields["segments"]))
            survey.listed.update(subsets)
            survey.on_disk.update(subsets if self._recording(row.fields).found else ())
            if not subsets.isdisjoint(HELD_OUT.values()):
                survey.held_out.append(row)
        return survey

    @cached_property
    def _subsets(self) -> dict[str, str]:
        """By split. The list names every recording, even where only a small subset was downloaded."""
        listed, on_disk, _ = self._survey
        known = [subset for subset in SUBSETS if listed[subset]]
        if self.subset and self.subset not in known:
            raise ShardsmithError(f"{self._path.name} has no subset {self.subset}. Pass another --subset.")
        downloaded = [subset for subset in known if on_disk[subset] >= DOWNLOADED * listed[subset]]
        train = self.subset or [*downloaded, *known, SUBSETS[0]][0]
        subsets = {"train": train} | {split: name for split, name in HELD_OUT.items() if listed[name]}
        if not self.subset:
            guess(f"Subset {train} is taken as train. --subset picks another.")
        if on_disk and (absent := [split for split, name in subsets.items() if not on_disk[name]]):
            guess(f"Built only when named with --split, since no recording is on disk: {', '.join(absent)}.")
        if not self.keep_tags:
            guess("Tags such as <COMMA> become punctuation, and those of noise go. --keep-tags keeps them.")
        return subsets


def is_recording(fields: dict[str, Any]) -> bool:
    segments = fields.get("segments")
    is_listed = isinstance(segments, list) and all(isinstance(said, dict) for said in segments)
    return is_listed and isinstance(fields.get("path"), str)


def subsets_of(fields: dict[str, Any], unnamed: Collection[str] = SUBSETS) -> Collection[str]:
    """They are written as `{XL}`. Without that field, they are `unnamed`."""
    if (names := fields.get("subsets")) is None:
        return unnamed
    return {str(name).strip("{}") for name in (names if isinstance(names, list) else [names])}
