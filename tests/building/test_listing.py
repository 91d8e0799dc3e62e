import hashlib
import json
import os
from collections import Counter
from functools import partial
from itertools import chain

import numpy as np
import pytest
from datasets import Features, Value
from hypothesis import given, settings
from hypothesis import strategies as st
from support.parts import parts_of_size

import shardsmith
from shardsmith import Builder, Record, Reject, ShardsmithError
from shardsmith.building import listing, ordering
from shardsmith.building.job import Job
from shardsmith.building.keys import safe_key, unique_key
from shardsmith.building.lister import list_corpus
from shardsmith.building.settings import BuildSettings
from shardsmith.corpus import Parts
from shardsmith.dataset.permutation import hashed


def test_when_only_other_splits_have_rows_the_error_names_them(tmp_path, out):
    class OnlyExtra(Builder):
        def columns(self):
            return Features(n=Value("int32"))

        def other_splits(self):
            return ["extra"]

        def records(self, split):
            return iter([Record("a", {"n": 1})] if split == "extra" else [])

    with pytest.raises(ShardsmithError, match=r"lists no rows\. Pass --split with one of: extra"):
        shardsmith.build(tmp_path, out, builder=OnlyExtra)


@given(st.text("ab9_-.\n", min_size=1, max_size=4), st.sampled_from([0, 156, 157, 158, 159, 160]))
def test_a_key_is_kept_exactly_when_it_is_safe(start, padding):
    name = start + "x" * padding
    is_safe = len(name) <= 160 and not name.startswith(("-", "__")) and not {".", "\n"} & set(name)
    assert (safe_key(name) == name) == is_safe


class Keys(Builder):
    """Gives `parts`, in each of which None stands for a reject."""

    parts = ()

    def columns(self):
        return Features(process=Value("int64"))

    def records(self, split):
        def rows(keys):
            for key in keys:
                yield Reject("bad") if key is None else Record(key, {"process": os.getpid()})

        return Parts([partial(rows, keys) for keys in self.parts])


def listing_of(parts, folder, **options):
    (builder := Keys.without_cache()).parts = parts
    (found,), _ = list_corpus(
        Job.assemble("keys", builder, folder, BuildSettings.of(options), options), folder
    )
    return found


@settings(max_examples=25)
@given(
    st.lists(
        st.lists(st.sampled_from(["a", "b", "", "2", "02", None]), min_size=1, max_size=9),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([None, 0, 7]),
    st.sampled_from([1, 2]),
)
def test_parts_and_pieces_give_the_keys_and_order_of_one_pass(
    tmp_path_factory, monkeypatch, parts, seed, workers
):
    for module in (listing, ordering):
        monkeypatch.setattr(module, "ENTRIES_AT_ONCE", 4)
    expected, seen = [], Counter()
    for position, key in enumerate(chain.from_iterable(parts)):
        seen[name := key or str(position)] += key is not None
        expected.append(key is not None and (unique_key(name, seen[name] - 1), f"train row {position + 1}"))
    if seed is not None:
        start = int.from_bytes(hashlib.blake2b(str(seed).encode(), digest_size=8).digest(), "little")
        expected = [expected[at] for at in hashed(start, np.arange(len(expected))).argsort(kind="stable")]
    rows = listing_of(parts, folder := tmp_path_factory.mktemp("listing"), shuffle=seed, num_proc=workers)
    with open(folder / "packed", "wb") as file:
        rows.pack(file)
    for found in (rows, listing.Listing.packed("train", folder / "packed", len(rows))):
        assert [isinstance(row, Record) and (row.key, row.source) for row in found] == expected


def test_parts_are_listed_by_the_workers(tmp_path):
    processes = {row.fields["process"] for row in listing_of([["a"], ["b"]], tmp_path, num_proc=2)}
    assert len(processes - {os.getpid()}) == 2


def test_a_file_listed_in_parts_reuses_the_shards_of_one_pass(tmp_path, out):
    turns = [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]
    lines = [json.dumps({"conversations": turns})[: 20 if n % 31 == 30 else None] for n in range(100)]
    (source := tmp_path / "chats.jsonl").write_text("\n".join(lines))
    shardsmith.build(source, out, num_proc=1, shard_samples=30)
    with parts_of_size(500):
        assert shardsmith.build(source, out, num_proc=2, shard_samples=30)["shards_built"] == 0
