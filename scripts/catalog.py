"""The flags of `build`, as plain data in sections: the engine's, then each builder's and processor's."""

import hashlib
import inspect
import json
import os
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import shardsmith
from shardsmith.building import registry
from shardsmith.options import Option, declared, flag
from shardsmith.workers.scripts import is_ours

from .summary import size_text

KINDS = ("builder", "processor")
_METAVARS = {int: "N", float: "N"}
_MAX_METAVAR = 24


@dataclass(frozen=True)
class Flag:
    name: str
    spellings: list[str]
    """`--name`, and a switch's opposite if it has one."""
    help: str
    metavar: str | None
    """None for a switch."""
    choices: list[str]
    multiple: bool
    is_ours: bool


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
    parts = [section_of(kind, name) for kind in KINDS for name in registry.working(f"{kind}s")]
    return [*_engine_sections(), *parts]


def find(kind: str, wanted: Any) -> tuple[str, type]:
    return registry.find(kind, wanted, getattr(shardsmith, kind.capitalize()))


def section_of(kind: str, wanted: Any) -> Section:
    name, owner = find(kind, wanted)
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
    from shardsmith.building.settings import BuildSettings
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
    spellings, ours = list(filter(None, [flag(option.name), option.opposite_flag])), is_ours(option.module)
    if option.is_flag:
        return Flag(option.name, spellings, option.help, None, [], False, ours)
    metavar = option.metavar or "|".join(option.choices) or _METAVARS.get(type(option.default), "VALUE")
    help = option.help
    if len(metavar) > _MAX_METAVAR and option.choices:
        metavar, help = "NAME", f"{help} One of {', '.join(option.choices)}."
    if option.default not in (None, ()) and "[default:" not in help:
        help += f" [default: {_as_typed(option.default, metavar)}]"
    return Flag(option.name, spellings, help, metavar, list(option.choices), option.multiple, ours)


def _as_typed(value: Any, metavar: str) -> str:
    if metavar == "SIZE" and isinstance(value, int):
        return size_text(value).replace(".0 ", "").replace(" ", "")
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def remembered_sections() -> list[Section]:
    """`installed_sections()` from disk, for completion: it imports `datasets`, too slow for a key press.

    They are made again when an entry point or a module behind one has changed.
    """
    points = [point for kind in KINDS for point in registry.installed(f"{kind}s").values()]
    declarations = [f"{point.name} = {point.value}" for point in points]
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    path = home / "shardsmith" / f"flags-{hashlib.sha256(os.fsencode(sys.prefix)).hexdigest()[:16]}.json"
    # A file that is missing, half written or another release's is only a miss.
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads(path.read_bytes())
        if saved["points"] == declarations and saved["files"] == _stamps(list(saved["files"])):
            return [
                Section(**{**section, "flags": [Flag(**one) for one in section["flags"]]})
                for section in saved["sections"]
            ]
    sections = installed_sections()
    if any(len(registry.working(f"{kind}s")) < len(registry.installed(f"{kind}s")) for kind in KINDS):
        # Nothing would tell when the plugin that does not import is fixed.
        return sections
    packages = {"shardsmith", *(point.module.partition(".")[0] for point in points)}
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] in packages]
    files = [file for module in modules if (file := getattr(module, "__file__", None))]
    with suppress(OSError):
        saved = {"points": declarations, "files": _stamps(files), "sections": list(map(asdict, sections))}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(saved))
    return sections


def _stamps(files: list[str]) -> dict[str, int]:
    return {file: os.stat(file).st_mtime_ns for file in files}
