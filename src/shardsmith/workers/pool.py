"""Maps a function over tasks on worker processes, in order, and outlives a worker that dies or hangs.

`ProcessPoolExecutor` shares one queue among its workers, so it can hang when one is killed, and cannot say
which task that one had. Here each worker has a pipe of its own, and a thread of ours that waits on it.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from .process import Report, StepTimeout, Worker, WorkerFailure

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
def ordered_map(
    function: Callable[[T, Report], R],
    tasks: Iterable[T],
    workers: int,
    timeout: StepTimeout,
    recover: Callable[[T, WorkerFailure, Callable[[T], R | WorkerFailure]], R],
) -> Iterator[Iterator[R]]:
    """The results, in the order of `tasks`.

    `function` reports each step that it begins, and a step may take `timeout(task, step)` seconds. When a
    worker is lost, `recover(task, failure, attempt)` gives the result. `attempt` runs any task on a new one.
    """
    queue: SimpleQueue[tuple[T, Future[Any]] | None] = SimpleQueue()
    serving: dict[Worker, threading.Thread] = {}

    # Only the caller's thread starts workers: a fork from another could copy a lock that the caller has.
    def add_workers(count: int) -> None:
        for lost in [worker for worker, thread in serving.items() if not thread.is_alive()]:
            del serving[lost]
        # All are forked before the first thread starts.
        for worker in [Worker(function, timeout) for _ in range(count)]:
            serving[worker] = threading.Thread(target=_serve, args=(worker, queue), daemon=True)
            serving[worker].start()

    def attempt(task: T) -> Any:
        with closing(Worker(function, timeout)) as worker:
            return worker.call(task)

    def result(task: T, future: Future[R | WorkerFailure]) -> R:
        if isinstance(outcome := future.result(), WorkerFailure):
            outcome = recover(task, outcome, attempt)
            add_workers(1)
        return outcome

    def results() -> Iterator[R]:
        pending: deque[tuple[T, Future[R | WorkerFailure]]] = deque()
        for task in tasks:
            pending.append((task, Future()))
            queue.put(pending[-1])
            if len(pending) >= workers * _TASKS_AHEAD_PER_WORKER:
                yield result(*pending.popleft())
        while pending:
            yield result(*pending.popleft())

    try:
        add_workers(workers)
        yield results()
    finally:
        for worker in serving:
            worker.close()
            queue.put(None)
        for thread in filter(threading.Thread.is_alive, serving.values()):
            thread.join()


def _serve(worker: Worker, queue: SimpleQueue[Any]) -> None:
    """Give it tasks until it is lost, or the queue says None."""
    for task, future in iter(queue.get, None):
        try:
            future.set_result(outcome := worker.call(task))
        except BaseException as error:
            future.set_exception(error)
        else:
            if isinstance(outcome, WorkerFailure):
                return
