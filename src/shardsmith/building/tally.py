"""Counts what becomes of the rows as they are built, shows it, and stops a build that loses too many."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from ..errors import Reject, ShardsmithError
from ..formats.base import Locate
from ..formats.receipts import FILTERED, REJECTS, Receipt
from ..storage.files import atomic_file
from ..workers.progress import Bar
from .blocks import Outcome
from .plan import PlannedShard
from .rejects import ALWAYS_TOLERATED, RejectLimit, no_survivor, reject_line, too_many_rejects


class Tally:
    def __init__(
        self,
        shards: Sequence[PlannedShard],
        limit: RejectLimit,
        listed: int,
        locate: Locate,
        reject_list: Path,
        scratch: Path,
    ) -> None:
        """This process answers for `shards`, of `listed` rows in all. A failure writes `reject_list`."""
        self._shards, self._locate, self._reject_list, self._scratch = shards, locate, reject_list, scratch
        self._limit, self._listed = limit, listed
        self._total = sum(len(shard.records) for shard in shards)
        self._done = self._rejected = 0
        self._runs: dict[PlannedShard, dict[int, Outcome]] = {}
        self._vanished: set[str] = set()
        self._bar: Bar | None = None
        self.receipts: dict[PlannedShard, Receipt] = {}

    def __enter__(self) -> Self:
        """Show progress."""
        self._bar = Bar(desc="Building", total=self._total, initial=self._done, postfix=self._postfix)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def room(self, shard: PlannedShard, run: int) -> int:
        """How many rejects that run may have."""
        counted = self._runs.get(shard, {}).get(run, Outcome())
        return self._limit.tolerated(self._listed) - self._rejected + len(counted.rejects)

    def count(self, shard: PlannedShard, run: int, outcome: Outcome) -> None:
        """A run that is encoded again counts once."""
        runs = self._runs.setdefault(shard, {})
        before, runs[run] = runs.get(run, Outcome()), outcome
        self._vanished |= outcome.vanished
        if len(self._vanished) > ALWAYS_TOLERATED:
            raise ShardsmithError(
                f"More than {ALWAYS_TOLERATED} files are gone since the corpus was listed, such as "
                f"{min(self._vanished)}. Put them back, or run the same command again to build without them."
            )
        self._add(outcome.records - before.records, len(outcome.rejects) - len(before.rejects))

    def count_fatal(self, shard: PlannedShard, run: int, rejects: list[Reject]) -> None:
        """At once, since each may have taken minutes."""
        self.count(shard, run, Outcome(len(rejects), rejects))

    def finish(self, shard: PlannedShard, receipt: Receipt) -> None:
        self.finish_all({shard: receipt})

    def finish_all(self, receipts: Mapping[PlannedShard, Receipt]) -> None:
        self.receipts |= receipts
        runs = [run for shard in receipts for run in self._runs.pop(shard, {}).values()]
        records = sum(len(shard.records) for shard in receipts) - sum(run.records for run in runs)
        rejects = sum(sum(receipt.rejected.values()) for receipt in receipts.values())
        self._add(records, rejects - sum(len(run.rejects) for run in runs))

    def check_whole(self) -> None:
        """Whether what all the shards hold is a dataset."""
        if not any(receipt.rows for receipt in self.receipts.values()):
            receipts = map(self.receipts.__getitem__, self._shards)
            filtered = (self._locate(receipt, FILTERED) for receipt in receipts if receipt.filtered)
            raise ShardsmithError(no_survivor(self._list_rejects(), self._listed, filtered))
        self._check_limit()

    @property
    def _postfix(self) -> str:
        return f"{self._rejected:,} rejected"

    def _add(self, records: int, rejects: int) -> None:
        self._done += records
        self._rejected += rejects
        if self._bar is not None:
            self._bar.set_postfix_str(self._postfix, refresh=False)
            self._bar.update(records)
        # With nothing left to spare, the last shards are worth finishing.
        if self._done < self._total:
            self._check_limit()

    def _check_limit(self) -> None:
        if self._rejected > self._limit.tolerated(self._listed):
            raise ShardsmithError(too_many_rejects(self._list_rejects(), self._listed, self._limit))

    def _list_rejects(self) -> Path:
        with atomic_file(self._reject_list, self._scratch / "rejects") as file:
            file.writelines(self._reject_lines())
        return self._reject_list

    def _reject_lines(self) -> Iterator[bytes]:
        for shard in self._shards:
            if (receipt := self.receipts.get(shard)) and receipt.rejected:
                yield self._locate(receipt, REJECTS).read_bytes()
            for _, run in sorted(self._runs.get(shard, {}).items()):
                yield from (reject_line(shard.records.split, reject) for reject in run.rejects)
