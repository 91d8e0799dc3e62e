"""`shardsmith verify`: checks a dataset's files against its manifest."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from datasets.info import DatasetInfosDict

from ..errors import ShardsmithError
from ..formats.base import Format
from ..formats.receipts import INDEX, REJECTS, STATE_FOLDER, Receipt, StoredFile, paths_of
from ..storage.files import delete, sha256_of
from ..storage.paths import is_remote
from ..workers.pool import ordered_map, usable_cores
from ..workers.process import Report, WorkerFailure
from ..workers.progress import Bar
from .card import render_card
from .card_text import CardText
from .index import read_index
from .manifest import CARD, CARD_HEADER, DAMAGED, REJECT_LIST, Manifest
from .opening import opened
from .reading import read
from .rows import Rows
from .stored import open_format

_ROWS_PER_TASK = 256
_ROW_TIMEOUT_SECONDS = 600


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
        manifest = Manifest.of(folder)
        shard_format = open_format(folder, manifest)
        receipts = list(manifest.receipts())
        files = [file for receipt in receipts for file in receipt.files.values()]
        problems = _file_problems(folder, files)
        bad_paths = {problem.path for problem in problems}
        problems += _count_problems(folder, receipts, bad_paths)
        if deep:
            problems += _decoding_problems(folder, manifest, {problem.path for problem in problems})
        strays = stray_shards(folder, shard_format, manifest.splits, receipts)
        problems += [Problem(path, "stray", "the manifest does not name it") for path in strays]
        # A pushed dataset was found through its repo's card, and has no list of rejects.
        if all(receipt.fingerprint for receipt in receipts):
            problems += _card_problems(folder, manifest, shard_format)
            problems += _reject_list_problems(folder, manifest, shard_format, bad_paths)
            _note_damage(folder, receipts, {problem.path for problem in problems})
        rows = sum(receipt.rows for receipt in receipts)
        return Result(problems, len(files), sum(file.bytes for file in files), rows)


def _file_problems(out: Path, files: list[StoredFile]) -> list[Problem]:
    def check(file: StoredFile) -> Problem | None:
        if not (path := out / file.path).is_file():
            return Problem(file.path, "missing", "the manifest names it")
        if (size := path.stat().st_size) != file.bytes:
            return Problem(file.path, "damaged", f"it has {size:,} bytes instead of {file.bytes:,}")
        if sha256_of(path) != file.sha256:
            return Problem(file.path, "damaged", "its SHA-256 differs from the manifest's")
        return None

    threads = ThreadPoolExecutor(8 if is_remote(out) else usable_cores())
    try:
        checked = threads.map(check, files)
        return list(filter(None, Bar(checked, unit=" files", desc="Hashing", total=len(files), delay=2)))
    finally:
        threads.shutdown(cancel_futures=True)


def _count_problems(out: Path, receipts: list[Receipt], bad_paths: set[str]) -> Iterator[Problem]:
    for receipt in receipts:
        if (index := receipt.files.get(INDEX)) and index.path not in bad_paths:
            rows = sum(block.rows for block, _ in read_index(out / index.path))
            if rows != receipt.rows:
                detail = f"it has {rows:,} rows, and the manifest says {receipt.rows:,}"
                yield Problem(_name(receipt), "damaged", detail)


def _name(receipt: Receipt) -> str:
    return receipt.data_files()[0].path


@dataclass(frozen=True)
class _Span:
    shard: str
    split: str
    positions: range


def _decoding_problems(out: Path, manifest: Manifest, bad_paths: set[str]) -> list[Problem]:
    spans = []
    for split, receipts in manifest.splits.items():
        start = 0
        for receipt in receipts:
            positions = range(start, start := start + receipt.rows)
            if bad_paths.isdisjoint(paths_of([receipt])):
                cuts = range(0, receipt.rows, _ROWS_PER_TASK)
                spans += [_Span(_name(receipt), split, positions[at : at + _ROWS_PER_TASK]) for at in cuts]
    splits = {split: read(out, split) for split in manifest.splits}
    decode, workers = partial(_decode, splits), min(usable_cores(), len(spans))
    problems: dict[str, Problem] = {}
    with (
        ordered_map(decode, spans, workers, lambda *_: _ROW_TIMEOUT_SECONDS, _retry) as results,
        Bar(desc="Decoding", total=sum(len(span.positions) for span in spans), delay=2) as bar,
    ):
        for span, damage in zip(spans, results, strict=True):
            bar.update(len(span.positions))
            if damage:
                problems.setdefault(span.shard, Problem(span.shard, "damaged", damage))
    return list(problems.values())


def _decode(splits: Mapping[str, Rows], span: _Span, report: Report) -> str | None:
    for position in span.positions:
        report(position)
        try:
            splits[span.split][position]
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            return f"row {position:,} of {span.split} does not decode: {error}"
    return None


def _retry(
    span: _Span, _: WorkerFailure, attempt: Callable[[_Span], str | WorkerFailure | None]
) -> str | None:
    """A row is to blame only if it kills or hangs a second worker too."""
    if isinstance(outcome := attempt(span), WorkerFailure):
        return f"the decoder of row {outcome.step:,} of {span.split} {outcome}"
    return outcome


def _card_problems(out: Path, manifest: Manifest, shard_format: Format) -> Iterator[Problem]:
    expected = _read_by_datasets(CardText.parse(render_card(manifest, shard_format)).header)
    for name in [shard_format.own_prefix + CARD, CARD_HEADER] if shard_format.own_prefix else [CARD]:
        if not (out / name).is_file():
            yield Problem(name, "missing", "it tells load_dataset what to read")
        elif damage := _card_damage(out / name, expected):
            yield Problem(name, "damaged", damage)


def _card_damage(path: Path, expected: dict[str, Any]) -> str | None:
    try:
        text = path.read_text("utf-8-sig")
        header = yaml.safe_load(text) if path.name == CARD_HEADER else CardText.parse(text).header
        found = _read_by_datasets(header)
    except UnicodeDecodeError:
        return "it is not UTF-8. Save it so, or a build will garble your own text"
    except (AttributeError, LookupError, ShardsmithError, TypeError, ValueError, yaml.YAMLError):
        return "its header is not valid, or lacks configs or dataset_info"
    wrong = [part for part in expected if found[part] != expected[part]]
    return f"its {' and '.join(wrong)} differ from the manifest's" if wrong else None


def _read_by_datasets(header: dict[str, Any]) -> dict[str, Any]:
    (info,) = DatasetInfosDict.from_dataset_card_data(header).values()
    sizes = {name: split.num_examples for name, split in info.splits.items()}
    return {"configs": header["configs"], "features": info.features, "split sizes": sizes}


def _reject_list_problems(
    out: Path, manifest: Manifest, shard_format: Format, bad_paths: set[str]
) -> Iterator[Problem]:
    name = shard_format.own_prefix + REJECT_LIST
    parts = [receipt.files[REJECTS].path for receipt in manifest.receipts() if REJECTS in receipt.files]
    if not (out / name).is_file():
        yield Problem(name, "missing", "it lists the rejected rows")
    elif bad_paths.isdisjoint(parts):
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
            note.write_text(json.dumps(damaged))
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
