"""Ties a worker's life to its parent's, and that of the programs that it starts to its own."""

import ctypes
import multiprocessing
import os
import signal
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

SIGKILL = 9
"""On every system that has it."""
_PR_SET_PDEATHSIG = 1
# JobObjectExtendedLimitInformation, and one whose only flag is JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE.
_JOB_LIMITS, _KILL_ON_CLOSE = 9, struct.pack("16xI124x", 0x2000)
_STARTS_A_PROGRAM = frozenset({"os.fork", "os.posix_spawn", "os.spawn", "os.system", "subprocess.Popen"})


@contextmanager
def tied_to_us(sentinel: int) -> Iterator[None]:
    """The parent's part: Windows ends that worker and its programs when this is left, or the parent dies."""
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        try:
            # If either fails, the worker's own thread still ends it with its parent.
            kernel.SetInformationJobObject(job, _JOB_LIMITS, _KILL_ON_CLOSE, len(_KILL_ON_CLOSE))
            kernel.AssignProcessToJobObject(job, ctypes.c_void_p(sentinel))
            yield
        finally:
            kernel.CloseHandle(job)
    else:
        yield


def tie_to_parent() -> None:
    # Ctrl-C and a scheduler's warnings reach every process. The parent answers them, and ends the workers.
    # Not SIG_IGN, which a program that the worker starts would inherit.
    for name in ("SIGINT", "SIGBREAK", "SIGTERM", "SIGUSR1", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: None)
    if sys.platform == "linux":
        # The thread below never runs while a decoder hangs with the GIL in hand.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(SIGKILL))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if hasattr(os, "setpgid"):
        _end_programs_with_worker()


def _exit_with_parent() -> None:
    cast(Any, multiprocessing.parent_process()).join()
    os._exit(1)


def _end_programs_with_worker() -> None:
    """Only once it starts one, since a worker in a process group of its own misses Ctrl-Z."""
    is_guarded = False

    def guard_first_program(event: str, _: object) -> None:
        nonlocal is_guarded
        if event in _STARTS_A_PROGRAM and not is_guarded:
            is_guarded = True
            _guard_group()

    sys.addaudithook(guard_first_program)


def _guard_group() -> None:
    """Start a process group, with a shell in it that kills all of it when this process is gone."""
    if sys.platform != "win32":
        os.setpgid(0, 0)
        # Outside the terminal's group, a program that reads the keyboard, as ffmpeg does, would be stopped.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        theirs, ours = os.pipe()
        os.register_at_fork(after_in_child=lambda: os.dup2(0, ours, inheritable=False))
        script = "trap '' HUP INT TERM USR1 USR2; read _; kill -KILL 0"
        os.posix_spawn("/bin/sh", ["sh", "-c", script], {}, file_actions=[(os.POSIX_SPAWN_DUP2, theirs, 0)])
        os.close(theirs)
