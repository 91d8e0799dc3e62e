"""Which builder fits a source best, which may be an archive; or else why none does."""

import re
from contextlib import suppress
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any, NamedTuple

from ..corpus.archives import corpus_in, is_archive, open_archive
from ..corpus.folders import Folder, label, levels, remembering_folders, walk
from ..corpus.scores import Score
from ..corpus.text import open_text
from ..corpus.trace import guess, peeking
from ..dataset.account import unused_lines
from ..errors import ShardsmithError, some
from ..storage.archives import stem_of
from ..storage.tar import TAR_NAME
from .inputs import is_shipped, reads_in_place
from .inventory import Inventory
from .registry import working
from .tar_names import Members, is_named_as_shard, surely_holds_samples

_PEEKED_ARCHIVES, _PEEKED_FOLDERS, _PEEKED_NAMES = 3, 200, 1000


class Fit(NamedTuple):
    score: int
    builder: str
    source: Path


def detect_builder(source: Path) -> Fit:
    with remembering_folders(), peeking():
        fits = _fits(source)
        if fits[0].score <= Score.ANY_TAR:
            fits = _fits_of_archive(source, fits) if is_archive(source) else _fits_of_folder(source, fits)
        if (best := fits[0]).score <= 0:
            raise ShardsmithError(_why_none_fits(best.source))
    # A text beside a video may be its transcript or its caption.
    least = Score.ANY_PAIRS - 1 if best.score == Score.ANY_PAIRS else Score.ANY_TAR
    rivals = [fit.builder for fit in fits[1:] if fit.score >= least]
    others = f", which fits better than {some(rivals)}" if rivals else ""
    guess(f"The builder is {best.builder}{others}. --builder picks another.")
    return best


def _fits(source: Path) -> list[Fit]:
    """The best first."""
    is_packed = is_archive(source)
    fits = [
        # The text in a tar may look like a list.
        Fit(0 if is_packed and not _may_take_archives(builder) else builder.detect(source), name, source)
        for name, builder in working("builders").items()
    ]
    return sorted(fits, key=lambda fit: -fit.score)


def _may_take_archives(builder: Any) -> bool:
    return not is_shipped(builder) or builder.reads_tars


def _fits_of_archive(archive: Path, as_it_is: list[Fit], least: int = 0) -> list[Fit]:
    """Those of the corpus in it, if one fits better than `least`. A tar is otherwise one of samples."""
    is_tar = bool(TAR_NAME.search(archive.name))
    if is_tar and surely_holds_samples(archive):
        return as_it_is
    folder, fits = open_archive(archive), []
    for fit in _fits(corpus_in(folder)):
        # The others get it unpacked, once they are chosen.
        is_opened = fit.score <= 0 or reads_in_place(working("builders")[fit.builder])
        fits.append(fit if is_opened else fit._replace(source=archive))
    if not is_tar:
        return fits
    inner = ((found.path.parts[len(folder.parts) :], found.files) for found in walk(folder))
    members = Members(("/".join([*parts, name]) for parts, names in inner for name in names), archive)
    # In a tar, media with captions beside them are WebDataset's samples.
    is_known = fits[0].score > Score.ANY_FOLDERS and fits[0].score != Score.CAPTIONS_BESIDE
    if is_known if members.may_be_samples else fits[0].score > least:
        return fits
    # A corpus that no builder knows is no more a set of samples for being tarred.
    is_unknown = members.has_list and members.has_media and not (members.may_be_samples or least)
    return fits if is_unknown else as_it_is


def _fits_of_folder(source: Path, as_it_is: list[Fit]) -> list[Fit]:
    """A folder of downloads must not be taken for one of WebDataset's shards."""
    if as_it_is[0].score not in (0, Score.ANY_PAIRS, Score.ANY_TAR) or not source.is_dir():
        return as_it_is
    archives = [source / name for name in Folder(source, _PEEKED_NAMES).files if stem_of(name)]
    for archive in islice(filterfalse(is_named_as_shard, archives), _PEEKED_ARCHIVES):
        fits = _fits_of_archive(archive, as_it_is, Score.ANY_FOLDERS if archives[1:] else 0)
        if fits is as_it_is or fits[0].score <= 0:
            continue
        if archives[1:]:
            raise ShardsmithError(
                f"{source} holds several archives, and {archive.name} is a corpus for {fits[0].builder}. "
                "Name one as SOURCE, or unpack them into one folder. "
                "For tars of samples, pass --builder webdataset."
            )
        guess(f"The corpus is the archive {archive.name} in {source.name}.")
        return fits
    return as_it_is


def _why_none_fits(source: Path) -> str:
    paths, seen = _survey(source) if source.is_dir() else ([source.name], _glimpse(source))
    if not seen:
        return f"{source} is empty, so it has no rows. Fetch or export it again."
    nearest: list[tuple[int, int, str]] = []
    for name, builder in working("builders").items():
        found = {
            words: sum(bool(pattern and re.search(pattern, path, re.IGNORECASE)) for path in paths)
            for words, pattern in getattr(builder, "layout_needs", {}).items()
        }
        has, lacks = list(filter(found.get, found)), list(filterfalse(found.get, found))
        if has and lacks:
            hint = (
                f" The nearest is {name}, which finds {' and '.join(has)}, but lacks {' and '.join(lacks)}."
            )
            nearest.append((len(has), sum(found.values()), hint))
    hint = max(nearest)[2] if nearest else ""
    return (
        f"No builder recognises {source}. It {seen}.{hint} Pass --builder with one of "
        f"{', '.join(working('builders'))}, or with the path of your own script."
    )


def _survey(source: Path) -> tuple[list[str], str]:
    """The paths of the files nearest to its top, and what they are."""
    inventory, paths, is_partial = Inventory(), [], False
    folders = list(islice(chain.from_iterable(levels(source, most=_PEEKED_NAMES)), _PEEKED_FOLDERS))
    for folder in folders:
        inventory.add(shown := label(folder.path, source), names := folder.files)
        paths += [f"{shown}/{name}" for name in names]
        is_partial |= folder.is_partly_listed or len(folders) == _PEEKED_FOLDERS
    lines = unused_lines(inventory.counts()) or [f"only {some(paths)}"]
    return paths, f"holds {'at least ' * is_partial}{'; '.join(lines)}" if paths else ""


def _glimpse(file: Path) -> str:
    with suppress(ShardsmithError), open_text(file, file.name) as text:
        start = " ".join(text.read(4096).split())
        if "\0" not in start and start.isprintable():
            return "" if start.replace(" ", "") in ("", "[]", "{}") else f"starts with {start[:120]!r}"
    return "is not text"
