"""The sharded tensors of fairseq's MMPT, under its own names in the folder `data`.

MMPT's files hold neither keys nor text. So that `read` gives the same rows as from any other format, every
column but the features is also kept in a small Arrow file, out of MMPT's sight.
"""

import math
import os
import pickle
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

import numpy as np
import pyarrow as pa
from datasets import Array2D, Features

from ..corpus.splits import VALIDATION_NAMES
from ..errors import ShardsmithError
from ..storage.arrays import npy_header, parse_npy
from ..storage.columns import ARRAY_FEATURES, Sample, array_column, as_array, to_batch
from ..storage.open_files import RangeFile
from ..storage.paths import open_stream
from .arrow_rows import Columns, Stream
from .base import Block, Create, Format, Locate, ShardReader, ShardsBySplit, Spans
from .receipts import DATA, STATE_FOLDER

_CAPTION_COLUMNS = {"start", "end", "token_ids"}
_CAPTION_TOKENS = 32
_OTHER_COLUMNS = "columns"
# MMPT runs on Python 3.7 too.
_PICKLE_PROTOCOL = 4
# A shard's tensors: each joins the rows' items on their first axis. The features' one has no name of its own.
FEATURES, TIMES, TOKENS = "", "startends", "caps_ids"
META = "_meta.pkl"
NO_TOKEN = -1

_Encoded = tuple[dict[str, list[np.ndarray]], pa.Buffer]
"""A block's items by tensor, which are not joined since that would copy them, and its other columns."""


