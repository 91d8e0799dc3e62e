"""What a user names as a source, and how it is opened."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from ..corpus.tar_index import Expansion
from ..corpus.tars import tars_matching
from ..dataset.manifest import MANIFEST_PATH
from ..dataset.opening import opened
from ..errors import ShardsmithError, UsageError, explaining_os_errors, logger, some, suggest
from ..formats.receipts import STATE_FOLDER
from ..limits import Limits, using_limits
from ..options import assign, declared
from ..storage.paths import is_url, public_name, using_storage_options
from .built import open_built
from .feed import Store
from .foreign import ForeignTars

_FIELDS: tuple[str, ...] = ("path", "urls", "weight", "name", "split", "storage_options")
_FIELDS += tuple(name for name in declared(Limits) if name != "image_check")
_NAMES_TARS = re.compile(r"[{*?]|\.(tar(\.\w+)?|tgz)\Z")


@dataclass(frozen=True)
class Source:
    location: Any
    """A built dataset; or a tar, a folder of them, a glob, a brace pattern, or a list of those."""
    weight: float = 1
    name: str | None = None
    split: str = "train"
    expansion: Expansion | None = None
    storage_options: Mapping[str, Any] | None = None
    limits: Limits = field(default_factory=Limits)

    @property
    def exact_weight(self) -> Fraction:
        """As it was written, so that 0.3 to 0.1 is exactly 3 to 1."""
        try:
            if (weight := Fraction(str(self.weight))) >= 0:
                return weight
        except (ValueError, ZeroDivisionError):
            pass
        raise UsageError(f"The weight of {self.name} cannot be {self.weight!r}. Give a number, 0 or more.")


def as_sources(given: Any) -> list[Source]:
    """Those with any weight, each under a name of its own and with a list as its location."""
    if _is_location(given) or isinstance(given, Source):
        given = [given]
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise UsageError('The sources are a list, such as [("out", 3), ("tars/{000..099}.tar", 1)].')
    named: dict[str, Source] = {}
    for number, source in enumerate(map(as_source, given), 1):
        is_many = isinstance(source.location, Iterable) and not _is_location(source.location)
        places = list(source.location) if is_many else [source.location]
        if not places or not all(map(_is_location, places)):
            raise UsageError(f"Source {number} has no path or URL. Give (path, weight), or a path alone.")
        others = f" and {len(places) - 1} more" if places[1:] else ""
        name = public_name(places[0]) + others if source.name is None else str(source.name)
        name = f"{name} #{number}" if name in named else name
        named[name] = replace(source, location=places, name=name)
    if not (weighted := [source for source in named.values() if source.exact_weight]):
        raise UsageError("A mix needs a source with a weight above 0.")
    return weighted


def as_source(item: Any) -> Source:
    if isinstance(item, Source):
        return item
    if isinstance(item, Mapping):
        return _from_fields(item)
    if isinstance(item, list | tuple) and len(item) == 2:
        # YAML reads 1e-3 as text.
        is_weight = not _is_location(item[1]) or str(item[1]).strip("0123456789.eE+-") == ""
        if is_weight:
            return Source(item[0], item[1])
    return Source(item)


def _from_fields(fields: Mapping[str, Any]) -> Source:
    # A field such as `people` names the installed `Expansion` that takes its value as options.
    installed = entry_points(group="shardsmith.expansions")
    for name in fields.keys() - (known := {*_FIELDS, *installed.names}):
        raise UsageError(f"A source has no field {name}. {suggest(str(name), known)}")
    expansion = None
    for point in (point for point in installed if fields.get(point.name) not in (None, False)):
        if (options := fields[point.name]) is not True and not isinstance(options, Mapping):
            raise UsageError(
                f"{point.name} takes True or the {point.name} builder's options, not {options!r}."
            )
        expansion = point.load()({} if options is True else options)
    assign(limits := Limits(), fields)
    plain = {name: fields[name] for name in ("weight", "name", "split", "storage_options") if name in fields}
    return Source(fields.get("path") or fields.get("urls"), expansion=expansion, limits=limits, **plain)


def _is_location(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) or hasattr(value, "fs")


def open_source(source: Source, decode: bool) -> Store:
    """`source` is one that `as_sources` gave."""
    name, places, options = str(source.name), source.location, source.storage_options
    failure = f"{name} cannot be read or indexed"
    with explaining_os_errors(failure), using_storage_options(options), using_limits(source.limits):
        if len(places) == 1 and (out := _built_folder(places[0], options)):
            if source.expansion is not None:
                raise UsageError(f"{name} is a built dataset. Leave out `people`, which is for raw tars.")
            if limits := list(vars(source.limits)):
                logger.warning("%s is a built dataset. Limits are only for raw tars: %s.", name, some(limits))
            store = open_built(out, source.split, decode)
        elif source.split != "train":
            raise UsageError(f"{name} is not a built dataset and has no splits. Name that split's tars.")
        else:
            tars = [tar for place in places for tar in tars_matching(place, options)]
            store = ForeignTars(name, tars, source.expansion, decode)
    if not store.shape.rows:
        raise ShardsmithError(f"{name} has no samples. Fix it, or leave it out of the mix.")
    return store


def is_built(place: Any) -> bool:
    return _is_location(place) and _built_folder(place, None) is not None


def _built_folder(place: Any, storage_options: Mapping[str, Any] | None) -> Path | None:
    place = os.path.expandvars(place) if isinstance(place, str) else place
    if is_url(str(place)) and _NAMES_TARS.search(public_name(place)):
        return None
    with opened(place, storage_options) as folder:
        # A web server may not show its folders.
        return folder if (folder / STATE_FOLDER).exists() or (folder / MANIFEST_PATH).exists() else None
