"""Videos or timed clips of them, with captions or classes: UCF101, Kinetics, MSR-VTT, WebVid, Panda-70M."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

from datasets import Video

from shardsmith import Builder, Option, Reject, ShardsmithError
from shardsmith.corpus import (
    COLUMN_NAMES,
    CaptionedMedia,
    CaptionList,
    Row,
    Score,
    Segments,
    TimeColumns,
    filled_lines,
    guess,
    list_folder,
    peeking,
    read_json_members,
    start_of,
)
from shardsmith.media import VIDEO_SUFFIXES, tracks_of, video_clip

UCF_LIST = re.compile(r"(train|test)list0*(\d+)\.txt")
UCF_LINE = re.compile(r"(([^/\\]+)[/\\].+?\.\w+)(?:[\s,;]+\d+)?")
PEEKED_NAMES = 200
SPOKEN = ("transcript", "transcription", "speaker", "speaker_id", "client_id", "language", "locale")
CLOCK = re.compile(r"\d+(:\d\d){,2}(\.\d+)?")
AS_COCO = re.compile(r'"(id|image_id|file_name)"\s*:\s*"(video\d+|[^"]*\.(mp4|avi|webm|mkv))"')
ACTIVITYNET = re.compile(r'\s*\{\s*"[^"]+"\s*:\s*\{[^{}]*"timestamps"\s*:\s*\[')


class VideoList(CaptionList):
    role, suffixes = "video", VIDEO_SUFFIXES
    folders = ("", "videos", "video", "clips")
    column_names: ClassVar = {
        "video": "video videopath videofile videofilename videoname videoid youtubeid vid clip "
        "clippath filename filepath path file videourl contenturl url",
        **CaptionList.column_names,
        "text": CaptionList.column_names["text"] + " name",
        "id": "videoid " + CaptionList.column_names["id"],
        "start": COLUMN_NAMES["start"] + " timestart starttimestamp timestampstart",
        "end": COLUMN_NAMES["end"] + " timeend endtimestamp stoptimestamp timestampend",
        "duration": COLUMN_NAMES["duration"],
    }
    time_unit: str | None = None
    is_cut = True

    @cached_property
    def roles(self) -> dict[str, str]:
        roles = dict(super().roles)
        # Only in WebVid is the name a caption.
        if roles.get("text") == "name" and "text" not in self.chosen and "videoid" not in self.columns:
            del roles["text"]
            if "label" not in self.chosen and (labels := self.columns_for("label")):
                roles["label"] = labels[0]
        return roles

    def columns_for(self, role: str) -> list[str]:
        if self.is_headerless and role in ("start", "end"):
            return [pair[role == "end"] for pair in pairwise(self.columns) if self._are_times(*pair)][:1]
        return super().columns_for(role)

    def _are_times(self, *columns: str) -> bool:
        """Whether nearly all rows have a time and a later one in these two."""
        with peeking():
            pairs = [[seconds(row.get(name)) for name in columns] for row in self.first_rows]
        return 10 * sum(0 <= start < end for start, end in pairs) >= 9 * len(pairs) > 0

    @property
    def has_times(self) -> bool:
        return self.is_cut and bool({"start", "end"} & self.roles.keys() or self._ranges)

    def fit(self) -> int:
        if not (fit := super().fit()):
            return 0
        column, text = self.roles["video"], self.roles.get("text")
        is_named = "vid" in column or "tube" in column or column == "contenturl"
        if set(SPOKEN) & set(self.columns) and text != "caption":
            return Score.MAY_BE_SPEECH
        if text in ("text", "sentence", None) and not is_named and "label" not in self.roles:
            return Score.MAY_BE_SPEECH
        if not (self.is_remote or self.media_folders):
            return Score.FILES_ELSEWHERE
        return Score.VIDEO_LIST if fit == Score.CAPTION_LIST else fit

    def names_of(self, row: Row, column: str) -> list[str]:
        name = row.get(column)
        if "page_dir" in self.columns:
            return [f"{row.get('page_dir')}/{name}", name]
        if "timestamps" in self.columns:
            # ActivityNet's ids are YouTube's with a prefix.
            return [name, name.removeprefix("v_")]
        return [name + ending, name] if (ending := self._ending(row)) else [name]

    def clips_of(self, row: Row, item: Any) -> Iterator[Any]:
        ending = self._ending(row)
        if ending and re.search(rf"{ending}\.\w+\Z", item.file.name):
            # Kinetics' files are cut already, and their times are those of the video on YouTube.
            yield replace(item, key=item.key.removesuffix(ending) + ending)
        elif not self.has_times:
            yield item
        elif self._ranges:
            yield from self._listed_clips(row, item, self._ranges)
        elif times := self._segments.of(row):
            clip = video_clip(item.file, times["start"], end=times.get("end"), duration=times.get("duration"))
            yield replace(item, key=item.key and item.key + self._segments.in_key(row), clip=clip)
        else:
            yield item

    def say_guesses(self) -> None:
        super().say_guesses()
        if self.has_times and self._ranges:
            guess(f"{self.name}: the clips' times are from {self._ranges}. --no-segments keeps whole videos.")
        elif self.has_times:
            # It says the unit, here and not in each worker.
            _ = self._segments

    def _listed_clips(self, row: Row, item: Any, column: str) -> Iterator[Any]:
        """Panda-70M has a row for each video, with a list of times and one of captions."""
        if (ranges := self.listed_in(row.get(column))) is None:
            raise Reject("malformed_row", f"its {column} is not a list of starts and ends")
        # One pair alone is one clip, with all the captions.
        is_one = bool(ranges) and not isinstance(ranges[0], list | tuple)
        if not is_one and "text" in self.roles and len(ranges) != len(item.captions):
            raise Reject("malformed_row", f"it has {len(ranges)} clips and {len(item.captions)} captions")
        if not ranges:
            raise Reject("bad_segment", "it has no clips")
        with peeking():
            cells = dict(row.cells)
        lists = {
            name: its for name, cell in cells.items() if len(its := self.listed_in(cell) or ()) == len(ranges)
        }
        for number, times in enumerate([ranges] if is_one else ranges):
            key = item.key and f"{item.key}_{number}"
            try:
                if not isinstance(times, list | tuple) or len(times) != 2 or None in times or "" in times:
                    raise Reject("bad_segment", f"{str(times)[:60]} is not a start and an end")
                clip = video_clip(item.file, times[0], end=times[1])
            except Reject as reject:
                yield reject.at(key, row.source)
                continue
            if is_one:
                yield replace(item, key=key, clip=clip)
            else:
                own = cells | {name: str(its[number]) for name, its in lists.items()}
                yield replace(
                    item, key=key, clip=clip, captions=item.captions[number : number + 1], cells=own
                )

    @cached_property
    def _segments(self) -> Segments:
        with peeking():
            return self.segments(self.time_unit)

    @cached_property
    def _ranges(self) -> str | None:
        """The column whose cells are lists of times."""
        if "start" in self.roles or "start" in self.chosen:
            return None
        names = (name for name in ("timestamp", "timestamps", "segment", "segments") if name in self.columns)
        with peeking():
            return next(
                (name for name in names if any(self.listed_in(row.get(name)) for row in self.first_rows)),
                None,
            )

    def _ending(self, row: Row) -> str:
        """As in Kinetics' ID_000010_000020.mp4."""
        times = [row.get(name).removesuffix(".0") for name in self._time_columns]
        return "".join(f"_{time.zfill(6)}" for time in times) if all(map(str.isdecimal, times)) else ""

    @cached_property
    def _time_columns(self) -> list[str]:
        found = [self.chosen.get(role) or next(iter(self.columns_for(role)), "") for role in ("start", "end")]
        return found if all(found) else []


