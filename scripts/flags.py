"""Turns the options of the engine, builders and processors into flags."""

from itertools import pairwise
from typing import Any

import click

import shardsmith
from shardsmith import registry
from shardsmith.locations import parse_storage_options
from shardsmith.options import Option, declared, flag

_FINDERS = {"builder": registry.find_builder, "processor": registry.find_processor}

storage_options_flag = click.option(
    "--storage-options", type=parse_storage_options, metavar="JSON", help="What fsspec needs to open a URL."
)


class CommandWithDeclaredOptions(click.Command):
    """Takes the flags of every installed builder and processor, and of the scripts that the arguments name.

    Values stay text. The engine parses them, once it knows which builder and processor apply.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[__name__] = {title: list(map(_to_flag, options)) for title, options in _groups(args).items()}
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        flags = {option.name: option for group in ctx.meta.get(__name__, {}).values() for option in group}
        return [*flags.values(), *super().get_params(ctx)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups = dict(ctx.meta[__name__])
        own = [param for param in super().get_params(ctx) if isinstance(param, click.Option)]
        groups["Options"] = [*groups["Options"], *own]
        for title, options in groups.items():
            if rows := [row for option in options if (row := option.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _groups(args: list[str]) -> dict[str, list[Option[Any]]]:
    from shardsmith.engine.settings import BuildSettings

    common = [*declared(BuildSettings).values(), *declared(shardsmith.Builder).values()]
    groups = {"Options": common}
    named = {kind: _values_of(f"--{kind}", args) for kind in _FINDERS}
    if named["builder"] and not named["processor"]:
        named["processor"] = [registry.find_builder(named["builder"][-1])[1].default_processor]
    for kind, find in _FINDERS.items():
        # One that the user names comes last, so that its form of a shared flag wins.
        for wanted in [*registry.working(f"{kind}s"), *named[kind]]:
            name, owner = find(wanted)
            groups.pop(title := f"Options of the {kind} {name}", None)
            groups[title] = [option for option in declared(owner).values() if option not in common]
    return groups


def _values_of(name: str, args: list[str]) -> list[str]:
    joined = [argument.removeprefix(f"{name}=") for argument in args if argument.startswith(f"{name}=")]
    return joined + [value for argument, value in pairwise(args) if argument == name]


def _to_flag(option: Option[Any]) -> click.Option:
    name = flag(option.name)
    if option.is_flag:
        spelling = f"{name}/{option.opposite_flag}" if option.opposite_flag else name
        return click.Option([spelling, option.name], is_flag=True, default=None, help=option.help)
    default = "" if option.default in (None, ()) else f" [default: {option.default}]"
    metavar = option.metavar or "|".join(option.choices) or "VALUE"
    return click.Option(
        [name, option.name], multiple=option.multiple, metavar=metavar, help=option.help + default
    )
