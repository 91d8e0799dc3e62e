"""OUT while it is being built: the lock, the shards that are finished, and where each one lies.

A finished shard is either staged, with a receipt beside it, or at the place that the manifest on record
gives. That manifest is `manifest.json`, or `unpublished.json` while files are being moved.
"""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..dataset.manifest import (
    CARD,
    CARD_HEADER,
    DAMAGED,
    MANIFEST_PATH,
    REJECT_LIST,
    TOP_FILES,
    DamagedManifest,
    Manifest,
)
from ..errors import ShardsmithError, logger
from ..formats.receipts import STATE_FOLDER, Receipt, paths_of
from ..storage.files import (
    atomic_file,
    delete,
    delete_folder,
    make_folder,
    move,
    names_in,
    remove_if_empty,
)
from ..storage.links import Links
from ..storage.locks import locked
from ..storage.paths import is_remote
from ..workers.starting import check_main_guard
from .staging import Staging, is_intact

STAGING_FOLDER, PLAN_FOLDER, SLURM_FOLDER = "staged", "plan", "slurm"
_SCRATCH, _LOCK = "scratch", "lock"
_FAILED_REJECT_LIST = "rejects-of-failed-build.jsonl"
_HARMLESS = {".DS_Store", ".git", ".gitattributes", ".gitkeep", "Thumbs.db", "lost+found"}


class Workspace:
    def __init__(self, out: Path, scratch: Path, prefix: str) -> None:
        self.out, self.own_prefix = out, prefix
        self.card_path, self.reject_list_path = out / (prefix + CARD), out / (prefix + REJECT_LIST)
        self.state = out / STATE_FOLDER
        self.scratch = scratch
        """On this machine."""
        self.staging = Staging(self.state / STAGING_FOLDER)
        self.manifest_path = out / MANIFEST_PATH
        self.unpublished_path = self.state / "unpublished.json"
        self._record_path = self.manifest_path if self.manifest_path.is_file() else self.unpublished_path
        self.look_at_staging()
        self.on_record = self._load_record() if self._record_path.is_file() else None
        self.recorded = {one.fingerprint: one for one in self.on_record.receipts()} if self.on_record else {}
        self.check_links(paths_of(self.recorded.values()))
        self.was_published = bool(self.on_record or names_in(self.state / "index"))
        self.damaged: set[str] = set()
        """The fingerprints that `verify` noted."""
        with suppress(FileNotFoundError, TypeError, ValueError):
            self.damaged = set(json.loads((self.state / DAMAGED).read_bytes()))

    def _load_record(self) -> Manifest | None:
        try:
            return Manifest.load(self._record_path)
        except DamagedManifest:
            logger.warning("%s is damaged, so all is built anew.", self._record_path)
            move(self._record_path, self.state / "damaged-manifest.json")
            return None

    def check_links(self, paths: Iterable[str]) -> None:
        """Before any of these, which are relative to OUT, is read or written."""
        links, paths = Links(self.out, for_writing=True), sorted(paths)
        links.check(paths)
        links.check_unshared(paths, lambda folder: os.path.isfile(folder / MANIFEST_PATH))

    @property
    def reject_list_of_failure(self) -> Path:
        """A published dataset keeps its own list."""
        return self.state / _FAILED_REJECT_LIST if self.manifest_path.exists() else self.reject_list_path

    def look_at_staging(self) -> None:
        """One listing, since each question to a store is a request."""
        self._staged_names = names_in(self.staging.folder)

    def is_staged(self, receipt: Receipt, role: str) -> bool:
        return self.staging.file_path(receipt, role).name in self._staged_names

    def stage_file(self, path: Path, receipt: Receipt, role: str) -> None:
        move(path, staged := self.staging.file_path(receipt, role))
        self._staged_names.add(staged.name)

    def discard(self, fingerprint: str) -> None:
        if (path := self.staging.receipt_path(fingerprint)).name in self._staged_names:
            delete(path)

    def finished(self, fingerprint: str, *, published_too: bool) -> Receipt | None:
        """The receipt of this shard, if an earlier run finished it and its files are intact."""
        reusable = published_too or self._record_path != self.manifest_path
        recorded = self.recorded.get(fingerprint) if reusable and fingerprint not in self.damaged else None
        has_receipt = self.staging.receipt_path(fingerprint).name in self._staged_names
        staged = self.staging.receipt(fingerprint) if has_receipt else None

        def is_whole(receipt: Receipt, role: str) -> bool:
            if self.is_staged(receipt, role):
                return self.staging.is_intact(receipt, role)
            path = recorded and self._recorded_path(receipt, role)
            return bool(path and is_intact(path, receipt.files[role], self._record_path))

        candidates = filter(None, [staged, recorded])
        return next((one for one in candidates if all(is_whole(one, role) for role in one.files)), None)

    def locate(self, receipt: Receipt, role: str) -> Path:
        recorded = None if self.is_staged(receipt, role) else self._recorded_path(receipt, role)
        staged = self.staging.file_path(receipt, role)
        return recorded if recorded and not staged.exists() else staged

    def _recorded_path(self, receipt: Receipt, role: str) -> Path | None:
        file = (recorded := self.recorded.get(receipt.fingerprint)) and recorded.files.get(role)
        return self.out / file.path if file and file.sha256 == receipt.files[role].sha256 else None

    def forget_plan(self) -> None:
        delete(self.state / PLAN_FOLDER / "plan.json")
        delete_folder(self.state / PLAN_FOLDER)

    def clear_up(self) -> None:
        """After publishing."""
        self.forget_plan()
        delete_folder(self.staging.folder)
        delete(self.state / _FAILED_REJECT_LIST)
        if self.damaged:
            delete(self.state / DAMAGED)

    def write(self, path: Path, content: str | Iterable[bytes]) -> None:
        with atomic_file(path, self.scratch / "draft") as file:
            file.writelines([content.encode()] if isinstance(content, str) else content)


