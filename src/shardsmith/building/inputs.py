"""Gives a builder its SOURCE and media roots as folders, where the user named archives."""

from itertools import islice
from pathlib import Path
from typing import Any

from ..corpus.archives import corpus_in, is_archive, open_archive
from ..corpus.trace import peeking
from ..errors import Filtered, UsageError
from ..record import Record
from ..workers import scripts

_ROWS_TRIED = 100


def is_shipped(builder: Any) -> bool:
    """Whether a builder, or its class, is one of Shardsmith's own."""
    return scripts.is_ours(builder.__module__)


def reads_in_place(builder: Any) -> bool:
    # A user's script may call `open`, or hand a path to a library.
    return is_shipped(builder) and not builder.needs_local_files


def media_roots(builder: Any) -> tuple[Path, ...]:
    # A script may have an option of its own by that name.
    return builder.media_root if scripts.is_ours(getattr(type(builder).media_root, "module", "")) else ()


def open_inputs(builder: Any) -> None:
    in_place = reads_in_place(builder)
    if roots := media_roots(builder):
        builder.media_root = tuple(folder for root in roots for folder in _as_roots(root, in_place))
    if is_archive(builder.source) and not (_reads_as_it_is if is_shipped(builder) else _gives_rows)(builder):
        builder.source = corpus_in(open_archive(builder.source, in_place=in_place))


def _as_roots(root: Path, in_place: bool) -> list[Path]:
    """Paths may start above the one folder in an archive, or within it."""
    if not is_archive(root):
        return [root]
    folder = open_archive(root, in_place=in_place)
    return list(dict.fromkeys([folder, corpus_in(folder, may_be_a_split=True)]))


def _reads_as_it_is(builder: Any) -> bool:
    return bool(builder.reads_tars and builder.detect(builder.source))


def _gives_rows(builder: Any) -> bool:
    """Whether a user's script opens the archive itself."""
    # Apart, so that the builder caches nothing about the archive.
    vars(trial := builder.without_cache()).update(vars(builder))
    try:
        with peeking():
            trial.columns()
            rows = (row for split in trial.splits() for row in islice(trial.records(split), _ROWS_TRIED))
            return any(isinstance(row, Record | Filtered) for row in rows)
    except UsageError:
        raise
    except Exception:  # whatever it does with a file where it expects a folder
        return False
