"""Whether this process can have workers, and how they start."""

import multiprocessing
import os
import sys
from functools import cache

from ..errors import ShardsmithError, UsageError, logger, suggest
from ..storage.forks import clients_in_use, running_clients


def can_have_workers() -> bool:
    return not multiprocessing.current_process().daemon


def start_method() -> str:
    if not (method := _chosen_method()):
        # Forking skips a second of imports in each worker, but only Linux's libraries survive it.
        return "fork" if sys.platform == "linux" and not running_clients() else "spawn"
    if method == "fork" and (clients := running_clients()):
        _warn_of_fork(min(clients))
    return method


def can_fork_workers() -> bool:
    return can_have_workers() and start_method() == "fork"


def loader_start_method(chosen: str | None) -> str | None:
    """For a DataLoader whose own method is `chosen`. None leaves it as it is."""
    if not (clients := clients_in_use()):
        return None
    if chosen == "fork":
        _warn_of_fork(min(clients))
    default = multiprocessing.get_start_method(True) or multiprocessing.get_all_start_methods()[0]
    return "spawn" if not chosen and default == "fork" else None


def check_main_guard() -> None:
    """Raises in a spawned worker that is still running the user's script again."""
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise ShardsmithError(
            "A spawned worker ran the script again, and with it the build. "
            'Put the call under `if __name__ == "__main__":`.'
        ) from None


def _chosen_method() -> str | None:
    known = multiprocessing.get_all_start_methods()
    if method := os.environ.get("SHARDSMITH_START_METHOD"):
        if method not in known:
            raise UsageError(f"SHARDSMITH_START_METHOD cannot be {method!r}. {suggest(method, known)}")
        return method
    # Python's default, the first, counts as set once anything has made as much as a lock with it.
    return method if (method := multiprocessing.get_start_method(True)) != known[0] else None


@cache
def _warn_of_fork(client: str) -> None:
    logger.warning(
        "Workers are forked as you asked, but %s is running, which they cannot use. Choose spawn.", client
    )
