"""Makes the finished shards the dataset. Stopped at any step, OUT is the old one, the new one or an error."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path
from posixpath import basename, dirname

from ..dataset import llama_factory
from ..dataset.card import render_card, unfinished_card
from ..dataset.card_text import CardText, read_card
from ..dataset.manifest import CARD, CARD_HEADER, PROCESSOR_FOLDER, REJECT_LIST, Manifest
from ..dataset.verify import stray_shards
from ..errors import ShardsmithError, logger, some
from ..formats.base import Format
from ..formats.receipts import (
    FILTERED,
    INDEX,
    REJECTS,
    STATE_FOLDER,
    STATISTICS,
    Receipt,
    StoredFile,
    paths_of,
)
from ..storage.files import delete, digest, move, names_in, remove_if_empty, sha256_of, sync
from ..storage.links import Links
from ..storage.paths import for_each
from .workspace import Workspace

_SET_ASIDE = "_set_aside"


def placed(split: str, receipts: Iterable[Receipt], shard_format: Format) -> Iterator[Receipt]:
    """The receipts with their files' final paths. Shards that have rows are numbered without gaps."""
    number = 0
    for receipt in receipts:
        own = {
            INDEX: f"{STATE_FOLDER}/index/{split}-{number:05d}.jsonl",
            STATISTICS: f"{STATE_FOLDER}/statistics/{split}-{number:05d}.arrows",
            REJECTS: f"{STATE_FOLDER}/rejects/{receipt.fingerprint}.jsonl",
            FILTERED: f"{STATE_FOLDER}/filtered/{receipt.fingerprint}.jsonl",
        }
        files = {
            role: replace(file, path=own.get(role) or shard_format.shard_path(split, number, role))
            for role, file in receipt.files.items()
        }
        yield replace(receipt, files=files)
        number += receipt.parts


def with_dataset_files(
    workspace: Workspace, manifest: Manifest, shard_format: Format, processor_files: Mapping[str, str]
) -> Manifest:
    """Stage the format's and the steps' files about all shards together, and add them to the manifest."""
    fingerprint = digest(manifest.to_json())
    receipt = workspace.finished(fingerprint, published_too=True)
    if not receipt:
        (folder := workspace.scratch / "dataset").mkdir()
        notes = shard_format.write_dataset_files(manifest.splits, workspace.locate, folder)
        llama_factory.write_dataset_info(manifest, shard_format, workspace.locate, folder)
        for name, text in processor_files.items():
            (place := folder / (workspace.own_prefix + PROCESSOR_FOLDER)).mkdir(exist_ok=True)
            (place / name).write_bytes(text.encode())
        files = {}
        for number, path in enumerate(sorted(filter(Path.is_file, folder.rglob("*")))):
            sync(path)
            name = path.relative_to(folder).as_posix()
            files[f"file{number}"] = StoredFile(name, path.stat().st_size, sha256_of(path))
        if not files:
            return manifest
        receipt = Receipt(fingerprint, 0, 0, {}, {}, files, notes or {})
        workspace.staging.keep(receipt, folder)
        workspace.look_at_staging()
    return replace(manifest, dataset_files=receipt)


def refuse_foreign_shards(workspace: Workspace, shard_format: Format, splits: Iterable[str]) -> None:
    """In a folder that was never our dataset, files that look like shards are someone else's."""
    if not workspace.was_published and (strays := stray_shards(workspace.out, shard_format, splits, [])):
        raise _refusal(workspace.out, strays[0])


def refuse_foreign_processor(workspace: Workspace, names: Collection[str]) -> None:
    """Publishing would refuse these too, but only after the whole build."""
    out, folder = workspace.out, workspace.own_prefix + PROCESSOR_FOLDER
    workspace.check_links(paths := [f"{folder}/{name}" for name in names])
    if names and (out / folder).is_file():
        raise _refusal(out, folder)
    for path in () if workspace.was_published else paths:
        if (out / path).exists():
            raise _refusal(out, path)


def check_card(workspace: Workspace) -> None:
    """One that cannot be updated stops the build now, and not once all its shards are made."""
    unfinished_card(current_card(workspace))


def block_stock_readers(workspace: Workspace) -> None:
    """Without a card, `load_dataset` would take whatever files it finds for the whole dataset."""
    _write_card(workspace, unfinished_card(current_card(workspace)))


