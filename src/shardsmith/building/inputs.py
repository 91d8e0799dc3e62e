"""Gives a builder its SOURCE and media roots as folders, where the user named archives."""

from itertools import islice
from pathlib import Path
from typing import Any

from ..corpus.archives import corpus_in, is_archive, open_archive
from ..corpus.folders import list_folder
from ..corpus.trace import Trace, guess, tracing
from ..errors import Filtered, UsageError
from ..record import Record
from ..workers import scripts
from ..workers.pool import ordered_map
from ..workers.starting import can_fork_workers
from .inventory import kind_of

_ROWS_TRIED, _PEEKED_NAMES = 100, 5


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
    if (
        is_shipped(builder)
        and (archive := _only_archive_in(builder.source))
        and not builder.detect(builder.source)
    ):
        builder.source = archive
    if is_archive(builder.source) and not (_reads_as_it_is if is_shipped(builder) else _opens_it)(builder):
        builder.source = corpus_in(open_archive(builder.source, in_place=in_place))


def _only_archive_in(source: Path) -> Path | None:
    # A dataset on the Hub is the Hub client's to list.
    entries = list_folder(source, _PEEKED_NAMES) if isinstance(source, Path) and source.is_dir() else []
    match [name for name, _ in entries if kind_of(name)]:
        case [name] if is_archive(source / name):
            return source / name
    return None


def _as_roots(root: Path, in_place: bool) -> list[Path]:
    """Paths may start above the one folder in an archive, or within it."""
    if not is_archive(root):
        return [root]
    folder = open_archive(root, in_place=in_place)
    return list(dict.fromkeys([folder, corpus_in(folder, may_be_a_split=True)]))


def _reads_as_it_is(builder: Any) -> bool:
    return bool(builder.reads_tars and builder.detect(builder.source))


def _opens_it(builder: Any) -> bool:
    """Whether a user's script opens the archive itself. Only a trial can tell."""
    # In a fork, the trial leaves no trace in the script. Without one, the script gets what the user named.
    if not can_fork_workers():
        return True
    with ordered_map(lambda *_: _gives_rows(builder), [None], 1) as (outcome,):
        if outcome is False:
            guess(
                f"The script gives no rows for {builder.source.name} itself, so it gets the unpacked folder."
            )
        return outcome is not False


def _gives_rows(builder: Any) -> bool | None:
    """None for a fault of its own, which the build then shows."""
    try:
        with tracing(Trace(is_aloud=False)):
            builder.columns()
            rows = (row for split in builder.splits() for row in islice(builder.records(split), _ROWS_TRIED))
            return any(isinstance(row, Record | Filtered) for row in rows)
    except (AttributeError, ImportError, NameError, TypeError, UsageError):
        return None
    except Exception:  # whatever it does with a file where it expects a folder
        return False
