"""NeMo's tarred speech sets: audio_N.tar, with one manifest or sharded ones, also in buckets."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import ClassVar

from shardsmith import Builder, Filtered, Media, Record, Reject, ShardsmithError
from shardsmith.corpus import (
    Landmark,
    Parts,
    Row,
    SpeechList,
    Splits,
    as_table_rows,
    group_by_split,
    guess,
    list_folder,
    list_tar,
    some,
    start_of,
)
from shardsmith.media import segment

WHOLE, SHARDED = "tarred_audio_manifest.json", "sharded_manifests"
TAR = re.compile(r"audio.*_(\d+)\.tar")
SHARD = re.compile(r"manifest_(\d+)\.jsonl?(\.gz)?")
# Adding to a set writes a new version, which lists all its rows.
VERSION = re.compile(r"tarred_audio_manifest(?:_version_(\d+))?\.jsonl?(\.gz)?")
# Further rows of one recording are called NAME-sub1.wav and so on.
SUB = re.compile(r"-sub\d+(?=(\.\w+)?\Z)")
TARS = Landmark(TAR.pattern, 2, fits=lambda tar: any((tar.parent / n).exists() for n in (WHOLE, SHARDED)))
SAMPLED_ROWS, REMEMBERED_TARS = 100, 64


class NemoTarred(SpeechList, Builder):
    default_processor = "whisper"
    layout_needs: ClassVar = {
        "tars called audio_N.tar": r"audio_\d+\.tar$",
        f"a {WHOLE}": f"{WHOLE}|{SHARDED}",
    }
    usual_columns = "audio_filepath", "text"

    @classmethod
    def detect(cls, source: Path) -> int:
        if source.is_file() or source.name == SHARDED:
            is_manifest = (
                source.is_dir() or VERSION.fullmatch(source.name) or '"shard_id"' in start_of(source)
            )
            return 60 if is_manifest and numbered(home_of(source), TAR, 100) else 0
        return 60 if TARS.is_in(source) else 0

    def list_columns(self) -> list[str]:
        paths = [path for paths in self._manifests.values() for path in paths]
        if self.keep_columns or self.text_column == "none":
            return Parts.chain(map(self._rows, paths)).pipe(columns_in).collect()
        return list(columns_in(islice(Parts.chain(map(self._rows, paths)), SAMPLED_ROWS)))

    def splits(self) -> list[str]:
        return list(self._splits.usual)

    def other_splits(self) -> list[str]:
        return list(self._splits.others)

    def records(self, split: str) -> Iterator[Record | Reject | Filtered]:
        return Parts.chain(
            self._rows(path).pipe(self._records_in, path, tars)
            for place in self._splits.places(split)
            for tars in [numbered(home_of(place), TAR)]
            for path in self._manifests[place]
        )

    def _rows(self, path: Path) -> Parts[Row | Reject]:
        name = self.label(path.parent if path.parent.name == SHARDED else path)
        return self.read_json_rows(path, ["audio_filepath"]).pipe(as_table_rows, name)

    def _records_in(
        self, rows: Iterable[Row | Reject], path: Path, tars: dict[int, Path]
    ) -> Iterator[Record | Reject | Filtered]:
        members = lru_cache(REMEMBERED_TARS)(partial(self._members, tars))
        own_shard = found[1] if (found := SHARD.fullmatch(path.name)) else ""
        for row in rows:
            if isinstance(row, Reject):
                yield row
                continue
            name, shard = self.audio_of(row), row.get("shard_id")
            key = without_suffix(name)
            try:
                if (why := row.get("_skipme")) not in ("", "0", "false"):
                    raise Filtered("skipme", f"the manifest has _skipme: {why}")
                audio = member_called(name, members(own_shard or shard))
                # By itself, a duration only describes the clip, and is rounded.
                start, duration = row.get("offset"), row.get("duration")
                if self.segments and start:
                    audio = segment(audio, start, duration=duration)
            except (Reject, Filtered) as dropped:
                yield dropped.at(key, row.source)
                continue
            language = row.get("lang") or row.get("language") or row.get("source_lang") or None
            speaker = row.get("speaker") or row.get("speaker_id")
            yield Record(key, self.fields_of(row, audio, language), row.source, speaker, row.cells)

    def _members(self, tars: dict[int, Path], shard: str) -> dict[str, Media]:
        """By name, and by name without the extension. An old manifest names no shard, so all are searched."""
        if shard and not (shard.isdecimal() and int(shard) in tars):
            raise Reject("missing_media", f"audio_{shard}.tar does not exist")
        paths = [tars[int(shard)]] if shard else tars.values()
        found = dict(member for tar in paths for member in list_tar(self.find_media(tar.name, tar.parent)))
        return {without_suffix(name): member for name, member in found.items()} | found

    @cached_property
    def _manifests(self) -> dict[Path, list[Path]]:
        """Those of each set or bucket."""
        if self.source.is_file():
            return {self.source: [self.source]}
        if self.source.name == SHARDED:
            return {self.source: list(numbered(self.source, SHARD).values())}
        homes = dict.fromkeys(tar.parent for tar in TARS.find(self.source))
        if not homes:
            raise ShardsmithError(f"{self.source} holds no audio_0.tar with a manifest. Name the manifest.")
        return {home: self._manifests_in(home) for home in homes}

    def _manifests_in(self, home: Path) -> list[Path]:
        versions, shards = numbered(home, VERSION), numbered(home / SHARDED, SHARD)
        if not versions and not shards:
            raise ShardsmithError(
                f"{self.label(home)} has tars but no {WHOLE}. Fetch it, or name another set."
            )
        if shards and (not versions or shards.keys() >= numbered(home, TAR).keys()):
            if versions:
                guess(f"The rows are those of {SHARDED}/. Name another manifest as SOURCE for its rows.")
            return list(shards.values())
        newest = versions[max(versions)]
        if shards or len(versions) > 1:
            guess(f"The rows are those of {newest.name}. Name another manifest as SOURCE for its rows.")
        return [newest]

    @cached_property
    def _splits(self) -> Splits:
        splits = group_by_split(self._manifests, self.source)
        for split, places in splits.usual.items():
            if len(places) > 1:
                guess(f"Split {split} is made of {some([*map(self.label, places)])}.")
        return splits


def home_of(place: Path) -> Path:
    """The folder of the tars, from itself or from a manifest."""
    folder = place.parent if place.is_file() else place
    return folder.parent if folder.name == SHARDED else folder


def numbered(folder: Path, pattern: re.Pattern[str], most: int | None = None) -> dict[int, Path]:
    names = (pattern.fullmatch(name) for name, _ in (list_folder(folder, most) if folder.is_dir() else ()))
    return dict(sorted({int(name[1] or 0): folder / name[0] for name in names if name}.items()))


def member_called(name: str, members: dict[str, Media]) -> Media:
    # A set that was converted while it was tarred keeps the old extensions in its manifest.
    for spelling in (name, plain := SUB.sub("", name), without_suffix(name), without_suffix(plain)):
        if spelling in members:
            return members[spelling]
    raise Reject("missing_media", f"{name} is not in its tar" if name else "the row names no audio")


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] or name


def columns_in(rows: Iterable[Row | Reject]) -> Iterable[str]:
    return dict.fromkeys(column for row in rows if isinstance(row, Row) for column in row.cells)
