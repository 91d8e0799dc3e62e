"""Whether this process can have workers, and how they start."""

import multiprocessing
import os
import sys

from ..errors import UsageError, suggest


def can_have_workers() -> bool:
    return not multiprocessing.current_process().daemon


def start_method() -> str:
    # Forking skips a second of imports in each worker, but only Linux's libraries survive it.
    default = "fork" if sys.platform == "linux" else "spawn"
    method = os.environ.get("SHARDSMITH_START_METHOD") or multiprocessing.get_start_method(True) or default
    if method not in (known := multiprocessing.get_all_start_methods()):
        raise UsageError(f"SHARDSMITH_START_METHOD cannot be {method!r}. {suggest(method, known)}")
    return method


def can_fork_workers() -> bool:
    return can_have_workers() and start_method() == "fork"
