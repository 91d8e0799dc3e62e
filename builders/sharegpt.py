"""Conversations as LLaVA, ShareGPT, LLaMA-Factory and OpenAI write them: a JSON file, or a folder of them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from datasets import Audio, Features, Image, List, Value, Video

from shardsmith import Builder, Media, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import (
    SPLITS,
    JsonRow,
    Parts,
    download_media,
    json_text,
    label,
    logger,
    nearest_files,
    open_text,
    some,
    split_of,
    splits_in,
)

JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.gz)?\Z", re.IGNORECASE)
# A file's head is searched in pieces. It is long enough to get past a base64 image in the first row.
HEAD, PIECE, OVERLAP = 1 << 24, 1 << 16, 256
# `detect` runs on every source, so it searches this many files, and all but a few only in their first piece.
PEEKED_FILES, PEEKED_HEADS = 200, 4

TURN_LISTS = ("conversations", "messages", "conversation")
HAS_TURNS = r'"(?i: *(conversations?|messages) *)"\s*:\s*\['
ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}
KINDS = ("image", "video", "audio")
MEDIA_FIELDS = frozenset({*KINDS, *(f"{kind}s" for kind in KINDS)})
TAG = re.compile("<(image|video|audio)>")
MEDIA_PART = re.compile("(?:input_)?(image|video|audio)(?:_url)?")
# What chat templates put around each kind of text.
TEXT_PARTS = {
    **dict.fromkeys(["text", "input_text", "output_text"], "{}"),
    **dict.fromkeys(["reasoning", "thinking"], "<think>\n{}\n</think>\n\n"),
    "tool_call": "<tool_call>\n{}\n</tool_call>",
}
SOURCE_FIELDS = {"url", "path", "bytes", "data"}
STILL_IMAGE = re.compile(r"\Adata:image|\.(jpe?g|png|webp|bmp|tiff?)(\?.*)?\Z", re.IGNORECASE)

Slots = list[tuple[str, Any]]
"""For each tag in a conversation, its kind, and its source if the turn itself names one."""


class ShareGpt(Builder):
    default_processor = "qwen_vl"

    allow_remote = Option(False, "Download the media that rows name by http(s) address.")

    @classmethod
    def detect(cls, source: Path) -> int:
        return 70 if has_json(source, HAS_TURNS) else 0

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
        rows = Parts.chain(
            Parts.of(self.read_json_rows(path, TURN_LISTS)).pipe(self._records_in, tuple(path.parents))
            for path in self._files[split]
        )
        return download_media(rows) if self.allow_remote else rows

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        if not (paths := find_json(self.source, HAS_TURNS)):
            raise ShardsmithError(f"{self.source} holds no JSON file of conversations. Name the file itself.")
        files = by_split(paths, self.source) if self.source.is_dir() else {"train": paths}
        for split, joined in files.items() if len(paths) > 1 else ():
            logger.warning("Split %s is made of %s.", split, some([*map(self.label, joined)], 8))
        return files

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
            messages, slots, details = read_turns(rest.take(*TURN_LISTS, skip_empty=True))
            fields: dict[str, Any] = {"id": identity, "messages": messages}
            fields |= {"images": [], "videos": [], "audios": []}
            if slots or rest.has_any(MEDIA_FIELDS):
                # Reversed, because missing tags are put in front: images come first.
                sources = {kind: match_tags(kind, messages, slots, rest) for kind in reversed(KINDS)}
                fields["images"] = [self._media(image, folders) for image in sources["image"]]
                fields["videos"] = [self._video(video, folders) for video in sources["video"]]
                fields["audios"] = [self._media(audio, folders) for audio in sources["audio"]]
            if any(details):
                rest.values["conversations" if "messages" in rest.values else "messages"] = details
            fields["extra"] = json_text(rest.values)
        except Reject as reject:
            return reject.at(identity or "", source)
        except RecursionError:
            return Reject("malformed_row", "the row is nested too deeply", source=source)
        return Record(identity or "", fields, source)

    def _video(self, source: Any, folders: tuple[Path, ...]) -> dict[str, Any]:
        if isinstance(source, list) and source:
            return {"file": None, "frames": [self._media(frame, folders) for frame in source]}
        return {"file": self._media(source, folders), "frames": []}

    def _media(self, source: Any, folders: tuple[Path, ...]) -> Media:
        if isinstance(source, dict):
            content = source.get("bytes") or source.get("data")
            if isinstance(content, str):
                source = content if content.startswith("data:") else f"data:;base64,{content}"
            else:
                source = source.get("url") or source.get("path") or source
        if not isinstance(source, str):
            raise Reject("malformed_row", f"{as_text(source)[:80]} is not a path, an address or base64")
        return self.find_media(source, *folders)


def has_json(source: Path, pattern: str) -> bool:
    """Whether `find_json` would find something, going by a quick check."""
    for files in json_files(source):
        for number, path in enumerate(files[:PEEKED_FILES]):
            with suppress(OSError, ShardsmithError):
                if head_matches(path, pattern, HEAD if number < PEEKED_HEADS else PIECE):
                    return True
    return False


def find_json(source: Path, pattern: str) -> list[Path]:
    """The source if it is a file; else the JSON files nearest to it in whose start `pattern` occurs."""
    for files in json_files(source):
        fits = {path: path == source or head_matches(path, pattern, HEAD) for path in files}
        if any(fits.values()):
            if others := [label(path, source) for path in files if not fits[path]]:
                logger.warning("Left out as another kind of JSON file: %s.", some(others))
            return [path for path in files if fits[path]]
    return []


def by_split(paths: list[Path], folder: Path) -> dict[str, list[Path]]:
    """`val.json`, `test/0.jsonl`, `dev-00001.jsonl`; and `chat_test.json` if some name says train."""
    anywhere = {path: splits_in(path.relative_to(folder).as_posix()) for path in paths}
    has_train = any("train" in found for found in anywhere.values())
    files: dict[str, list[Path]] = {split: [] for split in SPLITS}
    for path in paths:
        names = [part.lower() for part in path.relative_to(folder).parts]
        whole = [split_of(re.sub(r"([\W_\d]+of)?[\W_\d]*(\.[a-z]+)*\Z", "", name)) for name in names]
        files[next(filter(None, [*whole, *(anywhere[path] if has_train else ())]), "train")].append(path)
    return {split: found for split, found in files.items() if found}


def head_matches(path: Path, pattern: str, length: int) -> bool:
    # Searched and not parsed, so that a file with broken JSON or in another encoding is not skipped.
    text = ""
    with open_text(path, path.name) as file:
        while length > 0 and (piece := file.read(PIECE)):
            text, length = text[-OVERLAP:] + piece, length - len(piece)
            if re.search(pattern, text):
                return True
    return False


def json_files(source: Path) -> Iterator[list[Path]]:
    levels = nearest_files(source, lambda folder: folder.files_named(JSON_NAME))
    return (sorted(files, key=natural_order) for files in levels)


def natural_order(path: Path) -> tuple[list[str | int], str]:
    """A sort key by which part-2 comes before part-10."""
    parts = re.split(r"([0-9]+)", name := path.as_posix())
    return [int(part) if number % 2 else part for number, part in enumerate(parts)], name


class Fields:
    """What is left of a JSON object, as fields are taken from it by name in any case."""

    def __init__(self, values: Any, what: str) -> None:
        if not isinstance(values, dict):
            raise Reject("malformed_row", f"{what} is not a JSON object")
        self.values: dict[str, Any] = dict(values)
        self._spellings = {keyword(name): name for name in values}

    def has_any(self, names: frozenset[str]) -> bool:
        return not names.isdisjoint(self._spellings)

    def take(self, *names: str, skip_empty: bool = False) -> Any:
        """The first of these fields that has a value. Tables that are saved as JSON fill gaps with null."""
        for name in names:
            if name not in self._spellings:
                continue
            value = self.values.pop(name if name in self.values else self._spellings[name], None)
            # Only NaN differs from itself.
            if value is not None and value == value and not (skip_empty and value in ("", [])):
                return value
        return None


@lru_cache(maxsize=1024)
def keyword(text: str) -> str:
    """A field's name, a role or a type, without the ways in which typing varies."""
    return unicodedata.normalize("NFKC", text).strip(" \t\n.:").lower()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json_text(value)


