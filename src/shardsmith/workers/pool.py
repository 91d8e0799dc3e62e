"""Maps a function over tasks on worker processes, in order, and outlives a worker that dies or hangs.

`ProcessPoolExecutor` shares one queue among its workers, so it can hang when one is killed, and cannot say
which task that one had. Here each worker has a pipe of its own, and a thread of ours that waits on it.
"""

import ctypes
import math
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from ..errors import ShardsmithError, UsageError, suggest

T = TypeVar("T")
R = TypeVar("R")

# Enough to keep the others busy behind one slow task, or while a shard is synced to disk.
_TASKS_AHEAD_PER_WORKER = 16
Report = Callable[[int], None]
StepTimeout = Callable[[Any, int], float]

NOT_BEGUN = -1
_POLL_SECONDS = 0.25
_PR_SET_PDEATHSIG = 1
# `multiprocessing` loses an exit code when two threads wait for children at once.
_reaping = threading.Lock()


@dataclass(frozen=True)
class WorkerFailure:
    """A worker that is gone, with the step that it had reported last."""

    step: int
    exit_code: int
    hung_for: float | None

    def __str__(self) -> str:
        if self.hung_for is not None:
            return f"was stopped after {self.hung_for:.4g} s"
        if self.exit_code == -signal.SIGKILL:
            return "was killed (SIGKILL), as when memory runs out"
        if -self.exit_code in set(signal.Signals):
            return f"crashed ({signal.Signals(-self.exit_code).name})"
        return f"exited with code {self.exit_code}"


def can_have_workers() -> bool:
    return not multiprocessing.current_process().daemon


class Worker:
    def __init__(self, function: Callable[[Any, Report], Any], timeout: StepTimeout) -> None:
        context: Any = multiprocessing.get_context(_start_method())
        self._timeout = timeout
        self._step = context.RawValue("q", NOT_BEGUN)
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(function, theirs, self._step), daemon=True)
        with _reaping:
            self._process.start()
        theirs.close()

    def call(self, task: Any) -> Any:
        """The function's result, or a `WorkerFailure`."""
        self._step.value, hung_for = NOT_BEGUN, None
        try:
            self._pipe.send(task)
            if (hung_for := self._wait(task)) is not None:
                raise EOFError
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            return WorkerFailure(self._step.value, self._process.exitcode, hung_for)
        if error:
            raise error
        return result

    def close(self) -> None:
        with _reaping:
            self._process.kill()
            self._process.join()

    def _wait(self, task: Any) -> float | None:
        """Until there is a reply. If a step outlasts its time first, gives that time."""
        step, waited, allowed = NOT_BEGUN, 0.0, float("inf")
        # Polls are counted, not the clock's seconds, so that Ctrl-Z or a sleeping laptop blames no row.
        while not self._pipe.poll(_POLL_SECONDS):
            waited += _POLL_SECONDS
            if step != (now := self._step.value):
                step, waited, allowed = now, 0.0, self._timeout(task, now)
            elif waited >= allowed:
                return allowed
        return None


def _start_method() -> str:
    # Forking skips a second of imports in each worker, but only Linux's libraries survive it.
    default = "fork" if sys.platform == "linux" else "spawn"
    method = os.environ.get("SHARDSMITH_START_METHOD") or multiprocessing.get_start_method(True) or default
    if method not in (known := multiprocessing.get_all_start_methods()):
        raise UsageError(f"SHARDSMITH_START_METHOD cannot be {method!r}. {suggest(method, known)}")
    return method


def _work(function: Callable[[Any, Report], Any], pipe: Connection, step: Any) -> None:
    global _reaping
    _reaping = threading.Lock()
    # Ctrl-C reaches the whole group. The parent answers it, and ends the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _die_with_parent()
    report = partial(setattr, step, "value")
    with suppress(EOFError, ConnectionError):
        while True:
            task = pipe.recv()
            reply: tuple[Any, Exception | None]
            try:
                reply = function(task, report), None
            except Exception as error:
                if not isinstance(error, ShardsmithError | OSError):
                    error.add_note(f"In a worker:\n{traceback.format_exc()}")
                reply = None, error
            pipe.send(reply)


def _die_with_parent() -> None:
    if sys.platform == "linux":
        # The thread below never runs while a decoder hangs with the GIL in hand.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))

    def exit_with_parent() -> None:
        cast(Any, multiprocessing.parent_process()).join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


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
