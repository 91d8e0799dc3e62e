"""Runs whole processes in turn, and measures their time and peak memory."""

import argparse
import atexit
import compileall
import json
import multiprocessing
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

SHARDSMITH = Path(sys.executable).with_name("shardsmith")


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    """The resident memory of the largest process, workers included."""
    output_bytes: int


Command = Callable[[Path], Sequence[str | Path]]
"""The arguments that write to a given, new folder."""
Target = tuple[str, float, str, float]
"""What, its value, ">=" or "<=", and the target."""


def arguments(parser: argparse.ArgumentParser, rounds: int = 3) -> argparse.Namespace:
    """A script's own flags, and those that every script takes."""
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--work", type=Path, help="a folder that keeps the inputs for the next run")
    parser.add_argument("--prepare", action="store_true", help="only make the inputs, in --work")
    parsed = parser.parse_args()
    if parsed.prepare and not parsed.work:
        parser.error("--prepare needs --work")
    if not parsed.work:
        parsed.work = Path(tempfile.mkdtemp())
        atexit.register(shutil.rmtree, parsed.work, ignore_errors=True)
    parsed.work = parsed.work.absolute()
    parsed.work.mkdir(parents=True, exist_ok=True)
    # As pip does for the peers. Under PYTHONDONTWRITEBYTECODE, each run would compile a checkout again.
    for folder in ("src", "builders", "processors", "scripts"):
        compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=2)
    return parsed


def prepared(folder: Path, make: Callable[..., object], *sizes: object) -> Path:
    """The folder that `make(folder, *sizes)` fills, made once for those sizes and never left half done."""
    folder = folder.with_name("-".join([folder.name, *map(str, sizes)]))
    if not folder.exists():
        shutil.rmtree(unfinished := folder.with_name(f"{folder.name}.part"), ignore_errors=True)
        unfinished.mkdir()
        # Not in this process, since the peak memory of each command that it starts counts from its own.
        in_child(make, unfinished, *sizes)
        unfinished.rename(folder)
    return folder


def in_child(function: Callable[..., object], *values: object) -> None:
    """So that what it allocates does not stay in this process."""
    (child := multiprocessing.get_context("fork").Process(target=function, args=values)).start()
    child.join()
    if child.exitcode:
        raise SystemExit(f"{function.__name__} failed.")


def require(*modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise SystemExit(f'The peers need {", ".join(missing)}: pip install ".[dev,bench]", and FFmpeg.')


def run_once(command: Command, work: Path, environment: Mapping[str, str] | None = None) -> Measurement:
    # A stopped run may have left shards there, which a build would reuse.
    shutil.rmtree(out := work / "out", ignore_errors=True)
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


def dry_run_target(command: Command, work: Path, built: Measurement) -> Target:
    """How far `--dry-run` is from the size that the same build has."""
    done = subprocess.run([*command(work / "out"), "--dry-run", "--json"], stdout=subprocess.PIPE, check=True)
    estimate = sum(split["bytes"] for split in json.loads(done.stdout)["splits"].values())
    print(
        f"--dry-run expects {estimate / 1e6:,.1f} MB, and the build wrote {built.output_bytes / 1e6:,.1f} MB."
    )
    return "error of the dry run's size", abs(estimate / built.output_bytes - 1), "<=", 0.25


def report(targets: Sequence[Target]) -> None:
    """Print each target, and exit with 1 if one is missed."""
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
