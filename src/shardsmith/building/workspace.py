"""OUT while it is being built: the lock, the shards that are finished, and where each one lies.

A finished shard is either staged, with a receipt beside it, or at the place that the manifest on record
gives. That manifest is `manifest.json`, or `unpublished.json` while files are being moved.
"""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from ..dataset.manifest import (
    CARD,
    CARD_HEADER,
    DAMAGED,
    MANIFEST_PATH,
    REJECT_LIST,
    DamagedManifest,
    Manifest,
)
from ..errors import ShardsmithError, logger
from ..formats.receipts import STATE_FOLDER, Receipt, StoredFile
from ..storage.files import (
    atomic_file,
    delete_folder,
    make_folder,
    move,
    names_in,
    remove_if_empty,
    sha256_of,
)
from ..storage.locks import locked
from ..storage.paths import is_remote

_SCRATCH, _LOCK, _RECEIPT = "scratch", "lock", "receipt"
_HARMLESS = {".DS_Store", ".git", ".gitattributes", ".gitkeep", "Thumbs.db", "lost+found"}


class Workspace:
    def __init__(self, out: Path, scratch: Path, prefix: str) -> None:
        self.out, self.own_prefix = out, prefix
        self.card_path, self.reject_list_path = out / (prefix + CARD), out / (prefix + REJECT_LIST)
        self.state = out / STATE_FOLDER
        self.scratch = scratch
        """On this machine."""
        self.shared_scratch = self.state / _SCRATCH
        """In OUT, for executors. If OUT is local the two are one."""
        self.staging = self.state / "staged"
        self.manifest_path = out / MANIFEST_PATH
        self.unpublished_path = self.state / "unpublished.json"
        self._record_path = self.manifest_path if self.manifest_path.is_file() else self.unpublished_path
        self._staged_names = names_in(self.staging)
        self.on_record = self._load_record() if self._record_path.is_file() else None
        self.recorded = {one.fingerprint: one for one in self.on_record.receipts()} if self.on_record else {}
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

    def staged_path(self, fingerprint: str, role: str) -> Path:
        return self.staging / f"{fingerprint}.{role}"

    def is_staged(self, fingerprint: str, role: str) -> bool:
        return self.staged_path(fingerprint, role).name in self._staged_names

    def stage_file(self, path: Path, fingerprint: str, role: str) -> None:
        move(path, staged := self.staged_path(fingerprint, role))
        self._staged_names.add(staged.name)

    def stage(self, receipt: Receipt, folder: Path) -> None:
        """Keep the shard whose files are in `folder`. The receipt comes last, and is the commit."""
        for role, file in receipt.files.items():
            self.stage_file(folder / file.path, receipt.fingerprint, role)
        self.write(self.staged_path(receipt.fingerprint, _RECEIPT), json.dumps(asdict(receipt)))

    def finished(self, fingerprint: str, *, published_too: bool) -> Receipt | None:
        """The receipt of this shard, if an earlier run finished it and its files are intact."""
        candidates = []
        if self.is_staged(fingerprint, _RECEIPT):
            path = self.staged_path(fingerprint, _RECEIPT)
            with suppress(KeyError, TypeError, ValueError):
                candidates.append((Receipt.from_dict(json.loads(path.read_bytes())), path))
        reusable = published_too or self._record_path != self.manifest_path
        if reusable and fingerprint in self.recorded and fingerprint not in self.damaged:
            candidates.append((self.recorded[fingerprint], self._record_path))
        for receipt, record in candidates:
            if all(_intact(self.locate(receipt, role), file, record) for role, file in receipt.files.items()):
                return receipt
        return None

    def locate(self, receipt: Receipt, role: str) -> Path:
        staged = self.staged_path(receipt.fingerprint, role)
        recorded = self.recorded.get(receipt.fingerprint)
        if staged.name in self._staged_names or not recorded or role not in recorded.files:
            return staged
        return self.out / recorded.files[role].path

    def write(self, path: Path, content: str | Iterable[bytes]) -> None:
        with atomic_file(path, self.scratch / "draft") as file:
            file.writelines([content.encode()] if isinstance(content, str) else content)


def _intact(path: Path, file: StoredFile, record: Path) -> bool:
    if not path.is_file() or (status := path.stat()).st_size != file.bytes:
        return False
    # A file that was not touched after its receipt need not be read again.
    if is_remote(path):
        # A store tells the time in whole seconds.
        is_untouched = status.st_mtime < record.stat().st_mtime
    else:
        is_untouched = status.st_ctime_ns <= record.stat().st_ctime_ns
    return is_untouched or sha256_of(path) == file.sha256


@contextmanager
def open_workspace(out: Path, own_prefix: str, *, beside_other_files: bool) -> Iterator[Workspace]:
    """Claim `out` for one build."""
    state = out / STATE_FOLDER
    is_new = not out.exists()
    if not is_new and not state.is_dir():
        _check_free(out, beside_other_files, own_prefix)
    make_folder(state)
    with ExitStack() as cleanup:
        if is_new:
            cleanup.callback(remove_if_empty, out)
        cleanup.enter_context(locked(state / _LOCK, out))
        cleanup.callback(_remove_unused_state, out)
        delete_folder(scratch := state / _SCRATCH)
        make_folder(scratch)
        cleanup.callback(delete_folder, scratch)
        if is_remote(out):
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shardsmith-")))
        yield Workspace(out, scratch, own_prefix)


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
