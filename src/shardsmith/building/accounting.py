"""Accounts for a corpus once it is listed: what no row uses, and what rows take from elsewhere."""

import posixpath
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from pathlib import Path

from datasets import config

from ..corpus.archives import is_archive
from ..corpus.folders import Folder, label, walk
from ..corpus.trace import Trace
from ..dataset.account import ANNOTATIONS, COLUMNS, OTHER_FILES, Account, Count, Unused
from ..errors import ShardsmithError, logger, some
from ..formats.receipts import STATE_FOLDER
from ..storage.files import slashed
from ..storage.paths import is_remote, location, public_name
from .inputs import is_shipped, media_roots
from .inventory import Inventory
from .job import Job
from .misreadings import misreading
from .usage import FileSet, Usage, real_folder, usage_of

_COLUMN_EXAMPLES, _NAMES_AT_ONCE = 20, 1 << 16


def account_for(job: Job, usage: Usage, trace: Trace) -> Account:
    """It stops the build where what is unread would change what the rows mean."""
    source, within = job.builder.source, tuple(_as_prefix(slashed(root)) for root in _roots(job, trace))
    # Any other list was named by the user, or is looked for beside the corpus.
    lists = usage_of(path for path in trace.files if slashed(path).startswith(within))
    used = FileSet(usage, lists)
    # The Hub's client chooses a repo's files, and keeps them in its own cache.
    has_files = not (job.builder.takes_hub_names and is_remote(source))
    if not job.settings.ignore_unread and (
        problem := misreading(job, usage, trace, used if has_files else None)
    ):
        if is_shipped(job.builder):
            raise ShardsmithError(problem)
        # A user's script may well mean it.
        logger.warning("%s", problem)
    unused: Unused = {}
    if has_files:
        _note_outside_files(job, usage.folders | lists.folders, trace)
    # With a limit, most files are unused on purpose.
    if has_files and job.settings.limit is None:
        unused = _unused_files(job, usage, trace, used)
    if not (is_shipped(job.builder) or trace.files):
        # It opens its lists itself, so nothing is known of them.
        unused = {kind: count for kind, count in unused.items() if kind not in (ANNOTATIONS, OTHER_FILES)}
    unread = dict.fromkeys(column for _, column in trace.unread_columns())
    used_columns = {*job.chain.builder_columns, *((job.curator and job.curator.names.cell_names()) or ())}
    if columns := [column for column in unread if column not in used_columns]:
        unused[COLUMNS] = Count(count=len(columns), examples=columns[:_COLUMN_EXAMPLES])
    return Account(unused=unused, guesses=list(trace.guesses))


def _roots(job: Job, trace: Trace) -> list[Path]:
    source = job.builder.source
    return [
        source if source.is_dir() else source.parent,
        *media_roots(job.builder),
        *sorted(trace.opened, key=str),
    ]


def _note_outside_files(job: Job, folders: dict[str, str], trace: Trace) -> None:
    # Downloads and unpacked archives lie in the cache.
    cached = real_folder(config.HF_DATASETS_CACHE) + "/shardsmith-"
    inside = (cached, *(_as_prefix(real_folder(root)) for root in _roots(job, trace)))
    if outside := [
        f"{folder}/{posixpath.basename(path)}"
        for folder, path in folders.items()
        if not _as_prefix(folder).startswith(inside)
    ]:
        logger.warning(
            "Rows take files from outside SOURCE and --media-root, such as %s. Look before you publish them.",
            some(list(map(public_name, sorted(outside)[:3]))),
        )


def _unused_files(job: Job, usage: Usage, trace: Trace, used: FileSet) -> Unused:
    inventory, visited = Inventory(), set[str]()
    above_used = {above for folder in usage.folders for above in _lineage(folder)}
    for root, top, depth in _searched(job, usage, trace):
        for folder in walk(top, depth, sys.maxsize):
            if (real := real_folder(folder.real)) in visited or _is_foreign(folder, real, above_used):
                folder.subfolders = []
                continue
            visited.add(real)
            for start in range(0, len(names := folder.files), _NAMES_AT_ONCE):
                batch = names[start : start + _NAMES_AT_ONCE]
                if not (is_used := used.holds(real, batch)).all():
                    inventory.add(label(folder.path, root), compress(batch, ~is_used))
    return inventory.counts()


def _searched(job: Job, usage: Usage, trace: Trace) -> Iterator[tuple[Path, Path, int | None]]:
    """A root, a folder of it, and how deep to look.

    A list may lie in a home folder, and a media root may serve many corpora. So of these, only the parts
    that the rows draw on count.
    """
    whole = {job.builder.source, *trace.opened.difference(media_roots(job.builder))}
    for root in _roots(job, trace):
        if root in whole:
            yield root, root, None
            continue
        # Its rows lie in the tar itself, which says nothing about the files beside it.
        if root == job.builder.source.parent and is_archive(job.builder.source):
            continue
        prefix, branches = _as_prefix(real_folder(root)), defaultdict(list)
        for folder in sorted(usage.folders):
            if _as_prefix(folder).startswith(prefix):
                below = folder[len(prefix) :]
                branches[below.partition("/")[0]].append(below)
        for branch, folders in branches.items():
            yield root, location(root / posixpath.commonpath(folders)), None if branch else 0


def _is_foreign(folder: Folder, real: str, above_used: set[str]) -> bool:
    """A link to where no row leads, or an earlier build's OUT."""
    if not folder.above or real in above_used:
        return False
    return folder.real.parent != folder.above[-1] or (folder.path / STATE_FOLDER).is_dir()


def _lineage(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]


def _as_prefix(folder: str) -> str:
    return folder.rstrip("/") + "/"
