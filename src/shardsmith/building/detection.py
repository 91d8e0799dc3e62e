"""Which builder fits a source best, which may be an archive; or else why none does."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from ..corpus.archives import corpus_in, is_archive, open_archive
from ..corpus.folders import Folder, label, levels, remembering_folders, walk
from ..corpus.tars import key_and_suffix
from ..corpus.text import open_text
from ..corpus.trace import guess, peeking
from ..dataset.unused import MEDIA, unused_lines
from ..errors import ShardsmithError, some
from ..storage.archives import stem_of
from ..storage.tar import TAR_NAME, stream_tar
from .inputs import is_shipped, reads_in_place
from .inventory import Inventory, kind_of
from .registry import working

# What `detect` gives any tar, and any folders of images: a higher score means a layout that is really known.
_ANY_TAR, _ANY_FOLDERS = 30, 35
_PEEKED_MEMBERS, _PEEKED_FOLDERS, _PEEKED_NAMES = 500, 200, 1000
_TABLE = re.compile(r"(csv|tsv|jsonl|parquet|arrow|xlsx|scp|stm|tar|tgz|zip)(\.gz)?\Z")
_FEW_FILES = 10


class Fit(NamedTuple):
    score: int
    builder: str
    source: Path


def detect_builder(source: Path) -> Fit:
    with remembering_folders(), peeking():
        fits = _fits(source)
        if fits[0].score <= _ANY_TAR:
            fits = _fits_of_archive(source, fits) if is_archive(source) else _fits_of_folder(source, fits)
        if (best := fits[0]).score <= 0:
            raise ShardsmithError(_why_none_fits(best.source))
    rivals = [fit.builder for fit in fits[1:] if fit.score >= _ANY_TAR]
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
    """Those of the corpus in it, unless it is a tar of samples."""
    is_tar = bool(TAR_NAME.search(archive.name))
    if is_tar and _Members.at_start_of(archive).are_surely_samples:
        return as_it_is
    folder = open_archive(archive)
    fits = [
        # The others get it unpacked, once they are chosen.
        fit
        if reads_in_place(working("builders")[fit.builder]) or fit.score <= 0
        else fit._replace(source=archive)
        for fit in _fits(corpus_in(folder))
    ]
    if not is_tar:
        return fits
    members = _Members(
        f"{found.path}/{name}"[len(str(folder)) + 1 :] for found in walk(folder) for name in found.files
    )
    may_be_samples = members.may_be_samples
    if may_be_samples and not members.has_list:
        return as_it_is
    if fits[0].score > (_ANY_FOLDERS if may_be_samples else least):
        return fits
    return fits if members.has_list and not (may_be_samples or least) else as_it_is


def _fits_of_folder(source: Path, as_it_is: list[Fit]) -> list[Fit]:
    """A folder of downloads must not be taken for one of WebDataset's shards."""
    if as_it_is[0].score not in (0, _ANY_TAR) or not source.is_dir():
        return as_it_is
    archives = [source / name for name in Folder(source, _PEEKED_NAMES).files if stem_of(name)]
    if not archives:
        return as_it_is
    fits = _fits_of_archive(archives[0], as_it_is, _ANY_FOLDERS)
    if fits is as_it_is or fits[0].score <= 0:
        return as_it_is
    if archives[1:]:
        raise ShardsmithError(
            f"{source} holds several archives, and {archives[0].name} is a corpus for {fits[0].builder}. "
            "Name one as SOURCE, or unpack them into one folder. "
            "For tars of samples, pass --builder webdataset."
        )
    guess(f"The corpus is the archive {archives[0].name} in {source.name}.")
    return fits


class _Members:
    """What the paths in a tar say about it. A sample's members share a key, and a list describes many."""

    def __init__(self, paths: Iterable[str]) -> None:
        by_key: dict[str, set[str]] = defaultdict(set)
        for path in paths:
            if (named := key_and_suffix(path)) and kind_of(path.rpartition("/")[2]):
                by_key[named[0]].add(named[1])
        samples = {
            key: its for key, its in by_key.items() if any(kind_of(f"x.{one}") == MEDIA for one in its)
        }
        usual = set[str]().union(*samples.values())
        others = [its for key, its in by_key.items() if key not in samples and its.isdisjoint(usual)]
        if samples:
            self.has_list = bool(others)
        else:
            lone = [suffix for its in others if len(its) == 1 for suffix in its]
            self.has_list = any(map(_TABLE.match, lone)) or ("json" in lone and len(others) < _FEW_FILES)
        keys = samples or by_key
        are_paired = 2 * sum(len(its) > 1 for its in keys.values()) > len(keys)
        is_flat = len({key.rpartition("/")[0] for key in keys}) <= 1
        self.may_be_samples = are_paired or (is_flat and bool(samples or not self.has_list))
        self.are_surely_samples = are_paired and not self.has_list

    @classmethod
    def at_start_of(cls, tar: Path) -> "_Members":
        paths = []
        # Whoever reads it next names the damage.
        with suppress(ShardsmithError):
            for path, _ in islice(stream_tar(tar), _PEEKED_MEMBERS):
                paths.append(path)
        return cls(paths)


def _why_none_fits(source: Path) -> str:
    paths, seen = _survey(source) if source.is_dir() else ([source.name], _glimpse(source))
    if not seen:
        return f"{source} is empty, so it has no rows. Fetch or export it again."
    nearest: list[tuple[int, int, str]] = []
    for name, builder in working("builders").items():
        needs = getattr(builder, "layout_needs", {}).items()
        has = [
            words
            for words, pattern in needs
            if pattern and any(re.search(pattern, path, re.I) for path in paths)
        ]
        if has and (lacks := [words for words, _ in needs if words not in has]):
            hint = (
                f" The nearest is {name}, which finds {' and '.join(has)}, but lacks {' and '.join(lacks)}."
            )
            nearest.append((-len(has), len(lacks), hint))
    hint = min(nearest, key=lambda near: near[:2])[2] if nearest else ""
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
