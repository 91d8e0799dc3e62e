"""What splits are called, and which split a corpus's list or folder belongs to, going by its name."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..errors import some, suggest
from .folders import label
from .trace import guess

SPLITS = ("train", "validation", "test")
SPLIT_NAME_RULE = "1 to 100 letters, digits or underscores, not `all`"
VALIDATION_NAMES = ("val", "validation", "valid", "dev")
_SPLIT_OF = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys([*VALIDATION_NAMES, "development"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# In Kaldi's recipes, eval is a set of its own beside dev and test.
_KINDS = {**_SPLIT_OF, **dict.fromkeys(["eval", "evaluation"], "eval")}
_KIND = re.compile(rf"(?<![a-z])({'|'.join(_KINDS)})(?![a-z])")
# A folder that the user names may be called anything, so only a name like LibriSpeech's counts.
_WHOLE_NAME = re.compile(rf"{_KIND.pattern}([-_](clean|other)([-_]\d+)?)?")
_SHARD = re.compile(r"([\W_]*(manifest|metadata|data|list|part|shard|of|\d+))*[\W_]*")
_SUFFIX = re.compile(r"\.\w+(\.gz)?\Z")
_SPLIT_FOLDER = re.compile(r"([a-z]+)[_ -]?(20\d\d|images|imgs|videos|set|data)?")
_OTHER_NAMES = {"validate": "validation", "eval": "validation", "restval": "train"}


def is_split_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w+", name)) and len(name.encode()) <= 100 and name.lower() != "all"


def is_training(split: str) -> bool:
    return _kinds_in(split) == {"train"}


def is_evaluation(split: str) -> bool:
    return bool(kinds := _kinds_in(split)) and "train" not in kinds


def _kinds_in(split: str) -> set[str]:
    return {_KINDS[word] for word in _KIND.findall(split.lower())}


def split_of(word: str) -> str | None:
    """Which of `SPLITS` a word such as `Dev` means, if any."""
    return _SPLIT_OF.get(word.lower())


def splits_in(name: str) -> list[str]:
    """Those that the words of a name or path mean, in order."""
    return [_SPLIT_OF[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_OF]


def find_split(wanted: str, known: Collection[str], owner: object, error: type[Exception]) -> str:
    """`wanted`, or else its other name among the splits that `owner` has."""
    meant = (name for name in known if split_of(name) and split_of(name) == split_of(wanted))
    if found := wanted if wanted in known else next(meant, None):
        return found
    raise error(f"{owner} has no split {wanted}. {suggest(wanted, known)}")


class Splits(NamedTuple):
    usual: dict[str, list[Path]]
    others: dict[str, list[Path]]
    """Those that may repeat rows of the usual ones, and so are built only when asked for."""

    def places(self, split: str) -> list[Path]:
        return (self.usual | self.others)[split]


def split_called(name: str) -> str:
    """`Dev` is validation, and `test-other` is test_other."""
    return _KINDS.get(name := name.lower()) or re.sub(r"\W+", "_", name).strip("_")


def split_meant(word: str) -> str:
    return _OTHER_NAMES.get(name := split_called(word), name)


@lru_cache(1024)
def split_of_folder(name: str) -> str | None:
    """`val`, `train2017` and `test_images` name splits. `test_tube` and kohya's `10_train` do not."""
    found = _SPLIT_FOLDER.fullmatch(name.lower())
    return split if found and (split := split_meant(found[1])) in SPLITS else None


def split_folders_in(path: str) -> list[str]:
    """The folders on the way to a file that name splits."""
    return list(filter(split_of_folder, path.replace("\\", "/").split("/")[:-1]))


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
    if any(named.values()):
        say_splits(splits.usual, source)
    if splits.others:
        guess(f"Built only when named with --split, since they may repeat rows: {', '.join(splits.others)}.")
    return splits


def say_splits(places: dict[str, list[Path]], source: Path) -> None:
    firsts = (f"{split} from {some([label(its[0], source), *its[1:]], 1)}" for split, its in places.items())
    guess(f"The splits go by names: {', '.join(firsts)}.")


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
