"""What the cluster engines share. One only runs a stored plan's parts, and OUT tells how far they are."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from typing import Protocol, cast

from ..building.parts import Part, staged_receipts
from ..building.plan import Plan
from ..building.settings import BuildSettings
from ..building.tally import Tally
from ..building.workspace import Workspace
from ..errors import ShardsmithError, with_notes
from ..storage.files import names_in

POLL_SECONDS = 0.1
CONTINUE = "Run the same command again to continue."
_PACKAGES = {"spark": "pyspark", "ray": "ray", "slurm": "submitit"}
# Listing a large folder, or one in a store, takes a while. It gets this share of the time at most.
_SHARE_FOR_LOOKING = 0.02


class Engine(Protocol):
    """A module of this package."""

    def check(self) -> None:
        """Raises ShardsmithError if it cannot run here."""

    def default_parts(self, shards: int) -> int: ...

    def run(
        self, parts: Sequence[Part], settings: BuildSettings, uses_gpu: bool
    ) -> Generator[None, None, None]:
        """Yields now and then while the parts run, and raises if one fails. Closing it cancels them."""


def cluster_engine(name: str) -> Engine:
    if not find_spec(package := _PACKAGES[name]):
        raise ShardsmithError(f"--engine {name} needs {package}. Install it with: pip install {package}")
    engine = cast(Engine, import_module(f".{name}", __package__))
    engine.check()
    return engine


def lasting_failure(part: Part) -> str | None:
    """Runs it, and gives the message of a failure that another attempt would repeat."""
    try:
        part()
    except ShardsmithError as error:
        # The cluster may retry it on a machine whose disk or network works.
        if isinstance(error.__cause__, OSError):
            raise
        return with_notes(error)
    return None


def build_on_cluster(
    engine: Engine,
    plan: Plan,
    count: int,
    workspace: Workspace,
    settings: BuildSettings,
    tally: Tally,
    *,
    uses_gpu: bool,
) -> None:
    """In `count` parts. The plan must be stored."""
    waiting, out, staging = plan.to_build, workspace.out, workspace.staging
    parts = [
        Part(str(out), number, count, storage_options=settings.storage_options) for number in range(count)
    ]

    def take_in_receipts() -> None:
        names = names_in(staging.folder)
        new = [shard for shard in waiting if staging.receipt_path(shard.fingerprint).name in names]
        tally.finish_all(staged_receipts(staging, new))
        waiting[:] = [shard for shard in waiting if shard not in tally.receipts]

    next_look = 0.0
    with closing(engine.run(parts, settings, uses_gpu)) as running, tally:
        for _ in running:
            if (now := time.monotonic()) >= next_look:
                take_in_receipts()
                next_look = now + (time.monotonic() - now) / _SHARE_FOR_LOOKING
        # A network file system may take a minute to show what another machine wrote.
        for pause in (0, 1, 2, 4, 8, 16, 32):
            if waiting:
                time.sleep(pause)
                take_in_receipts()
    if waiting:
        raise ShardsmithError(
            f"The parts ended, but {len(waiting):,} shards are not in {out}. It must be on shared storage."
        )
