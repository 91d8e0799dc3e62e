"""Files that readers would take for shards, though no manifest names them."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count
from pathlib import Path
from posixpath import dirname

from ..dataset.manifest import Manifest
from ..dataset.verify import stray_shards
from ..errors import ShardsmithError, logger
from ..formats.base import Format
from ..formats.receipts import paths_of
from ..storage.files import move, names_in
from .workspace import SET_ASIDE, Workspace


def refuse_foreign_shards(workspace: Workspace, shard_format: Format, splits: Iterable[str]) -> None:
    """In a folder that was never our dataset, they are someone else's."""
    if not workspace.was_published and (strays := stray_shards(workspace.out, shard_format, splits, [])):
        raise _refusal(workspace.out, strays[0])


def set_strays_aside(workspace: Workspace, manifest: Manifest, shard_format: Format) -> None:
    """Out of the readers' way and ours. They are never deleted, since we may not have written them."""
    out, recorded = workspace.out, list(workspace.recorded_receipts())
    strays = {*stray_shards(out, shard_format, manifest.splits, recorded), *_in_the_way(workspace, manifest)}
    if strays and not workspace.was_published:
        raise _refusal(out, min(strays))
    if strays:
        taken = names_in(out / SET_ASIDE)
        folder = out / SET_ASIDE / next(name for name in map(str, count(1)) if name not in taken)
        for path in strays:
            move(out / path, folder / path)
        others = f" and {len(strays) - 1:,} more" if len(strays) > 1 else ""
        logger.warning("Moved to %s, as no part of the dataset: %s%s.", folder, min(strays), others)


def _refusal(out: Path, path: str) -> ShardsmithError:
    return ShardsmithError(
        f"{out} holds {path}, which Shardsmith did not write and readers would take for part of the dataset. "
        "Move it away, or choose an empty or new folder."
    )


def _in_the_way(workspace: Workspace, manifest: Manifest) -> Iterator[str]:
    names, recorded = cache(names_in), paths_of(workspace.recorded_receipts())
    for receipt in manifest.receipts():
        for file in receipt.data_files():
            if file.path not in recorded and Path(file.path).name in names(
                workspace.out / dirname(file.path)
            ):
                yield file.path