def publish(workspace: Workspace, manifest: Manifest, shard_format: Format) -> None:
    out = workspace.out
    _check_links(workspace, manifest)
    _set_strays_aside(workspace, manifest, shard_format)
    card = render_card(manifest, shard_format, current_card(workspace))
    is_current = workspace.manifest_path.exists() and manifest == workspace.on_record
    if not is_current or _staged_files(workspace, manifest):
        block_stock_readers(workspace)
        if workspace.manifest_path.exists():
            move(workspace.manifest_path, workspace.unpublished_path)
            sync(workspace.state)
        _clear_old_places(workspace, manifest)
        workspace.write(workspace.unpublished_path, manifest.to_json())
        moves = _staged_files(workspace, manifest)
        for_each(out, lambda staged: move(staged, moves[staged]), moves)
        for folder in {final.parent for final in moves.values()}:
            sync(folder)

    lists = (out / receipt.files[REJECTS].path for receipt in manifest.receipts() if receipt.rejected)
    workspace.write(workspace.reject_list_path, (part.read_bytes() for part in lists))
    _write_card(workspace, card)
    if workspace.unpublished_path.exists():
        move(workspace.unpublished_path, workspace.manifest_path)
        sync(workspace.state)
    workspace.clear_up()


def _check_links(workspace: Workspace, manifest: Manifest) -> None:
    """Of the places that get a file, and of the files on record that are deleted, moved or replaced."""
    workspace.check_links(new := paths_of(manifest.receipts()))
    kept = {
        (receipt.fingerprint, role, file)
        for receipt in manifest.receipts()
        for role, file in receipt.files.items()
        if not workspace.is_staged(receipt, role)
    }
    old = [(one.fingerprint, *item) for one in workspace.recorded.values() for item in one.files.items()]
    leaving = [file.path for fingerprint, role, file in old if (fingerprint, role, file) not in kept]
    Links(workspace.out).check_removable(leaving, {file.path: file.sha256 for *_, file in old}, new)


def _set_strays_aside(workspace: Workspace, manifest: Manifest, shard_format: Format) -> None:
    """Move the files that no manifest names, and that look like shards or lie where ours go.

    They are never deleted, since we may not have written them.
    """
    out, recorded, names = workspace.out, workspace.recorded.values(), cache(names_in)
    new = {file.path for receipt in manifest.receipts() for file in receipt.data_files()} - paths_of(recorded)
    in_the_way = [path for path in new if basename(path) in names(out / dirname(path))]
    strays = sorted({*stray_shards(out, shard_format, manifest.splits, recorded), *in_the_way})
    if strays and not workspace.was_published:
        raise _refusal(out, strays[0])
    if strays:
        workspace.check_links([_SET_ASIDE])
        Links(out).check_removable(strays, {}, ())
        taken = names_in(out / _SET_ASIDE)
        folder = out / _SET_ASIDE / next(name for name in map(str, count(1)) if name not in taken)
        for path in strays:
            move(out / path, folder / path)
        logger.warning("Moved to %s, as no part of the dataset: %s.", folder, some(strays, 1))


def _refusal(out: Path, path: str) -> ShardsmithError:
    return ShardsmithError(
        f"{out} holds {path}, which Shardsmith did not write and readers would take for part of the dataset. "
        "Move it away, or choose an empty or new folder."
    )


def current_card(workspace: Workspace) -> str:
    return read_card(workspace.card_path) or _card_of_other_format(workspace)


def _card_of_other_format(workspace: Workspace) -> str:
    """Our card under its other name, left by a build in a format that does, or does not, hide it."""
    card = read_card(workspace.out / (CARD if workspace.own_prefix else f"_{CARD}"))
    return card if CardText({}, card).has_section() else ""


def _write_card(workspace: Workspace, card: str) -> None:
    workspace.write(workspace.card_path, card)
    if workspace.own_prefix:
        workspace.write(workspace.out / CARD_HEADER, CardText.parse(card).source)
    if _card_of_other_format(workspace):
        # That card goes last, since it shows that the others are ours.
        stale = [REJECT_LIST, CARD] if workspace.own_prefix else [f"_{REJECT_LIST}", CARD_HEADER, f"_{CARD}"]
        for name in stale:
            delete(workspace.out / name)


def _staged_files(workspace: Workspace, manifest: Manifest) -> dict[Path, Path]:
    """Where each of them goes."""
    return {
        workspace.staging.file_path(receipt, role): workspace.out / file.path
        for receipt in manifest.receipts()
        for role, file in receipt.files.items()
        if workspace.is_staged(receipt, role)
    }


def _clear_old_places(workspace: Workspace, manifest: Manifest) -> None:
    """Delete stale files, and stage those that are kept under another name."""
    new_files = {
        (one.fingerprint, role): file for one in manifest.receipts() for role, file in one.files.items()
    }

    def clear(receipt: Receipt) -> None:
        for role, file in receipt.files.items():
            old, new = workspace.out / file.path, new_files.get((receipt.fingerprint, role))
            if new == file:
                continue
            if new and new.sha256 == file.sha256 and not workspace.is_staged(receipt, role) and old.exists():
                workspace.stage_file(old, receipt, role)
            else:
                delete(old)
            remove_if_empty(old.parent)

    for_each(workspace.out, clear, workspace.recorded.values())
    remove_if_empty(workspace.out / "data")
