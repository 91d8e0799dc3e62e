"""Conversations as LLaVA, ShareGPT, LLaMA-Factory, ms-swift and OpenAI write them, in JSON files."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from datasets import Audio, Features, Image, List, Value, Video

from shardsmith import Builder, Media, Record, Reject, ShardsmithError
from shardsmith.corpus import Folder, JsonRow, MediaFinder, Parts, guess, json_text, some
from shardsmith.media import IMAGE_SUFFIXES

from .fields import Fields, as_text
from .files import JSON_NAME, by_split, find_json, has_json, natural_order
from .forms import (
    HAS_ANY_FORM,
    HAS_PREFERENCE,
    HAS_QUESTION,
    HAS_TURNS,
    QUESTIONS,
    SYSTEM_FIELDS,
    TURN_LISTS,
    turns_in,
)
from .preferences import CHOSEN
from .tags import MEDIA_FIELDS, listed_settings, tagged_sources
from .turns import plain_messages, read_turns

# A row with none of these, and with plain turns, needs no more work.
RARER_FIELDS = MEDIA_FIELDS.union(SYSTEM_FIELDS)
# `detect` runs on every source, and the search for two fields is slow.
SHORT_HEAD = 1 << 20


class ShareGpt(Builder):
    default_processor = "qwen_vl"
    layout_needs: ClassVar = {
        "a JSON file": JSON_NAME.pattern,
        "rows with conversations or messages, a query and a response, or an instruction and an output": None,
    }

    @classmethod
    def detect(cls, source: Path) -> int:
        if has_json(source, HAS_TURNS):
            return 70
        # A list of clips may have a question and an answer too, and a dataset of the Hub any columns.
        return 24 if has_json(source, f"{HAS_QUESTION}|{HAS_PREFERENCE}", SHORT_HEAD) else 0

    def columns(self) -> Features:
        return Features(
            id=Value("string"),
            messages=List({"role": Value("string"), "content": Value("string")}),
            images=List(Image()),
            videos=List({"file": Video(decode=False), "frames": List(Image())}),
            audios=List(Audio()),
            extra=Value("string"),
        )

    def splits(self) -> list[str]:
        return list(self._files)

    def records(self, split: str) -> Iterator[Record | Reject]:
        return Parts.chain(map(self._rows_of, self._files[split]))

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        # Bare prompts with two answers do not join the conversations beside them.
        if not (paths := find_json(self.source, HAS_ANY_FORM) or find_json(self.source, HAS_PREFERENCE)):
            raise ShardsmithError(f"{self.source} holds no JSON file of conversations. Name the file itself.")
        files = by_split(paths, self.source) if self.source.is_dir() else {"train": paths}
        for split, joined in files.items() if len(paths) > 1 or "train" not in files else ():
            guess(f"Split {split} is made of {some([*map(self.label, joined)], 8)}.")
        return files

    @cached_property
    def _finder(self) -> MediaFinder:
        return MediaFinder(self.source, self.media_root)

    def _rows_of(self, path: Path) -> Parts[Record | Reject]:
        # Around lists of turns, an object with an `instruction` is no row.
        row_fields = TURN_LISTS if has_json(path, HAS_TURNS) else (*TURN_LISTS, *QUESTIONS, CHOSEN)
        # A subclass may have wrapped them in a generator.
        return Parts.of(self.read_json_rows(path, row_fields)).pipe(self._records_in, tuple(path.parents))

    def _records_in(
        self, rows: Iterable[JsonRow | Reject], folders: tuple[Path, ...]
    ) -> Iterator[Record | Reject]:
        for row in rows:
            yield row if isinstance(row, Reject) else self._record(row.fields, row.source, folders)

    def _record(self, row: Any, source: str, folders: tuple[Path, ...]) -> Record | Reject:
        identity = None
        try:
            rest = Fields(row, "the row")
            identity = rest.take("id")
            identity = None if identity is None else as_text(identity)
            turns = rest.take(*TURN_LISTS, skip_empty=True)
            if not rest.has_any(RARER_FIELDS) and (messages := plain_messages(turns)):
                fields = {"id": identity, "messages": messages, "images": [], "videos": [], "audios": []}
            else:
                fields = {"id": identity, **self._conversation(turns_in(rest, turns), rest, folders)}
            fields["extra"] = json_text(rest.values)
        except Reject as reject:
            return reject.at(identity or "", source)
        except RecursionError:
            return Reject("malformed_row", "the row is nested too deeply", source=source)
        return Record(identity or "", fields, source, cells=row)

    def _conversation(self, turns: list[Any], rest: Fields, folders: tuple[Path, ...]) -> dict[str, Any]:
        messages, slots, details = read_turns(turns)
        fields: dict[str, Any] = {"messages": messages, "images": [], "videos": [], "audios": []}
        if slots or rest.has_any(MEDIA_FIELDS):
            sources = tagged_sources(messages, slots, rest)
            fields["images"] = [self._media(image, folders) for image in sources["image"]]
            fields["videos"] = [self._video(video, folders) for video in sources["video"]]
            fields["audios"] = [self._media(audio, folders) for audio in sources["audio"]]
            for kind in ("image", "video"):
                if settings := listed_settings(kind, sources[kind]):
                    rest.values[f"{kind}s"] = settings
        if any(details):
            rest.values["conversations" if "messages" in rest.values else "messages"] = details
        return fields

    def _video(self, source: Any, folders: tuple[Path, ...]) -> dict[str, Any]:
        if isinstance(source, list) and source:
            return {"file": None, "frames": [self._media(frame, folders) for frame in source]}
        file = self._media(source, folders)
        if not file.found and (folder := self._finder.find_folder(reference_in(source), folders)):
            return {"file": None, "frames": frames_in(*folder)}
        return {"file": file, "frames": []}

    def _media(self, source: Any, folders: tuple[Path, ...]) -> Media:
        return self.find_media(reference_in(source), *folders)


def reference_in(source: Any) -> str:
    if isinstance(source, dict):
        content = source.get("bytes") or source.get("data")
        if isinstance(content, str):
            source = content if content.startswith("data:") else f"data:;base64,{content}"
        else:
            source = source.get("url") or source.get("path") or source
    if not isinstance(source, str):
        raise Reject("malformed_row", f"{as_text(source)[:80]} is not a path, an address or base64")
    return source


def frames_in(folder: Path, name: str) -> list[Media]:
    images = (Path(file) for file in Folder(folder, None).files if file.lower().endswith(IMAGE_SUFFIXES))
    frames = sorted(images, key=natural_order)
    if not frames:
        raise Reject("empty_media", f"{name} is a folder, and holds no images to take for frames")
    if len({frame.stem for frame in frames}) < len(frames):
        # Such as colour as JPEG and depth as PNG.
        raise Reject("bad_video", f"{name} has frames of one name in two formats. List the frames in the row")
    guess("A video that is a folder is read as the images in it, in the order of their numbers.")
    return [Media.at(str(folder / frame.name), f"{name}/{frame.name}") for frame in frames]
