"""Keeps workers busy with shards, and sees to it that a row which kills or hangs one costs only itself.

A worker writes a shard of its own. One that finds none left helps another: it encodes that shard's next run
into a file, which the writer appends in its turn. The plan fixes the runs, so the bytes are the same.

A worker may also die of an operator's `kill`, of another process that takes all memory, or of damage that an
earlier row did. So a row is rejected only if it does the same again, alone, in a new worker.
"""

import math
import shutil
import uuid
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from ..errors import Reject, ShardsmithError, logger
from ..workers.machine import keep_freed_memory, usable_cores, usable_gpus
from ..workers.pool import TASKS_AHEAD_PER_WORKER, Pool, WorkerFailure
from ..workers.starting import can_have_workers
from .blocks import Block, Outcome, Run, TooManyRejects
from .chain import Chain
from .fatal_rows import fatal_reject, past_limit
from .orders import Append, Begin, Encode, End, Order, obey
from .plan import PlannedShard
from .shards import Tools, build_shard
from .tally import Tally

T = TypeVar("T")
Orders = Generator[Order | None, Any, T]
"""Yields the orders for one worker, and is sent each reply. None says to wait for news of the others."""

_MAX_UNEXPLAINED = 3


def worker_count(chain: Chain, wanted: int | None) -> int:
    gpus = len(usable_gpus()) if chain.uses_gpu else 0
    # While one waits for a silent server, another has the core. A model would take twice the memory.
    for_a_core = 2 if chain.downloads and not any(step.has_start for step in chain.steps) else 1
    return min(wanted or gpus, gpus) or wanted or for_a_core * usable_cores()


class Workers:
    """This machine's workers for one plan. They live until `close`, so a step's `start` runs once in each."""

    def __init__(self, tools: Tools, wanted: int | None) -> None:
        gpus = usable_gpus() if tools.chain.uses_gpu else []
        if tools.chain.uses_gpu and not gpus:
            logger.warning("A step asks for a GPU, and none was found. It runs without.")
        self._count = worker_count(tools.chain, wanted)
        self._tools = tools = replace(tools, chain=tools.chain.shared_by(self._count))
        self._pool = Pool(
            partial(obey, tools),
            lambda order, *clock: past_limit(tools.timeout, order.run.records, *clock),
            gpus,
        )
        keep_freed_memory()

    def build(self, shards: Sequence[PlannedShard], scratch: Path, tally: Tally) -> None:
        """Build and stage them. `scratch` is a folder on this machine."""
        if can_have_workers() and (self._count, self._tools.timeout) != (1, math.inf):
            try:
                _Supervisor(self._tools, self._pool, self._count, shards, scratch, tally).run()
            except BaseException:
                self.close()
                raise
            return
        for shard in shards:
            tally.finish(shard, build_shard(self._tools, shard, self._blocks(shard, tally), scratch))

    def close(self) -> None:
        self._pool.close()

    def _blocks(self, shard: PlannedShard, tally: Tally) -> Iterator[Block | Outcome]:
        chain, shard_format = self._tools.chain, self._tools.format
        for number, span in enumerate(shard.blocks(chain)):
            run = tally.run(shard, number, span, {})
            try:
                for item in run.encode(chain, shard_format, lambda *_: None):
                    yield item
            except TooManyRejects as stopped:
                # Counting it ends the build.
                (item,) = stopped.args
            assert isinstance(item, Outcome)
            tally.count(shard, number, item)


class _Shard:
    """One that is under way. Its runs are numbered."""

    def __init__(self, place: int, planned: PlannedShard, spans: list[slice]) -> None:
        self.place, self.planned, self.spans = place, planned, spans
        self.unclaimed = deque(range(len(spans)))
        self.running: set[int] = set()
        self.ready: dict[int, Path] = {}
        """The runs that lie encoded in files."""
        self.has_writer = False
        self.lost_a_writer = False
        """Then all its runs go to files before it is written again, so that the next crash costs one run."""
        self.fatal: dict[int, dict[int, Reject]] = {}
        self.unexplained: Counter[int] = Counter()
        self.errors: dict[int, Exception] = {}

    @property
    def needs_writer(self) -> bool:
        return not self.has_writer and not self.errors and len(self.ready) == len(self.spans)

    def claim_again(self, *numbers: int) -> None:
        self.unclaimed = deque(sorted({*self.unclaimed, *numbers} - self.running - self.ready.keys()))


