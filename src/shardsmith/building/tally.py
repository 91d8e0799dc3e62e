"""Counts what becomes of the rows as they are built, shows it, and stops a build that loses too many."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from ..dataset.manifest import total
from ..errors import Reject, ShardsmithError
from ..formats.base import Locate
from ..formats.receipts import FILTERED, REJECTS, Receipt
from ..storage.files import atomic_file
from ..workers.progress import Bar
from .blocks import Outcome, Run
from .plan import PlannedShard
from .rejects import ALWAYS_TOLERATED, Tolerance, no_survivor, reject_line


class Tally:
    def __init__(
        self,
        shards: Sequence[PlannedShard],
        tolerance: Tolerance,
        locate: Locate,
        reject_list: Path,
        scratch: Path,
    ) -> None:
        """This process answers for `shards`, which may not be all. A failure writes `reject_list`."""
        self._shards, self._locate, self._reject_list, self._scratch = shards, locate, reject_list, scratch
        self._tolerance = tolerance
        self._total = sum(len(shard.records) for shard in shards)
        self._done, self._rejected = 0, Counter[str]()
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

    def run(self, shard: PlannedShard, number: int, span: slice, fatal: Mapping[int, Reject]) -> Run:
        """That run of the shard, with as many rejects as it may have."""
        others = self._rejected - _reasons(self._runs.get(shard, {}).get(number, Outcome()))
        room, spared = self._tolerance.room(others), self._tolerance.spared
        return Run(shard.records[span], self._scratch, dict(fatal), room, spared, shard.earlier)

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
        self._add(outcome.records - before.records, _reasons(outcome), _reasons(before))

    def count_fatal(self, shard: PlannedShard, run: int, rejects: list[Reject]) -> None:
        """At once, since each may have taken minutes."""
        self.count(shard, run, Outcome(len(rejects), rejects))

    def finish(self, shard: PlannedShard, receipt: Receipt) -> None:
        self.finish_all({shard: receipt})

    def finish_all(self, receipts: Mapping[PlannedShard, Receipt]) -> None:
        self.receipts |= receipts
        runs = [run for shard in receipts for run in self._runs.pop(shard, {}).values()]
        records = sum(len(shard.records) for shard in receipts) - sum(run.records for run in runs)
        self._add(records, total(receipt.rejected for receipt in receipts.values()), _reasons(*runs))

    def check_whole(self) -> None:
        """Whether what all the shards hold is a dataset."""
        if not any(receipt.rows for receipt in self.receipts.values()):
            receipts = map(self.receipts.__getitem__, self._shards)
            filtered = (self._locate(receipt, FILTERED) for receipt in receipts if receipt.filtered)
            raise ShardsmithError(no_survivor(self._list_rejects(), self._tolerance.listed, filtered))
        self._check_limit()

    @property
    def _postfix(self) -> str:
        return f"{self._rejected.total():,} rejected"

    def _add(self, records: int, rejects: Counter[str], counted_before: Counter[str]) -> None:
        self._done += records
        self._rejected = self._rejected + rejects - counted_before
        if self._bar is not None:
            self._bar.set_postfix_str(self._postfix, refresh=False)
            self._bar.update(records)
        # With nothing left to spare, the last shards are worth finishing.
        if self._done < self._total:
            self._check_limit()

    def _check_limit(self) -> None:
        if self._tolerance.is_passed(self._rejected, self._done):
            raise ShardsmithError(self._tolerance.complaint(self._rejected, self._list_rejects()))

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


def _reasons(*runs: Outcome) -> Counter[str]:
    return Counter(reject.reason for run in runs for reject in run.rejects)