class VideoClips(CaptionedMedia, TimeColumns, Builder):  # type: ignore[override]
    default_processor = "video"
    layout_needs: ClassVar = {
        "videos": rf"({'|'.join(re.escape(end) for end in VIDEO_SUFFIXES if end != '.webm')})\Z",
        "captions, a list, or a folder for each class": None,
    }
    list_class = VideoList

    video_column: Option[str | None] = Option(
        None, "The column of videos: its name, or its number if there is no header.", metavar="NAME"
    )
    fold = Option(1, "Which of UCF101's three divisions into train and test.", parse=Option.whole_number())

    @classmethod
    def media_feature(cls) -> Video:
        return Video()

    @classmethod
    def fit_of_folders(cls, pairs: Sequence[tuple[Path, Path | None]]) -> int:
        captioned = [(video, caption) for video, caption in pairs if caption]
        video, caption = captioned[0] if captioned else pairs[0]
        # These extensions are also those of sound alone, and of TypeScript.
        if video.suffix.lower() in (".webm", ".ts", ".mts") and "video" not in tracks_of(video):
            return 0
        if not caption or 2 * len(captioned) < len(pairs):
            if len({video.parent for video, _ in pairs}) > 1:
                return Score.VIDEO_CLASSES
            names = [name.lower() for name, _ in list_folder(video.parent, PEEKED_NAMES)]
            return Score.BARE_VIDEOS if all(name.endswith(VIDEO_SUFFIXES) for name in names) else 0
        # A text beside a video in which somebody may speak is a transcript, unless it is called a caption.
        is_called_so = video.with_suffix(".caption").is_file() or '"caption' in start_of(
            video.with_suffix(".json")
        )
        has_subtitles = any(video.with_suffix(end).is_file() for end in (".srt", ".vtt"))
        is_sure = not has_subtitles and (is_called_so or tracks_of(video) == {"video"})
        return Score.CAPTIONS_BESIDE if is_sure else Score.MAY_BE_TRANSCRIPTS

    @classmethod
    def known_files(cls, paths: Sequence[Path]) -> list[Path]:
        # One stands for all of UCF101's lists.
        return [path for path in paths if is_ucf(path)][:1] or [
            path for path in paths if is_msr_vtt(path) or is_activitynet(path)
        ]

    def known_rows(self, path: Path) -> Iterator[Row | Reject]:
        if is_activitynet(path):
            return self._activitynet(path)
        return self._ucf(path) if is_ucf(path) else self._msr_vtt(path)

    def open_list(self, path: Path, rows: Sequence[Row | Reject] | None = None) -> CaptionList:
        self.check_cutting("start", "end", "duration")
        table: Any = super().open_list(path, rows)
        table.time_unit, table.is_cut = self.time_unit, self.segments
        return table  # type: ignore[no-any-return]

    def _ucf(self, first: Path) -> Iterator[Row | Reject]:
        paths = [first.with_name(f"{split}list{self.fold:02}.txt") for split in ("train", "test")]
        if self.source.is_file():
            paths = [first]
        elif not (paths := [path for path in paths if path.is_file()]):
            raise ShardsmithError(
                f"{self.label(first.parent)} has no trainlist{self.fold:02}.txt. Pass another --fold."
            )
        guess(f"The splits are those of {' and '.join(map(self.label, paths))}. --fold picks others.")
        for path in paths:
            name, split = self.label(path), path.name.partition("list")[0]
            for number, line in filled_lines(path, name, self.encoding):
                if found := UCF_LINE.fullmatch(line):
                    yield Row({"video": found[1], "label": found[2], "split": split}, f"{name} line {number}")
                else:
                    yield Reject(
                        "malformed_row", "the line is not CLASS/VIDEO", source=f"{name} line {number}"
                    )

    def _msr_vtt(self, path: Path) -> Iterator[Row | Reject]:
        name, members, ids = self.label(path), ("videos", "sentences"), ("video_id", "video_id")
        if is_as_coco(start_of(path)):
            members, ids = ("images", "annotations"), ("id", "image_id")
        guess(f"{name} has MSR-VTT's form. Its videos are cut already, so its times are not used.")
        for one in VideoList.join_captions(path, name, self.encoding, members, ids):
            if isinstance(one, Reject):
                yield one
                continue
            video, captions, source = one
            cells: dict[str, str] = {
                name: str(video[name]) for name in ("split", "category") if name in video
            }
            file = str(video.get("file_name") or video[ids[0]])
            yield Row({"video_id": file, **cells, "captions": json.dumps(captions, default=str)}, source)

    def _activitynet(self, path: Path) -> Iterator[Row | Reject]:
        for video, fields in read_json_members(path, name := self.label(path), self.encoding):
            if isinstance(fields, dict):
                cells = {one: json.dumps(fields.get(one), default=str) for one in ("timestamps", "sentences")}
                yield Row({"video_id": video, **cells}, f"{name} {video}")
            else:
                yield Reject("malformed_row", "the entry has no clips", key=video, source=f"{name} {video}")


