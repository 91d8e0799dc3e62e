"""Petastorm's ImageNet dataset: uncompressed Parquet, and its schema in `_common_metadata`.

Petastorm takes every file under a folder for a shard, unless its name starts with `_` or `.`. So `train` lies
in OUT itself, and each other split in `OUT/_SPLIT`.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features, Image, Value

from ..errors import ShardsmithError
from ..media.images import encode_image, open_image
from ..storage.columns import Sample, to_batch
from ..storage.open_files import RangeFile
from .base import Block, Create, Format, Locate, ShardReader, ShardsBySplit, Spans
from .parquet_blocks import RowGroupReader
from .parquet_splicing import RowGroup, splice, take_row_group, write_file
from .petastorm_schema import imagenet_unischema
from .receipts import DATA, INDEX

_TEXTS = ["noun_id", "text"]
_COLUMNS = {"noun_id": pa.string(), "text": pa.string(), "image": pa.binary()}
_ROW_GROUPS_KEY = "dataset-toolkit.num_row_groups_per_file.v1"
_SCHEMA_KEY = "dataset-toolkit.unischema.v1"


class PetastormFormat(Format):
    extension = ".parquet"
    own_prefix = "_"
    processor_defaults: ClassVar[Mapping[str, Any]] = {"image_encoding": "png"}
    card_text = (
        "Petastorm's `make_reader` and `make_batch_reader` open this folder as the split `train`, and "
        "`_SPLIT` in it as any other. They give `noun_id`, `text` and `image`, which is RGB."
    )

    def __init__(self, features: Features, recipe: Mapping[str, Any]) -> None:
        super().__init__(features, recipe)
        has_texts = all(features.get(name) == Value("string") for name in _TEXTS)
        if not has_texts or not isinstance(features.get("image"), Image):
            raise ShardsmithError(
                "The petastorm format needs the columns image, noun_id and text, as the builder image_folder "
                f"gives them, and these are {', '.join(features)}. Choose another --format."
            )
        if recipe["processor"] == "none":
            raise ShardsmithError("The petastorm format needs images that decode. Pass --processor image.")
        # Petastorm decodes by content, whichever of the two its schema names.
        self._keeps_jpeg = recipe["options"].get("image_encoding") in ("jpeg", "keep")
        # Its readers show only the columns in its schema, so ours can follow those.
        self._others = Features({name: kind for name, kind in features.items() if name not in _COLUMNS})
        own = [pa.field(name, kind, nullable=False) for name, kind in _COLUMNS.items()]
        self._schema = pa.schema([*own, *self._others.arrow_schema])

    def shard_glob(self, split: str) -> str:
        return f"{split_folder(split)}part-*{self.extension}"

    def encode(self, samples: Sequence[Sample]) -> RowGroup:
        texts = [pa.array([sample[name] or "" for sample in samples], pa.string()) for name in _TEXTS]
        images = pa.array(map(self._three_channels, samples), pa.binary())
        columns = [*texts, images, *to_batch(samples, self._others).columns]
        batch = pa.RecordBatch.from_arrays(columns, schema=self._schema)
        return take_row_group(write_file(self._schema, batch, "none", _TEXTS))

    def write(self, blocks: Iterable[RowGroup], create: Create, estimates: np.ndarray) -> Spans:
        return splice(blocks, create(DATA), write_file(self._schema, None, "none", _TEXTS))

    def reader(self, files: Mapping[str, RangeFile], selected: Features) -> ShardReader:
        return _PetastormReader(files[DATA], selected)

    def write_dataset_files(self, splits: ShardsBySplit, locate: Locate, folder: Path) -> None:
        unischema = imagenet_unischema(".jpeg" if self._keeps_jpeg else ".png")
        for split, receipts in splits.items():
            # A shard's index has a line for each row group.
            row_groups = {
                Path(shard.files[DATA].path).name: locate(shard, INDEX).read_bytes().count(b"\n")
                for shard in receipts
                if shard.rows
            }
            if row_groups:
                (place := folder / split_folder(split)).mkdir(exist_ok=True)
                metadata = {_ROW_GROUPS_KEY: json.dumps(row_groups), _SCHEMA_KEY: unischema}
                pq.write_metadata(self._schema.with_metadata(metadata), place / "_common_metadata")

    def _three_channels(self, sample: Sample) -> bytes:
        """Petastorm gives a file's own channels and depth, and its schema promises three of 8 bits."""
        content: bytes = sample["image"]["bytes"] if isinstance(sample["image"], dict) else sample["image"]
        try:
            image = open_image(content)
            is_png = image.format == "PNG" and content[24] == 8 and not image.has_transparency_data
            if image.mode == "RGB" and (is_png or (self._keeps_jpeg and image.format in ("JPEG", "MPO"))):
                return content
            return encode_image(image.convert("RGB"), "png")
        except PIL.Image.DecompressionBombError:
            raise ShardsmithError(
                f"The image of row {sample['key']} has more pixels than Pillow opens. Pass --max-side."
            ) from None
        except (OSError, SyntaxError, ValueError) as error:
            raise ShardsmithError(
                f"The image of row {sample['key']} does not decode ({error}). Pass --processor image."
            ) from None


class _PetastormReader(RowGroupReader):
    def block(self, block: Block) -> pa.RecordBatch:
        batch, schema = super().block(block), self._selected.arrow_schema
        columns = [
            Image().cast_storage(batch[name]) if name == "image" else batch[name] for name in schema.names
        ]
        return pa.RecordBatch.from_arrays(columns, schema=schema)


def split_folder(split: str) -> str:
    if split == "common_metadata":
        raise ShardsmithError("Petastorm has a file called _common_metadata. Give the split another name.")
    return "" if split == "train" else f"_{split}/"
