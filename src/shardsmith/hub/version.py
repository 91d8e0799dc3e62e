"""A built dataset as it lies in a repo: in a folder named after its content.

So new shards never replace the ones that the card still names. `datasets` skips folders that start with two
underscores unless the card names them, so they cannot join a repo whose files it finds by itself either.
"""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, replace
from posixpath import dirname

from ..dataset.manifest import MANIFEST_PATH, Manifest
from ..dataset.opening import PUSHED_FOLDER
from ..errors import ShardsmithError
from ..formats.receipts import LOCAL_ROLES, Receipt, StoredFile

_MAX_FILES_IN_FOLDER = 10_000
_MAX_FILES_IN_REPO = 100_000


@dataclass(frozen=True)
class Version:
    folder: str
    manifest: bytes
    files: list[StoredFile]

    @classmethod
    def of(cls, manifest: Manifest, config: str) -> "Version":
        shared = replace(
            manifest,
            splits={name: list(map(_shareable, receipts)) for name, receipts in manifest.splits.items()},
            dataset_files=manifest.dataset_files and _shareable(manifest.dataset_files),
        )
        content = shared.to_json().encode()
        files = [file for receipt in shared.receipts() for file in receipt.files.values()]
        fullest = max(Counter(dirname(file.path) for file in files).values())
        if fullest > _MAX_FILES_IN_FOLDER or len(files) >= _MAX_FILES_IN_REPO:
            raise ShardsmithError(
                f"The dataset has {len(files):,} files, {fullest:,} of them in one folder, which is over the "
                "Hub's limits. Build it with a larger --shard-size."
            )
        return cls(f"{config_folder(config)}/{hashlib.sha256(content).hexdigest()[:16]}", content, files)

    @property
    def manifest_path(self) -> str:
        return f"{self.folder}/{MANIFEST_PATH}"

    def path_of(self, file: StoredFile) -> str:
        return f"{self.folder}/{file.path}"


def config_folder(config: str) -> str:
    return f"{PUSHED_FOLDER}/{config}"


def listed_paths(manifest: str) -> set[str]:
    """The files that an uploaded manifest names, itself included. A damaged one names none."""
    try:
        stored = json.loads(manifest)
        receipts = [receipt for receipts in stored["splits"].values() for receipt in receipts]
        receipts += filter(None, [stored.get("dataset_files")])
        return {MANIFEST_PATH, *(file["path"] for receipt in receipts for file in receipt["files"].values())}
    except (AttributeError, KeyError, TypeError, ValueError):
        return set()


def _shareable(receipt: Receipt) -> Receipt:
    """Without the local files, and without the fingerprint, which follows this machine's file times."""
    files = {role: file for role, file in receipt.files.items() if role not in LOCAL_ROLES}
    return replace(receipt, fingerprint="", files=files)
