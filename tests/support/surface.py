"""The public surface as data. `python -m support.surface` in tests/ prints it, for stored/releases."""

import inspect
import json
from importlib.metadata import entry_points
from pkgutil import resolve_name

import click

import shardsmith
from shardsmith.scripts.cli import commands

# What the docs and examples name outside `shardsmith.__all__`.
DOCUMENTED = [
    "shardsmith.lightning:MixDataModule",
    "shardsmith.processors.audio_decoding:decode_audio",
    "shardsmith.processors.person_crop:PersonCrop",
    "shardsmith.processors.whisper:WhisperCollator",
]


def installed():
    kinds = ("builders", "processors")
    return {
        f"{kind} {point.name}": point.value
        for kind in kinds
        for point in entry_points(group=f"shardsmith.{kind}")
    }


def names():
    """Each public function and class, and each public member of a class that is ours."""
    for name in [*(f"shardsmith:{name}" for name in shardsmith.__all__), *DOCUMENTED, *installed().values()]:
        yield name
        for base in getattr(resolve_name(name), "__mro__", ()):
            is_own = base is resolve_name(name) or name.startswith("shardsmith:")
            if is_own and base.__module__.startswith("shardsmith"):
                yield from (f"{name}.{member}" for member in vars(base) if not member.startswith("_"))


def described(name):
    """An option's default and choices, or a callable's parameters."""
    value = resolve_name(name)
    if isinstance(value, shardsmith.Option):
        return {"default": repr(value.default), "choices": list(value.choices)}
    if not callable(value) or value is shardsmith.ShardsmithError or value is shardsmith.UsageError:
        return {}
    parameters = inspect.signature(value).parameters.values()
    return {
        "parameters": [
            [one.name, one.kind.name, None if one.default is one.empty else repr(one.default)]
            for one in parameters
        ]
    }


def flags(command=commands, path="shardsmith"):
    """Each command's flags and arguments. True for one that takes a value."""
    context = command.make_context(command.name, [], resilient_parsing=True)
    parameters = command.get_params(context)
    takes_value = [(one, not getattr(one, "is_flag", False)) for one in parameters]
    yield path, {name: takes for one, takes in takes_value for name in [*one.opts, *one.secondary_opts]}
    for name, inner in command.commands.items() if isinstance(command, click.Group) else ():
        yield from flags(inner, f"{path} {name}")


if __name__ == "__main__":
    surface = {
        "names": {name: described(name) for name in names()},
        "installed": installed(),
        "flags": dict(flags()),
    }
    print(json.dumps(surface, sort_keys=True))
