"""Reads a folder of MMPT's shards that has no manifest, such as one that MMPT wrote."""

import glob
import math
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from ..corpus.splits import find_split
from ..errors import Damage, Reject, ShardsmithError, logger
from ..formats.mmpt import FEATURES, META, NO_TOKEN, TIMES, TOKENS, tensor_file
from ..storage.arrays import npy_layout
from ..storage.columns import Sample
from ..storage.open_files import open_ranges
from ..storage.pickles import load_plain
from .rows import OPEN_SHARDS, Rows, cached_method
from .stored import find_file
from .view import View

# NumPy refuses a longer one.
_MAX_HEADER_BYTES = 10_012


def mmpt_splits(folder: Path) -> list[str]:
    return sorted(path.name.removesuffix(META) for path in folder.glob(f"[!.]*{META}"))


class MmptRows(Rows):
    """A row's key is its video's id. Of two rows with one id `get` gives the last, as MMPT does."""

    def __init__(self, folder: Path, split: str, view: View) -> None:
        name = find_split(split, mmpt_splits(folder), folder, ShardsmithError)
        self._shards = _load_meta(folder / f"{name}{META}")
        super().__init__(folder, name, [len(videos) for _, videos in self._shards], view)
        self._caption_prefix = self._find_captions() if self._shards else ""
        captions = ["start", "end", "token_ids"] if self._caption_prefix else []
        self._columns = view.needed(["key", "features", *captions], folder)

    def _row(self, shard: int, at: int) -> Sample:
        def item(tensor: str) -> Any:
            data, starts = self._open_tensor(shard, tensor)
            return data.rows(*starts[at : at + 2].tolist())

        row: Sample = {"key": self._shards[shard][1][at]}
        if "features" in self._columns:
            row["features"] = item(FEATURES)
        if "start" in self._columns or "end" in self._columns:
            row["start"], row["end"] = item(TIMES).T.tolist()
        if "token_ids" in self._columns:
            row["token_ids"] = [tokens[tokens != NO_TOKEN].tolist() for tokens in item(TOKENS)]
        return row

    def _get(self, key: str) -> Sample | None:
        return self._row(*self._place(self._positions[key])) if key in self._positions else None

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {video: at for at, video in enumerate(video for _, videos in self._shards for video in videos)}

    @cached_method(OPEN_SHARDS)
    def _open_tensor(self, shard: int, tensor: str) -> tuple["_Tensor", np.ndarray]:
        number, videos = self._shards[shard]
        prefix = "" if tensor == FEATURES else self._caption_prefix
        data_path = self._out / (prefix + tensor_file(self._split, number, tensor, "data"))
        starts_path = self._out / (prefix + tensor_file(self._split, number, tensor, "starts"))
        # Only the features are handed out untouched, so only they can be views of a mapping.
        data, starts = _Tensor(data_path, is_mapped=tensor == FEATURES), _Tensor(starts_path).whole()
        fits = data.shape and starts.dtype.kind in "iu" and starts.shape == (len(videos) + 1,)
        if not fits or starts[0] != 0 or starts[-1] != data.shape[0] or (starts[1:] < starts[:-1]).any():
            raise ShardsmithError(
                f"{starts_path} does not divide {data_path.name} among the {len(videos):,} videos that "
                f"{self._split}{META} names. They may come from different runs: write the shards again."
            )
        if tensor != FEATURES and (len(data.shape) != 2 or (tensor == TIMES and data.shape[1] != 2)):
            raise ShardsmithError(f"{data_path} has the shape {data.shape}. Write the captions again.")
        return data, starts

    def _find_captions(self) -> str:
        ending = tensor_file(self._split, self._shards[0][0], TOKENS, "data")
        names = (path.name for path in self._out.glob(f"[!.]*.{glob.escape(ending)}"))
        prefixes = sorted(name.removesuffix(ending) for name in names)
        if len(prefixes) > 1:
            logger.warning(
                "%s holds several sets of captions. Those named %s* are read.", self._out, prefixes[0]
            )
        return prefixes[0] if prefixes else ""


def _load_meta(path: Path) -> list[tuple[int, list[str]]]:
    """Each shard's number, and its videos."""
    try:
        meta: Any = load_plain(BytesIO(path.read_bytes()))
        if not isinstance(meta, dict) or not all(_is_shard(*item) for item in meta.items()):
            raise ValueError("it does not map shard numbers to lists of ids")
    except ValueError as error:
        raise ShardsmithError(f"{path} cannot be read: {error}. Write the shards again.") from None
    return sorted(meta.items())


def _is_shard(number: Any, videos: Any) -> bool:
    return isinstance(number, int) and isinstance(videos, list) and set(map(type, videos)) <= {str}


class _Tensor:
    """A `.npy` file, of which runs of rows are read."""

    def __init__(self, path: Path, *, is_mapped: bool = False) -> None:
        try:
            if (file := find_file(path)) is None:
                raise ValueError("there is no such file")
            self._file = open_ranges(file, maps_arrays=is_mapped)
            head = self._file.read(0, min(file.size, _MAX_HEADER_BYTES))
            self._start, self.shape, self._is_fortran, self._dtype = npy_layout(head, "it")
            if self._dtype.hasobject:
                raise ValueError("it holds pickled Python objects")
            if self._start + math.prod(self.shape) * self._dtype.itemsize > file.size:
                raise ValueError("it is shorter than its header says")
        except (Reject, ValueError) as error:
            raise Damage(f"{path} is missing, cut or damaged ({error}). Restore it.") from None

    def whole(self) -> np.ndarray:
        if self._is_fortran:
            return self._file.array(self._start, self._dtype, self.shape[::-1]).T
        return self._file.array(self._start, self._dtype, self.shape)

    def rows(self, start: int, stop: int) -> np.ndarray:
        if self._is_fortran:
            return self.whole()[start:stop]
        offset = self._start + start * math.prod(row := self.shape[1:]) * self._dtype.itemsize
        return self._file.array(offset, self._dtype, (stop - start, *row))
