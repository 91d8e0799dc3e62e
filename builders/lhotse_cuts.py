"""Lhotse's manifests: cuts, or supervisions with their recordings."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from datasets import Audio, Features, Value

from shardsmith import Builder, Media, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import (
    ColumnWatch,
    JsonRow,
    Landmark,
    Parts,
    Splits,
    group_by_split,
    guess,
    peeking,
    some,
    splits_in,
    start_of,
)
from shardsmith.media import segment

Fields = dict[str, Any]

NAME = re.compile(r"(?:(.*)[_.-])?(cuts|supervisions)(?:[_.-](.*?))??(?:\.\d+)?\.jsonl?(?:\.gz)?")
CUT = re.compile(
    r'"supervisions"\s*:\s*\[\s*(\]|\{[^{}]*"recording_id")|"type"\s*:\s*"(Mono|Multi|Mixed)Cut"'
)
MANIFESTS = Landmark(NAME.pattern, 2, fits=lambda path: is_manifest(path))
# Seconds. Times are rounded, and a supervision may pass its cut by as much.
ROUNDING = 0.01


class LhotseCuts(Builder):
    default_processor = "whisper"
    layout_needs: ClassVar = {
        "a manifest of recordings": r"recordings.*\.jsonl",
        "one of supervisions": r"supervisions.*\.jsonl",
    }

    trim_to_supervisions = Option(False, "Make a row of each supervision, and not of each cut.")

    @classmethod
    def detect(cls, source: Path) -> int:
        return 60 if (is_manifest(named(source)) if source.is_file() else MANIFESTS.is_in(source)) else 0

    def choose_processor(self) -> str:
        return self.default_processor if self._has_text else "audio"

    def columns(self) -> Features:
        texts = ["text", "language"] if self._has_text else ["language"]
        return Features({"audio": Audio(), **dict.fromkeys(texts, Value("string"))})

    def splits(self) -> list[str]:
        return list(self._splits.usual)

    def other_splits(self) -> list[str]:
        return list(self._splits.others)

    def records(self, split: str) -> Iterator[Record | Reject]:
        paths = [path for place in self._splits.places(split) for path in self._manifests[place]]
        if len(paths) > 1:
            guess(f"Split {split} is made of {some([*map(self.label, paths)])}.")
        return Parts.chain(
            self._rows(path).pipe(self._records_in, path, self._recordings(path)) for path in paths
        )

    def _rows(self, path: Path) -> Parts[JsonRow | Reject]:
        return self.read_json_rows(path, ["id"])

    def _recordings(self, path: Path) -> dict[str, Fields] | None:
        """Those of a manifest of supervisions. A cut holds its own."""
        if not (other := recordings_of(path)):
            return None
        return {
            str(row.fields.get("id")): row.fields for row in self._rows(other) if isinstance(row, JsonRow)
        }

    def _records_in(
        self, rows: Iterable[JsonRow | Reject], path: Path, recordings: dict[str, Fields] | None
    ) -> Iterator[Record | Reject]:
        # Paths start where the recipe ran, which is usually two folders up.
        folders = [path.parent, path.parent.parent, path.parent.parent.parent]
        watched, watched_supervision = ColumnWatch(self.label(path)), ColumnWatch(self.label(path))
        for row in rows:
            if isinstance(row, Reject):
                yield row
                continue
            fields = watched(row.fields)
            try:
                if recordings is None:
                    cuts = self._cuts(
                        fields, list(map(watched_supervision, fields.get("supervisions") or []))
                    )
                else:
                    cuts = [cut_around(fields, 0, recordings.get(str(fields["recording_id"])))]
                found = [self._record(cut, folders, row) for cut in cuts]
            except Reject as reject:
                found = [reject.at(str(fields.get("id", "")), row.source)]
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                detail = f"the row is not as lhotse writes it ({type(error).__name__}: {error})"
                found = [Reject("malformed_row", detail, key=str(fields.get("id", "")), source=row.source)]
            yield from found

    def _cuts(self, cut: Fields, supervisions: list[Fields]) -> list[Fields]:
        if (kind := cut.get("type", "MonoCut")) not in ("Cut", "MonoCut", "MultiCut"):
            raise unsupported(f"it is a {kind}, whose audio is mixed or padded when it is loaded")
        # A cut that was trimmed to a supervision keeps those that overlap it.
        own = [said for said in supervisions if said["id"] == cut["id"] and covers(said, cut)]
        supervisions = sorted(own or supervisions, key=lambda said: said["start"])
        for said in supervisions:
            if said["start"] < -ROUNDING or said["start"] + said["duration"] > cut["duration"] + ROUNDING:
                raise Reject("bad_segment", f"the cut holds only a part of the supervision {said['id']}")
        if self.trim_to_supervisions and supervisions:
            return [cut_around(said, cut["start"], cut.get("recording")) for said in supervisions]
        if len(supervisions) > 1:
            guess("The supervisions of a cut are joined. --trim-to-supervisions makes a row of each.")
        same = {name: cut.get(name) for name in ("channel", "recording")}
        return [same | {name: cut[name] for name in ("id", "start", "duration")} | {"said": supervisions}]

    def _record(self, cut: Fields, folders: list[Path], row: JsonRow) -> Record | Reject:
        try:
            audio = self._audio(cut, folders)
        except Reject as reject:
            return reject.at(str(cut["id"]), row.source)
        fields = {"audio": audio, "language": shared(cut["said"], "language")}
        if self._has_text:
            fields["text"] = " ".join(said["text"].strip() for said in cut["said"] if said.get("text"))
        speaker = shared(cut["said"], "speaker") or ""
        return Record(str(cut["id"]), fields, row.source, speaker, cells_of(cut, row.fields))

    def _audio(self, cut: Fields, folders: list[Path]) -> Media:
        if not (recording := cut["recording"]):
            raise Reject("missing_media", "it has no recording")
        if transforms := recording.get("transforms"):
            raise unsupported(f"its recording is changed by {transforms[0]['name']} when it is loaded")
        wanted = set(cut["channel"] if isinstance(cut["channel"], list) else [cut["channel"] or 0])
        holder = next((one for one in recording["sources"] if wanted <= set(one["channels"])), None)
        if holder is None or 1 < len(wanted) < len(holder["channels"]):
            raise unsupported("its channels are neither one of a file's nor all of them")
        if holder["type"] != "file":
            raise unsupported(f"its recording's source is of the type {holder['type']}, and not a file")
        channel = holder["channels"].index(*wanted) if len(wanted) < len(holder["channels"]) else None
        is_whole = cut["start"] == 0 and cut["duration"] == recording["duration"]
        file = self.find_media(holder["source"], *folders)
        return segment(file, cut["start"], duration=None if is_whole else cut["duration"], channel=channel)

    @cached_property
    def _has_text(self) -> bool:
        with peeking():
            rows = (row for paths in self._manifests.values() for path in paths for row in self._rows(path))
            return any(has_text(row.fields) for row in rows if isinstance(row, JsonRow))

    @cached_property
    def _manifests(self) -> dict[Path, list[Path]]:
        """By a path that names only their split: dev-clean for librispeech_cuts_dev-clean.jsonl.gz."""
        if not (paths := [named(self.source)] if self.source.is_file() else MANIFESTS.find(self.source)):
            raise ShardsmithError(
                f"{self.source} holds no manifest of cuts or supervisions. Name one as SOURCE."
            )
        cuts = [path for path in paths if "supervisions" not in path.name or CUT.search(start_of(path))]
        if cuts and cuts != paths:
            guess("The rows are the cuts. Name a manifest of supervisions as SOURCE for its rows.")
        manifests: dict[Path, list[Path]] = {}
        for path in cuts or paths:
            if not cuts and not is_manifest(path) and start_of(path):
                raise ShardsmithError(
                    f"{self.label(path)} has no manifest of recordings beside it. Add that."
                )
            before, _, after = (
                found.groups("") if (found := NAME.fullmatch(path.name)) else ("", "", path.name)
            )
            name = after if splits_in(after) else f"{before}_{after}"
            manifests.setdefault(path.parent / name, []).append(path)
        return manifests

    @cached_property
    def _splits(self) -> Splits:
        return group_by_split(self._manifests, self.source)


def named(path: Path) -> Path:
    """The manifest of rows that the user means. One of recordings stands for its supervisions."""
    other = path.parent / path.name.replace("recordings", "supervisions")
    return other if other.is_file() else path


def recordings_of(path: Path) -> Path | None:
    other = path.parent / path.name.replace("supervisions", "recordings")
    return other if other != path and other.is_file() else None


def is_manifest(path: Path) -> bool:
    start = start_of(path)
    return bool(CUT.search(start) or ('"recording_id"' in start and recordings_of(path)))


def has_text(fields: Any) -> bool:
    """Whether a supervision has one, or a cut, or a track of a mixed cut."""
    inner = fields.values() if isinstance(fields, dict) else fields if isinstance(fields, list) else ()
    return (isinstance(fields, dict) and "text" in fields) or any(map(has_text, inner))


def cut_around(said: Fields, offset: float, recording: Fields | None) -> Fields:
    times = {"start": round(offset + said["start"], 9), "duration": said["duration"]}
    return {"id": said["id"], **times, "channel": said.get("channel"), "recording": recording, "said": [said]}


def covers(said: Fields, cut: Fields) -> bool:
    return bool(abs(said["start"]) <= ROUNDING and abs(said["duration"] - cut["duration"]) <= ROUNDING)


def shared(supervisions: list[Fields], name: str) -> str | None:
    """The value that all have."""
    values = {said.get(name) for said in supervisions}
    return str(value) if len(values) == 1 and (value := values.pop()) is not None else None


def cells_of(cut: Fields, row: Fields) -> Fields:
    """The cut's own id and times, and the fields on which its supervisions agree, `custom` ones too."""
    cells = dict(custom_of(row))
    if cut["said"]:
        # Their own `items` would count every field as read.
        first, *others = (custom_of(said) | dict(dict.items(said)) for said in cut["said"])
        cells |= first
        for other in others:
            cells |= {name: None for name in first | other if first.get(name) != other.get(name)}
    return cells | {"id": cut["id"], "start": cut["start"], "duration": cut["duration"]}


def custom_of(fields: Fields) -> Fields:
    return custom if isinstance(custom := dict.get(fields, "custom"), dict) else {}


def unsupported(why: str) -> Reject:
    return Reject("unsupported_cut", f"{why}. Have lhotse save its audio first")