def seconds(cell: str) -> float:
    """Negative if it is no time."""
    parts = cell.split(":")[::-1] if CLOCK.fullmatch(cell) else ["-1"]
    return sum(float(part) * 60.0**at for at, part in enumerate(parts))


def is_activitynet(path: Path) -> bool:
    start = start_of(path) if path.name.lower().endswith(".json") else ""
    return bool(ACTIVITYNET.match(start)) and '"sentences"' in start


def is_as_coco(start: str) -> bool:
    return bool(re.search(r'"(images|annotations)"\s*:\s*\[\s*\{', start) and AS_COCO.search(start))


def is_ucf(path: Path) -> bool:
    lines = start_of(path).lower().split("\n")[:3] if UCF_LIST.fullmatch(path.name) else []
    return any(
        (found := UCF_LINE.fullmatch(line.strip())) and found[1].endswith(VIDEO_SUFFIXES) for line in lines
    )


def is_msr_vtt(path: Path) -> bool:
    start = start_of(path) if path.name.lower().endswith(".json") else ""
    if is_as_coco(start):
        return '"caption"' in start or bool(re.search(r"(?i)caption|msr", path.name))
    is_known = "videodatainfo" in path.name or ('"sentences"' in start and '"videos"' in start)
    return is_known and bool(re.search(r'"(videos|sentences)"\s*:\s*\[\s*\{[^{}]*"video_id"', start))
