"""One build at a time in a folder."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from psutil import pid_exists

from ..errors import ShardsmithError
from .paths import is_remote

_LEASE_SECONDS = 120
# Forked workers share the lock, and those of a killed build outlive it by a moment.
_SECONDS_TO_DIE = 1


def locked(path: Path, out: Path) -> AbstractContextManager[object]:
    if is_remote(path):
        return _lease(path, out)
    # filelock may empty the file. Ours is empty already, and this is a hard link to another.
    with suppress(FileNotFoundError):
        if (status := path.stat()).st_nlink > 1 and status.st_size:
            path.unlink()
    try:
        return FileLock(path).acquire(timeout=_SECONDS_TO_DIE)
    except Timeout:
        raise ShardsmithError(
            f"Another build is writing to {out}. Wait for it, or choose another OUT."
        ) from None


@contextmanager
def _lease(path: Path, out: Path) -> Iterator[None]:
    """Object storage has no locks. A file that its holder keeps renewing comes close."""
    ours = {"host": socket.gethostname(), "process": os.getpid(), "token": uuid.uuid4().hex}

    def renew() -> None:
        path.write_text(json.dumps({**ours, "until": time.time() + _LEASE_SECONDS}))

    holder = _holder(path)
    if not holder:
        renew()
        holder = _holder(path)
    if holder and holder["token"] != ours["token"]:
        raise ShardsmithError(
            f"Another build, on {holder['host']}, is writing to {out}. Wait for it, or choose another OUT. "
            f"If it has died, its claim ends within {_LEASE_SECONDS} s."
        )
    finished = threading.Event()

    def keep_renewing() -> None:
        while not finished.wait(_LEASE_SECONDS / 4):
            # If the storage is down, the build's own writes will say so.
            with suppress(Exception):
                renew()

    (renewer := threading.Thread(target=keep_renewing, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        renewer.join()
        with suppress(OSError):
            path.unlink()


def _holder(path: Path) -> dict[str, Any] | None:
    try:
        holder: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    has_died = holder["host"] == socket.gethostname() and not pid_exists(holder["process"])
    return None if has_died or holder["until"] < time.time() else holder
