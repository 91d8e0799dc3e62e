"""Finds the dataset that a user names: a built folder, or the repo that one was pushed to."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import ShardsmithError, explaining_os_errors
from ..formats.receipts import STATE_FOLDER
from ..storage.links import Links
from ..storage.paths import forget_listings, location, using_storage_options
from .account import stored_account
from .card_text import DEFAULT_CONFIG, CardText, read_card
from .manifest import CARD, Manifest

PUSHED_FOLDER = "__shards__"


def info(out: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What `shardsmith info --json` prints about the dataset in `out`."""
    with opened(out, storage_options) as folder:
        return summary_of(folder)


def summary_of(folder: Path) -> dict[str, Any]:
    return {**Manifest.of(folder).summary(), **(stored_account(folder) or {})}


@contextmanager
def opened(out: str | os.PathLike[str], storage_options: Mapping[str, Any] | None) -> Iterator[Path]:
    """The dataset's folder. Within this, a storage error becomes a ShardsmithError."""
    with explaining_os_errors(f"{out} cannot be read"), using_storage_options(storage_options):
        forget_listings(out)
        folder = location(out)
        yield folder if (folder / STATE_FOLDER).exists() else _pushed_version(folder) or folder


def _pushed_version(folder: Path) -> Path | None:
    """The version that a repo's card names. `folder` is the repo, or a config's folder in it."""
    is_config = folder.parent.name == PUSHED_FOLDER
    repo = folder.parent.parent if is_config else folder
    # Other people's folders have cards too, which need not be valid.
    if not (links := Links(repo)).are_followed(CARD) or PUSHED_FOLDER not in (card := read_card(repo / CARD)):
        return None
    configs = CardText.parse(card).header.get("configs")
    versions = {}
    for config in configs if isinstance(configs, list) else []:
        match config:
            case {"data_files": [{"path": str(path)}, *_]} if (
                path.startswith(f"{PUSHED_FOLDER}/") and path.count("/") > 2 and ".." not in path
            ):
                _, name, version, _ = path.split("/", 3)
                links.check([f"{PUSHED_FOLDER}/{name}/{version}"])
                versions[name] = repo / PUSHED_FOLDER / name / version
    if len(versions) == 1 and not is_config:
        return next(iter(versions.values()))
    name = folder.name if is_config else DEFAULT_CONFIG
    if versions and name not in versions:
        raise ShardsmithError(
            f"Name a config as {repo / PUSHED_FOLDER}/NAME, with one of: {', '.join(versions)}."
        )
    return versions.get(name)
