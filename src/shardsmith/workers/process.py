"""One worker process, and the watch that its parent keeps on it."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from ..errors import ShardsmithError, UsageError, suggest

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
        self._process = context.Process(target=_serve, args=(function, theirs, self._step), daemon=True)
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


def _serve(function: Callable[[Any, Report], Any], pipe: Connection, step: Any) -> None:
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
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
