"""One `.npy` of features for each video, with lists of ids for the splits and, optionally, timed captions."""

import pickle
import random
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Array2D, Array3D, Array4D, Array5D, Features, List, Value

from shardsmith import Builder, Media, ModelFiles, Option, Record, Reject, ShardsmithError, UsageError
from shardsmith.corpus import (
    SPLITS,
    Folder,
    filled_lines,
    logger,
    parse_json,
    read_json_members,
    some,
    split_of,
    topmost,
)

# Lines of a list that are no id, unless a video is really called so.
HEADER = re.compile(r"videos?|(videos?|vid|clip|file)?[ _-]?(ids?|names?)", re.IGNORECASE)
ARRAY_OF_AXES = {2: Array2D, 3: Array3D, 4: Array4D, 5: Array5D}
# So many files, drawn from the whole corpus, decide its width and dtype.
VOTERS = 101
# Every build asks `detect`, so it reads no more than this of a folder.
PEEK_NAMES, PEEK_FOLDERS = 2000, 12
CAPTION_PARTS = ("start", "end", "text")
# MMPT's limits for one caption. They apply to its token ids; its text is kept whole.
MAX_CHARACTERS, MAX_TOKENS = 96, 32
VIDEOS_PER_BATCH = 64


def existing_folder(value: Any) -> Path:
    if not (path := Path(value).expanduser()).is_dir():
        raise ValueError("there is no such folder")
    return path.resolve()


def split_and_list(value: Any) -> tuple[str, Path]:
    split, _, path = value.partition("=") if isinstance(value, str) else ("", "", "")
    if not split or not path:
        raise ValueError("it takes SPLIT=FILE, such as train=train.lst")
    return split, Option.existing_file(path)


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
        None, "JSON of id to lists of start, end and text.", parse=Option.existing_file, metavar="FILE"
    )
    tokenizer: Option[str | None] = Option(
        None,
        "Adds the captions' token ids. A Hub name or a local folder.",
        parse=ModelFiles.parse_name,
        metavar="NAME",
    )

    @classmethod
    def detect(cls, source: Path) -> int:
        if source.is_file():
            return 30 if source.suffix.lower() == ".lst" else 0
        has_lists = any(map(split_of_list, files_in(source, ".lst", PEEK_NAMES)))
        has_arrays = any(array_folders(source, depth=2, peek=True))
        # Alone, either is weak evidence: a corpus of another kind may keep a list or an array too.
        return 60 if has_lists and has_arrays else 10 if has_lists or has_arrays else 0

    def columns(self) -> Features:
        if self.tokenizer and not self.captions:
            raise UsageError("--tokenizer has no text to work on. Pass --captions too.")
        array = self._usual_array()
        self._captions = Captions(self.captions, self.encoding, self.tokenizer) if self.captions else None
        return Features({"features": array, **(self._captions.columns() if self._captions else {})})

    def splits(self) -> list[str]:
        return list(self._lists) or ["train"]

    def records(self, split: str) -> Iterator[Record | Reject]:
        rows = self._videos(split)
        return self._captions.add_to(rows, split) if self._captions else rows

    def _videos(self, split: str) -> Iterator[Record]:
        for position, (entry, source) in enumerate(self._entries(split)):
            video, file = self._find(entry, self._folder)
            is_no_id = video.startswith("# ") or (not position and HEADER.fullmatch(video))
            if file.found or not is_no_id:
                yield Record(video, {"features": file}, source)

    def _entries(self, split: str) -> Iterator[tuple[str, str]]:
        """What names each video, and where that is written."""
        if not self._lists:
            folder = self.label(self._folder)
            yield from ((name, f"{folder}/{name}") for name in self._every_file)
        for path in self._lists.get(split, []):
            name = self.label(path)
            yield from ((line, f"{name} line {at}") for at, line in filled_lines(path, name, self.encoding))

    def _find(self, entry: str, folder: Path) -> tuple[str, Media]:
        """The id and the file. `entry` names either, perhaps with a spreadsheet's quotes and other cells."""
        video, suffix = (entry[:-4], entry[-4:]) if entry.lower().endswith(".npy") else (entry, ".npy")
        file = self.find_media(video + suffix, folder)
        if not file.found and (cell := first_cell(entry)) != entry:
            return self._find(cell, folder)
        return video.replace("\\", "/"), file

    @cached_property
    def _lists(self) -> dict[str, list[Path]]:
        lists: dict[str, list[Path]] = {}
        for split, path in self.ids:
            lists.setdefault(split, []).append(path)
        if lists or self.source.is_file():
            return lists or {split_of_list(self.source.name) or "train": [self.source]}
        for path in (self.source / name for name in sorted(files_in(self.source, ".lst"))):
            if not (name := split_of_list(path.name)):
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
        return {split: lists[split] for split in SPLITS if split in lists}

    @cached_property
    def _folder(self) -> Path:
        if self.features_dir or self.media_root:
            return self.features_dir or self.media_root[0]
        root = self.source if self.source.is_dir() else self.source.parent
        entries = [entry for split in self._lists for entry, _ in islice(self._entries(split), VOTERS)]

        def holds_videos(folder: Path) -> bool:
            if self._lists:
                return any(self._find(entry, folder)[1].found for entry in entries)
            return bool(files_in(folder, ".npy"))

        folders = [root] if holds_videos(root) else sorted(filter(holds_videos, array_folders(root, depth=3)))
        if len(folders) == 1:
            return folders[0]
        if self._lists and not entries:
            raise ShardsmithError(f"The lists of {self.source} are empty. Write one video id on each line.")
        if entries and not folders:
            raise ShardsmithError(
                f"None of the listed videos, such as {entries[0]}.npy, is in {root} or a folder below it. "
                "Pass --features-dir (or --media-root) with the folder that holds them."
            )
        names = some([*map(self.label, folders)])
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
        kinds = (kind_of(self._find(entry, self._folder)[1]) for entry in entries)
        votes = Counter(islice(filter(None, kinds), VOTERS))
        if not votes:
            raise ShardsmithError(
                f"No video has a .npy file in {self._folder} that holds numbers as frames x width. Check "
                "--features-dir (or --media-root), and save a single vector with the shape (1, width)."
            )
        row_shape, dtype = votes.most_common(1)[0][0]
        return ARRAY_OF_AXES[len(row_shape) + 1]((None, *row_shape), dtype)


