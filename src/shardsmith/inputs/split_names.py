"""Which split a corpus's list or folder belongs to, going by its name."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_KINDS = {"train": "train", "val": "validation", "dev": "validation", "test": "test", "eval": "eval"}
_KIND = re.compile(r"(?<![a-z])(train|val|dev|test|eval)(?:ing|id|idation|uation|elopment)?(?![a-z])")
# A folder that the user names may be called anything, so only a name like LibriSpeech's counts.
_WHOLE_NAME = re.compile(rf"{_KIND.pattern}([-_](clean|other)([-_]\d+)?)?")
_SHARD = re.compile(r"([\W_]*(manifest|metadata|data|list|part|shard|of|\d+))*[\W_]*")
_SUFFIX = re.compile(r"\.\w+(\.gz)?\Z")


class Splits(NamedTuple):
    usual: dict[str, list[Path]]
    others: dict[str, list[Path]]
    """Those that may repeat rows of the usual ones, and so are built only when asked for."""

    def places(self, split: str) -> list[Path]:
        return (self.usual | self.others)[split]


def split_called(name: str) -> str:
    """`Dev` is validation, and `test-other` is test_other."""
    plain = _KIND.fullmatch(name := name.lower())
    return _KINDS[plain[1]] if plain else re.sub(r"\W+", "_", name).strip("_")


def split_folder(path: str) -> str:
    """The folder in a relative path that is called just as a split is, if any."""
    folders = re.split(r"[/\\]", path.lower())[:-1]
    return next(filter(_KIND.fullmatch, folders), "") if folders and folders[0] else ""


def group_by_split(places: Iterable[Path], source: Path) -> Splits:
    """The only one of its kind, such as `dev-clean`, gets the plain name. Several keep their own."""
    named: dict[str, dict[str, list[Path]]] = {kind: {} for kind in _KINDS.values()}
    unnamed = []
    for place in places:
        if found := _kind_and_name(place, source):
            named[found[0]].setdefault(found[1], []).append(place)
        else:
            unnamed.append(place)
    splits = Splits({"train": unnamed} if unnamed and not named["train"] else {}, {})
    for kind, groups in named.items():
        for name, group in groups.items():
            # Such as Kaldi's train_5k and train_sp.
            is_derived = "train" in groups and name != "train"
            (splits.others if is_derived else splits.usual)[name if len(groups) > 1 else kind] = group
    for place in unnamed if named["train"] else ():
        name = split_called(_SUFFIX.sub("", place.relative_to(source).parts[0]))
        splits.others.setdefault("other" if name in ("", "all") else name, []).append(place)
    if splits.others:
        logging.getLogger("shardsmith").warning(
            "Built only when named with --split, since they may repeat rows: %s.", ", ".join(splits.others)
        )
    return splits


def _kind_and_name(place: Path, source: Path) -> tuple[str, str] | None:
    folder = source if source.is_dir() else source.parent
    parts = [part.lower() for part in place.relative_to(folder).parts]
    if parts and place.is_file():
        stem = _SUFFIX.sub("", parts.pop())
        is_shard = (kind := _KIND.search(stem)) and _SHARD.fullmatch(_KIND.sub("", stem))
        parts.append(kind[0] if kind and is_shard else stem)
    for part in [*reversed(parts), *filter(_WHOLE_NAME.fullmatch, [folder.name.lower()])]:
        if kind := _KIND.search(part):
            return _KINDS[kind[1]], split_called(part)
    return None
