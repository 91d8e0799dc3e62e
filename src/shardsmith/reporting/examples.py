"""Fetches the few rows, keys, rejects and filtered rows that the page shows."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from datasets import Features

from ..dataset.manifest import Manifest
from ..dataset.rows import Rows, locate
from ..dataset.statistics import SPEAKER
from ..dataset.stored import StoredSplit
from ..storage.paths import for_each
from .cards import Card, card_of
from .left_out import OUTCOMES, Entry, counts_of, listed_in
from .overlaps import VARIANTS, Finding, Place

GROUPS_WITH_A_PREVIEW, _COMPARED_ROWS = 4, 3
_CARDS, _MIN_CARDS_OF_A_SPLIT, _MAX_SPLITS = 24, 4, 12
_GALLERY_BYTES = 4_000_000
_MAX_EXAMPLES = 5


def gallery(splits: Mapping[str, Rows], features: Features) -> dict[str, list[Card]]:
    """Rows from all over each split, until the split's share of the page is used up."""
    cards: dict[str, list[Card]] = {split: [] for split in islice(splits, _MAX_SPLITS)}
    largest = max(cards, key=lambda split: len(splits[split]))
    is_small = sum(map(len, splits.values())) <= _CARDS
    for split, shown in cards.items():
        rows, room = splits[split], _GALLERY_BYTES // len(cards)
        wanted = _CARDS // min(len(cards), 2) if split == largest else _MIN_CARDS_OF_A_SPLIT
        count = len(rows) if is_small else min(wanted, len(rows))
        for step in range(count):
            shown.append(card_of(rows[(2 * step + 1) * len(rows) // (2 * count)], features))
            if (room := room - sum(exhibit.bytes for exhibit in shown[-1].all_exhibits())) < 0:
                break
    return cards


def previewed(findings: Mapping[str, Finding]) -> list[Place]:
    """A row of each of the largest groups, or several where the point is that they differ."""
    places = {
        place
        for kind, finding in findings.items()
        if kind != SPEAKER
        for group in finding.largest[:GROUPS_WITH_A_PREVIEW]
        for place in group.examples[: _COMPARED_ROWS if kind == VARIANTS else 1]
    }
    return sorted(places)


def keys_of(
    out: Path, stored: Mapping[str, StoredSplit], findings: Mapping[str, Finding]
) -> dict[Place, str]:
    """The keys of the groups' examples. They come from the indexes, which are far smaller than the rows."""
    places = {place for finding in findings.values() for group in finding.largest for place in group.examples}
    last_wanted = {(split, locate(stored[split].starts, at)[0]): at for split, at in sorted(places)}

    def look_up(shard_of_split: tuple[str, int]) -> list[tuple[Place, str]]:
        split, shard = shard_of_split
        keys = chain.from_iterable(keys for _, keys in stored[split].index(shard))
        positions = range(stored[split].starts[shard], last_wanted[split, shard] + 1)
        return [((split, at), key) for at, key in zip(positions, keys, strict=False) if (split, at) in places]

    return dict(chain.from_iterable(for_each(out, look_up, last_wanted)))


def reasons(out: Path, manifest: Manifest) -> list[tuple[str, str, Counter[str], list[Any]]]:
    """Each reason's outcome, name, counts by split and examples. Rejects come first, then the commonest."""
    listed, splits = [], manifest.summary()["splits"]
    for outcome in OUTCOMES:
        examples = _first_entries(out, manifest, outcome)
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for split, summary in splits.items():
            for name, count in summary[f"{outcome}_by_reason"].items():
                counts[name][split] = count
        names = sorted(counts, key=lambda name: (-counts[name].total(), name))
        listed += [(outcome, name, counts[name], examples.get(name, [])) for name in names]
    return listed


def _first_entries(out: Path, manifest: Manifest, outcome: str) -> dict[str, list[Entry]]:
    """By reason. A shard's list is read only as far as it has examples that are still wanted."""
    found: dict[str, list[Entry]] = defaultdict(list)
    for shard in manifest.receipts():
        counts = counts_of(shard, outcome).items()
        wanted = sum(min(count, _MAX_EXAMPLES - len(found[name])) for name, count in counts)
        entries = listed_in(out, shard, outcome)
        for entry in islice((one for one in entries if len(found[one["reason"]]) < _MAX_EXAMPLES), wanted):
            found[entry["reason"]].append(entry)
    return found
