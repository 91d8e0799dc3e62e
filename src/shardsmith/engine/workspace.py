"""OUT while it is being built: the lock, the shards that are finished, and where each one lies.

A finished shard is either staged, with a receipt beside it, or at the place that the manifest on record
gives. That manifest is `manifest.json`, or `unpublished.json` while files are being moved.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import ShardsmithError
from ..manifest import MANIFEST_PATH, STATE_FOLDER, Manifest, Receipt, StoredFile
from .files import move, sha256_of, write_atomically

CARD = "README.md"
REJECT_LIST = "rejects.jsonl"
HIDING_PREFIX = "_"
CARD_HEADER = ".huggingface.yaml"
"""Where `datasets` looks for the card's header when there is no README.md."""
_OWN_NAMES = {CARD, REJECT_LIST, "data"}
_OWN_HIDDEN_NAMES = {HIDING_PREFIX + CARD, HIDING_PREFIX + REJECT_LIST, CARD_HEADER}
_HARMLESS = {".DS_Store", ".git", ".gitattributes", ".gitkeep", "Thumbs.db", "lost+found"}


class Workspace:
    def __init__(self, out: Path, hide_own_files: bool = False) -> None:
        self.out = out
        self.hides_own_files = hide_own_files
        prefix = HIDING_PREFIX if hide_own_files else ""
        self.card_path, self.reject_list_path = out / (prefix + CARD), out / (prefix + REJECT_LIST)
        self.state = out / STATE_FOLDER
        self.scratch = self.state / "scratch"
        self.staging = self.state / "staged"
        self.manifest_path = out / MANIFEST_PATH
        self.unpublished_path = self.state / "unpublished.json"
        self._record_path = next(filter(Path.is_file, [self.manifest_path, self.unpublished_path]), None)
        self.on_record = Manifest.load(self._record_path) if self._record_path else None
        self._recorded = {receipt.fingerprint: receipt for receipt in self.recorded_receipts()}

    def recorded_receipts(self) -> Iterator[Receipt]:
        return self.on_record.receipts() if self.on_record else iter(())

    def staged_path(self, fingerprint: str, role: str) -> Path:
        return self.staging / f"{fingerprint}.{role}"

    def scratch_path(self, role: str) -> Path:
        return self.scratch / f"shard.{role}"

    def stage(self, receipt: Receipt) -> None:
        """Keep a shard that was written to `scratch_path`. The receipt comes last, and is the commit."""
        for role in receipt.files:
            move(self.scratch_path(role), self.staged_path(receipt.fingerprint, role))
        self.write(self._receipt_path(receipt.fingerprint), json.dumps(asdict(receipt)))

    def finished(self, fingerprint: str, *, published_too: bool) -> Receipt | None:
        """The receipt of this shard, if an earlier run finished it and its files are intact."""
        candidates = []
        with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
            path = self._receipt_path(fingerprint)
            candidates.append((Receipt.from_dict(json.loads(path.read_bytes())), path))
        reusable = published_too or self._record_path != self.manifest_path
        if self._record_path and reusable and fingerprint in self._recorded:
            candidates.append((self._recorded[fingerprint], self._record_path))
        for receipt, record in candidates:
            if all(_intact(self.locate(receipt, role), file, record) for role, file in receipt.files.items()):
                return receipt
        return None

    def locate(self, receipt: Receipt, role: str) -> Path:
        staged = self.staged_path(receipt.fingerprint, role)
        recorded = self._recorded.get(receipt.fingerprint)
        if staged.exists() or not recorded or role not in recorded.files:
            return staged
        return self.out / recorded.files[role].path

    def write(self, path: Path, text: str) -> None:
        write_atomically(path, [text.encode()], self.scratch)

    def _receipt_path(self, fingerprint: str) -> Path:
        return self.staged_path(fingerprint, "receipt")


def _intact(path: Path, file: StoredFile, record: Path) -> bool:
    if not path.is_file() or (status := path.stat()).st_size != file.bytes:
        return False
    # A file that was not touched after its receipt need not be read again.
    return status.st_ctime_ns <= record.stat().st_ctime_ns or sha256_of(path) == file.sha256


@contextmanager
def open_workspace(
    out: Path, *, beside_other_files: bool, hide_own_files: bool = False
) -> Iterator[Workspace]:
    """Claim `out` for one build."""
    state = out / STATE_FOLDER
    is_new = not out.exists()
    if not is_new and not state.is_dir():
        _check_free(out, beside_other_files, hide_own_files)
    state.mkdir(parents=True, exist_ok=True)
    lock = FileLock(state / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise ShardsmithError(
            f"Another build is writing to {out}. Wait for it, or choose another OUT."
        ) from None
    try:
        workspace = Workspace(out, hide_own_files)
        shutil.rmtree(workspace.scratch, ignore_errors=True)
        workspace.scratch.mkdir(exist_ok=True)
        try:
            yield workspace
        finally:
            shutil.rmtree(workspace.scratch, ignore_errors=True)
    finally:
        # A build that stopped before it had anything to keep leaves no trace.
        has_card = (out / CARD).exists() or (out / (HIDING_PREFIX + CARD)).exists()
        nothing_kept = os.listdir(state) in ([], ["lock"]) and not has_card
        if nothing_kept:
            shutil.rmtree(state, ignore_errors=True)
        lock.release()
        if nothing_kept and is_new:
            with suppress(OSError):
                out.rmdir()


def _check_free(out: Path, beside_other_files: bool, hide_own_files: bool) -> None:
    if not out.is_dir():
        raise ShardsmithError(f"{out} is a file. OUT must be a folder.")
    names = sorted(set(os.listdir(out)) - _HARMLESS)
    own = _OWN_NAMES | _OWN_HIDDEN_NAMES if hide_own_files else _OWN_NAMES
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
