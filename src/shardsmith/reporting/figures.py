"""`shardsmith report --json`: the page's figures, with every duplicate and leak."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from ..dataset.opening import summary_of
from ..dataset.statistics import FILES, RECORDINGS, SPEAKER
from ..dataset.stored import StoredDataset
from .left_out import has_lists, listed_in
from .overlaps import COPIES, LEAKS, TEXTS, VARIANTS, Finding, every_group, store_keys
from .totals import Distribution, Totals, names_by_number, totals_of

_KINDS = {
    COPIES: "copy",
    VARIANTS: "conflict",
    FILES: "media_file",
    TEXTS: "text_row",
    RECORDINGS: "recording",
    SPEAKER: "speaker",
}
_PERCENTILES = (1, 5, 25, 50, 75, 95, 99)


@contextmanager
def figures_of(out: Path) -> Iterator[dict[str, Any]]:
    """The long lists are iterators, to be read in their order and within the context.

    What a pushed copy cannot tell is None.
    """
    dataset = StoredDataset(out)
    manifest = dataset.manifest
    filtered = (entry for shard in manifest.receipts() for entry in listed_in(out, shard, "filtered"))
    removed = (entry for entry in filtered if "repeats" in entry) if has_lists(manifest) else None
    with totals_of(out, manifest, keeps_members=True) as totals:
        counted = dict.fromkeys(["measures", "classes", "findings", "duplicates", "leaks"])
        yield {
            **summary_of(out),
            "recipe": manifest.recipe,
            **(_counted(dataset, totals) if totals else counted),
            "removed": removed,
        }


def _counted(dataset: StoredDataset, totals: Totals) -> dict[str, Any]:
    measures, classes, findings, db, folder, splits = totals
    found = [kind for kind, finding in findings.items() if finding.groups]
    if found:
        store_keys(db, folder, chain.from_iterable(dataset.split(split, False).keys() for split in splits))

    def groups(of_leaks: bool) -> Iterator[dict[str, Any]]:
        for kind in (kind for kind in found if (kind in LEAKS) == of_leaks):
            for size, members in every_group(db, kind):
                rows = ({"split": splits[split], "key": key} for split, key in members)
                yield {"kind": _KINDS[kind], "size": size, "rows": rows}

    return {
        "measures": {
            name: {split: _spread(own) for split, own in by_split.items() if own.count}
            for name, by_split in measures.items()
        },
        "classes": {
            column: {split: _named(own, dataset.format.features[column]) for split, own in by_split.items()}
            for column, by_split in classes.items()
        },
        "findings": {_KINDS[kind]: _counts(kind, finding) for kind, finding in findings.items()},
        "duplicates": groups(of_leaks=False),
        "leaks": groups(of_leaks=True),
    }


def _spread(own: Distribution) -> dict[str, float]:
    values = {"mean": own.total / own.count, "min": own.min, "max": own.max}
    values |= {f"p{percent}": own.quantile(percent / 100) for percent in _PERCENTILES}
    # They were stored with 32 bits.
    rounded = {name: float(f"{value:.7g}") for name, value in values.items()}
    return {"count": own.count, "total": round(own.total, 4), **rounded}


def _named(counts: Mapping[str, int], feature: Any) -> dict[str, int]:
    names = names_by_number(feature) or {}
    named = Counter(dict.fromkeys(names.values(), 0))
    for value, count in counts.items():
        named[names.get(value, value)] += count
    return dict(named.most_common())


def _counts(kind: str, finding: Finding) -> dict[str, Any]:
    between = {"between": [leak._asdict() for leak in finding.leaks]} if kind in LEAKS else {}
    return {"groups": finding.groups, "rows": finding.rows, **between}
