"""`shardsmith verify`: checks a dataset's files against its manifest."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from datasets.info import DatasetInfosDict

from ..errors import Damage, ShardsmithError, StorageError
from ..formats.base import Format
from ..formats.receipts import INDEX, REJECTS, STATE_FOLDER, Receipt, paths_of
from ..storage.files import delete, sha256_of, write_anew
from ..storage.links import Links
from ..storage.open_files import max_open_files
from ..storage.paths import is_remote
from ..workers.machine import usable_cores
from ..workers.pool import Link, WorkerFailure, ordered_map
from ..workers.progress import Bar
from .card import render_card
from .card_text import CardText
from .index import read_index
from .manifest import CARD, CARD_HEADER, DAMAGED, REJECT_LIST, TOP_FILES, Manifest
from .opening import opened
from .reading import BuiltRows
from .rows import Rows, cached_method
from .stored import StoredDataset, StoredSplit, find_file

_ROWS_PER_TASK = 256
_ROW_TIMEOUT_SECONDS = 600

_Span = tuple[str, str, range]
"""A shard's name, its split, and the positions of some of its rows."""


@dataclass(frozen=True)
class Problem:
    path: str
    kind: str
    """`missing`, `damaged` or `stray`."""
    detail: str


@dataclass(frozen=True)
class Result:
    problems: list[Problem]
    files: int
    bytes: int
    rows: int


def verify(out: str, *, deep: bool = False, storage_options: Mapping[str, Any] | None = None) -> Result:
    with opened(out, storage_options) as folder:
        dataset = StoredDataset(folder)
        manifest, shard_format = dataset.manifest, dataset.format
        Links(folder).check(TOP_FILES)
        receipts = list(manifest.receipts())
        problems = _file_problems(folder, receipts)
        # Files that went with the whole folder, or with a rebuild, are no damage.
        dataset.check_not_rebuilt()
        bad_paths = {problem.path for problem in problems}
        if deep:
            problems += _decoding_problems(dataset, bad_paths)
        strays = stray_shards(folder, shard_format, manifest.splits, receipts)
        problems += [Problem(path, "stray", "the manifest does not name it") for path in strays]
        # A pushed dataset was found through its repo's card, and has no list of rejects.
        if all(receipt.fingerprint for receipt in receipts):
            problems += _card_problems(folder, manifest, shard_format)
            reject_list = shard_format.own_prefix + REJECT_LIST
            problems += _reject_list_problems(folder, reject_list, receipts, bad_paths)
            _note_damage(folder, receipts, {problem.path for problem in problems})
        sizes = [file.bytes for receipt in receipts for file in receipt.files.values()]
        return Result(problems, len(sizes), sum(sizes), sum(receipt.rows for receipt in receipts))


def _file_problems(out: Path, receipts: list[Receipt]) -> list[Problem]:
    def check(receipt: Receipt, role: str) -> Problem | None:
        file = receipt.files[role]
        if (found := find_file(path := out / file.path)) is None:
            return Problem(file.path, "missing", "the manifest names it")
        if found.size != file.bytes:
            return Problem(file.path, "damaged", f"it has {found.size:,} bytes instead of {file.bytes:,}")
        if sha256_of(path) != file.sha256:
            return Problem(file.path, "damaged", "its SHA-256 differs from the manifest's")
        if role == INDEX and (rows := sum(block.rows for block, _ in read_index(found))) != receipt.rows:
            detail = f"it has {rows:,} rows, and the manifest says {receipt.rows:,}"
            return Problem(receipt.data_files()[0].path, "damaged", detail)
        return None

    files = [(receipt, role) for receipt in receipts for role in receipt.files]
    with ThreadPoolExecutor(8 if is_remote(out) else min(usable_cores(), max_open_files())) as threads:
        results = threads.map(lambda file: check(*file), files)
        return list(filter(None, Bar(results, total=len(files), unit=" files", desc="Hashing", delay=2)))


