"""Keeps a dataset, which may be a stranger's, from leading to files that are not its own.

The dataset's folder may be a link. Within it, only two kinds of link are followed:

- `data`, or a folder in it, for shards that lie on another disk. Nothing shows who made such a link, so only
  files with a shard's name are touched behind it, and their content decides whether they may be removed.
- For reading, a file that the Hub's cache, git-annex or DVC has replaced by a link into its store.

Any other is refused, even one that stays inside: a clone's `.git/config` may hold a token.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path, PureWindowsPath
from posixpath import dirname

from ..errors import ShardsmithError
from .files import sha256_of
from .paths import is_remote

_LINKABLE_FOLDER = re.compile(r"data(/\w+)?")
# What the formats put in `data`.
_SHARD = re.compile(
    r"data/(\w+)/\1-\d{5,}\.(parquet|arrow|tar|tar\.idx)"
    r"|data/[^/\\]+_(\d+(\.\w+)?_(data|starts)\.npy|meta\.pkl|ids\.txt)"
)
_STORES = (".git/annex/objects", ".dvc/cache")
_HUB_REPO = re.compile(r"(datasets|models|spaces)--.+")
_HASH = re.compile(r"[0-9a-f]{64}")


def check_inside(path: str) -> None:
    """For a path that a dataset's own files give. Windows has the more ways to leave a folder."""
    parsed = PureWindowsPath(path)
    if parsed.anchor or ".." in parsed.parts or "\0" in path or "://" in path:
        raise ValueError(f"{path} lies outside the dataset")


def check_names(*names: str) -> None:
    """For what becomes a part of a file's name, such as a split or a fingerprint."""
    for name in names:
        if name == ".." or "/" in name or "\\" in name or "\0" in name:
            raise ValueError(f"{name} cannot be part of a file's name")


class Links:
    """Those in the dataset's folder `out`, as they are now. Paths are relative to it, with `/`."""

    def __init__(self, out: Path, *, for_writing: bool = False) -> None:
        self._out, self._for_writing = out, for_writing
        # One listing for a folder, since asking about each of many shards is slow over a network.
        self._entries = cache(lambda folder: _entries_of(out / folder))
        self._links_to = cache(self._find_links_to)

    def check(self, paths: Iterable[str]) -> None:
        """Raise if a link that is not followed is one of `paths`, or lies on the way to one."""
        for path in paths:
            for link in self._links_to(path):
                if not self._is_followed(link, path):
                    raise self._refusal(link, path)

    def check_folder(self, folder: str, *, but: tuple[str, ...] = ()) -> None:
        """Likewise for a folder and what it holds: at any depth for writing, and else at its top.

        Paths that start with one of `but` are passed over.
        """
        self.check([folder])
        self.check(path for path in self._links_in(folder) if not path.startswith(but))

    def are_followed(self, path: str) -> bool:
        return all(self._is_followed(link, path) for link in self._links_to(path))

    def check_removable(self, paths: Iterable[str], hashes: Mapping[str, str], new: Collection[str]) -> None:
        """Raise unless those of `paths` that lie behind a link are the dataset's.

        `hashes` has the SHA-256 of each file on record, and `new` the paths that are about to be written.
        """

        @cache
        def is_intact(path: str) -> bool:
            return (
                path in hashes
                and (self._out / path).is_file()
                and sha256_of(self._out / path) == hashes[path]
            )

        def is_ours(path: str) -> bool:
            # A damaged shard is known by the intact ones beside it.
            beside = (other for other in hashes if dirname(other) == dirname(path))
            return is_intact(path) or (path in hashes and path in new and any(map(is_intact, beside)))

        for path in paths:
            if (links := self._links_to(dirname(path))) and (self._out / path).exists() and not is_ours(path):
                raise ShardsmithError(
                    f"{self._describe(links[0])}, and {path} there is no intact shard of this dataset. "
                    "Move that file away if the folder is the dataset's, and else delete the link."
                )

    def check_unshared(self, paths: Iterable[str], is_dataset: Callable[[Path], bool]) -> None:
        """Raise if a link on the way to one of `paths` leads into another dataset, with the same shards."""
        for link in {link for path in paths for link in self._links_to(path)}:
            for folder in _real(self._out / link).parents[:2]:
                if folder != _real(self._out) and is_dataset(folder):
                    raise ShardsmithError(
                        f"{self._describe(link)}, which belongs to the dataset in {folder}. "
                        "Put a copy in the link's place, or build that dataset."
                    )

    def _find_links_to(self, path: str) -> tuple[str, ...]:
        if is_remote(self._out) or not path:
            return ()
        folder, _, name = path.rpartition("/")
        entry = None
        with suppress(OSError):
            entry = self._entries(folder).get(name)
        # A name may open though no listing has it, as on a disk that ignores case.
        is_link = entry.is_symlink() if entry else os.path.islink(self._out / path)
        return (*self._links_to(folder), path) if is_link else self._links_to(folder)

    def _links_in(self, folder: str) -> Iterator[str]:
        for name, entry in self._entries(folder).items():
            if entry.is_symlink():
                if not _is_note(entry.path):
                    yield f"{folder}/{name}"
            elif self._for_writing and entry.is_dir():
                yield from self._links_in(f"{folder}/{name}")

    def _is_followed(self, link: str, path: str) -> bool:
        if link != path:
            return bool(_LINKABLE_FOLDER.fullmatch(link) and _SHARD.fullmatch(path))
        return not self._for_writing and self._leads_to_store(self._out / link)

    def _leads_to_store(self, link: Path) -> bool:
        target = _real(link)
        if target.is_dir():
            return False
        if any(map(target.is_relative_to, self._stores)):
            return True
        # The Hub's cache links a repo's blob on to one that all repos share.
        blobs = _real((link.parent / os.readlink(link)).parent)
        is_shared = target.parent.parent == blobs.parent.parent / "blobs" and _HASH.fullmatch(target.name)
        return bool(is_shared) and blobs in self._stores

    @cached_property
    def _stores(self) -> list[Path]:
        above = [out := _real(self._out), *out.parents]
        repos = [
            one.parent for one in above if one.name == "snapshots" and _HUB_REPO.fullmatch(one.parent.name)
        ]
        stores = [repo / "blobs" for repo in repos] + [one / store for one in above for store in _STORES]
        return list(filter(os.path.isdir, stores))

    def _describe(self, link: str) -> str:
        return f"{self._out / link} is a link to {_real(self._out / link)}"

    def _refusal(self, link: str, path: str) -> ShardsmithError:
        if link != path and _LINKABLE_FOLDER.fullmatch(link):
            return ShardsmithError(
                f"{self._describe(link)}, and the dataset names {path} there, which is no shard's name. "
                "Delete the link, or build into another OUT."
            )
        return ShardsmithError(
            f"{self._describe(link)}, and may lead to what is not the dataset's. "
            "Delete the link, or put a copy in its place if you trust it."
        )


def _entries_of(folder: Path) -> dict[str, os.DirEntry[str]]:
    if is_remote(folder):
        return {}
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry for entry in entries}
    except (FileNotFoundError, NotADirectoryError):
        return {}


def _is_note(link: str) -> bool:
    """Earlier releases keep digests as links to nothing, and may delete them at any moment."""
    try:
        return os.readlink(link).isalnum() and not os.path.exists(link)
    except FileNotFoundError:
        return True


def _real(path: Path) -> Path:
    # `resolve` raises for a circle of links.
    return Path(os.path.realpath(path))
