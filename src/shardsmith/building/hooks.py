"""Which of a processor's methods the engine calls.

A script from before there were steps may use one of their names for something of its own.
It then calls that itself, or it has another signature, and the engine says that it leaves it alone.
"""

import dis
import inspect
from itertools import pairwise, takewhile
from types import FunctionType

from ..errors import UsageError, logger
from ..processor import Processor
from ..workers.scripts import nested

PROCESS, EXPAND, PROCESS_BATCH = "process", "expand", "process_batch"


def row_method(processor: Processor) -> str:
    """That of the nearest class which has one. A class's own `process` comes first."""
    # With no `process` but the base's, which only passes rows on, a script can mean nothing else by these.
    may_be_own = type(processor).process is not Processor.process
    for owner in takewhile(lambda one: PROCESS not in vars(one), type(processor).__mro__):
        defined = [name for name in (EXPAND, PROCESS_BATCH) if name in vars(owner)]
        found = [name for name in defined if _is_hook(processor, name, 1, may_be_own)]
        if len(found) > 1:
            raise UsageError(f"{owner.__name__} has both expand and process_batch. Make two steps of it.")
        if found:
            return found[0]
    return PROCESS


def has_start(processor: Processor) -> bool:
    return _is_hook(processor, "start", 0, may_be_own=True)


def has_fit(processor: Processor) -> bool:
    is_there = inspect.getattr_static(processor, "fit_to_corpus", None) is not None
    return is_there and _is_hook(processor, "fit_to_corpus", 2, may_be_own=True)


def _is_hook(processor: Processor, name: str, arguments: int, may_be_own: bool) -> bool:
    member, owner = inspect.getattr_static(processor, name), type(processor)
    if member is Processor.start or not isinstance(member, FunctionType | staticmethod | classmethod):
        return False
    members = (item for base in owner.__mro__ for item in vars(base).items())
    try:
        inspect.signature(getattr(processor, name)).bind(*[None] * arguments)
    except TypeError:
        why = "takes other arguments than the engine would pass"
    else:
        if not may_be_own or not any(_uses(other, name) for its_name, other in members if its_name != name):
            return True
        why = "is used by the class itself"
    logger.warning("%s.%s %s, so the engine does not call it.", owner.__name__, name, why)
    return False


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
