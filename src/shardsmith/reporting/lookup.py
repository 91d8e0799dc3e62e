"""`shardsmith show`: a dataset's first rows, what became of one key, and the rows that were left out."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..building.keys import safe_key
from ..corpus.splits import find_split
from ..dataset.manifest import total
from ..dataset.reading import BuiltRows
from ..dataset.statistics import CLIPS, checked_statistics
from ..dataset.stored import StoredDataset, StoredSplit
from ..errors import ShardsmithError, UsageError, by_reason, plural, some
from ..formats.receipts import STATISTICS
from .left_out import OUTCOMES, Entry, counts_of, has_lists, left_out
from .tokens import TOKEN_COLUMNS, TokenDecoder
from .values import described, holds_tokens

ANY_REASON = "all"
# What a build adds to a key: a number for a repeated name, and one for each step that expands it.
_SUFFIX = re.compile(r"(~[0-9]+)?(\+[0-9]+)*\Z")
# Comparing a key with the wanted one takes microseconds.
_KEYS_COMPARED = 100_000


class Lookup:
    """In the `splits` of the dataset in `out`, or else in all. `model` names a tokenizer."""

    def __init__(self, out: Path, splits: Sequence[str] = (), model: str | None = None) -> None:
        self._out, self._dataset = out, StoredDataset(out)
        self._manifest = manifest = self._dataset.manifest
        self._wanted = [find_split(split, manifest.splits, out, UsageError) for split in splits]
        names = self._wanted or manifest.splits
        self._splits = {name: self._dataset.split(name, decode=False) for name in names}
        self._rows = {name: BuiltRows(stored) for name, stored in self._splits.items()}
        self._decoder = TokenDecoder(out, manifest, model)
        self._place = f"{some(self._wanted)} of {out}" if splits else str(out)

    def first_rows(self, count: int) -> Iterator[Entry]:
        for split, rows in self._rows.items():
            yield from (self._written(split, at) for at in range(min(count, len(rows))))

    def left_out(self, reasons: Sequence[str]) -> Iterator[Entry]:
        shards = list(self._manifest.receipts())
        counts = total(counts_of(shard, outcome) for shard in shards for outcome in OUTCOMES)
        known = by_reason(counts)
        for reason in reasons:
            if reason not in counts and reason != ANY_REASON:
                others = f"Its reasons are: {known}." if counts else "No row was rejected or filtered."
                raise ShardsmithError(f"{self._out} has no row that was left out as {reason}. {others}")
        if not has_lists(self._manifest):
            raise ShardsmithError(f"This copy has only the counts ({known}). Name the folder that was built.")
        return self._left_out(None if ANY_REASON in reasons else reasons)

    def find(self, wanted: str) -> Iterator[Entry]:
        """Each row of this key or name, its repeats, pieces and window. A dropped row's source will do."""
        name = _SUFFIX.sub("", wanted)
        # A row that a builder rejects keeps its name as it was.
        names = {wanted, safe_key(wanted), safe_key(name) + wanted[len(name) :], unquote(wanted)} - {""}
        starts = "|".join(map(re.escape, names)) or "(?!)"
        is_meant = re.compile(f"(?:{starts}){_SUFFIX.pattern}").match
        written = (
            self._written(split, at)
            for split, stored in self._splits.items()
            for at, (key, clips) in enumerate(zip(stored.keys(), self._clips(stored), strict=False))
            if is_meant(key) or any(map(is_meant, clips))
        )
        dropped = (one for one in self._left_out(None) if is_meant(one["key"]) or one["source"] == wanted)
        found = chain(written, dropped)
        if not (first := next(found, None)):
            raise ShardsmithError(self._not_found(wanted))
        return chain([first], found)

    def _clips(self, stored: StoredSplit) -> Iterator[Sequence[str]]:
        """The keys that are joined in each row."""
        if CLIPS in stored.features and all(STATISTICS in one.files for one in stored.receipts):
            for batch in chain.from_iterable(checked_statistics(self._out, one) for one in stored.receipts):
                if CLIPS in batch.schema.names:
                    yield from ([*filter(None, keys or ())] for keys in batch[CLIPS].to_pylist())
        yield from repeat(())

    def _left_out(self, reasons: Sequence[str] | None) -> Iterator[Entry]:
        entries = left_out(self._out, self._manifest, reasons)
        return (entry for entry in entries if not self._wanted or entry["split"] in self._wanted)

    def _written(self, split: str, at: int) -> Entry:
        row, features = self._rows[split][at], self._dataset.format.features
        values = {name: described(value, features.get(name)) for name, value in row.items() if name != "key"}
        decoded: dict[str, Any] = {}
        for name in TOKEN_COLUMNS:
            if holds_tokens(ids := row.get(name), features.get(name)):
                values[name] = ids
                is_nested = isinstance(ids[0], list)
                texts = list(map(self._decoder.text_of, ids if is_nested else [ids]))
                if None not in texts:
                    decoded[name] = texts if is_nested else texts[0]
        return {"split": split, "key": row["key"], "outcome": "written", "values": values, "decoded": decoded}

    def _not_found(self, wanted: str) -> str:
        # People paste a file's name or path, where the key is its stem.
        stem, near, compared = safe_key(Path(wanted).stem).casefold(), list[str](), list[str]()
        written = chain.from_iterable(stored.keys() for stored in self._splits.values())
        for key in chain(written, (entry["key"] for entry in self._left_out(None))):
            if stem and stem in key.casefold() and len(near) < _KEYS_COMPARED:
                near.append(key)
            if len(compared) < _KEYS_COMPARED:
                compared.append(key)
        near = sorted(near, key=len) or get_close_matches(safe_key(wanted), compared, n=3)
        if near:
            hint = f"Did you mean {' or '.join(islice(dict.fromkeys(near), 3))}?"
        else:
            hint = f"Its keys look like {compared[0]}." if compared else ""
        if has_lists(self._manifest):
            problem = f"{self._place} has no row {wanted}, and none of that name was rejected or filtered."
        else:
            splits = self._manifest.summary()["splits"].values()
            unlisted = plural(sum(split[outcome] for split in splits for outcome in OUTCOMES), "row")
            problem = f"{self._place} has no row {wanted}. This copy has no list of the {unlisted} left out."
        return f"{problem} {hint}".rstrip()
