"""A built split, as `read`, `Mix` and the report all open it."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import entry_points
from itertools import accumulate
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
from datasets import Features

from ..corpus.splits import find_split
from ..errors import ShardsmithError, needs_repair
from ..formats import FORMATS, format_named
from ..formats.base import Block, Format, ShardReader
from ..formats.receipts import INDEX, LOCAL_ROLES, StoredFile
from ..media.audio import decode_stored
from ..media.images import loaded, open_image
from ..storage.columns import LIST_FEATURES, MEDIA_FEATURES, Sample
from ..storage.paths import open_random_access, reconnected
from ..storage.stamps import StampedFile
from .index import read_index
from .manifest import MANIFEST_PATH, Manifest


class StoredSplit:
    """Its shards that have rows. It holds no open file, so it can be forked or pickled."""

    def __init__(self, out: Path, split: str, decode: bool) -> None:
        self.out, self._decode = out, decode
        self._manifest_file = StampedFile.find(out / MANIFEST_PATH)
        self.manifest = Manifest.of(out)
        self.name = find_split(split, self.manifest.splits, out, ShardsmithError)
        self.format = open_format(out, self.manifest)
        self.features = self.format.features
        self.receipts = [receipt for receipt in self.manifest.splits[self.name] if receipt.rows]
        self.starts = [0, *accumulate(receipt.rows for receipt in self.receipts)]

    def files(self, shard: int) -> dict[str, StampedFile]:
        """By role, those that rows are read from."""
        receipt = self.receipts[shard]
        return {role: self._found(file) for role, file in receipt.files.items() if role not in LOCAL_ROLES}

    def index(self, shard: int) -> Iterator[tuple[Block, list[str]]]:
        return read_index(self._found(self.receipts[shard].files[INDEX]).path)

    def open(
        self, shard: int, open_file: Callable[[Path], pa.NativeFile] = open_random_access
    ) -> ShardReader:
        files = {role: open_file(file.path) for role, file in self.files(shard).items() if role != INDEX}
        self.check_not_rebuilt()
        return self.format.reader(files)

    def finish(self, stored: Sample) -> Sample:
        """A stored row as users get it: media decoded or as bytes, and compact arrays padded again."""
        row = {name: _with_media(stored[name], kind, self._decode) for name, kind in self.features.items()}
        for name, compact in self.manifest.padded.items():
            frames, fill = row.pop(compact["frames"]), row.pop(compact["fill"])
            row[name] = np.full((frames.shape[1], compact["length"]), fill, frames.dtype)
            row[name][:, : len(frames)] = frames.T
        return row

    def check_not_rebuilt(self) -> None:
        # The manifest's stamp saves reading it again each time.
        out = reconnected(self.out)
        if StampedFile.find(out / MANIFEST_PATH) != self._manifest_file and Manifest.of(out) != self.manifest:
            raise ShardsmithError(f"{self.out} was rebuilt while it was being read. Open it again.")

    def _found(self, stored: StoredFile) -> StampedFile:
        file = StampedFile.find(path := reconnected(self.out) / stored.path)
        if file is None or file.size != stored.bytes:
            self.check_not_rebuilt()
            raise needs_repair(path, "missing or cut")
        return file


def open_format(out: Path, manifest: Manifest) -> Format:
    if manifest.format not in FORMATS:
        raise ShardsmithError(f"{out} is in the format {manifest.format}. Upgrade shardsmith.")
    try:
        features = Features.from_dict(manifest.features)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ShardsmithError(
            f"The columns in {out / MANIFEST_PATH} cannot be read: {str(error).partition('. ')[0]}. Upgrade "
            "datasets, or run the build again to repair it."
        ) from None
    return format_named(manifest.format)(features, manifest.recipe)


def _with_media(value: Any, feature: Any, decode: bool) -> Any:
    if value is None:
        return None
    if isinstance(feature, MEDIA_FEATURES):
        return _decoder(type(feature).__name__)(value["bytes"], feature) if decode else value["bytes"]
    if isinstance(feature, dict):
        return {name: _with_media(value[name], part, decode) for name, part in feature.items()}
    if isinstance(feature, LIST_FEATURES) and value and isinstance(value[0], dict | list):
        return [_with_media(item, feature.feature, decode) for item in value]
    return value


@cache
def _decoder(feature_type: str) -> Callable[[bytes, Any], Any]:
    """Another package can install one for a type of feature, such as Video."""
    if feature_type == "Image":
        return lambda content, feature: loaded(open_image(content), feature.mode)
    for point in entry_points(group="shardsmith.decoders", name=feature_type):
        return cast(Callable[[bytes, Any], Any], point.load())
    return decode_stored if feature_type == "Audio" else lambda content, _: content