class Captions:
    """Timed captions as HowTo100M has them: a JSON object of video id to lists of `start`, `end`, `text`."""

    def __init__(self, path: Path, encoding: str | None, tokenizer: str | None) -> None:
        self._path, self._encoding = path, encoding
        # Loaded now, so that a wrong name shows before gigabytes of captions are read.
        self._tokenizer = ModelFiles(tokenizer, "--tokenizer").tokenizer()[0] if tokenizer else None

    def columns(self) -> dict[str, Any]:
        tokens = {} if self._tokenizer is None else {"token_ids": List(List(Value("int32")))}
        times = {name: List(Value("float64")) for name in ("start", "end")}
        return {**times, "text": List(Value("string")), **tokens}

    def add_to(self, records: Iterable[Record], split: str) -> Iterator[Record | Reject]:
        """`records` with the captions that their keys have. One that has none gets empty lists."""
        rows, without = self._joined(records), 0
        while batch := list(islice(rows, VIDEOS_PER_BATCH)):
            without += sum(isinstance(row, Record) and not row.fields["text"] for row in batch)
            yield from batch if self._tokenizer is None else tokenised(batch, self._tokenizer)
        if without:
            notice = "%s has no captions for %d of the videos in %s. They are kept."
            logger.warning(notice, self._path.name, without, split)

    def _joined(self, records: Iterable[Record]) -> Iterator[Record | Reject]:
        # HowTo100M's captions take many gigabytes, so they wait on disk. At offset 0 are those of no video.
        with tempfile.TemporaryFile() as spool:
            pickle.dump({name: [] for name in CAPTION_PARTS}, spool)
            offsets = {}
            for video, entry in read_json_members(self._path, self._path.name, self._encoding):
                offsets[video] = spool.tell()
                pickle.dump(parse_captions(entry), spool, pickle.HIGHEST_PROTOCOL)
            for record in records:
                spool.seek(offsets.get(record.key, 0))
                if isinstance(entry := pickle.load(spool), str):
                    detail = f"its captions in {self._path.name} are wrong: {entry}"
                    yield Reject("bad_captions", detail, key=record.key, source=record.source)
                else:
                    yield replace(record, fields={**record.fields, **entry})


