"""Fetches the few rows, keys and rejects that the page shows."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path

from datasets import Features

from ..dataset.manifest import Manifest
from ..dataset.reading import read
from ..dataset.rows import locate
from ..dataset.stored import StoredSplit
from ..errors import ShardsmithError
from ..formats.receipts import REJECTS, Receipt
from ..storage.paths import for_each, open_stream
from .cards import Card, card_of

_CARDS, _MIN_CARDS_OF_A_SPLIT, _MAX_SPLITS = 24, 4, 12
_GALLERY_BYTES = 4_000_000
_MAX_EXAMPLES = 5

Place = tuple[str, int]


@dataclass
class Reason:
    name: str
    is_reject: bool
    counts: Counter[str] = field(default_factory=Counter)
    """By split."""
    examples: list[dict[str, str]] = field(default_factory=list)


class Examples:
    def __init__(self, out: Path, manifest: Manifest) -> None:
        self._out, self._manifest = out, manifest
        self._features = Features.from_dict(manifest.features)
        self._rows = {
            split: read(out, split, decode=False)
            for split, shards in manifest.splits.items()
            if any(shard.rows for shard in shards)
        }

    def card(self, split: str, position: int) -> Card:
        return card_of(self._rows[split][position], self._features, split)

    def gallery(self) -> dict[str, list[Card]]:
        """Rows from all over each split, until the split's share of the page is used up."""
        splits = list(self._rows)[:_MAX_SPLITS]
        gallery: dict[str, list[Card]] = {split: [] for split in splits}
        largest = max(splits, key=lambda split: len(self._rows[split]))
        is_small = sum(map(len, self._rows.values())) <= _CARDS
        for split in splits:
            wanted = _CARDS // min(len(splits), 2) if split == largest else _MIN_CARDS_OF_A_SPLIT
            wanted = _CARDS if is_small else wanted
            room = _GALLERY_BYTES // len(splits)
            count = min(wanted, rows := len(self._rows[split]))
            for step in range(count):
                gallery[split].append(card := self.card(split, (2 * step + 1) * rows // (2 * count)))
                if (room := room - sum(exhibit.bytes for exhibit in card.all_exhibits())) < 0:
                    break
        return gallery

    def keys(self, places: Iterable[Place]) -> dict[Place, str]:
        """From the indexes, which are far smaller than the rows."""
        stored = cache(partial(StoredSplit, self._out, decode=False))
        by_shard: dict[tuple[str, int], set[int]] = defaultdict(set)
        for split, position in places:
            by_shard[split, locate(stored(split).starts, position)[0]].add(position)

        def look_up(shard_of_split: tuple[str, int]) -> list[tuple[Place, str]]:
            split, shard = shard_of_split
            wanted = by_shard[split, shard]
            keys = chain.from_iterable(keys for _, keys in stored(split).index(shard))
            positions = range(stored(split).starts[shard], max(wanted) + 1)
            return [((split, at), key) for at, key in zip(positions, keys, strict=False) if at in wanted]

        return dict(chain.from_iterable(for_each(self._out, look_up, by_shard)))

    def reasons(self) -> list[Reason]:
        """Why rows were rejected, and then why they were filtered, the commonest first."""
        reasons: dict[tuple[str, bool], Reason] = {}
        for split, shards in self._manifest.splits.items():
            for shard in shards:
                for is_reject, counts in ((True, shard.rejected), (False, shard.filtered)):
                    for name, count in counts.items():
                        reasons.setdefault((name, is_reject), Reason(name, is_reject)).counts[split] += count
                self._add_examples(shard, [reasons[name, True] for name in shard.rejected])
        return sorted(reasons.values(), key=lambda one: (not one.is_reject, -one.counts.total(), one.name))

    def _add_examples(self, shard: Receipt, reasons: list[Reason]) -> None:
        lists = {reason.name: reason.examples for reason in reasons}
        wanted = sum(min(count, _MAX_EXAMPLES - len(lists[name])) for name, count in shard.rejected.items())
        if not wanted or REJECTS not in shard.files:
            return
        path = self._out / shard.files[REJECTS].path
        try:
            with open_stream(path) as lines:
                rejects = map(json.loads, lines)
                with_room = (one for one in rejects if len(lists[one["reason"]]) < _MAX_EXAMPLES)
                for reject in islice(with_room, wanted):
                    lists[reject["reason"]].append(reject)
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            raise ShardsmithError(
                f"{path} is missing or damaged. Run the build again to repair it."
            ) from None
