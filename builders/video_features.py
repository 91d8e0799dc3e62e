"""One `.npy` of features for each video, with lists of ids for the splits and, optionally, timed captions."""

import json
import logging
import os
import pickle
import random
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from os.path import abspath, expanduser, isdir, isfile
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Array2D, Array3D, Array4D, Array5D, Features, List, Value

from shardsmith import Builder, Media, Option, Record, Reject, ShardsmithError, UsageError

SPLIT_AT_END = re.compile(r"(?<![a-z])(train|val|valid|validation|dev|test)$")
ARRAY_OF_AXES = {2: Array2D, 3: Array3D, 4: Array4D, 5: Array5D}
# So many files, drawn from the whole corpus, decide its width and dtype.
VOTERS = 101
# Every build asks `detect`, so it reads no more than this of a folder.
PEEK_NAMES, PEEK_FOLDERS = 2000, 12
# MMPT's limits for one caption. They apply to its token ids; its text is kept whole.
MAX_CHARACTERS, MAX_TOKENS = 96, 32
VIDEOS_PER_BATCH = 64

logger = logging.getLogger("shardsmith")


def existing_file(value: Any) -> Path:
    if not isfile(path := abspath(expanduser(value))):
        raise ValueError("there is no such file")
    return Path(path)


def existing_folder(value: Any) -> Path:
    if not isdir(path := abspath(expanduser(value))):
        raise ValueError("there is no such folder")
    return Path(path)


def split_and_list(value: Any) -> tuple[str, Path]:
    split, _, path = value.partition("=") if isinstance(value, str) else ("", "", "")
    if not split or not path:
        raise ValueError("it takes SPLIT=FILE, such as train=train.lst")
    return split, existing_file(path)


def model_name(value: Any) -> str:
    return abspath(expanduser(value)) if isdir(expanduser(value)) else str(value)


