"""Maps a function over tasks on worker processes, in order.

`ProcessPoolExecutor` shares one queue among its workers, so it can hang when one is killed, and cannot say
which task that one had. Here each worker has a pipe of its own, and a thread of ours that waits on it.
"""

import math
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from ..errors import ShardsmithError

T = TypeVar("T")
R = TypeVar("R")

# Enough to keep the others busy behind one slow task, or while a shard is synced to disk.
_TASKS_AHEAD_PER_WORKER = 16


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A container's CPU quota does not show in the affinity mask.
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def keep_freed_memory() -> None:
    """Stop glibc from giving each block's memory back to the system, only to fault it in again for the next.

    It keeps twice the size of the largest allocation that it has seen freed. Forked workers inherit that.
    """
    bytes(16 << 20)


@contextmanager
def ordered_map(function: Callable[[T], R], tasks: Iterable[T], workers: int) -> Iterator[Iterator[R]]:
    """The results, in the order of `tasks`."""
    with ExitStack() as cleanup:
        threads = ThreadPoolExecutor(workers)
        cleanup.callback(threads.shutdown, cancel_futures=True)
        idle: SimpleQueue[_Worker] = SimpleQueue()
        # All are forked before the first thread starts.
        for _ in range(workers):
            worker = _Worker(function)
            cleanup.callback(worker.stop)
            idle.put(worker)

        def call(task: T) -> Any:
            worker = idle.get()
            try:
                return worker.call(task)
            finally:
                idle.put(worker)

        def results() -> Iterator[R]:
            pending: deque[Future[R]] = deque()
            for task in tasks:
                pending.append(threads.submit(call, task))
                if len(pending) >= workers * _TASKS_AHEAD_PER_WORKER:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

        yield results()


def _start_method() -> str:
    # Forking skips a second of imports in each worker, but only Linux's libraries survive it.
    default = "fork" if sys.platform == "linux" else "spawn"
    return os.environ.get("SHARDSMITH_START_METHOD") or multiprocessing.get_start_method(True) or default


class _Worker:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        context: Any = multiprocessing.get_context(_start_method())
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(function, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def call(self, task: Any) -> Any:
        try:
            self._pipe.send(task)
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise ShardsmithError(
                f"A worker process died (exit code {self._process.exitcode}) on {task}. If memory ran out, "
                "lower --num-proc. Run the same command again to continue."
            ) from None
        if error:
            raise error
        return result

    def stop(self) -> None:
        self._process.kill()
        self._process.join()


def _serve(function: Callable[[Any], Any], pipe: Connection) -> None:
    # Ctrl-C reaches the whole group. The parent answers it, and ends the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            task = pipe.recv()
            reply: tuple[Any, Exception | None]
            try:
                reply = function(task), None
            except Exception as error:
                if not isinstance(error, ShardsmithError | OSError):
                    error.add_note(f"In a worker:\n{traceback.format_exc()}")
                reply = None, error
            pipe.send(reply)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
