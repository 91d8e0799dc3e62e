"""Turns the options of the engine, builders and processors into flags, with their help and completion."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import partial
from itertools import pairwise
from typing import Any

import click
from click.shell_completion import CompletionItem

from shardsmith.storage.paths import parse_storage_options

from .catalog import KINDS, Flag, Section, find, installed_sections, remembered_sections, section_of

_FLAG_WIDTH = 28
PATH = click.Path(readable=False)
"""Text that completes as a path. It is not checked, since it may be a URL."""

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
storage_options_flag = click.option(
    "--storage-options", type=parse_storage_options, metavar="JSON", help="What fsspec needs to open a URL."
)


class CommandWithDeclaredOptions(click.Command):
    """Takes the flags of every installed builder and processor, and of the scripts that the arguments name.

    Values stay text. The engine parses them, once it knows which builder and processor apply.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Completion parses resiliently.
        every = remembered_sections() if ctx.resilient_parsing else installed_sections()
        named = list(_named_sections(every, args, ctx.resilient_parsing))
        kinds = {section.kind for section in named}
        # Naming a processor leaves every builder possible. Naming a builder settles the processor too.
        applicable = [section for section in every if section.kind not in kinds] + named
        # The others' flags are still parsed, so that the engine can say whose they are.
        parsed = applicable if ctx.resilient_parsing else every + named
        flags = {one.name: one for section in parsed for one in section.flags}
        # A user's own option wins over one of ours that has its name.
        flags |= {one.name: one for section in applicable for one in section.flags if not one.is_ours}
        options = [_to_option(one, partial(_values, one, applicable, every)) for one in flags.values()]
        ctx.meta[__name__] = named or every, options
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(_no_such_flag(error.option_name, applicable), ctx) from None

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        _, options = ctx.meta.get(__name__, ([], []))
        return [*options, *super().get_params(ctx)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        own = [param for param in super().get_params(ctx) if isinstance(param, click.Option)]
        for section in ctx.meta[__name__][0]:
            options = [*map(_to_option, section.flags), *(own if section.name == "Other options" else [])]
            rows = [row for option in options if (row := option.get_help_record(ctx))]
            with formatter.section(click.style(section.title, bold=True)):
                default = section.default_processor and f" Its processor is {section.default_processor}."
                if about := (section.summary + default).strip():
                    formatter.write_text(about)
                if rows:
                    # One width for all sections, so that the eye can run down the page.
                    formatter.write_dl([(name.ljust(_FLAG_WIDTH), text) for name, text in rows], _FLAG_WIDTH)


def _named_sections(every: list[Section], args: list[str], is_completing: bool) -> Iterator[Section]:
    known = {(section.kind, section.name): section for section in every}
    default: Any = None
    for kind in KINDS:
        if not (wanted := [default, *_values_of(f"--{kind}", args)][-1]):
            continue
        if (kind, wanted) in known:
            default = (section := known[kind, wanted]).default_processor
            yield section
        elif not is_completing:  # a key press must not run a script
            yield section_of(kind, wanted)
            # It may be a class, which the section knows only by name.
            default = getattr(find(kind, wanted)[1], "default_processor", None)
        elif wanted == "none":
            yield Section(kind, wanted, [])


def _values_of(name: str, args: list[str]) -> list[str]:
    joined = [argument.removeprefix(f"{name}=") for argument in args if argument.startswith(f"{name}=")]
    return joined + [value for argument, value in pairwise(args) if argument == name]


def _to_option(one: Flag, complete: Any = None) -> click.Option:
    names = ["/".join(one.spellings), one.name]
    if one.metavar is None:
        return click.Option(names, is_flag=True, default=None, help=one.help)
    return click.Option(
        names, multiple=one.multiple, metavar=one.metavar, help=one.help, shell_complete=complete
    )


def _values(
    one: Flag, applicable: list[Section], every: list[Section], _: object, __: object, start: str
) -> list[CompletionItem]:
    """What may follow a flag: its choices or the installed names, or else a path if it takes one."""
    namesakes = [other for section in applicable for other in section.flags if other.name == one.name]
    helps = {choice: "" for other in namesakes for choice in other.choices}
    helps |= {section.name: section.summary for section in every if section.kind == one.name}
    if one.name == "processor" or "|none" in (one.metavar or ""):
        helps["none"] = ""
    if found := [CompletionItem(word, help=help) for word, help in helps.items() if word.startswith(start)]:
        return found
    if one.metavar == "DIR":
        return [CompletionItem(start, "dir")]
    takes_path = any(word in (one.metavar or "") for word in ("FILE", "SCRIPT", "PATH"))
    return [CompletionItem(start, "file")] if takes_path or start.startswith((".", "/", "~")) else []


def _no_such_flag(wrong: str, sections: list[Section]) -> str:
    owners: dict[str, list[str]] = {"--json": [], "--help": []}
    for section in sections:
        for name in [name for one in section.flags for name in one.spellings]:
            owners.setdefault(name, [])
            if section.kind != "engine":
                owners[name].append(f"the {section.kind} {section.name}")
    # Without their dashes, which would make any two short flags look alike.
    nearest = get_close_matches(wrong.lstrip("-").lower(), [name.lstrip("-") for name in owners], n=1)
    begun = [name for name in owners if name.startswith(wrong) and len(wrong) > 3]
    if not (meant := begun[:1] or [f"--{name}" for name in nearest]):
        return f"There is no option {wrong}."
    whose = f", an option of {' and of '.join(owners[meant[0]])}" if owners[meant[0]] else ""
    return f"There is no option {wrong}. Did you mean {meant[0]}{whose}?"