class VideoFeatures(Builder):
    ids: Option[tuple[tuple[str, Path], ...]] = Option(
        (),
        "A split's list of video ids. Repeatable. [default: the *.lst files in SOURCE, else every .npy]",
        parse=split_and_list,
        multiple=True,
        metavar="SPLIT=FILE",
    )
    features_dir: Option[Path | None] = Option(
        None, "The folder of ID.npy files, where it cannot be told.", parse=existing_folder, metavar="DIR"
    )
    captions: Option[Path | None] = Option(
        None, "JSON of id to lists of start, end and text.", parse=existing_file, metavar="FILE"
    )
    tokenizer: Option[str | None] = Option(
        None, "Adds the captions' token ids. A Hub name or a local folder.", parse=model_name, metavar="NAME"
    )

    @classmethod
    def detect(cls, source: Path) -> int:
        if source.is_file():
            return 30 if source.suffix.lower() == ".lst" else 0
        has_lists = any(map(split_of, files_in(source, ".lst", PEEK_NAMES)))
        has_arrays = any(array_folders(source, depth=2, peek=True))
        # Alone, either is weak evidence: a corpus of another kind may keep a list or an array too.
        return 60 if has_lists and has_arrays else 10 if has_lists or has_arrays else 0

    def columns(self) -> Features:
        columns = {"features": self._usual_array()}
        if self.captions:
            times = List(Value("float64"))
            columns |= {"start": times, "end": times, "text": List(Value("string"))}
        if self.tokenizer:
            if not self.captions:
                raise UsageError("--tokenizer has no text to work on. Pass --captions too.")
            # Loaded now, so that a wrong name shows before gigabytes of captions are read.
            self._tokenizer = load_tokenizer(self.tokenizer)
            columns["token_ids"] = List(List(Value("int32")))
        return Features(columns)

    def splits(self) -> list[str]:
        return list(self._lists) or ["train"]

    def records(self, split: str) -> Iterator[Record | Reject]:
        rows = (self._record(entry, source, self._folder) for entry, source in self._entries(split))
        return self._with_captions(rows, self.captions, split) if self.captions else rows

    def _entries(self, split: str) -> Iterator[tuple[str, str]]:
        """What names each video, and where that is written."""
        if not self._lists:
            folder = self.label(self._folder)
            yield from ((name, f"{folder}/{name}") for name in self._every_file)
        for path in self._lists.get(split, []):
            name = self.label(path)
            for number, line in self.read_lines(path):
                # A spreadsheet writes an empty row as its separators.
                if line.strip().strip('\t ,;|"'):
                    yield line.strip(), f"{name} line {number}"

    def _record(self, entry: str, source: str, folder: Path) -> Record:
        """An entry is an id or a file's name. A spreadsheet may have added quotes and further cells."""
        video, suffix = (entry[:-4], entry[-4:]) if entry.lower().endswith(".npy") else (entry, ".npy")
        media = self.find_media(video + suffix, folder)
        if not media.found and (cell := first_cell(entry)) != entry:
            return self._record(cell, source, folder)
        return Record(video.replace("\\", "/"), {"features": media}, source)

    @cached_property
    def _lists(self) -> dict[str, list[Path]]:
        lists: dict[str, list[Path]] = {}
        for split, path in self.ids:
            lists.setdefault(split, []).append(path)
        if lists or self.source.is_file():
            return lists or {split_of(self.source.name) or "train": [self.source]}
        for path in sorted(self.source / name for name in files_in(self.source, ".lst")):
            if not (name := split_of(path.name)):
                logger.warning(
                    "%s names no split, so it is not read. Pass --ids SPLIT=FILE.", self.label(path)
                )
            elif name in lists:
                raise ShardsmithError(
                    f"{lists[name][0].name} and {path.name} both list the split {name}. "
                    "Pass --ids SPLIT=FILE for each list that you want."
                )
            else:
                lists[name] = [path]
        return {split: lists[split] for split in ("train", "validation", "test") if split in lists}

    @cached_property
    def _folder(self) -> Path:
        if self.features_dir or self.media_root:
            return self.features_dir or self.media_root[0]
        root = self.source if self.source.is_dir() else self.source.parent
        entries = [entry for split in self._lists for entry in islice(self._entries(split), VOTERS)]

        def holds_videos(folder: Path) -> bool:
            if self._lists:
                return any(self._record(*entry, folder).fields["features"].found for entry in entries)
            return any(files_in(folder, ".npy"))

        folders = [root] if holds_videos(root) else sorted(filter(holds_videos, array_folders(root, depth=3)))
        if len(folders) == 1:
            return folders[0]
        if self._lists and not entries:
            raise ShardsmithError(f"The lists of {self.source} are empty. Write one video id on each line.")
        if entries and not folders:
            raise ShardsmithError(
                f"None of the listed videos was found. The first was looked for as {entries[0][0]}.npy in {root} "
                "and the folders below it. Pass --features-dir (or --media-root) with the folder that holds them."
            )
        names = ", ".join(map(self.label, folders[:5]))
        problem = f"Several folders hold the videos: {names}" if folders else f"{root} holds no .npy file"
        raise ShardsmithError(f"{problem}. Pass --features-dir with the folder of ID.npy files.")

    @cached_property
    def _every_file(self) -> list[str]:
        """The folder's own arrays or, if it has none, those in the folders below it."""
        files = []
        for folder in array_folders(self._folder, depth=8):
            prefix = "".join(f"{part}/" for part in folder.relative_to(self._folder).parts)
            files += [prefix + name for name in files_in(folder, ".npy")]
        return sorted(files)

    def _usual_array(self) -> Any:
        entries = [entry for split in self.splits() for entry, _ in self._entries(split)]
        if len(entries) > VOTERS:
            random.Random(0).shuffle(entries)
        kinds = (kind_of(self._record(entry, "", self._folder).fields["features"]) for entry in entries)
        votes = Counter(islice(filter(None, kinds), VOTERS))
        if not votes:
            raise ShardsmithError(
                f"No video has a .npy file in {self._folder} that holds numbers as frames x width. Check "
                "--features-dir (or --media-root), and save a single vector with the shape (1, width)."
            )
        row_shape, dtype = votes.most_common(1)[0][0]
        return ARRAY_OF_AXES[len(row_shape) + 1]((None, *row_shape), dtype)

    def _with_captions(self, rows: Iterator[Record], path: Path, split: str) -> Iterator[Record | Reject]:
        # The name goes into rejects, which must not tell where on this machine the file lies.
        name, without = path.name, 0
        # HowTo100M's captions take many gigabytes, so they wait on disk for their videos' turn.
        with tempfile.TemporaryFile() as spool:
            places = {}
            for video, captions in self.read_json_members(path):
                places[video] = spool.tell()
                spool.write(pickle.dumps(captions))

            def captioned(row: Record) -> Record | Reject:
                fields: dict[str, Any] = {"start": [], "end": [], "text": []}
                if row.key in places:
                    spool.seek(places[row.key])
                    try:
                        fields = parse_captions(pickle.load(spool))
                    except (ValueError, OverflowError, RecursionError) as error:
                        detail = f"its captions in {name} are wrong: {error}"
                        return Reject("bad_captions", detail, key=row.key, source=row.source)
                return Record(row.key, {**row.fields, **fields}, row.source)

            while batch := list(map(captioned, islice(rows, VIDEOS_PER_BATCH))):
                records = [row for row in batch if isinstance(row, Record)]
                without += sum(not record.fields["text"] for record in records)
                tokens = self._tokenise([text for record in records for text in record.fields["text"]])
                for row in batch:
                    if self.tokenizer and isinstance(row, Record):
                        token_ids = list(islice(tokens, len(row.fields["text"])))
                        row = Record(row.key, {**row.fields, "token_ids": token_ids}, row.source)
                    yield row
        if without:
            logger.warning(
                "%s has no captions for %d of the videos in %s. They are kept.", name, without, split
            )

    def _tokenise(self, texts: list[str | None]) -> Iterator[list[int]]:
        """Lazy, so that it does nothing without a tokenizer."""
        # Half of a character would stop the tokenizer. The engine rejects its row.
        cut = [(text or "")[:MAX_CHARACTERS].encode(errors="replace").decode() for text in texts]
        for encoding in self._tokenizer.encode_batch_fast(cut, add_special_tokens=False):
            yield encoding.ids[:MAX_TOKENS]