class _Supervisor:
    def __init__(
        self,
        tools: Tools,
        pool: Pool,
        slots: int,
        shards: Sequence[PlannedShard],
        scratch: Path,
        tally: Tally,
    ) -> None:
        self._tools, self._pool, self._slots, self._scratch, self._tally = tools, pool, slots, scratch, tally
        self._waiting = deque(enumerate(shards))
        self._active: list[_Shard] = []
        self._spare_files: list[Path] = []
        self._new_files = (scratch / f"run-{number}" for number in count())

    def run(self) -> None:
        orders = [self._orders(slot) for slot in range(self._slots)]
        replies: dict[int, Any] = {}
        while self._waiting or self._active:
            # A reply may give work to those who wait, so they are asked after it.
            for slot in [*replies, *range(self._slots)]:
                if slot not in self._pool.busy and (order := orders[slot].send(replies.pop(slot, None))):
                    self._pool.send(slot, order)
            self._raise_first_error()
            replies = self._pool.replies() if self._pool.busy else {}

    def _raise_first_error(self) -> None:
        """Only once all before it is done: it is then the same error in every run, and no work is lost."""
        if self._active and (first := self._active[0]).errors:
            number = min(first.errors)
            if min(first.running, default=number) >= number:
                raise first.errors[number]

    def _orders(self, slot: int) -> Orders[None]:
        while True:
            if shard := next((one for one in self._active if one.needs_writer), None):
                yield from self._write(shard, slot)
            elif shard := next(
                (one for one in self._active if one.lost_a_writer and self._can_help(one)), None
            ):
                yield from self._encode_next(shard, self._file())
            elif self._waiting and not any(one.errors for one in self._active):
                place, planned = self._waiting.popleft()
                self._active.append(shard := _Shard(place, planned, planned.blocks(self._tools.chain)))
                yield from self._write(shard, slot)
            elif in_need := list(filter(self._can_help, self._active)):
                yield from self._encode_next(max(in_need, key=lambda one: len(one.unclaimed)), self._file())
            else:
                yield None

    def _can_help(self, shard: _Shard) -> bool:
        has_room = shard.lost_a_writer or len(shard.ready) < self._slots * TASKS_AHEAD_PER_WORKER
        return bool(shard.unclaimed) and has_room and not shard.errors

    def _file(self) -> Path:
        return self._spare_files.pop() if self._spare_files else next(self._new_files)

    def _write(self, shard: _Shard, slot: int) -> Orders[None]:
        shard.has_writer, folder, number = True, self._scratch / uuid.uuid4().hex, 0
        # Only these orders are the writer's own. `_encode_next` deals with what goes wrong in a run.
        order: Order | None = Begin(shard.planned, folder)
        while not shard.errors:
            if order:
                reply = yield order
                if isinstance(reply, WorkerFailure):
                    self._lose_writer(shard, folder)
                    self._count_unexplained(shard, len(shard.spans), reply)
                    return
                if isinstance(reply, Exception):
                    shard.errors[number] = reply
                elif isinstance(order, Append):
                    self._spare_files.append(order.file)
                elif isinstance(order, End):
                    self._active.remove(shard)
                    self._tally.finish(shard.planned, reply)
                    return
                order = None
            elif number == len(shard.spans):
                order = End()
            elif number in shard.ready:
                order, number = Append(shard.ready.pop(number)), number + 1
            elif (is_next := bool(shard.unclaimed) and shard.unclaimed[0] == number) or self._can_help(shard):
                if not (yield from self._encode_next(shard, None if is_next else self._file(), folder)):
                    break
                number += is_next
            else:
                yield None
        if shard.errors:
            # It may still have the shard in hand.
            self._pool.stop(slot)

    def _lose_writer(self, shard: _Shard, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        shard.has_writer, shard.lost_a_writer = False, True
        shard.claim_again(*range(len(shard.spans)))

    def _encode_next(self, shard: _Shard, file: Path | None, written_in: Path | None = None) -> Orders[bool]:
        """Whether it was encoded. If not, a shard that this worker was writing, `written_in`, is lost."""
        shard.running.add(number := shard.unclaimed.popleft())
        run = self._tally.run(shard.planned, number, shard.spans[number], shard.fatal.get(number, {}))
        reply = yield Encode(run, file)
        if written_in and not isinstance(reply, Outcome):
            self._lose_writer(shard, written_in)
        if isinstance(reply, WorkerFailure):
            yield from self._find_fatal_rows(shard, number, run, reply)
        shard.running.remove(number)
        if isinstance(reply, Outcome):
            shard.ready |= {number: file} if file else {}
            self._tally.count(shard.planned, number, reply)
            return True
        if isinstance(reply, TooManyRejects):
            # This raises, unless other runs have lost rejects on a second try.
            self._tally.count(shard.planned, number, *reply.args)
        elif isinstance(reply, Exception):
            shard.errors[number] = reply
        shard.claim_again(number)
        return False

    def _find_fatal_rows(self, shard: _Shard, number: int, run: Run, failure: WorkerFailure) -> Orders[None]:
        fatal, file, suspects = shard.fatal.setdefault(number, {}), self._file(), failure.rows or ()
        for position in (one for one in suspects if one not in run.fatal):
            (row,) = alone = run.records[position : position + 1]
            reply = yield Encode(Run(alone, self._scratch), file)
            # Among several, this may be its first failure, and in a worker that has had others before it.
            if isinstance(reply, WorkerFailure) and len(suspects) > 1:
                reply = yield Encode(Run(alone, self._scratch), file)
            if isinstance(reply, WorkerFailure) and reply.rows:
                fatal[position] = fatal_reject(reply).at(row.key, row.source)
                self._tally.count_fatal(shard.planned, number, list(fatal.values()))
        self._spare_files.append(file)
        if fatal == run.fatal:
            self._count_unexplained(shard, number, failure)

    def _count_unexplained(self, shard: _Shard, number: int, failure: WorkerFailure) -> None:
        shard.unexplained[number] += 1
        if shard.unexplained[number] < _MAX_UNEXPLAINED:
            return
        if failure.rows is None:
            raise ShardsmithError(
                f"A worker {failure} before it took a row. Look at the steps' start(). With spawned workers, "
                'a script calls shardsmith.build under `if __name__ == "__main__":`.'
            )
        records = shard.planned.records[shard.spans[number] if number < len(shard.spans) else slice(None)]
        remedy = (
            "If memory ran out, lower --num-proc" if failure.hung_for is None else "Raise --sample-timeout"
        )
        raise ShardsmithError(
            f"A worker {failure} on the {len(records):,} rows from {next(iter(records)).source}, "
            f"{_MAX_UNEXPLAINED} times, and no single row is the cause. {remedy}. "
            "Run the same command again to continue."
        )
