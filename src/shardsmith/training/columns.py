"""Compares the columns of a mix's sources. A difference is no error, since a transform may deal with it."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import chain, combinations

from ..dataset.column_types import Column, ColumnType
from ..dataset.labels import ClassNames, class_names_of, merged_classes
from ..errors import ShardsmithError, logger, some
from .feed import Store
from .ranges import OpenFiles

_MERGE = "Set merge_labels=True (in YAML, merge_labels: true)"


def merge_classes(stores: Sequence[Store]) -> dict[str, list[str]]:
    """Gives the stores one label space, and returns the names of each class column in it."""
    merged = merged_classes(map(_class_lists, stores))
    for store in stores:
        if store.stored is not None:
            store.stored.renumber(merged)
    return merged


def warn_of_differences(names: Sequence[str], stores: Sequence[Store], merge_labels: bool) -> None:
    sources = dict(zip(names, stores, strict=True))
    columns: dict[Column, dict[str, ColumnType]] = {}
    for name, store in sources.items():
        for column, its_type in _types(store).items():
            columns.setdefault(column, {})[name] = its_type
    notices = []
    for column, types in columns.items():
        label = ".".join(column)
        notices += [*_unstackable(label, types), *_unlike_classes(label, types, merge_labels)]
    if any(map(_class_lists, stores)):
        notices += chain(_classes_apart(sources), _classes_in_tars(sources))
    elif merge_labels:
        notices.append("merge_labels has no effect: no source is a built dataset with named classes.")
    for notice in notices:
        logger.warning("%s", notice)


def _unstackable(column: str, types: Mapping[str, ColumnType]) -> Iterator[str]:
    groups: dict[ColumnType, list[str]] = {}
    for name, its_type in types.items():
        groups.setdefault(its_type, []).append(name)
    if not all(one.stacks_with(other) for one, other in combinations(groups, 2)):
        held = "; ".join(f"{its_type} in {some(names)}" for its_type, names in groups.items())
        yield (
            f"The sources' values of {column} cannot be stacked in one batch: {held}. Build the sources with "
            "the same model and options, or convert the values in a transform."
        )


def _unlike_classes(column: str, types: Mapping[str, ColumnType], merge_labels: bool) -> Iterator[str]:
    if not (lists := {name: one.classes for name, one in types.items() if one.classes}):
        return
    if plain := [name for name, one in types.items() if one.kind == "numbers" and not one.classes]:
        yield _without_names(column, plain, list(lists))
    if not merge_labels:
        yield from _first_clash(column, lists)
        return
    # Built tars have such classes: 0 is called "0".
    numbered = [name for name, classes in lists.items() if classes == tuple(map(str, range(len(classes))))]
    if numbered and (named := [name for name, classes in lists.items() if not "".join(classes).isdecimal()]):
        yield (
            f"The classes of {column} in {some(numbered)} have only numbers for names, so merge_labels keeps "
            f"them apart from those in {some(named)}. If they are the same, map them in a transform."
        )


def _first_clash(column: str, lists: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """A list that only goes on where another ends gives no number two meanings."""
    longest = max(lists, key=lambda name: len(lists[name]))
    unlike = [name for name, classes in lists.items() if classes != lists[longest][: len(classes)]]
    if unlike:
        pairs = enumerate(zip(lists[longest], lists[unlike[0]], strict=False))
        number, (one, other) = next((number, pair) for number, pair in pairs if pair[0] != pair[1])
        yield (
            f'The classes of {some(unlike)} differ from those of {longest}: {column} {number} is "{one}" in '
            f'{longest} and "{other}" in {unlike[0]}. {_MERGE} to number them by name.'
        )


def _classes_apart(sources: Mapping[str, Store]) -> Iterator[str]:
    labelled = {name: lists.keys() for name, store in sources.items() if (lists := _class_lists(store))}
    columns = {name: {".".join(column) for column in _types(sources[name])} for name in labelled}
    for (one, its), (other, others) in combinations(labelled.items(), 2):
        if its.isdisjoint(columns[other]) and others.isdisjoint(columns[one]):
            here, there = some(list(its)), some(list(others))
            yield (
                f"{one} has its classes in {here}, and {other} in {there}. Columns are matched by name, with "
                "merge_labels too. If these mean the same, map them to one in a transform."
            )
            return


def _classes_in_tars(sources: Mapping[str, Store]) -> Iterator[str]:
    if tars := [name for name, store in sources.items() if store.stored is None and _has_cls(store)]:
        yield _without_names("cls", tars, [name for name, store in sources.items() if _class_lists(store)])


def _without_names(column: str, plain: Sequence[str], named: Sequence[str]) -> str:
    return (
        f"The numbers of {column} in {some(plain)} have no class names, so they cannot be compared or merged "
        f"with the classes of {some(named)}. If they mean other classes, map them in a transform."
    )


def _has_cls(tars: Store) -> bool:
    """Tars declare no columns, so their first sample stands for all. If it is bad, training will say so."""
    with closing(OpenFiles()) as files, suppress(ShardsmithError, OSError):
        return "cls" in next(tars.samples(deque([0]), files))
    return False


def _types(store: Store) -> dict[Column, ColumnType]:
    return {} if store.stored is None else store.stored.column_types


def _class_lists(store: Store) -> ClassNames:
    return class_names_of(_types(store))
