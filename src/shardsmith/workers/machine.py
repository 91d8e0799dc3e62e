"""What this machine offers to workers."""

import math
import os
import subprocess
from contextlib import suppress
from itertools import takewhile
from pathlib import Path


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A container's CPU quota does not show in the affinity mask.
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def usable_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. CUDA is not asked, since a fork cannot use it after that."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA reads up to the first entry that names no device, such as -1.
        entries = map(str.strip, visible.split(","))
        return list(takewhile(lambda entry: entry.isdecimal() or entry.startswith(("GPU-", "MIG-")), entries))
    try:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        return []


def keep_freed_memory() -> None:
    """Stop glibc from giving each block's memory back to the system, only to fault it in again for the next.

    It keeps twice the size of the largest allocation that it has seen freed. Forked workers inherit that.
    """
    bytes(16 << 20)
