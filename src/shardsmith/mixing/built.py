"""Our own datasets as sources: tars by the sample, and every other format by the block."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Features

from ..columns import ARRAY_FEATURES, LIST_FEATURES, Sample, value_at
from ..errors import ShardsmithError
from ..formats import format_named
from ..formats.base import Block, ShardReader
from ..formats.tar_members import members_in
from ..formats.tar_shards import OFFSETS
from ..formats.webdataset_layout import Layout
from ..index import read_index
from ..inputs.tar_index import StampedFile
from ..locations import for_each, is_remote, open_random_access
from ..manifest import DATA, INDEX, LOCAL_ROLES, Manifest, Receipt, StoredFile
from ..reading import finish_row, split_shards
from ..rows import locate
from .order import Shape
from .ranges import Located, OpenFiles, RangeReader, changed, open_unchanged
from .store import Store, detached

_OPEN_SHARDS = 8


def open_built(out: Path, split: str, decode: bool) -> Store:
    manifest = Manifest.of(out)
    _, receipts = split_shards(out, manifest, split)
    return (_Tars if manifest.format == "webdataset" else _Blocks)(out, manifest, receipts, decode)


class _Built:
    def __init__(self, out: Path, manifest: Manifest, receipts: Sequence[Receipt], decode: bool) -> None:
        self.features = Features.from_dict(manifest.features)
        self._padded, self._decode = manifest.padded, decode
        self.shards = for_each(out, partial(_checked_files, out), receipts)
        files = (item for shard in receipts for item in sorted(shard.files.items()))
        digests = (file.sha256 for role, file in files if role not in LOCAL_ROLES)
        self.fingerprint = hashlib.sha256("".join(digests).encode()).hexdigest()

    def finish(self, stored: Sample) -> Sample:
        return finish_row(stored, self.features, self._padded, self._decode)


def _checked_files(out: Path, receipt: Receipt) -> dict[str, StampedFile]:
    def checked(stored: StoredFile) -> StampedFile:
        file = StampedFile.find(out / stored.path)
        if file is None or file.size != stored.bytes:
            raise ShardsmithError(f"{out / stored.path} is missing or cut. Run the build again to repair it.")
        return file

    return {role: checked(stored) for role, stored in receipt.files.items() if role not in LOCAL_ROLES}


def _has_arrays(feature: Any) -> bool:
    if isinstance(feature, dict):
        return any(map(_has_arrays, feature.values()))
    return (
        _has_arrays(feature.feature)
        if isinstance(feature, LIST_FEATURES)
        else isinstance(feature, ARRAY_FEATURES)
    )


class _Tars(_Built):
    def __init__(self, out: Path, manifest: Manifest, receipts: Sequence[Receipt], decode: bool) -> None:
        super().__init__(out, manifest, receipts, decode)
        contents = for_each(out, lambda files: files[OFFSETS].path.read_bytes(), self.shards)
        self._offsets = [np.frombuffer(content, "<i8") for content in contents]
        self._starts = [0, *accumulate(receipt.rows for receipt in receipts)]
        self._has_arrays = _has_arrays(self.features)
        self.shape = Shape(self._starts[-1])

    def reader(self, files: OpenFiles) -> RangeReader:
        restore = partial(self._restore, Layout(self.features))
        return RangeReader(self._locate, restore, files, is_remote(self.shards[0][DATA].path))

    def _locate(self, row: int) -> Located:
        shard, at = locate(self._starts, row)
        start, stop = self._offsets[shard][at : at + 2].tolist()
        return (tar := self.shards[shard][DATA]), [(start, stop - start)], (tar, at)

    def _restore(self, layout: Layout, note: tuple[StampedFile, int], pieces: list[bytes]) -> Sample:
        try:
            members = members_in(memoryview(pieces[0]))
            stored = layout.restore({name.partition(".")[2]: content for name, content in members})
        except (LookupError, TypeError, ValueError) as error:
            raise ShardsmithError(
                f"Sample {note[1]} of {note[0]} is damaged ({error}). Run the build again to repair it."
            ) from None
        return self.finish(detached(stored) if self._has_arrays else stored)


class _Blocks(_Built):
    def __init__(self, out: Path, manifest: Manifest, receipts: Sequence[Receipt], decode: bool) -> None:
        super().__init__(out, manifest, receipts, decode)
        self._format, self._recipe = manifest.format, manifest.recipe

        def blocks_of(shard: int) -> list[tuple[int, Block]]:
            return [(shard, block) for block, _ in read_index(self.shards[shard][INDEX].path)]

        self.blocks = [block for own in for_each(out, blocks_of, range(len(receipts))) for block in own]
        block_rows = np.array([block.rows for _, block in self.blocks], np.int64)
        self.starts = np.concatenate([[0], np.cumsum(block_rows)])
        rows = int(self.starts[-1])
        self.shape = Shape(rows, sum(receipt.arrow_bytes for receipt in receipts) // rows, block_rows)

    def reader(self, files: OpenFiles) -> "_BlockReader":
        return _BlockReader(self)

    def open_shard(self, shard: int) -> ShardReader:
        files = {role: self._open(file) for role, file in self.shards[shard].items() if role != INDEX}
        return format_named(self._format)(self.features, self._recipe).reader(files)

    def _open(self, file: StampedFile) -> pa.NativeFile:
        if is_remote(file.path):
            if StampedFile.find(file.path) != file:
                raise changed(file)
            return open_random_access(file.path)
        os.close(open_unchanged(file))
        # Mapped pages would count as the worker's memory. The other formats' readers rely on a mapping.
        is_read_by_block = self._format in ("parquet", "arrow")
        return pa.OSFile(str(file.path)) if is_read_by_block else open_random_access(file.path)


class _BlockReader:
    """Reads a block when a row of it is due, and keeps just those of its rows that are expected."""

    def __init__(self, store: _Blocks) -> None:
        self._store = store
        self._open_shard = lru_cache(_OPEN_SHARDS)(store.open_shard)
        self._array_columns = {name for name, feature in store.features.items() if _has_arrays(feature)}
        self._uses: Counter[int] = Counter()
        self._wanted: defaultdict[int, list[int]] = defaultdict(list)
        self._held: dict[int, Sample] = {}

    def expect(self, rows: np.ndarray) -> None:
        blocks = self._store.starts.searchsorted(rows, "right") - 1
        for row, block in zip(rows.tolist(), blocks.tolist(), strict=True):
            if not (uses := self._uses.get(row, 0)):
                self._wanted[block].append(row)
            self._uses[row] = uses + 1

    def read(self, row: int) -> Sample:
        if row not in self._held:
            self._hold(int(self._store.starts.searchsorted(row, "right")) - 1)
        if uses := self._uses.pop(row) - 1:
            self._uses[row] = uses
            return self._store.finish(detached(self._held[row]))
        return self._store.finish(self._held.pop(row))

    def _hold(self, number: int) -> None:
        shard, block = self._store.blocks[number]
        try:
            batch = self._open_shard(shard).read_block(block)
        except (pa.ArrowException, EOFError, OSError) as error:
            files = self._store.shards[shard]
            raise ShardsmithError(
                f"A block of {files.get(DATA, files[INDEX])} cannot be read ({error}). "
                "If it is cut or damaged, run the build again to repair it."
            ) from error
        rows = self._wanted.pop(number)
        places = np.array(rows) - self._store.starts[number]
        columns = [
            [detached(value_at(batch[name], at, feature)) for at in places.tolist()]
            if name in self._array_columns
            else batch[name].take(places).to_pylist()
            for name, feature in self._store.features.items()
        ]
        names = list(self._store.features)
        for row, values in zip(rows, zip(*columns, strict=True), strict=True):
            self._held[row] = dict(zip(names, values, strict=True))
