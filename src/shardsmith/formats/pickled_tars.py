"""The tars that NeMo and Megatron-Bridge train Qwen-VL from: KEY.jpgs, KEY.json and KEY.videos.

Their readers demand pickled lists of media. The columns that have no member go in an Arrow file beside the
shard's index, so that `read` still gives whole rows.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from io import BufferedReader
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from datasets import Features, Image, List, Value

from ..errors import ShardsmithError
from ..media.changes import note_row
from ..storage.columns import LIST_FEATURES, Sample, to_batch
from ..storage.open_files import RangeFile
from ..storage.pickles import load_plain
from ..storage.tar import RECORD
from .arrow_rows import END_OF_STREAM, Columns, Stream
from .base import Create, Spans
from .bridge_limits import exceeded_limits
from .tar_pixels import LazyPickle, Pixels, image_file
from .tar_shards import Contents, Run, TarFormat, TarReader, lay_out, write_tars

_REST = "arrow"
_SPEAKERS = {"user": "human", "assistant": "gpt"}
# A worker hands over at most this much of a block ready to write. The writer decodes the rest as it goes.
_READY_BYTES = 64 << 20
# A tar that has reached this size takes no more samples, as with NeMo's conversion script.
_TAR_BYTES = 3_000_000_000
_CARD_TEXT = (
    "The tars are laid out for {}: `json` is the conversation, and `jpgs` and `videos` are pickled lists of "
    "{}. Stock `load_dataset` leaves the pickles as bytes; `shardsmith.read` gives the columns above, and "
    "runs no code from them."
)

_Encoded = tuple[list[Run], pa.Buffer]
"""A run for each sample, since a tar may end after any, and the columns that have no member."""


class _PickledTarFormat(TarFormat):
    # The headers and padding of three members.
    row_overhead = 6 * RECORD
    shard_samples = 10_000
    # The writer cuts the tars exactly. This only bounds the work that a kill undoes.
    max_shard_bytes = 10 * _TAR_BYTES
    consumer: ClassVar[str]
    has_raw_pixels: ClassVar[bool] = False

    def __init__(self, features: Features, recipe: Mapping[str, Any]) -> None:
        super().__init__(features, recipe)
        turn, video = _item_of(features, "messages"), _item_of(features, "videos")
        if not (
            (isinstance(turn, dict) and turn.get("role") == turn.get("content") == Value("string"))
            and isinstance(_item_of(features, "images"), Image)
            and (isinstance(video, dict) and isinstance(_item_of(video, "frames"), Image))
            and "file" not in video
        ):
            raise ShardsmithError(
                f"{self.consumer}'s tars hold conversations with images and video frames, in the columns of "
                f"the qwen_vl processor, and processor {recipe['processor']} gives others here. "
                "Pass --processor qwen_vl with a conversation file, or --format webdataset."
            )

    def tar_path(self, split: str, number: int) -> str:
        return f"pretrain-{number}.tar" if split == "train" else super().tar_path(split, number)

    def shard_glob(self, split: str) -> str:
        return "pretrain-*.tar" if split == "train" else super().shard_glob(split)

    def card_features(self, notes: Mapping[str, Any]) -> Features:
        text, pickled = Value("string"), Value("binary")
        turns = List({"from": text, "value": text})
        return Features(jpgs=pickled, json=turns, videos=pickled, __key__=text, __url__=text)

    def encode(self, samples: Sequence[Sample]) -> _Encoded:
        room = _READY_BYTES

        def pickled(media: list[Any]) -> bytes | LazyPickle:
            nonlocal room
            if len(content := LazyPickle(media)) > room:
                return content
            room -= len(content)
            return bytes(content)

        runs = []
        for sample in samples:
            key = sample["key"]
            images = self._listed(sample["images"], key, is_frame=False)
            videos = [self._listed(video["frames"], key, is_frame=True) for video in sample["videos"] or []]
            for notice in self._notices(images, videos):
                note_row(notice, key)
            turns = _conversation(sample["messages"] or [])
            runs.append(lay_out([(key, {"jpgs": pickled(images), "json": turns, "videos": pickled(videos)})]))
        return runs, to_batch(list(map(_without_pictures, samples)), self.features).serialize()

    def write(self, blocks: Iterable[_Encoded], create: Create, estimates: np.ndarray) -> Spans:
        def saving_the_rest() -> Iterator[list[Run]]:
            rest = create(_REST)
            rest.write(self.features.arrow_schema.serialize())
            for runs, columns in blocks:
                rest.write(columns)
                yield runs
            rest.write(END_OF_STREAM)

        return write_tars(saving_the_rest(), create, _TAR_BYTES)

    def reader(self, files: Mapping[str, RangeFile], selected: Features) -> TarReader:
        rest = Stream(files[_REST], self._columns)

        def restore(position: int, contents: Contents) -> Sample:
            row = rest.row(position)
            if row["images"] is not None:
                row["images"] = _as_media(_unpickled(contents["jpgs"]))
            for video, frames in zip(row["videos"] or [], _unpickled(contents["videos"]), strict=True):
                if video["frames"] is not None:
                    video["frames"] = _as_media(frames)
            return row

        return TarReader(files, self.features, restore, selected)

    @cached_property
    def _columns(self) -> Columns:
        return Columns(self.features)

    def _notices(self, images: list[Any], videos: list[list[Any]]) -> Iterable[str]:
        return ()

    def _listed(self, images: Sequence[Any] | None, key: str, *, is_frame: bool) -> list[Any]:
        files: list[Any] = [one.get("bytes") if isinstance(one, dict) else one for one in images or []]
        if not all(isinstance(content, bytes) for content in files):
            raise ShardsmithError(
                f"An image of row {key} has no bytes. Fix the builder or processor that gives it."
            )
        return [Pixels(content, key, is_frame) for content in files] if self.has_raw_pixels else files


class NemoQwenVlFormat(_PickledTarFormat):
    """The tars that NeMo trains Qwen-VL from, with pickled pixels."""

    consumer = "NeMo"
    has_raw_pixels = True
    # Typical of photos against their PNG files.
    size_factor = 2
    card_text = _CARD_TEXT.format(consumer, "raw pixels")
    # The pixels are stored raw, so a lossy step before would save nothing, and compression would be undone.
    processor_defaults: ClassVar[Mapping[str, Any]] = {"image_encoding": "png", "_is_unpacked_later": True}


class MegatronBridgeFormat(_PickledTarFormat):
    """The tars that Megatron-Bridge trains Qwen-VL from, with pickled image files."""

    consumer = "Megatron-Bridge"
    card_text = _CARD_TEXT.format(consumer, "image files")
    energon_dataset: ClassVar[dict[str, Any]] = {
        "__module__": "megatron.bridge.data.energon.task_encoder_utils",
        "__class__": "ChatMLWebdataset",
        "field_map": {"imgs": "jpgs", "videos": "videos", "conversation": "json"},
    }

    def _notices(self, images: list[Any], videos: list[list[Any]]) -> Iterable[str]:
        return exceeded_limits(images, videos)


def _item_of(features: Mapping[str, Any], name: str) -> Any:
    return features[name].feature if isinstance(features.get(name), LIST_FEATURES) else None


def _conversation(messages: Sequence[Mapping[str, str]]) -> bytes:
    turns = [
        {"from": _SPEAKERS.get(turn["role"], turn["role"]), "value": turn["content"]} for turn in messages
    ]
    return json.dumps(turns).encode()


def _without_pictures(sample: Sample) -> Sample:
    videos = sample["videos"] and [{**video, "frames": video["frames"] and []} for video in sample["videos"]]
    return {**sample, "images": sample["images"] and [], "videos": videos}


def _unpickled(content: memoryview) -> Any:
    # Read in place, and made small frame by frame.
    return load_plain(BufferedReader(pa.BufferReader(content)), image_file)


def _as_media(files: Sequence[Any]) -> list[dict[str, Any]]:
    if not all(isinstance(content, bytes) for content in files):
        raise ValueError("a pickled list holds something other than images")
    return [{"bytes": content, "path": None} for content in files]
