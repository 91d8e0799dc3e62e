"""Turns the options of the engine, builders and processors into flags, with their help and completion."""

import copy
import os
import re
import shlex
from collections.abc import Iterator
from difflib import get_close_matches
from functools import partial
from itertools import pairwise
from typing import Any

import click
from click.shell_completion import CompletionItem

import shardsmith
from shardsmith.building import registry
from shardsmith.options import flag
from shardsmith.storage.paths import parse_storage_options

from .catalog import KINDS, NO_PROCESSOR, Flag, Section, installed_sections, remembered_sections, section_of
from .terminal import say

_FLAG_WIDTH = 28
# A script's option may be a secret too, and only its name or its value can tell.
_SECRET_NAME = re.compile(r"storage_options|secret|passw|passphrase|credential|(^|_)auth(_|$)|(token|key)$")
_SECRET_VALUE = re.compile(r"\s*\{|.*://.*[@?;]", re.DOTALL)
PATH = click.Path(readable=False)
"""Text that completes as a path. It is not checked, since it may be a URL."""

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
storage_options_flag = click.option(
    "--storage-options", type=parse_storage_options, metavar="JSON", help="What fsspec needs to open a URL."
)


class Command(click.Command):
    """A flag that takes one value keeps the last that it is given, as in click. This says so."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # The parser uses up its list.
        rest = super().parse_args(ctx, list(args))
        if not ctx.resilient_parsing:
            for option, values in self._all_values(ctx, args):
                if dropped := [value for value in dict.fromkeys(values) if value != values[-1]]:
                    say(_given_again(option, dropped, values[-1]), err=True)
        return rest

    def _all_values(self, ctx: click.Context, args: list[str]) -> list[tuple[click.Option, list[Any]]]:
        """Of each flag that keeps only one, from a second parse in which all can be repeated."""
        params = list(map(copy.copy, self.get_params(ctx)))
        single = [one for one in params if isinstance(one, click.Option) and not (one.multiple or one.count)]
        for option in single:
            option.multiple = True
        parser = click.Command(None, params=params, add_help_option=False).make_parser(ctx)
        given, *_ = parser.parse_args(list(args))
        return [(option, given[option.name]) for option in single if option.name in given]


def _given_again(option: click.Option, dropped: list[Any], kept: Any) -> str:
    name = max(option.opts, key=len)
    if option.is_flag:
        used, other = (name, option.secondary_opts[0]) if kept else (option.secondary_opts[0], name)
        return f"{other} is dropped, since {used} comes after it."
    if _SECRET_NAME.search(str(option.name).lower()) or any(map(_SECRET_VALUE.match, [*dropped, kept])):
        return f"{name} takes one value: dropped all but the last. They may be secret, so none is shown."
    return f"{name} takes one value: dropped {shlex.join(dropped)}, and kept {shlex.quote(kept)}."


class CommandWithDeclaredOptions(Command):
    """Takes the flags of every installed builder and processor, and of the scripts that the arguments name.

    Values stay text. The engine parses them, once it knows which builder and processor apply.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Completion parses resiliently.
        every = remembered_sections() if ctx.resilient_parsing else installed_sections()
        # `--builder=x` means `--builder x`.
        words = [word for arg in args for word in (arg.split("=", 1) if arg.startswith("--") else [arg])]
        chosen = {kind: _following(f"--{kind}", words) for kind in KINDS}
        named = list(_named_sections(every, chosen, ctx.resilient_parsing))
        has_recipe = "--recipe" in words and not any(
            one.name == "recipe" for its in named for one in its.flags
        )
        if has_recipe and not ctx.resilient_parsing:
            named = _with_those_of_recipe(every, chosen, words)
        kinds = {section.kind for section in named}
        # Naming a processor leaves every builder possible. Naming a builder settles the processor too.
        applicable = [section for section in every if section.kind not in kinds] + named
        # The others' flags are still parsed, so that the engine can say whose they are.
        parsed = applicable if ctx.resilient_parsing else every + named
        flags = {one.name: one for section in parsed for one in section.flags}
        # A user's own option wins over one of ours that has its name.
        flags |= {one.name: one for section in applicable for one in section.flags if not one.is_ours}
        if has_recipe:
            flags = {name: one if f"no_{name}" in flags else _negatable(one) for name, one in flags.items()}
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
            title = f"{section.kind.capitalize()} {section.name}" if section.kind in KINDS else section.name
            with formatter.section(click.style(title, bold=True)):
                default = section.default_processor and f" Its processor is {section.default_processor}."
                if about := (section.summary + default).strip():
                    formatter.write_text(about)
                if rows:
                    # One width for all sections, so that the eye can run down the page.
                    formatter.write_dl([(name.ljust(_FLAG_WIDTH), text) for name, text in rows], _FLAG_WIDTH)