def read_turns(turns: Any) -> tuple[list[dict[str, str]], Slots, list[dict[str, Any]]]:
    """The messages, their tags, and whatever else each turn holds."""
    if turns is None:
        raise Reject("no_conversation", "the row has no conversations or messages")
    if not isinstance(turns, list):
        raise Reject("malformed_row", "the conversation is not a list of turns")
    messages: list[dict[str, str]] = []
    details: list[dict[str, Any]] = []
    slots: Slots = []
    for number, turn in enumerate(turns, 1):
        if message := plain_message(turn):
            messages.append(message)
            details.append({})
            continue
        rest = Fields(turn, f"turn {number}")
        role, content = rest.take("from", "role"), rest.take("value", "content", "text")
        if not isinstance(role, str) or not role.strip():
            raise Reject("malformed_row", f"turn {number} has no from or role")
        if content is None and not (rest.values.get("tool_calls") or rest.values.get("function_call")):
            raise Reject("malformed_row", f"turn {number} has no value or content")
        if isinstance(content, list) or (isinstance(content, dict) and "type" in content):
            earlier = len(slots)
            parts = [read_part(part, slots) for part in (content if isinstance(content, list) else [content])]
            text = "".join(text for text, _ in parts)
            if len(TAG.findall(text)) != len(slots) - earlier:
                raise Reject("tag_mismatch", f"turn {number} has a tag that is split between two parts")
            if any(unused for _, unused in parts):
                rest.values["content"] = [unused for _, unused in parts]
        else:
            text = noting_tags("" if content is None else as_text(content), slots)
        messages.append({"role": ROLES.get(keyword(role), role), "content": text})
        details.append(rest.values)
    return messages, slots, details


