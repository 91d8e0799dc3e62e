"""Worker processes that are given one task at a time, and may die or hang on it.

`ProcessPoolExecutor` shares one queue among its workers, so it can hang when one is killed, and cannot say
which task that one had. Here each worker has a pipe of its own, and tells what it is working on.
"""

import gc
import itertools
import math
import multiprocessing
import os
import signal
import struct
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from ..errors import ShardsmithError
from . import scripts
from .lifetime import SIGKILL, tie_to_parent, tied_to_us
from .starting import can_have_workers, start_method

T = TypeVar("T")
R = TypeVar("R")

# Enough to keep the others busy behind one slow task.
TASKS_AHEAD_PER_WORKER = 16
_POLL_SECONDS = 0.25
# Windows waits for at most 64 handles, of which Python takes some.
_PIPES_AT_ONCE = 60 if sys.platform == "win32" else sys.maxsize
# From here on, an exit code of Windows is the status of a crash, such as an access violation.
_FIRST_CRASH_STATUS = 0xC0000000
_NOT_BEGUN = -1
# How many reports there were, and the last one's rows.
_PROGRESS = struct.Struct("3q")

Timeout = Callable[[Any, range, float], float | None]
"""Given a task, the rows in hand and the seconds spent on them: the limit that this is past, if any."""


@dataclass(frozen=True)
class WorkerFailure:
    """A worker that is gone."""

    rows: range | None
    """What it had reported last, or None if nothing."""
    exit_code: int
    hung_for: float | None

    @property
    def was_killed(self) -> bool:
        """By us or by the system, and so not by a fault in its own code."""
        return self.hung_for is not None or self.exit_code == -SIGKILL

    def __str__(self) -> str:
        if self.hung_for is not None:
            return f"was stopped after {self.hung_for:.4g} s"
        if self.was_killed:
            return "was killed (SIGKILL), as when memory runs out"
        if -self.exit_code in set(signal.Signals):
            return f"crashed ({signal.Signals(-self.exit_code).name})"
        if self.exit_code >= _FIRST_CRASH_STATUS:
            return f"crashed (0x{self.exit_code:X})"
        return f"exited with code {self.exit_code}"


class Link:
    """A worker's line to its parent."""

    def __init__(self, pipe: Any, progress: Any) -> None:
        self._pipe, self._progress, self._reports = pipe, progress, itertools.count(1)

    def report(self, first: int = 0, count: int = 0) -> None:
        """Start the clock on these rows. With none, stop it."""
        _PROGRESS.pack_into(self._progress, 0, next(self._reports), first, count)

    def ask(self, reply: Any) -> Any:
        """Answer the task in hand, and wait for the next."""
        self._pipe.send(reply)
        return self._pipe.recv()


