"""Ordinary WebDataset tars for any columns, with no pickle.

A block is a byte range of whole samples.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Features, Value

from ..storage.columns import Sample
from ..storage.tar import RECORD, header, padding
from .base import Create
from .tar_shards import Places, TarFormat, TarReader, TarWriter, members_line
from .webdataset_layout import Contents, Layout


@dataclass(frozen=True)
class _EncodedBlock:
    content: bytes
    starts: list[int]
    member_lines: bytes


class WebDatasetFormat(TarFormat):
    card_text = (
        "In the tars, a row is its `json` member, in which media and arrays stand as the suffixes of the "
        "sample's other members. Stock `load_dataset` gives a column for each suffix; `shardsmith.read` "
        "gives the columns above. Megatron-Energon opens the folder as it is."
    )

    def __init__(self, features: Features, recipe: Mapping[str, Any]) -> None:
        super().__init__(features, recipe)
        self._layout = Layout(features)

    @classmethod
    def stored_bytes(cls, estimates: np.ndarray) -> np.ndarray:
        # The headers and padding of two members.
        return np.asarray(estimates + 3 * RECORD)

    def card_features(self, notes: Mapping[str, Any]) -> Features:
        # Left to itself, `datasets` knows only the members and fields of the first five samples.
        members = {suffix: self._layout.feature_of(suffix) for suffix in notes.get("suffixes", [])}
        return Features({**members, "__key__": Value("string"), "__url__": Value("string")})

    def encode(self, samples: Sequence[Sample]) -> _EncodedBlock:
        pieces: list[bytes] = []
        starts, lines, end = [], [], 0
        for sample, members in zip(samples, self._layout.store(samples), strict=True):
            starts.append(start := end)
            places: Places = {}
            for suffix, content in members.items():
                size = len(content)
                before, after = header(f"{sample['key']}.{suffix}", size), padding(size)
                pieces += before, content, after
                places[suffix] = end + len(before) - start, size
                end += len(before) + size + len(after)
            lines.append(members_line(sample["key"], places))
        return _EncodedBlock(b"".join(pieces), starts, b"".join(lines))

    def writer(self, create: Create, estimates: np.ndarray) -> "_Writer":
        return _Writer(create)

    def reader(self, files: Mapping[str, pa.NativeFile]) -> TarReader:
        return TarReader(files, self.features, self.restore)

    def restore(self, position: int, contents: Contents) -> Sample:
        return self._layout.restore(contents)


class _Writer(TarWriter):
    def append(self, encoded: _EncodedBlock) -> tuple[int, int]:
        offset = self.tell()
        self.begin_samples(encoded.starts).write(encoded.content)
        self.list_members(encoded.member_lines)
        return offset, len(encoded.content)
