"""Runs each part as a task of Ray."""

import logging
import os
import signal
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import ray

from ..building.parts import Part
from ..building.settings import BuildSettings
from ..errors import ShardsmithError, UsageError
from .cluster import CONTINUE, POLL_SECONDS, lasting_failure


def check() -> None:
    """Ray brings all that it needs."""


def default_parts(shards: int) -> int:
    return shards


def run(parts: Sequence[Part], settings: BuildSettings, uses_gpu: bool) -> Generator[None, None, None]:
    with _connection(settings.master, settings.num_proc):
        # A task that asks for a GPU would wait for ever on a cluster without one.
        gpus = int(uses_gpu and "GPU" in ray.cluster_resources())
        # By default Ray ends the process after each task that had a GPU, and the model would load again.
        task = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=0, retry_exceptions=True)(_task)
        running = [task.remote(replace(part, workers=1, is_task=True)) for part in parts]
        try:
            while running:
                done, running = ray.wait(running, num_returns=len(running), timeout=POLL_SECONDS)
                if error := next(filter(None, ray.get(done)), None):
                    raise ShardsmithError(error)
                yield
        except ray.exceptions.RayError as error:
            cause = str(getattr(error, "cause", None) or error).strip().splitlines()[-1].rstrip(".")
            raise ShardsmithError(
                f"A Ray task failed: {cause}. Nodes need Shardsmith, SOURCE and OUT. {CONTINUE}"
            ) from error
        finally:
            for reference in running:
                ray.cancel(reference, force=True)


def _task(part: Part) -> str | None:
    # Ray's handlers would print a page for each row that crashes a worker.
    for crash in signal.Signals:
        if crash.name in ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL"):
            signal.signal(crash, signal.SIG_DFL)
    return lasting_failure(part)


@contextmanager
def _connection(address: str | None, cores: int | None) -> Iterator[None]:
    if ray.is_initialized():
        if address not in (None, theirs := ray.get_runtime_context().gcs_address):
            raise UsageError(f"Ray is connected to {theirs} already. Call ray.shutdown(), or drop --master.")
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or ("local" if cores else None)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    terminate = signal.getsignal(signal.SIGTERM)
    try:
        own = {"num_cpus": cores} if address == "local" else {}
        ray.init(address, include_dashboard=False, logging_level=logging.ERROR, **own)
    except (ConnectionError, ValueError) as error:
        raise ShardsmithError(f"Ray did not start: {str(error).rstrip('.')}. Check --master.") from None
    try:
        yield
    finally:
        ray.shutdown()
        # Ray sets its own, and only in the main thread.
        if signal.getsignal(signal.SIGTERM) != terminate:
            signal.signal(signal.SIGTERM, terminate)