class _Worker:
    def __init__(self, function: Callable[[Any, Link], Any], gpu: str | None) -> None:
        context: Any = multiprocessing.get_context(method := start_method())
        self._progress = context.RawArray("q", 3)
        # Among the arguments, a large one would make `start` hang or raise if the worker died in its imports.
        self._unsent = b"" if method == "fork" else scripts.dumps(function)
        self.pipe, theirs = context.Pipe()
        arguments = None if self._unsent else function, theirs, self._progress, gpu
        self._process = context.Process(target=_work, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        self._tie = ExitStack()
        self._tie.enter_context(tied_to_us(self._process.sentinel))

    def send(self, task: Any) -> None:
        self._task, self._reports, self._waited = task, self._progress[0], 0.0
        self._progress[1] = _NOT_BEGUN
        # If it has died, `receive` says so.
        with suppress(OSError):
            if self._unsent:
                self.pipe.send_bytes(self._unsent)
                self._unsent = b""
            self.pipe.send(task)

    def receive(self) -> Any:
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            return self.stop()

    def past_limit(self, timeout: Timeout, seconds: float) -> float | None:
        """`seconds` have passed since the last call."""
        if self._reports != self._progress[0]:
            self._reports, self._waited = self._progress[0], 0.0
            return None
        self._waited += seconds
        return timeout(self._task, rows, self._waited) if (rows := self._rows()) else None

    def stop(self, hung_for: float | None = None) -> WorkerFailure:
        self._process.kill()
        self._process.join()
        self._tie.close()
        self.pipe.close()
        return WorkerFailure(self._rows(), self._process.exitcode, hung_for)

    def _rows(self) -> range | None:
        _, first, count = self._progress
        return None if first == _NOT_BEGUN else range(first, first + count)


class Pool:
    """Numbered slots. A slot's worker starts when it is first needed, and again after it was lost."""

    def __init__(
        self, function: Callable[[Any, Link], Any], timeout: Timeout, gpus: Sequence[str] = ()
    ) -> None:
        """With `gpus`, each slot's worker sees only the one of that number."""
        self._function, self._timeout, self._gpus = function, timeout, gpus
        self._workers: dict[int, _Worker] = {}
        self._checked = time.monotonic()
        self.busy: set[int] = set()

    def send(self, slot: int, task: Any) -> None:
        if slot not in self._workers:
            self._workers[slot] = _Worker(self._function, self._gpus[slot] if self._gpus else None)
        self._workers[slot].send(task)
        self.busy.add(slot)

    def replies(self) -> dict[int, Any]:
        """Wait for one or more: the function's result, the exception that it raised, or a `WorkerFailure`."""
        slots = {self._workers[slot].pipe: slot for slot in self.busy}
        replies: dict[int, Any] = {}
        while not replies:
            ready = _ready(list(slots))
            replies = {slots[pipe]: self._workers[slots[pipe]].receive() for pipe in ready}
            self.busy -= replies.keys()
            replies |= self._stop_hung()
        for slot, reply in replies.items():
            if isinstance(reply, WorkerFailure):
                self.stop(slot)
        return replies

    def stop(self, slot: int) -> None:
        self.busy.discard(slot)
        if worker := self._workers.pop(slot, None):
            worker.stop()

    def close(self) -> None:
        for slot in list(self._workers):
            self.stop(slot)

    def _stop_hung(self) -> dict[int, WorkerFailure]:
        if time.monotonic() - self._checked < _POLL_SECONDS:
            return {}
        self._checked = time.monotonic()
        # Polls are counted, not the clock's seconds, so that Ctrl-Z or a sleeping laptop blames no row.
        limits = {slot: self._workers[slot].past_limit(self._timeout, _POLL_SECONDS) for slot in self.busy}
        return {slot: self._workers[slot].stop(limit) for slot, limit in limits.items() if limit}


def _ready(pipes: list[Any]) -> list[Any]:
    if len(pipes) <= _PIPES_AT_ONCE:
        return wait(pipes, _POLL_SECONDS)
    groups = (pipes[at : at + _PIPES_AT_ONCE] for at in range(0, len(pipes), _PIPES_AT_ONCE))
    return [pipe for group in groups for pipe in wait(group, 0.001)]


def _work(function: Any, pipe: Connection, progress: Any, gpu: str | None) -> None:
    tie_to_parent()
    # The collector would walk all that the parent imported, and so make this process copy it.
    gc.freeze()
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    function = scripts.loads(pipe.recv_bytes()) if function is None else function
    link = Link(pipe, progress)
    with suppress(EOFError, ConnectionError):
        task = pipe.recv()
        while True:
            try:
                reply = function(task, link)
            except Exception as error:
                if not isinstance(error, ShardsmithError | OSError):
                    error.add_note(f"In a worker:\n{traceback.format_exc()}")
                reply = error
            task = link.ask(reply)


@contextmanager
def ordered_map(
    function: Callable[[T, Link], R], tasks: Sequence[T], workers: int, timeout: Timeout | float = math.inf
) -> Iterator[Iterator[R | WorkerFailure]]:
    """The results, in the order of `tasks`. A task fails only if it kills or hangs a second worker too."""

    def results() -> Iterator[R | WorkerFailure]:
        done: dict[int, Any] = {}
        running: dict[int, int] = {}
        retried, begun = set(), 0
        for wanted in range(len(tasks)):
            while wanted not in done:
                ahead = range(begun, min(len(tasks), wanted + workers * TASKS_AHEAD_PER_WORKER))
                for slot, number in zip(set(range(workers)) - pool.busy, ahead, strict=False):
                    pool.send(slot, tasks[number])
                    running[slot], begun = number, number + 1
                for slot, reply in pool.replies().items():
                    if isinstance(reply, WorkerFailure) and running[slot] not in retried:
                        retried.add(running[slot])
                        pool.send(slot, tasks[running[slot]])
                    else:
                        done[running[slot]] = reply
            if isinstance(result := done.pop(wanted), Exception):
                raise result
            yield result

    if not can_have_workers():
        yield (function(task, Link(None, bytearray(_PROGRESS.size))) for task in tasks)
        return
    pool = Pool(
        function, timeout if callable(timeout) else lambda _, __, spent: timeout if spent >= timeout else None
    )
    with closing(pool):
        yield results()
