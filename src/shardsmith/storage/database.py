"""DuckDB, shut off from files, extensions and the network."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SETTINGS = {
    # Forking beside a thread is not safe, and each would need its own share of the memory.
    "threads": 1,
    "async_threads": 0,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


def connect(**settings: Any) -> "DuckDBPyConnection":
    """A database in memory. It can open nothing outside its `temp_directory`."""
    # Most builds do without.
    import duckdb

    database = duckdb.connect(config=_SETTINGS | settings)
    database.execute("SET enable_external_access = false").fetchall()
    return database


@contextmanager
def interruptible() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # This is what DuckDB makes of Ctrl-C.
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise
