"""Builds shards on this machine: workers encode blocks, and this process writes them in order."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from ..building.plan import PlannedShard
from ..building.run import Build
from ..building.shards import WrittenShard
from ..errors import Reject
from ..workers.pool import usable_cores


def build_locally(build: Build, shards: list[PlannedShard]) -> None:
    settings, scratch, rejected = build.settings, build.workspace.scratch, build.rejected

    def count(rows: int, rejects: list[Reject]) -> None:
        nonlocal rejected
        rejected += len(rejects)
        bar.show_rejects(rejected)
        bar.update(rows)

    def keep(written: WrittenShard) -> None:
        build.keep(written.seal(), scratch)

    building = build.shard_builder.build(shards, settings.num_proc or usable_cores(), scratch, count)
    # A shard is synced and staged while the next one is written. An error waits for that to end.
    with closing(building), build.progress(shards) as bar, ThreadPoolExecutor(1) as keeper:
        keeping: deque[Future[None]] = deque()
        for shard in shards:
            keeping.append(keeper.submit(keep, next(building)))
            is_last = shard is shards[-1] or rejected > settings.max_rejects.tolerated(build.listed)
            while len(keeping) > (0 if is_last else 1):
                keeping.popleft().result()
