"""Makes the finished shards the dataset. Stopped at any step, OUT is the old one, the new one or an error."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ..dataset.card import render_card, unfinished_card
from ..dataset.card_text import read_card
from ..dataset.manifest import CARD, CARD_HEADER, REJECT_LIST, Manifest
from ..formats.base import Format
from ..formats.receipts import INDEX, REJECTS, STATE_FOLDER, STATISTICS, Receipt, StoredFile
from ..storage.files import delete, delete_folder, digest, move, remove_if_empty, sha256_of, sync
from ..storage.paths import for_each
from .workspace import Workspace

_FAILED_REJECT_LIST = "rejects-of-failed-build.jsonl"


def placed(split: str, receipts: Iterable[Receipt], shard_format: Format) -> Iterator[Receipt]:
    """The receipts with their files' final paths. Shards that have rows are numbered without gaps."""
    number = 0
    for receipt in receipts:
        own = {
            INDEX: f"{STATE_FOLDER}/index/{split}-{number:05d}.jsonl",
            STATISTICS: f"{STATE_FOLDER}/statistics/{split}-{number:05d}.arrows",
            REJECTS: f"{STATE_FOLDER}/rejects/{receipt.fingerprint}.jsonl",
        }
        files = {
            role: replace(file, path=own.get(role) or shard_format.shard_path(split, number, role))
            for role, file in receipt.files.items()
        }
        yield replace(receipt, files=files)
        number += receipt.parts


def with_dataset_files(workspace: Workspace, manifest: Manifest, shard_format: Format) -> Manifest:
    """Stage the files that the format writes about all shards together, and add them to the manifest."""
    fingerprint = digest(manifest.to_json())
    receipt = workspace.finished(fingerprint, published_too=True)
    if not receipt:
        (folder := workspace.scratch / "dataset").mkdir()
        notes = shard_format.write_dataset_files(manifest.splits, workspace.locate, folder)
        files = {}
        for number, path in enumerate(sorted(filter(Path.is_file, folder.rglob("*")))):
            sync(path)
            role = f"file{number}"
            files[role] = StoredFile(
                path.relative_to(folder).as_posix(), path.stat().st_size, sha256_of(path)
            )
            move(path, workspace.scratch_path(role))
        if not files:
            return manifest
        workspace.stage(
            receipt := Receipt(fingerprint, 0, 0, {}, {}, files, notes or {}), workspace.scratch_path
        )
    return replace(manifest, dataset_files=receipt)


def block_stock_readers(workspace: Workspace) -> None:
    """Without a card, `load_dataset` would take whatever files it finds for the whole dataset."""
    _write_card(workspace, unfinished_card(_current_card(workspace)))


def list_rejects_of_failure(workspace: Workspace, receipts: Iterable[Receipt]) -> Path:
    """A published dataset keeps its own list."""
    is_published = workspace.manifest_path.exists()
    path = workspace.state / _FAILED_REJECT_LIST if is_published else workspace.reject_list_path
    lists = (workspace.locate(receipt, REJECTS) for receipt in receipts if receipt.rejected)
    workspace.write(path, (part.read_bytes() for part in lists))
    return path


def publish(workspace: Workspace, manifest: Manifest, shard_format: Format) -> None:
    out = workspace.out
    card = render_card(manifest, shard_format, _current_card(workspace))
    is_current = workspace.manifest_path.exists() and manifest == workspace.on_record
    if not is_current or any(_staged_files(workspace, manifest)):
        block_stock_readers(workspace)
        if workspace.manifest_path.exists():
            move(workspace.manifest_path, workspace.unpublished_path)
            sync(workspace.state)
        _clear_old_places(workspace, manifest)
        workspace.write(workspace.unpublished_path, manifest.to_json())
        moves = list(_staged_files(workspace, manifest))
        for_each(out, lambda paths: move(*paths), moves)
        for folder in {final.parent for _, final in moves}:
            sync(folder)

    lists = (out / receipt.files[REJECTS].path for receipt in manifest.receipts() if receipt.rejected)
    workspace.write(workspace.reject_list_path, (part.read_bytes() for part in lists))
    _write_card(workspace, card)
    if workspace.unpublished_path.exists():
        move(workspace.unpublished_path, workspace.manifest_path)
        sync(workspace.state)
    delete_folder(workspace.staging)
    delete(workspace.state / _FAILED_REJECT_LIST)


def _current_card(workspace: Workspace) -> str:
    return read_card(workspace.card_path) or read_card(
        _card_of_other_format(workspace) or workspace.card_path
    )


def _card_of_other_format(workspace: Workspace) -> Path | None:
    """Our card under its other name, left by a build in a format that does, or does not, hide it."""
    path = workspace.out / (CARD if workspace.own_prefix else f"_{CARD}")
    return path if "<!-- shardsmith:start -->" in read_card(path) else None


def _write_card(workspace: Workspace, card: str) -> None:
    workspace.write(workspace.card_path, card)
    if workspace.own_prefix:
        workspace.write(
            workspace.out / CARD_HEADER, card.removeprefix("---\n").partition("\n---\n")[0] + "\n"
        )
    if other := _card_of_other_format(workspace):
        delete(other.with_name(other.name.replace(CARD, REJECT_LIST)))
        if not workspace.own_prefix:
            delete(workspace.out / CARD_HEADER)
        delete(other)


def _staged_files(workspace: Workspace, manifest: Manifest) -> Iterator[tuple[Path, Path]]:
    for receipt in manifest.receipts():
        for role, file in receipt.files.items():
            if workspace.is_staged(receipt.fingerprint, role):
                yield workspace.staged_path(receipt.fingerprint, role), workspace.out / file.path


def _clear_old_places(workspace: Workspace, manifest: Manifest) -> None:
    """Delete stale files, and stage those that are kept under another name."""
    new_places = {
        (receipt.fingerprint, role): file.path
        for receipt in manifest.receipts()
        for role, file in receipt.files.items()
    }

    def clear(receipt: Receipt) -> None:
        for role, file in receipt.files.items():
            old, new_place = workspace.out / file.path, new_places.get((receipt.fingerprint, role))
            if new_place == file.path:
                continue
            if new_place and not workspace.is_staged(receipt.fingerprint, role) and old.exists():
                workspace.stage_file(old, receipt.fingerprint, role)
            else:
                delete(old)
            remove_if_empty(old.parent)

    for_each(workspace.out, clear, workspace.recorded_receipts())
    remove_if_empty(workspace.out / "data")