def _decoding_problems(dataset: StoredDataset, bad_paths: set[str]) -> list[Problem]:
    spans: list[_Span] = []
    for split, receipts in dataset.manifest.splits.items():
        start = 0
        for receipt in receipts:
            positions = range(start, start := start + receipt.rows)
            if bad_paths.isdisjoint(paths_of([receipt])):
                for at in range(0, receipt.rows, _ROWS_PER_TASK):
                    spans.append((receipt.data_files()[0].path, split, positions[at : at + _ROWS_PER_TASK]))
    # Each worker takes three of this process's descriptors.
    workers = min(usable_cores(), len(spans), max_open_files() // 3)
    problems: dict[str, Problem] = {}
    with (
        ordered_map(_Decoder(dataset).damage_in, spans, workers, _ROW_TIMEOUT_SECONDS) as results,
        Bar(desc="Decoding", total=sum(len(positions) for *_, positions in spans), delay=2) as bar,
    ):
        for (shard, split, positions), damage in zip(spans, results, strict=True):
            bar.update(len(positions))
            if isinstance(damage, WorkerFailure):
                is_killed = damage.was_killed
                damage = f"the decoder of row {(damage.rows or positions)[0]:,} of {split} {damage}"
                # Memory ran out, or the storage stalled. The file's hash was right.
                if is_killed:
                    raise StorageError(
                        f"{shard} could not be checked: {damage}. Check the machine, and try again."
                    )
            if damage:
                problems.setdefault(shard, Problem(shard, "damaged", damage))
    return list(problems.values())


class _Decoder:
    def __init__(self, dataset: StoredDataset) -> None:
        self._dataset = dataset

    def damage_in(self, span: _Span, link: Link) -> str | None:
        _, split, positions = span
        for position in positions:
            link.report(position, 1)
            try:
                self._rows(split)[position]
            except Damage as error:
                return f"row {position:,} of {split} does not decode: {error.__cause__ or error}"
        return None

    # Splits come one after another, and each holds on to the blocks that it read last.
    @cached_method(1)
    def _rows(self, split: str) -> Rows:
        return BuiltRows(StoredSplit(self._dataset, split, decode=True))


def _card_problems(out: Path, manifest: Manifest, shard_format: Format) -> Iterator[Problem]:
    expected = _read_by_datasets(CardText.parse(render_card(manifest, shard_format)).header)
    for name in [shard_format.own_prefix + CARD, CARD_HEADER] if shard_format.own_prefix else [CARD]:
        if not find_file(out / name):
            yield Problem(name, "missing", "it tells load_dataset what to read")
        elif damage := _card_damage(out / name, expected):
            yield Problem(name, "damaged", damage)


def _card_damage(path: Path, expected: dict[str, Any]) -> str | None:
    try:
        text = path.read_text("utf-8-sig")
        header = yaml.safe_load(text) if path.name == CARD_HEADER else CardText.parse(text).header
        found = _read_by_datasets(header)
    except UnicodeDecodeError:
        return "it is not UTF-8. Save it so"
    except (AttributeError, LookupError, ShardsmithError, TypeError, ValueError, yaml.YAMLError):
        return "its header is not valid, or lacks configs or dataset_info"
    wrong = [part for part in expected if found[part] != expected[part]]
    return f"its {' and '.join(wrong)} differ from the manifest's" if wrong else None


def _read_by_datasets(header: dict[str, Any]) -> dict[str, Any]:
    card = CardText(header, "")
    (info,) = DatasetInfosDict.from_dataset_card_data({"dataset_info": card.entry("dataset_info")}).values()
    sizes = {name: split.num_examples for name, split in info.splits.items()}
    return {"configs": card.entry("configs"), "features": info.features, "split sizes": sizes}


def _reject_list_problems(out: Path, name: str, receipts: list[Receipt], bad: set[str]) -> Iterator[Problem]:
    parts = [receipt.files[REJECTS].path for receipt in receipts if REJECTS in receipt.files]
    if not find_file(out / name):
        yield Problem(name, "missing", "it lists the rejected rows")
    elif bad.isdisjoint(parts):
        whole = hashlib.sha256()
        for part in parts:
            whole.update((out / part).read_bytes())
        if whole.hexdigest() != sha256_of(out / name):
            yield Problem(name, "damaged", "it is not the list of the shards' rejects")


def _note_damage(out: Path, receipts: list[Receipt], paths: set[str]) -> None:
    """A build trusts a file whose times are unchanged, so it has to be told of damage that left no trace."""
    note = out / STATE_FOLDER / DAMAGED
    damaged = [receipt.fingerprint for receipt in receipts if paths & paths_of([receipt])]
    # The dataset may be someone else's, or read-only.
    with suppress(OSError, NotImplementedError):
        if damaged:
            write_anew(note, json.dumps(damaged).encode())
        elif note.exists():
            delete(note)


def stray_shards(
    out: Path, shard_format: Format, splits: Iterable[str], ours: Iterable[Receipt]
) -> list[str]:
    """Their paths within `out`."""
    patterns = [*map(shard_format.shard_glob, splits), f"data/**/*{shard_format.extension}"]
    start = len(str(out).rstrip("/")) + 1
    found = {str(path)[start:].replace("\\", "/") for pattern in patterns for path in out.glob(pattern)}
    return sorted(
        path for path in found - paths_of(ours) if "/." not in f"/{path}" and (out / path).is_file()
    )
