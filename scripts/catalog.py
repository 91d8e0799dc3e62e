"""The flags of `build`, as plain data in sections: the engine's, then each builder's and processor's."""

import inspect
from dataclasses import dataclass
from typing import Any

import shardsmith
from shardsmith import registry
from shardsmith.options import Option, declared

from .summary import size_text

FINDERS = {"builder": registry.find_builder, "processor": registry.find_processor}


@dataclass(frozen=True)
class Flag:
    name: str
    help: str
    metavar: str | None
    """None for a switch."""
    choices: list[str]
    multiple: bool
    opposite: str


@dataclass(frozen=True)
class Section:
    kind: str
    """`engine`, `builder` or `processor`."""
    name: str
    flags: list[Flag]
    summary: str = ""
    default_processor: str = ""

    @property
    def title(self) -> str:
        return self.name if self.kind == "engine" else f"{self.kind.capitalize()} {self.name}"


def installed_sections() -> list[Section]:
    parts = [section_of(kind, name) for kind in FINDERS for name in registry.working(f"{kind}s")]
    return [*_engine_sections(), *parts]


def section_of(kind: str, wanted: Any) -> Section:
    name, owner = FINDERS[kind](wanted)
    shared = declared(shardsmith.Builder).values()
    flags = [_flag(option) for option in declared(owner).values() if option not in shared]
    processor = getattr(owner, "default_processor", "")
    summary = "Stores media files as they are." if name == "none" else summary_of(owner)
    return Section(kind, name, flags, summary, getattr(processor, "__name__", str(processor)))


def summary_of(owner: type) -> str:
    """The first line of its own docstring, or else of its module's."""
    docstring = owner.__doc__ or getattr(inspect.getmodule(owner), "__doc__", None) or ""
    return docstring.strip().partition("\n")[0].replace("`", "")


def _engine_sections() -> list[Section]:
    from shardsmith.engine.settings import BuildSettings
    from shardsmith.limits import Limits

    topics = {
        "Input": ["builder", "processor", "split", "limit", "shuffle", *declared(shardsmith.Builder)],
        "Output": ["format", "shard_size", "shard_samples", "overwrite", "dry_run"],
        "Bad rows": ["on_error", "max_rejects"],
        "Limits on one row": [*declared(Limits), "sample_timeout"],
        "Where it runs": ["num_proc", "engine", "master", "storage_options"],
        "Pushing to the Hub": ["push_to_hub", "private", "revision", "config_name"],
    }
    left = {**declared(BuildSettings), **declared(shardsmith.Builder)}
    sections = [
        Section("engine", title, [_flag(left.pop(name)) for name in names if name in left])
        for title, names in topics.items()
    ]
    return [*sections, Section("engine", "Other options", list(map(_flag, left.values())))]


def _flag(option: Option[Any]) -> Flag:
    if option.is_flag:
        return Flag(option.name, option.help, None, [], False, option.opposite_flag)
    metavar = option.metavar or "|".join(option.choices) or _METAVARS.get(type(option.default), "VALUE")
    help = option.help
    if len(metavar) > _LONGEST_METAVAR and option.choices:
        metavar, help = "NAME", f"{help} One of {', '.join(option.choices)}."
    if option.default not in (None, ()) and "[default:" not in help:
        help += f" [default: {_as_typed(option.default, metavar)}]"
    return Flag(option.name, help, metavar, list(option.choices), option.multiple, "")


def _as_typed(value: Any, metavar: str) -> str:
    if metavar == "SIZE" and isinstance(value, int):
        return size_text(value).replace(".0 ", "").replace(" ", "")
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


_METAVARS = {int: "N", float: "N"}
_LONGEST_METAVAR = 24
