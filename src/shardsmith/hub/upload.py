"""`shardsmith.push`: the shards in batches, and then one commit that switches the repo over to them.

A dataset goes in a folder named after its content, so new shards never replace the ones that the card still
names. `datasets` skips folders that start with two underscores unless the card names them, so they cannot
join a repo whose files it finds by itself either.
"""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import dirname
from typing import Any

from datasets.utils import tqdm
from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete

from ..dataset.card import render_card, unfinished_card
from ..dataset.card_text import CardText, read_card
from ..dataset.manifest import CARD, MANIFEST_PATH, TOP_FILES, Manifest
from ..dataset.opening import PUSHED_FOLDER, opened
from ..dataset.stored import open_format
from ..errors import ShardsmithError, UsageError, needs_repair
from ..formats.base import Format
from ..formats.receipts import LOCAL_NOTES, LOCAL_ROLES, Receipt, StoredFile
from ..storage.links import Links
from ..storage.paths import is_remote, open_stream
from .commits import Commits, uploads
from .repo import Repo, with_retries
from .repo_card import loader_of, loaders_of_other_configs, merged_card, parse_repo_card

_MAX_FILES_IN_FOLDER = 10_000
_MAX_FILES_IN_REPO = 100_000


def push(
    out: str | os.PathLike[str],
    repo_id: str,
    *,
    private: bool | None = None,
    revision: str | None = None,
    config_name: str = "default",
    token: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Upload the dataset in `out` to the Hub, sending only what the repo lacks.

    A new repo is private unless `private=False`. Returns what `shardsmith push --json` prints.
    """
    with opened(out, storage_options) as folder:
        # A wrong OUT is reported before a repo is created for it.
        Manifest.of(folder)
        Links(folder).check(TOP_FILES)
        return Destination(repo_id, private, revision, config_name, token).push(folder)


@dataclass(frozen=True)
class Version:
    """A built dataset as it is stored in a repo."""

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
        return cls(f"{PUSHED_FOLDER}/{config}/{hashlib.sha256(content).hexdigest()[:16]}", content, files)

    def missing(self, sizes: Mapping[str, int]) -> list[StoredFile]:
        """Those of its files that a repo lacks, given the size of each path in that."""
        return [file for file in self.files if sizes.get(f"{self.folder}/{file.path}") != file.bytes]


class Destination:
    """A config of a repo that exists and that the token can write to."""

    def __init__(
        self, repo_id: str, private: bool | None, revision: str | None, config: str, token: str | None = None
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", config) or "--" in config:
            raise UsageError(f"A config cannot be called {config!r}. Use letters, digits, `_`, `.` and `-`.")
        self._config, self._has_switched = config, False
        self._repo = Repo(repo_id, private, revision, token)

    def push(self, out: Path) -> dict[str, Any]:
        repo, manifest = self._repo, Manifest.of(out)
        shard_format = open_format(out, manifest)
        version = Version.of(manifest, self._config)
        written = read_card(out / (shard_format.own_prefix + CARD))
        card = CardText.parse(render_card(manifest, shard_format, written))
        present = self._check(shard_format, card, version.folder)
        missing, manifest_path = version.missing(present), f"{version.folder}/{MANIFEST_PATH}"

        commits = Commits(repo, f"Upload shards of {self._config}")
        # The manifest goes first, so that a later push can tell an abandoned one's files as ours.
        if manifest_path not in present:
            commits.add([CommitOperationAdd(manifest_path, version.manifest)])
        total = sum(file.bytes for file in missing)
        with tqdm(desc="Pushing", total=total, unit="B", unit_scale=True, disable=not missing or None) as bar:
            for group in uploads(missing):
                commits.add([_addition(out, file, version.folder) for file in group])
                bar.update(sum(file.bytes for file in group))
            commits.flush()
        self._has_switched = False
        with_retries(self._switch, version, card)
        return {
            "repo_id": repo.id,
            "url": repo.url,
            "revision": repo.revision,
            "config_name": self._config,
            "files_uploaded": len(missing),
            "bytes_uploaded": total,
            "commits": commits.count + self._has_switched,
        }

    def check_before_build(self, shard_format: Format, written: str) -> None:
        """All but the features and splits is known. `written` is the card that the build will keep."""
        card = CardText.parse(unfinished_card(written)).with_value("dataset_info", None)
        self._check(shard_format, card, f"{PUSHED_FOLDER}/{self._config}")

    def _check(self, shard_format: Format, local: CardText, folder: str) -> dict[str, int]:
        """The repo's files and their sizes, once it is clear that these shards and this card fit in."""
        _, sizes, remote = with_retries(self._remote_state)
        ours = loader_of(shard_format.shard_glob("train"))
        theirs = loaders_of_other_configs(remote, self._config, sizes)
        if theirs and ours not in theirs:
            raise ShardsmithError(
                f"The other configs of {self._repo.id} are {' and '.join(sorted(theirs))} files, and "
                "`datasets` reads a repo's configs all one way. Push to another repo or --revision."
            )
        card = merged_card(local, remote, self._config, folder, self._repo.id)
        if card != remote:
            with_retries(self._repo.check_card, card.render())
        return sizes

    def _remote_state(self) -> tuple[str, dict[str, int], CardText]:
        """The latest commit, the sizes of its files, and its card."""
        head, sizes = self._repo.head()
        content = self._repo.read(CARD, head) if CARD in sizes else b""
        try:
            return head, sizes, parse_repo_card(content, sizes)
        except ShardsmithError as error:
            raise ShardsmithError(f"The card in {self._repo.url} cannot be updated. {error}") from None

    def _switch(self, version: Version, local: CardText) -> None:
        """The last commit. It names its parent, so that an edit to the card in the meantime is not lost.

        If it lands without an answer, the next attempt finds nothing left to do.
        """
        repo = self._repo
        head, sizes, remote = self._remote_state()
        if missing := version.missing(sizes):
            raise ShardsmithError(
                f"{version.folder}/{missing[0].path} did not arrive in {repo.id}, so the card was left as it "
                "is. If the repo's .gitignore covers it, change that. Then run the same command again."
            )
        card = merged_card(local, remote, self._config, version.folder, repo.id)

        operations = list(self._deletions(sizes, version, head))
        if card != remote:
            operations.append(CommitOperationAdd(CARD, card.render().encode()))
        if operations:
            self._has_switched = True
            repo.commit(operations, f"Publish {self._config}", parent=head)

    def _deletions(self, sizes: dict[str, int], version: Version, head: str) -> Iterator[CommitOperation]:
        """Of this config's other versions, but not of files that someone put beside them."""
        pattern = re.compile(rf"({PUSHED_FOLDER}/{re.escape(self._config)}/\w+)/{re.escape(MANIFEST_PATH)}")
        for found in filter(None, map(pattern.fullmatch, sizes)):
            if (folder := found[1]) == version.folder:
                continue
            ours = {f"{folder}/{path}" for path in _listed_paths(self._repo.read(found[0], head))}
            inside = [path for path in sizes if path.startswith(f"{folder}/")]
            if ours.issuperset(inside):
                yield CommitOperationDelete(f"{folder}/", is_folder=True)
            else:
                yield from (CommitOperationDelete(path, is_folder=False) for path in inside if path in ours)


def _addition(out: Path, file: StoredFile, folder: str) -> CommitOperationAdd:
    path, path_in_repo = out / file.path, f"{folder}/{file.path}"
    if path.is_file():
        addition = CommitOperationAdd(path_in_repo, open_stream(path) if is_remote(path) else path)
        if addition.upload_info.sha256.hex() == file.sha256:
            return addition
    raise needs_repair(path)


def _listed_paths(manifest: bytes) -> set[str]:
    """The files that an uploaded manifest names, itself included. A damaged one names none."""
    try:
        stored = json.loads(manifest)
        receipts = [receipt for receipts in stored["splits"].values() for receipt in receipts]
        receipts += filter(None, [stored.get("dataset_files")])
        return {MANIFEST_PATH, *(file["path"] for receipt in receipts for file in receipt["files"].values())}
    except (AttributeError, KeyError, TypeError, ValueError):
        return set()


def _shareable(receipt: Receipt) -> Receipt:
    """Without the local files, and without what follows this machine's code and file times."""
    files = {role: file for role, file in receipt.files.items() if role not in LOCAL_ROLES}
    notes = {name: note for name, note in receipt.notes.items() if name not in LOCAL_NOTES}
    return replace(receipt, fingerprint="", files=files, notes=notes)
