"""Builds shards on this machine: workers encode blocks, and this process writes them in order."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, islice

from ..building.handover import blocks_of, encoded_by_workers
from ..building.plan import PlannedShard, plan_blocks
from ..building.rejects import tolerated
from ..building.run import Build
from ..building.shards import EncodedBlock, WrittenShard, encode_blocks, write_shard
from ..errors import Reject
from ..workers.pool import keep_freed_memory, usable_cores


def build_locally(build: Build, shards: list[PlannedShard]) -> None:
    pipeline, settings, workspace = build.job.pipeline, build.settings, build.workspace
    tasks = (task for shard in shards for task in plan_blocks(shard.records, pipeline.features))
    first = list(islice(tasks, settings.num_proc or usable_cores()))
    encode, rejected = partial(encode_blocks, pipeline, build.format), build.rejected
    keep_freed_memory()

    def count(block: EncodedBlock) -> EncodedBlock:
        nonlocal rejected
        rejected += sum(isinstance(dropped, Reject) for dropped in block.dropped)
        bar.show_rejects(rejected)
        bar.update(len(block.keys) + len(block.dropped))
        return block

    def keep(written: WrittenShard) -> None:
        build.keep(written.seal(workspace.scratch_path), workspace.scratch_path)

    with (
        encoded_by_workers(
            encode, chain(first, tasks), len(first), workspace.scratch, settings.sample_timeout
        ) as blocks,
        build.progress(shards) as bar,
        # A shard is synced and staged while the next one is written. An error waits for that to end.
        ThreadPoolExecutor(1) as keeper,
    ):
        keeping: deque[Future[None]] = deque()
        for shard in shards:
            written = write_shard(
                shard, blocks_of(shard, map(count, blocks)), build.format, workspace.scratch
            )
            keeping.append(keeper.submit(keep, written))
            is_last = shard is shards[-1] or rejected > tolerated(settings.max_rejects, build.listed)
            while len(keeping) > (0 if is_last else 1):
                keeping.popleft().result()
