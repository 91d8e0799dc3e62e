"""Runs whole processes in turn, and measures their time and peak memory."""

import os
import platform
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    """The resident memory of the largest process, workers included."""
    output_bytes: int


Command = Callable[[Path], Sequence[str | Path]]
"""The arguments that write to a given, new folder."""


def run_once(command: Command, work: Path, environment: Mapping[str, str] | None = None) -> Measurement:
    out = work / "out"
    # Otherwise this run pays for writing back the last one's files.
    os.sync()
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            command(out), stdout=log, stderr=log, env={**os.environ, **(environment or {})}
        )
        # The kernel keeps the peak over a process and all that it waited for, so no spike is missed.
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{process.args} failed:\n{log.read().decode(errors='replace')[-3000:]}")
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    shutil.rmtree(out, ignore_errors=True)
    return Measurement(seconds, usage.ru_maxrss * (1 if platform.system() == "Darwin" else 1024), size)


def alternate(
    commands: Mapping[str, Command],
    work: Path,
    rounds: int,
    environments: Mapping[str, Mapping[str, str]] | None = None,
) -> dict[str, Measurement]:
    """Each command's median time and highest memory. Taking turns spreads the machine's drift evenly."""
    runs: dict[str, list[Measurement]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            runs[name].append(run_once(command, work, (environments or {}).get(name)))
    results = {}
    for name, measured in runs.items():
        seconds = [run.seconds for run in measured]
        result = results[name] = Measurement(
            statistics.median(seconds), max(run.peak_bytes for run in measured), measured[-1].output_bytes
        )
        print(
            f"{name:28} {result.seconds:7.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"
            f" {result.peak_bytes / 1e6:7,.0f} MB of memory {result.output_bytes / 1e6:8,.1f} MB on disk",
            flush=True,
        )
    return results


def report(targets: Sequence[tuple[str, float, str, float]]) -> None:
    """Print each (what, value, ">=" or "<=", target), and exit with 1 if one is missed."""
    missed = 0
    for what, value, relation, target in targets:
        met = value >= target if relation == ">=" else value <= target
        missed += not met
        print(f"{'met   ' if met else 'MISSED'} {what}: {value:.3g} (target {relation} {target:.3g})")
    raise SystemExit(1 if missed else 0)


def real_data() -> Path:
    if not (folder := os.environ.get("SHARDSMITH_REAL_DATA")):
        raise SystemExit("Set SHARDSMITH_REAL_DATA to the folder of real corpora: see docs/performance.md.")
    return Path(folder)