def _following(wanted: str, words: list[str]) -> list[str]:
    return [value for name, value in pairwise(words) if name == wanted]


def _with_those_of_recipe(
    every: list[Section], chosen: dict[str, list[str]], words: list[str]
) -> list[Section]:
    """So that a flag can override an option of a script that only the recipe names."""
    from shardsmith.building.recipe_files import UNKNOWN, read_recipe

    # A pipe can be read only once, and that is for the engine.
    files = [file for file in _following("--recipe", words)[-1:] if os.path.isfile(os.path.expanduser(file))]
    recipe, names = read_recipe(files[0]) if files else {}, {}
    for kind in KINDS:
        listed = given if isinstance(given := recipe.get(kind), list) else [given]
        names[kind] = chosen[kind] or [one for one in listed if isinstance(one, str) and one != UNKNOWN]
    return [
        section._replace(flags=[one for one in section.flags if one.name != "recipe"])
        for section in _named_sections(every, names, is_completing=False)
    ]


def _negatable(one: Flag) -> Flag:
    """A recipe may have turned a switch on."""
    is_bare_switch = one.metavar is None and len(one.spellings) == 1
    return one._replace(spellings=[*one.spellings, flag(f"no_{one.name}")]) if is_bare_switch else one


def _named_sections(
    every: list[Section], following: dict[str, list[str]], is_completing: bool
) -> Iterator[Section]:
    """Those of the builder and the processors that are named. A builder has a default processor."""
    known = {(section.kind, section.name): section for section in [*every, NO_PROCESSOR]}
    default: Any = None
    named = [("builder", one) for one in following["builder"][-1:]]
    for kind, given in named + [("processor", one) for one in following["processor"] or [""]]:
        wanted = given or default
        if section := known.get((kind, wanted)):
            default = section.default_processor
            yield section
        elif wanted and not is_completing:  # a key press must not run a script
            name, owner = registry.find(kind, wanted, getattr(shardsmith, kind.capitalize()))
            # It may be a class, which the section knows only by name.
            default = getattr(owner, "default_processor", None)
            yield section_of(kind, name, owner)


def _to_option(one: Flag, complete: Any = None) -> click.Option:
    takes: Any = {"metavar": one.metavar, "multiple": one.multiple} if one.metavar else {"is_flag": True}
    names = ["/".join(one.spellings), one.name]
    return click.Option(names, default=None, help=one.help, shell_complete=complete, **takes)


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
    spelled = [(name, section) for section in sections for one in section.flags for name in one.spellings]
    names = ["--json", "--help", *(name for name, _ in spelled)]
    # Without their dashes, which would make any two short flags look alike.
    nearest = get_close_matches(wrong.lstrip("-").lower(), [name.lstrip("-") for name in names], n=1)
    begun = [name for name in names if name.startswith(wrong) and len(wrong) > 3]
    if not (meant := begun or [f"--{name}" for name in nearest]):
        return f"There is no option {wrong}."
    owners = [f"the {one.kind} {one.name}" for name, one in spelled if name == meant[0] and one.kind in KINDS]
    whose = f", an option of {' and of '.join(owners)}" if owners else ""
    return f"There is no option {wrong}. Did you mean {meant[0]}{whose}?"