def parse_captions(entry: Any) -> dict[str, list[Any]] | str:
    """A video's fields, or what is wrong with them."""
    if isinstance(entry, Reject):
        return entry.detail
    try:
        # MMPT keeps each video's captions as JSON text.
        entry = parse_json(entry, "their text") if isinstance(entry, str) else entry
        parts: list[Any] = [entry.get(name) if isinstance(entry, dict) else None for name in CAPTION_PARTS]
        starts, ends, texts = parts
        if not all(isinstance(part, list) and len(part) == len(starts) for part in parts):
            return "start, end and text must be lists of one length"
        # pandas writes NaN for an empty caption.
        texts = [text if isinstance(text, str) else None for text in texts]
        return {"start": list(map(seconds, starts)), "end": list(map(seconds, ends)), "text": texts}
    except (OverflowError, Reject, ValueError) as error:
        return str(error)


def seconds(value: Any) -> float:
    # The bound keeps out NaN, and whatever MMPT's float32 cannot hold.
    if isinstance(value, bool) or not isinstance(value, int | float | str) or not abs(float(value)) < 1e38:
        raise ValueError(f"{value!r:.40} is not a time in seconds")
    return float(value)


def tokenised(rows: list[Record | Reject], tokenizer: Any) -> Iterator[Record | Reject]:
    texts = (text or "" for row in rows if isinstance(row, Record) for text in row.fields["text"])
    # A lone surrogate would stop the tokenizer. The engine rejects its row.
    cut = [text[:MAX_CHARACTERS].encode(errors="replace").decode() for text in texts]
    ids = (one.ids[:MAX_TOKENS] for one in tokenizer.encode_batch_fast(cut, add_special_tokens=False))
    for row in rows:
        if isinstance(row, Record):
            row = replace(row, fields={**row.fields, "token_ids": list(islice(ids, len(row.fields["text"])))})
        yield row


def split_of_list(file_name: str) -> str | None:
    """By the last word of its name."""
    return split_of(re.split("[^a-z]", file_name.lower().rpartition(".")[0])[-1])


def first_cell(line: str) -> str:
    quoted = re.match(r'"((?:[^"]|"")*)"', line)
    return (quoted[1].replace('""', '"') if quoted else re.split(r"[\t,;|]", line)[0]).strip()


def files_in(folder: Path, suffix: str, max_names: int | None = None) -> list[str]:
    return [name for name in Folder(folder, max_names).files if name.lower().endswith(suffix)]


def array_folders(source: Path, depth: int, peek: bool = False) -> Iterator[Path]:
    """`source` if it holds arrays, else those below it that do. Built datasets are skipped."""

    def holds_arrays(folder: Folder) -> bool:
        if any(name.lower().endswith(".npy") for name in folder.files):
            return True
        inner = folder.subfolders[: PEEK_FOLDERS if peek else None]
        folder.subfolders = [one for one in inner if not (one.path / ".shardsmith").is_dir()]
        return False

    return topmost(source, holds_arrays, depth, PEEK_NAMES if peek else None)


def kind_of(media: Media) -> tuple[tuple[int, ...], str] | None:
    """A frame's shape and the dtype, if a column can hold the file's array."""
    try:
        if path := media.local_path:
            # Mapping a file reads only its header.
            array: np.ndarray = np.lib.format.open_memmap(path, "r")
        else:
            array = np.lib.format.read_array(BytesIO(media.read()))
    except Exception:  # the processor says what is wrong with it
        return None
    is_storable = array.dtype.kind in "biuf" and array.itemsize <= 8 and array.ndim in ARRAY_OF_AXES
    return (array.shape[1:], array.dtype.name) if is_storable and all(array.shape[1:]) else None
