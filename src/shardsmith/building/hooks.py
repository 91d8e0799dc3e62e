"""Which of a processor's methods the engine calls.

A script from before there were steps may use `start`, `expand` or `process_batch` for something of its own.
It then calls that itself, or it has another signature, and the engine leaves it alone.
"""

import dis
import inspect
from itertools import pairwise
from types import FunctionType

from ..errors import UsageError
from ..processor import Processor
from ..workers.scripts import nested

PROCESS, EXPAND, PROCESS_BATCH = "process", "expand", "process_batch"


def row_method(processor: Processor) -> str:
    """That of the nearest class which has one. A class's own `process` comes first."""
    for owner in type(processor).__mro__:
        if PROCESS in vars(owner):
            break
        found = [
            name for name in (EXPAND, PROCESS_BATCH) if name in vars(owner) and is_hook(processor, name, 1)
        ]
        if len(found) > 1:
            raise UsageError(f"{owner.__name__} has both expand and process_batch. Make two steps of it.")
        if found:
            return found[0]
    return PROCESS


def is_hook(processor: Processor, name: str, arguments: int) -> bool:
    member = inspect.getattr_static(processor, name, None)
    if member is vars(Processor).get(name) or not isinstance(
        member, FunctionType | staticmethod | classmethod
    ):
        return False
    try:
        inspect.signature(getattr(processor, name)).bind(*[None] * arguments)
    except TypeError:
        return False
    members = (item for owner in type(processor).__mro__ for item in vars(owner).items())
    return not any(_uses(other, name) for other_name, other in members if other_name != name)


def _uses(member: object, name: str) -> bool:
    """Whether it is a method or a property that reads `self.NAME`."""
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
    if code is None or not code.co_argcount:
        return False
    for inner in (one for one in nested(code) if name in one.co_names):
        for owner, step in pairwise(dis.get_instructions(inner)):
            # From Python 3.13 on, one instruction may load two variables.
            loaded = owner.argval[-1] if isinstance(owner.argval, tuple) and owner.argval else owner.argval
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and (loaded, step.argval) == (
                code.co_varnames[0],
                name,
            ):
                return True
    return False