@contextmanager
def open_workspace(out: Path, own_prefix: str, *, beside_other_files: bool = False) -> Iterator[Workspace]:
    """Claim `out` for one build."""
    state = out / STATE_FOLDER
    check_writable(out)
    is_new = not out.exists()
    if not is_new and not state.is_dir():
        _check_free(out, beside_other_files, own_prefix)
    make_folder(state)
    with ExitStack() as cleanup:
        if is_new:
            cleanup.callback(remove_if_empty, out)
        if sys.platform == "win32":
            # There the lock's file, and so its folder, can go only after its release.
            cleanup.callback(_remove_unused_state, out)
        try:
            cleanup.enter_context(locked(state / _LOCK, out))
        except ShardsmithError:
            # The other build may be this worker's own parent.
            check_main_guard()
            raise
        cleanup.callback(_remove_unused_state, out)
        if is_remote(out):
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shardsmith-")))
        else:
            delete_folder(scratch := state / _SCRATCH)
            make_folder(scratch)
            cleanup.callback(delete_folder, scratch)
            # What could not be deleted is not written to either, since it may be a hard link.
            scratch = Path(tempfile.mkdtemp(dir=scratch)) if names_in(scratch) else scratch
        yield Workspace(out, scratch, own_prefix)


def check_writable(out: Path) -> None:
    """Refuse the links that a build, or a part of one, would write or read through."""
    (links := Links(out, for_writing=True)).check(TOP_FILES)
    # submitit makes links there, in a folder that is new for each build.
    links.check_folder(STATE_FOLDER, but=(f"{STATE_FOLDER}/{SLURM_FOLDER}/",))


def _remove_unused_state(out: Path) -> None:
    # This also runs after the storage has failed, and must not hide that error.
    with suppress(OSError):
        if names_in(out / STATE_FOLDER) <= {_LOCK} and not names_in(out) & {CARD, f"_{CARD}"}:
            delete_folder(out / STATE_FOLDER)


def _check_free(out: Path, beside_other_files: bool, prefix: str) -> None:
    if not out.is_dir():
        raise ShardsmithError(f"{out} is a file. OUT must be a folder.")
    names = sorted(names_in(out) - _HARMLESS)
    own = {"data", CARD, REJECT_LIST, prefix + CARD, prefix + REJECT_LIST, prefix and CARD_HEADER}
    if in_the_way := [name for name in names if name in own]:
        raise ShardsmithError(
            f"{out} holds {in_the_way[0]}, which Shardsmith did not write and will not replace. "
            "Choose an empty or new folder."
        )
    if names and not beside_other_files:
        raise ShardsmithError(
            f"{out} is not empty, and is not a Shardsmith dataset. Choose an empty or new folder, "
            "or pass --overwrite to build beside its files."
        )
