"""Finds builders and processors: installed ones through entry points, a user's own by the script's path."""

import inspect
import os
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from ..errors import UsageError, logger, suggest
from ..options import declared, flag
from ..workers import scripts

T = TypeVar("T")


@cache
def installed(kind: str) -> dict[str, EntryPoint]:
    """The entry points of `builders` or `processors`, by name."""
    return {point.name: point for point in sorted(entry_points(group=f"shardsmith.{kind}"))}


@cache
def working(kind: str) -> dict[str, Any]:
    """The installed classes that import. One broken package must not stop builds that do not use it."""
    classes = {}
    for name, point in installed(kind).items():
        try:
            classes[name] = point.load()
        except Exception as error:
            logger.warning("%s does not import, so it is left out: %r", name, error)
    return classes


def explain_unknown_option(name: str, known: Sequence[str], parts: str) -> str:
    """Why `name` is none of the `known` options of a job's `parts`: it is another's, or it is mistyped."""
    problem = f"{flag(name)} is not an option with {parts}."
    owners = [
        (kind, owner)
        for kind in ("builder", "processor")
        for owner, found in working(f"{kind}s").items()
        if name in declared(found)
    ]
    if not owners:
        return f"{problem} {suggest(flag(name), map(flag, known))}"
    whose = " and ".join(f"the {kind} {owner}" for kind, owner in owners)
    remedy = " or ".join(f"--{kind} {owner}" for kind, owner in owners)
    # Steps share no option, so one that is made for chains has --transcribe-model for --model.
    prefixed = [one for one in known if one.endswith(f"_{name}")]
    nearest = prefixed or get_close_matches(name, known, n=1, cutoff=0.7)
    instead = f" Or did you mean {flag(nearest[0])}?" if nearest else ""
    return f"{problem} It belongs to {whose}: leave it out, or pass {remedy}.{instead}"


def find(kind: str, wanted: Any, base: type[T]) -> tuple[str, type[T]]:
    """The builder or processor that the user named, and its name. `base` is the class of its kind."""
    if (kind, wanted) == ("processor", "none"):
        return wanted, base
    if isinstance(wanted, type) and issubclass(wanted, base):
        return wanted.__name__, wanted
    if not isinstance(wanted, str | os.PathLike):
        raise UsageError(
            f"--{kind} takes a name, a script's path or a subclass of shardsmith.{base.__name__}."
        )
    name, known = os.fspath(wanted).removeprefix("shardsmith:"), installed(f"{kind}s")
    if name in known:
        return name, known[name].load()
    script = scripts.locate(name)
    if script is None:
        raise UsageError(f"There is no {kind} or script called {name}. {suggest(name, known)}")
    module = scripts.load(script)
    defined = [
        member
        for member in vars(module).values()
        if isinstance(member, type)
        and issubclass(member, base)
        and member.__module__ == module.__name__
        and not inspect.isabstract(member)
    ]
    if not defined:
        raise UsageError(f"{script} defines no complete subclass of shardsmith.{base.__name__}.")
    return script.stem, defined[-1]
