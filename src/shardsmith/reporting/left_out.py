"""The rows that a build rejected or filtered, from its shards' lists."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ..dataset.manifest import Manifest
from ..errors import needs_repair
from ..formats.receipts import FILTERED, REJECTS, Receipt
from ..storage.paths import open_stream

OUTCOMES = {"rejected": REJECTS, "filtered": FILTERED}
"""The role of each one's list. A receipt counts by reason under the outcome's name."""

Entry = dict[str, Any]
"""A row's `split`, `key` and `outcome`, and what else is known of it."""


def counts_of(shard: Receipt, outcome: str) -> dict[str, int]:
    return shard.rejected if outcome == "rejected" else shard.filtered


def has_lists(manifest: Manifest) -> bool:
    """A pushed copy has only the counts."""
    shards = list(manifest.receipts())
    return all(role in one.files for name, role in OUTCOMES.items() for one in shards if counts_of(one, name))


def left_out(out: Path, manifest: Manifest, reasons: Collection[str] | None = None) -> Iterator[Entry]:
    """In the order of the shards. Without `reasons`, all."""
    for shard in manifest.receipts():
        for outcome in OUTCOMES:
            if any(reasons is None or reason in reasons for reason in counts_of(shard, outcome)):
                entries = listed_in(out, shard, outcome)
                yield from (entry for entry in entries if reasons is None or entry["reason"] in reasons)


def listed_in(out: Path, shard: Receipt, outcome: str) -> Iterator[Entry]:
    if not (file := shard.files.get(OUTCOMES[outcome])):
        return
    counts, count = counts_of(shard, outcome), 0
    try:
        with open_stream(out / file.path) as lines:
            for stored in map(json.loads, lines):
                entry = {"split": str(stored["split"]), "key": str(stored["key"]), "outcome": outcome}
                entry |= {name: str(stored[name]) for name in ("source", "reason", "detail")}
                if entry["reason"] not in counts:
                    raise ValueError
                count += 1
                if first := stored.get("repeats"):
                    yield {**entry, "repeats": {"split": str(first["split"]), "key": str(first["key"])}}
                else:
                    yield entry
        if count != sum(counts.values()):
            raise ValueError
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        raise needs_repair(out / file.path) from None
