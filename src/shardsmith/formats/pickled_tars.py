"""The tars that NeMo and Megatron-Bridge train Qwen-VL from: KEY.jpgs, KEY.json and KEY.videos.

Their readers demand pickled lists of media. The columns that have no member go in an Arrow file beside the
shard's index, so that `read` still gives whole rows.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BufferedReader, BytesIO
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from datasets import Features, Image, List, Value

from ..errors import ShardsmithError
from ..storage.columns import LIST_FEATURES, Sample, value_at
from ..storage.pickles import load_plain
from ..storage.tar import RECORD, header, padding
from .arrow import ArrowFormat
from .base import Create, ShardWriter
from .tar_pixels import Pixels, image_file, pickled_size, write_pickle
from .tar_shards import Places, TarFormat, TarReader, TarWriter, members_line

_REST = "arrow"
_SPEAKERS = {"user": "human", "assistant": "gpt"}
# A worker hands over at most this much of a block ready to write. The writer decodes the rest as it goes.
_READY_BYTES = 64 << 20
# A tar that has reached this size takes no more samples, as with NeMo's conversion script.
_TAR_BYTES = 3_000_000_000
# Typical of photos against their PNG files.
_PIXEL_BYTES_PER_FILE_BYTE = 2
# With their padding, for three members.
_HEADER_BYTES = 6 * RECORD
_CARD_TEXT = (
    "The tars are laid out for {}: `json` is the conversation, and `jpgs` and `videos` are pickled lists of "
    "{}. Stock `load_dataset` leaves the pickles as bytes; `shardsmith.read` gives the columns above, and "
    "runs no code from them."
)


@dataclass(frozen=True)
class _Member:
    size: int
    content: bytes | list[Any]
    """Its bytes, or the list to pickle."""


@dataclass(frozen=True)
class _EncodedBlock:
    samples: dict[str, dict[str, _Member]]
    rest: Any


class _PickledTarFormat(TarFormat):
    shard_samples = 10_000
    # The writer cuts the tars exactly. This only bounds the work that a kill undoes.
    max_shard_bytes = 10 * _TAR_BYTES
    consumer: ClassVar[str]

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
        self._rest = ArrowFormat(features, recipe)

    def tar_path(self, split: str, number: int) -> str:
        return f"pretrain-{number}.tar" if split == "train" else super().tar_path(split, number)

    def shard_glob(self, split: str) -> str:
        return "pretrain-*.tar" if split == "train" else super().shard_glob(split)

    def card_features(self, notes: Mapping[str, Any]) -> Features:
        text, pickled = Value("string"), Value("binary")
        turns = List({"from": text, "value": text})
        return Features(jpgs=pickled, json=turns, videos=pickled, __key__=text, __url__=text)

    def to_pickle(self, content: bytes, key: str, *, is_frame: bool) -> Pixels | bytes:
        """What stands for an image file in the pickled list."""
        return content

    def encode(self, samples: Sequence[Sample]) -> _EncodedBlock:
        room = _READY_BYTES

        def pickled(media: list[Any]) -> _Member:
            nonlocal room
            if (size := pickled_size(media)) > room:
                return _Member(size, media)
            room -= size
            write_pickle(media, file := BytesIO())
            return _Member(size, file.getvalue())

        encoded = {}
        for sample in samples:
            key = sample["key"]
            images = self._listed(sample["images"], key, is_frame=False)
            videos = [self._listed(video["frames"], key, is_frame=True) for video in sample["videos"] or []]
            turns = _conversation(sample["messages"] or [])
            encoded[key] = {"jpgs": pickled(images), "json": turns, "videos": pickled(videos)}
        return _EncodedBlock(encoded, self._rest.encode(list(map(_without_pictures, samples))))

    def writer(self, create: Create, estimates: np.ndarray) -> "_Writer":
        return _Writer(TarWriter(create, _TAR_BYTES), self._rest.writer(lambda _: create(_REST), estimates))

    def reader(self, files: Mapping[str, pa.NativeFile]) -> TarReader:
        rest = pa.ipc.open_stream(files[_REST]).read_all()

        def restore(position: int, contents: Mapping[str, memoryview]) -> Sample:
            (batch,) = filter(len, rest.slice(position, 1).to_batches())
            row = {name: value_at(batch[name], 0, feature) for name, feature in self.features.items()}
            if row["images"] is not None:
                row["images"] = _as_media(_unpickled(contents["jpgs"]))
            for video, frames in zip(row["videos"] or [], _unpickled(contents["videos"]), strict=True):
                if video["frames"] is not None:
                    video["frames"] = _as_media(frames)
            return row

        return TarReader(files, self.features, restore)

    def _listed(self, images: Sequence[Any] | None, key: str, *, is_frame: bool) -> list[Any]:
        contents: list[Any] = [
            image.get("bytes") if isinstance(image, dict) else image for image in images or []
        ]
        if not all(isinstance(content, bytes) for content in contents):
            raise ShardsmithError(
                f"An image of row {key} has no bytes. Fix the builder or processor that gives it."
            )
        return [self.to_pickle(content, key, is_frame=is_frame) for content in contents]


class NemoQwenVlFormat(_PickledTarFormat):
    """The tars that NeMo trains Qwen-VL from, with pickled pixels."""

    consumer = "NeMo"
    card_text = _CARD_TEXT.format(consumer, "raw pixels")
    # The pixels are stored raw, so a lossy step before would save nothing, and compression would be undone.
    processor_defaults: ClassVar[Mapping[str, Any]] = {"image_encoding": "png", "_is_unpacked_later": True}

    @classmethod
    def stored_bytes(cls, estimates: np.ndarray) -> np.ndarray:
        return np.asarray(estimates * _PIXEL_BYTES_PER_FILE_BYTE + _HEADER_BYTES)

    def to_pickle(self, content: bytes, key: str, *, is_frame: bool) -> Pixels:
        return Pixels.of(content, key, is_frame=is_frame)


class MegatronBridgeFormat(_PickledTarFormat):
    """The tars that Megatron-Bridge trains Qwen-VL from, with pickled image files."""

    consumer = "Megatron-Bridge"
    card_text = _CARD_TEXT.format(consumer, "image files")
    energon_dataset: ClassVar[dict[str, Any]] = {
        "__module__": "megatron.bridge.data.energon.task_encoder_utils",
        "__class__": "ChatMLWebdataset",
        "field_map": {"imgs": "jpgs", "videos": "videos", "conversation": "json"},
    }

    @classmethod
    def stored_bytes(cls, estimates: np.ndarray) -> np.ndarray:
        return np.asarray(estimates + _HEADER_BYTES)


class _Writer:
    def __init__(self, tars: TarWriter, rest: ShardWriter) -> None:
        self._tars, self._rest = tars, rest

    def append(self, encoded: _EncodedBlock) -> tuple[int, int]:
        offset = self._tars.tell()
        for key, members in encoded.samples.items():
            tar = self._tars.begin_samples()
            start = tar.tell()
            places: Places = {}
            for suffix, member in members.items():
                tar.write(header(f"{key}.{suffix}", member.size))
                places[suffix] = tar.tell() - start, member.size
                if isinstance(member.content, bytes):
                    tar.write(member.content)
                else:
                    write_pickle(member.content, tar)
                tar.write(padding(member.size))
            self._tars.list_members(members_line(key, places))
        self._rest.append(encoded.rest)
        return offset, self._tars.tell() - offset

    def finish(self) -> None:
        self._tars.finish()
        self._rest.finish()


def _item_of(features: Mapping[str, Any], name: str) -> Any:
    return features[name].feature if isinstance(features.get(name), LIST_FEATURES) else None


def _conversation(messages: Sequence[Mapping[str, str]]) -> _Member:
    turns = [
        {"from": _SPEAKERS.get(turn["role"], turn["role"]), "value": turn["content"]} for turn in messages
    ]
    content = json.dumps(turns).encode()
    return _Member(len(content), content)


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