class MmptFormat(Format):
    extension = ".npy"
    shard_samples = 4096
    opens_in_datasets = False
    card_text = (
        "The folder `data` holds MMPT's sharded tensors: give it to MMPT as `vfeat_dir`. "
        "`SPLIT_ids.txt` there lists the videos that were written."
    )

    def __init__(self, features: Features, recipe: Mapping[str, Any]) -> None:
        super().__init__(features, recipe)
        if not isinstance(features.get("features"), ARRAY_FEATURES):
            raise ShardsmithError(
                "The mmpt format needs a column of arrays called features, as the builder video_features "
                "gives. Pass another --format."
            )
        self._others = Features({name: feature for name, feature in features.items() if name != "features"})
        self._tensors = {FEATURES: features["features"]}
        self._caption_prefix = _caption_prefix(recipe["options"])
        if features.keys() >= _CAPTION_COLUMNS:
            self._tensors[TIMES] = Array2D((None, 2), "float32")
            self._tensors[TOKENS] = Array2D((None, _CAPTION_TOKENS), "int32")
        elif recipe["options"].get("captions"):
            raise ShardsmithError(
                "MMPT's captions are token ids. Pass --tokenizer, such as google-bert/bert-base-uncased."
            )

    def shard_path(self, split: str, number: int, role: str) -> str:
        if role == _OTHER_COLUMNS:
            return f"{STATE_FOLDER}/columns/{split}-{number:05d}.arrow"
        tensor, _, part = role.rpartition("_")
        prefix = "" if tensor == FEATURES else self._caption_prefix
        return f"data/{prefix}{tensor_file(_mmpt_split(split), number, tensor, part)}"

    def shard_glob(self, split: str) -> str:
        return f"data/{_mmpt_split(split)}_[0-9]*_data.npy"

    def write_dataset_files(self, splits: ShardsBySplit, locate: Locate, folder: Path) -> None:
        (data := folder / "data").mkdir()
        for split, receipts in splits.items():
            shards = [_video_ids(locate(receipt, _OTHER_COLUMNS)) for receipt in receipts if receipt.rows]
            name = _mmpt_split(split)
            if (meta := data / f"{name}{META}").exists():
                raise ShardsmithError(f"MMPT calls two of the splits {name}. Give {split} another name.")
            meta.write_bytes(pickle.dumps(dict(enumerate(shards)), _PICKLE_PROTOCOL))
            # MMPT takes its samples from a list, and fails on an id that was rejected.
            lines = "".join(f"{video}\n" for videos in shards for video in videos)
            (data / f"{name}_ids.txt").write_bytes(lines.encode(errors="surrogateescape"))

    def encode(self, samples: Sequence[Sample]) -> _Encoded:
        for sample in samples:
            # A key that does not give back its id should stop the build now, not at its end.
            video_id(sample["key"])
        items = {FEATURES: [as_array(sample["features"], self.features["features"]) for sample in samples]}
        if TOKENS in self._tensors:
            items[TIMES] = list(map(_times, samples))
            items[TOKENS] = list(map(_padded_tokens, samples))
        return items, to_batch(samples, self._others).serialize()

    def write(self, blocks: Iterable[_Encoded], create: Create, estimates: np.ndarray) -> Spans:
        data = {name: create(_role(name, DATA)) for name in self._tensors}
        starts = {name: [0] for name in self._tensors}
        for name, tensor in self._tensors.items():
            data[name].reserve_head(len(_npy_header(tensor, 0)), self._guess_header(tensor, estimates))
        others = create(_OTHER_COLUMNS)
        others.write(self._others.arrow_schema.serialize())
        for tensors, other_columns in blocks:
            offset = data[FEATURES].tell()
            for name, items in tensors.items():
                for item in items:
                    data[name].write(pa.py_buffer(item.reshape(-1).view(np.uint8)))
                    starts[name].append(starts[name][-1] + len(item))
            others.write(other_columns)
            yield offset, data[FEATURES].tell() - offset
        for name, tensor in self._tensors.items():
            data[name].fill_head(_npy_header(tensor, starts[name][-1]))
            np.save(create(_role(name, "starts")), np.array(starts[name], np.int64))

    def _guess_header(self, tensor: Any, estimates: np.ndarray) -> bytes | None:
        """A right guess saves reading the file back for its hash."""
        row_bytes = np.dtype(tensor.dtype).itemsize * math.prod(tensor.shape[1:])
        if len(self._others) > 1 or row_bytes <= len(_npy_header(tensor, 0)):
            return None
        # With no other column than the key, an estimate is the size of a .npy file: its rows and a header.
        return _npy_header(tensor, int((estimates // row_bytes).sum()))

    def reader(self, files: Mapping[str, RangeFile], selected: Features) -> ShardReader:
        return _MmptReader(files, self.features, self._other_columns, selected)

    @cached_property
    def _other_columns(self) -> Columns:
        return Columns(self._others)


class _MmptReader(ShardReader):
    def __init__(
        self, files: Mapping[str, RangeFile], features: Features, others: Columns, selected: Features
    ) -> None:
        super().__init__(selected)
        self._features, self._data, starts = features, files[DATA], files["starts"]
        self._starts = parse_npy(starts.read(0, starts.size), starts.file.path.name)
        self._others = Stream(files[_OTHER_COLUMNS], others)
        tensor = features["features"]
        self._dtype, self._frame = np.dtype(tensor.dtype), tuple(tensor.shape[1:])
        self._frame_bytes = self._dtype.itemsize * math.prod(self._frame)
        header = _npy_header(tensor, int(self._starts[-1]))
        # Any bytes pass for features, so only this shows a file that was overwritten.
        if self._data.read(0, len(header)) != header or (np.diff(self._starts) < 0).any():
            raise ValueError("its header and its offsets do not agree")
        self._values_start, self.reads_rows = len(header), not self._data.is_remote

    def block(self, block: Block) -> pa.RecordBatch:
        schema, others = self._features.arrow_schema, self._others.batch(block.number)
        if "features" not in self._selected:
            return others
        starts = self._starts[block.first : block.first + block.rows + 1]
        lists = array_column(self._frames(int(starts[0]), int(starts[-1])), starts - starts[0])
        arrays = schema.field("features").type.wrap_array(lists)
        columns = [arrays if name == "features" else others[name] for name in schema.names]
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    def row(self, block: Block, at: int) -> Sample:
        row = self._others.row(position := block.first + at, self._selected)
        if "features" in self._selected:
            row["features"] = self._frames(*self._starts[position : position + 2].tolist())
        return row

    def _frames(self, start: int, stop: int) -> np.ndarray:
        offset = self._values_start + start * self._frame_bytes
        return self._data.array(offset, self._dtype, (stop - start, *self._frame))


def _npy_header(tensor: Any, rows: int) -> bytes:
    return npy_header(np.dtype(tensor.dtype).str, (rows, *tensor.shape[1:]))


def _caption_prefix(options: Mapping[str, Any]) -> str:
    """Such as `raw_caption.bert-base-uncased.`. A builder of the user's may have neither option."""
    stem = os.path.splitext(str(options.get("captions") or "captions").removesuffix(".gz"))[0]
    names = [stem, str(options.get("tokenizer") or "tokens")]
    return "".join(re.split(r"[/\\:]", name)[-1] + "." for name in names)


def _video_ids(columns: Path) -> list[str]:
    with open_stream(columns) as file:
        return [video_id(key) for batch in pa.ipc.open_stream(file) for key in batch["key"].to_pylist()]


def _times(sample: Sample) -> np.ndarray:
    clips = zip(sample["start"], sample["end"], sample["token_ids"], strict=True)
    return np.array([clip[:2] for clip in clips], np.float32).reshape(-1, 2)


def _padded_tokens(sample: Sample) -> np.ndarray:
    padded = np.full((len(sample["token_ids"]), _CAPTION_TOKENS), NO_TOKEN, np.int32)
    for row, tokens in zip(padded, sample["token_ids"], strict=True):
        row[: len(tokens)] = tokens[:_CAPTION_TOKENS]
    return padded


def _role(tensor: str, part: str) -> str:
    return f"{tensor}_{part}" if tensor else part


def _mmpt_split(split: str) -> str:
    return "val" if split in VALIDATION_NAMES else split


def tensor_file(split: str, shard: int, tensor: str, part: str) -> str:
    """Such as `train_0_data.npy` or `train_0.caps_ids_starts.npy`."""
    return f"{split}_{shard}{'.' if tensor else ''}{tensor}_{part}.npy"


def video_id(key: str) -> str:
    """The name that the engine made this key from. MMPT looks a video up by it."""
    if "%%" in key:
        raise ShardsmithError(
            f"The id that starts with {key[:40]} is too long for the mmpt format. Rename its video."
        )
    return unquote_to_bytes(key.partition("~")[0]).decode(errors="surrogatepass")