def plain_message(turn: Any) -> dict[str, str] | None:
    """A shortcut for the usual turn: a known role, text without tags, and nothing else."""
    if not isinstance(turn, dict) or len(turn) != 2:
        return None
    role, text = turn.get("from") or turn.get("role"), turn.get("value") or turn.get("content")
    if (
        isinstance(role, str)
        and role in ROLES
        and isinstance(text, str)
        and not ("<" in text and TAG.search(text))
    ):
        return {"role": ROLES[role], "content": text}
    return None


def read_part(part: Any, slots: Slots) -> tuple[str, dict[str, Any]]:
    """A typed part as text, and what the text leaves out."""
    if not isinstance(part, dict):
        return noting_tags(as_text(part), slots), {}
    rest = Fields({name: value for name, value in part.items() if value is not None}, "a part")
    implied = next((name for name in (*KINDS, "image_url", "text") if name in rest.values), "")
    kind = keyword(str(rest.take("type") or implied))
    if media := MEDIA_PART.fullmatch(kind):
        source = rest.take(kind, media[1], f"{media[1]}_url", "url", "value", "path", skip_empty=True)
        if isinstance(source, dict) and source.keys() - SOURCE_FIELDS:
            rest.values[kind] = {name: source[name] for name in source if name not in SOURCE_FIELDS}
        slots.append((media[1], source))
        return f"<{media[1]}>", rest.values
    if kind in TEXT_PARTS and (text := rest.take("text", "value", "content", kind)) is not None:
        return TEXT_PARTS[kind].format(noting_tags(as_text(text), slots)), rest.values
    if kind == "text":
        raise Reject("malformed_row", "a text part has no text or value")
    return "", part


def noting_tags(text: str, slots: Slots) -> str:
    slots += [(kind, None) for kind in TAG.findall(text)]
    return text


def match_tags(kind: str, messages: list[dict[str, str]], slots: Slots, row: Fields) -> list[Any]:
    """The source of each tag of one kind, in order. Media that have no tag at all are given theirs."""
    listed = listed_sources(kind, row)
    named = [source for slot, source in slots if slot == kind]
    if listed and not named:
        first = next((message for message in messages if message["role"] == "user"), None)
        if first is None:
            raise Reject("tag_mismatch", f"the row has no <{kind}> tag, and no user turn to put one in")
        first["content"] = f"<{kind}>" * len(listed) + first["content"]
        return listed
    # Some corpora name each file twice: in its turn, and in the row's list.
    if named.count(None) != len(listed) and named != listed:
        files = len(listed) + len(named) - named.count(None)
        raise Reject("tag_mismatch", f"<{kind}> tags and {kind}s differ in number: {len(named)} and {files}")
    remaining = iter(listed)
    return [next(remaining) if source is None else source for source in named]


def listed_sources(kind: str, row: Fields) -> list[Any]:
    sources: list[Any] = []
    for name in (kind, f"{kind}s"):
        if (value := row.take(name, skip_empty=True)) is None:
            continue
        items = [item for item in (value if isinstance(value, list) else [value]) if item not in (None, "")]
        if kind == "video" and items and all(isinstance(i, str) and STILL_IMAGE.search(i) for i in items):
            items = [items]
        sources += items if items != sources else []
    return sources
