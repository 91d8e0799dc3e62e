"""What is installed, as plain data: the flags of the engine and of each builder and processor."""

import hashlib
import inspect
import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import click

import shardsmith
from shardsmith.building import registry
from shardsmith.errors import size_text
from shardsmith.options import Option, declared, flag
from shardsmith.workers.scripts import is_ours

KINDS = ("builder", "processor")
_METAVARS = {int: "N", float: "N"}
_MAX_METAVAR = 24


class Flag(NamedTuple):
    name: str
    spellings: list[str]
    """`--name`, and a switch's opposite if it has one."""
    help: str
    metavar: str | None
    """None for a switch."""
    choices: list[str]
    multiple: bool
    is_ours: bool


class Section(NamedTuple):
    kind: str
    """`engine`, `builder` or `processor`."""
    name: str
    flags: list[Flag]
    summary: str = ""
    default_processor: str = ""


NO_PROCESSOR = Section("processor", "none", [], "Stores media files as they are.")


def installed_sections() -> list[Section]:
    installed = [(kind, *item) for kind in KINDS for item in registry.working(f"{kind}s").items()]
    return [*_engine_sections(), *(section_of(*one) for one in installed)]


def section_of(kind: str, name: str, owner: type) -> Section:
    shared = declared(shardsmith.Builder).values()
    flags = [_flag(option) for option in declared(owner).values() if option not in shared]
    processor = getattr(owner, "default_processor", "")
    return Section(kind, name, flags, _summary_of(owner), getattr(processor, "__name__", str(processor)))


def _summary_of(owner: type) -> str:
    """The first line of its own docstring, or else of its module's."""
    docstring = owner.__doc__ or getattr(inspect.getmodule(owner), "__doc__", None) or ""
    return docstring.strip().partition("\n")[0].replace("`", "")


def _engine_sections() -> list[Section]:
    from shardsmith.building.curation.settings import CurationSettings
    from shardsmith.building.downloads import DownloadSettings
    from shardsmith.building.settings import BuildSettings
    from shardsmith.limits import Limits

    topics = {
        "Input": [
            "builder",
            "processor",
            "recipe",
            "split",
            "limit",
            "shuffle",
            *(name for name in declared(shardsmith.Builder) if name != "allow_remote"),
            "ignore_unread",
        ],
        "Downloads": ["allow_remote", *declared(DownloadSettings)],
        "Curating": list(declared(CurationSettings)),
        "Output": ["format", "shard_size", "shard_samples", "overwrite", "dry_run"],
        "Bad rows": ["on_error", "max_rejects"],
        "Limits on one row": [*declared(Limits), "sample_timeout"],
        "Where it runs": ["num_proc", "engine", "plan_only", "parts", "master", "storage_options"],
        "On Slurm": ["slurm_partition", "slurm_time", "slurm_memory", "slurm_option"],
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
    with suppress(OSError, ValueError, TypeError):
        saved_declarations, stamps, saved = json.loads(path.read_bytes())
        if saved_declarations == declarations and stamps == _stamps(stamps):
            sections = [Section(*fields) for fields in saved]
            return [one._replace(flags=[Flag(*fields) for fields in one.flags]) for one in sections]
    sections = installed_sections()
    if sum(section.kind in KINDS for section in sections) < len(points):
        # Nothing would tell when the plugin that does not import is fixed.
        return sections
    packages = {"shardsmith", *(point.module.partition(".")[0] for point in points)}
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] in packages]
    files = [file for module in modules if (file := getattr(module, "__file__", None))]
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([declarations, _stamps(files), sections]))
    return sections


def _stamps(files: Iterable[str]) -> dict[str, int]:
    return {file: os.stat(file).st_mtime_ns for file in files}


@click.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the options of each.")
def list_installed(as_json: bool) -> None:
    """Show the installed builders, processors and formats."""
    from shardsmith.formats import FORMATS, format_named

    found: dict[str, dict[str, dict[str, Any]]] = {"builders": {}, "processors": {}}
    for kind, name, flags, summary, processor in [*installed_sections(), NO_PROCESSOR]:
        if kind in KINDS:
            entry = {"summary": summary, "options": [one.spellings[0] for one in flags]}
            found[f"{kind}s"][name] = {**entry, "processor": processor} if kind == "builder" else entry
    found["formats"] = {name: {"summary": _summary_of(format_named(name))} for name in FORMATS}
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    page = click.get_current_context().make_formatter()
    width = max(len(name) for entries in found.values() for name in entries)
    for kind, entries in found.items():
        line = "{summary} [processor: {processor}]" if kind == "builders" else "{summary}"
        with page.section(click.style(kind.capitalize(), bold=True)):
            page.write_dl([(name.ljust(width), line.format(**entry)) for name, entry in entries.items()])
    page.write_paragraph()
    page.write_text("For the options of one: shardsmith build --builder NAME --help, or --processor NAME.")
    click.echo(page.getvalue(), nl=False)
