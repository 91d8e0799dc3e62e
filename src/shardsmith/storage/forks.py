"""The clients that hang in a forked process, which has their locks but not their threads."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

from ..errors import ShardsmithError

_JVM, _GRPC = "a JVM", "gcsfs's gRPC client"
_CLIENT_OF = {"hdfs": _JVM, "gs": _GRPC, "gcs": _GRPC}
_GRPC_THREADS = ("event_engine", "grpc", "lifeguard")

_used: set[str] = set()
_at_last_fork: set[str] = set()
_inherited: set[str] = set()


def running_clients() -> set[str]:
    """Their names, whoever started them in this process."""
    return {name for name, is_running in ((_JVM, _has_jvm()), (_GRPC, _has_grpc())) if is_running}


def clients_in_use() -> set[str]:
    """The running ones through which we have opened a store."""
    return _used and _used & running_clients()


def use_client(protocol: str) -> None:
    """Before a store is opened."""
    if (client := _CLIENT_OF.get(protocol)) is None:
        return
    if client in _inherited:
        raise ShardsmithError(
            f"{protocol}:// cannot be used in a process that was forked after {client} had started. "
            'Spawn the workers, as with DataLoader(multiprocessing_context="spawn").'
        )
    _used.add(client)


def _has_jvm() -> bool:
    """Asks Java itself, and so also finds the one of JPype or PyJNIus."""
    count = ctypes.c_int(0)
    if sys.platform == "linux":
        with suppress(OSError):
            ctypes.CDLL("libjvm.so", os.RTLD_NOLOAD).JNI_GetCreatedJavaVMs(None, 0, ctypes.byref(count))
    return count.value > 0


def _has_grpc() -> bool:
    # Ray has such threads too, but no worker of ours calls Ray.
    for name in Path("/proc/self/task").glob("*/comm") if "gcsfs" in sys.modules else ():
        with suppress(OSError):
            if name.read_text(errors="replace").startswith(_GRPC_THREADS):
                return True
    return False


def _before_fork() -> None:
    global _at_last_fork
    _at_last_fork = running_clients()


if sys.platform == "linux":
    os.register_at_fork(before=_before_fork, after_in_child=lambda: _inherited.update(_at_last_fork))