def split_of(file_name: str) -> str | None:
    found = SPLIT_AT_END.search(file_name.lower().rpartition(".")[0])
    return (found[1] if found[1] in ("train", "test") else "validation") if found else None


def first_cell(line: str) -> str:
    quoted = re.match(r'"((?:[^"]|"")*)"', line)
    return (quoted[1].replace('""', '"') if quoted else re.split(r"[\t,;|]", line)[0]).strip()


def visible(folder: Path, most: int | None) -> Iterator[os.DirEntry[str]]:
    with suppress(PermissionError), os.scandir(folder) as entries:
        yield from (entry for entry in islice(entries, most) if not entry.name.startswith((".", "__MACOSX")))


def files_in(folder: Path, suffix: str, most: int | None = None) -> Iterator[str]:
    entries = visible(folder, most)
    return (entry.name for entry in entries if entry.name.lower().endswith(suffix) and not entry.is_dir())


def array_folders(folder: Path, depth: int, peek: bool = False) -> Iterator[Path]:
    """`folder` if it holds arrays, else those below it that do. Built datasets are passed over."""
    most = PEEK_NAMES if peek else None
    if any(files_in(folder, ".npy", most)):
        yield folder
    elif depth:
        inner = sorted(folder / entry.name for entry in visible(folder, most) if entry.is_dir())
        for path in inner[: PEEK_FOLDERS if peek else None]:
            if not isdir(path / ".shardsmith"):
                yield from array_folders(path, depth - 1, peek)


def kind_of(media: Media) -> tuple[tuple[int, ...], str] | None:
    """A frame's shape and the dtype, if a column can hold the file's array. Only the header is read."""
    try:
        array = np.lib.format.open_memmap(media.path, "r") if media.found else np.empty(0)
    except Exception:  # the processor says what is wrong with it
        return None
    is_storable = array.dtype.kind in "biuf" and array.itemsize <= 8 and array.ndim in ARRAY_OF_AXES
    return (array.shape[1:], array.dtype.name) if is_storable and all(array.shape[1:]) else None


def parse_captions(entry: Any) -> dict[str, list[Any]]:
    # MMPT keeps each video's captions as JSON text.
    entry = json.loads(entry) if isinstance(entry, str) else entry
    parts = [entry.get(name) if isinstance(entry, Mapping) else None for name in ("start", "end", "text")]
    lists = [part for part in parts if isinstance(part, list)]
    if len(lists) != 3 or len(set(map(len, lists))) != 1:
        raise ValueError("start, end and text must be lists of one length")
    # pandas writes NaN for an empty caption.
    texts = [text if isinstance(text, str) else None for text in lists[2]]
    return {"start": list(map(seconds, lists[0])), "end": list(map(seconds, lists[1])), "text": texts}


def seconds(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | str) or not abs(float(value)) < 1e30:
        raise ValueError(f"{value!r:.40} is not a time in seconds")
    return float(value)


def load_tokenizer(name: str) -> Any:
    try:
        tokenizer = fetch_tokenizer(name)
        # From a folder with no vocabulary, transformers makes a tokenizer of special tokens alone.
        if tokenizer.get_vocab_size() <= len(tokenizer.get_added_tokens_decoder()):
            raise ValueError("it has no vocabulary")
    except Exception as error:  # tokenizers raises nothing more specific
        cause = str(error).strip().partition("\n")[0]
        raise ShardsmithError(
            f"--tokenizer {name} gave no tokenizer ({cause}). Name a local folder that holds one, "
            "or check the name on the Hub and the connection."
        ) from None
    # A training run may have saved these with it.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def fetch_tokenizer(name: str) -> Any:
    from huggingface_hub import errors, hf_hub_download
    from tokenizers import Tokenizer

    with suppress(errors.RemoteEntryNotFoundError):
        path = f"{name}/tokenizer.json" if isdir(name) else hf_hub_download(name, "tokenizer.json")
        if isfile(path):
            return Tokenizer.from_file(path)
    # Older models have only a vocabulary. transformers can convert it, but takes seconds to import.
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name, trust_remote_code=False).backend_tokenizer
