"""Where finished shards wait to be published. Any number of processes, on any machines, may add to it.

A file's name holds its hash, and the receipt comes last. So when two attempts at a shard overlap, whichever
receipt stays names whole files of its own.
"""

import json
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ..formats.receipts import Receipt, StoredFile
from ..storage.files import changed_at, move, sha256_of, sync
from ..storage.paths import is_remote


@dataclass(frozen=True)
class Staging:
    folder: Path

    def file_path(self, receipt: Receipt, role: str) -> Path:
        return self.folder / f"{receipt.fingerprint}.{receipt.files[role].sha256[:16]}.{role}"

    def receipt_path(self, fingerprint: str) -> Path:
        return self.folder / f"{fingerprint}.receipt"

    def keep(self, receipt: Receipt, scratch: Path) -> None:
        """Take the shard whose files are in the local folder `scratch`."""
        for role, file in receipt.files.items():
            move(scratch / file.path, self.file_path(receipt, role))
        self.commit(receipt, scratch)

    def commit(self, receipt: Receipt, scratch: Path) -> None:
        (draft := scratch / uuid.uuid4().hex).write_text(json.dumps(asdict(receipt)))
        sync(draft)
        move(draft, self.receipt_path(receipt.fingerprint))
        sync(self.folder)

    def receipt(self, fingerprint: str) -> Receipt | None:
        with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
            return Receipt.from_dict(json.loads(self.receipt_path(fingerprint).read_bytes()))
        return None

    def is_intact(self, receipt: Receipt, role: str) -> bool:
        path, file = self.file_path(receipt, role), receipt.files[role]
        if is_remote(path):
            # An object is uploaded whole or not at all, and its name says what it holds.
            return path.is_file() and path.stat().st_size == file.bytes
        record = self.receipt_path(receipt.fingerprint)
        return is_intact(path, file, record if record.exists() else None)


def is_intact(path: Path, file: StoredFile, record: Path | None) -> bool:
    """`record` is the receipt or the manifest that describes it."""
    if not path.is_file() or (status := path.stat()).st_size != file.bytes:
        return False
    # A file that was not touched after its receipt need not be read again.
    if record is None:
        is_untouched = False
    elif is_remote(path):
        # A store tells the time in whole seconds.
        is_untouched = status.st_mtime < record.stat().st_mtime
    else:
        is_untouched = changed_at(status) <= changed_at(record.stat())
    return is_untouched or sha256_of(path) == file.sha256
