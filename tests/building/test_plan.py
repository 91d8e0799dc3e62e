import re

import numpy as np
from datasets import Array2D, Features, Value
from hypothesis import given
from hypothesis import strategies as st
from support.rows import build_rows, chain_of

import shardsmith
from shardsmith import Processor, Record
from shardsmith.building.keys import count_repeats, safe_key, unique_key
from shardsmith.building.plan import aligned_spans
from shardsmith.building.steps import MAX_BATCH_BYTES


def spans(sizes, max_bytes=1000, max_rows=10**9):
    return [(span.start, span.stop) for span in aligned_spans(np.array(sizes), max_bytes, max_rows)]


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=200), st.integers(0, 40))
def test_spans_cover_every_row_once_within_the_limits(sizes, max_rows):
    cut = spans(sizes, max_rows=max_rows)
    assert [row for start, stop in cut for row in range(start, stop)] == list(range(len(sizes)))
    assert all(b - a == 1 or (b - a <= max_rows and sum(sizes[a:b]) <= 1000) for a, b in cut)


@given(st.lists(st.integers(20, 100), min_size=1, max_size=300), st.integers(20, 100), st.data())
def test_one_edit_or_append_of_a_usual_size_makes_at_most_two_new_spans(sizes, size, data):
    edited = list(sizes)
    edited[data.draw(st.integers(0, len(sizes) - 1))] = size
    assert len(set(spans(edited)) - set(spans(sizes))) <= 2
    assert len(set(spans([*sizes, size])) - set(spans(sizes))) <= 2


@given(st.lists(st.text("a.%~2/-_\\é\0\ud800", min_size=1, max_size=3) | st.text(min_size=150, max_size=200)))
def test_keys_are_unique_and_safe(names):
    safe = [safe_key(name) for name in names]
    repeats = count_repeats(np.array([hash(key) for key in safe], np.int64))
    keys = [unique_key(key, int(count)) for key, count in zip(safe, repeats, strict=True)]
    assert len(set(keys)) == len(names) and len(set(safe)) == len(set(names))
    assert all(re.fullmatch(r"(?!-|__)[\w%~-]+", key) and len(key.encode()) < 200 for key in keys)


def test_rows_with_shared_or_missing_keys_are_all_kept(out):
    rows = [{"key": key, "n": n} for n, key in enumerate(["a", "a", "", 17, "x/y.z", "a"])]
    build_rows(out, {"n": Value("int8")}, {"train": rows})
    assert [row["key"] for row in shardsmith.read(out)] == ["a", "a~2", "2", "17", "x%2Fy%2Ez", "a~3"]


def test_shards_keep_to_the_asked_size(out):
    rows = [{"blob": np.random.default_rng(n).bytes(10_000)} for n in range(200)]
    build_rows(out, {"blob": Value("binary")}, {"train": rows}, shard_size="400kB")
    sizes = [path.stat().st_size for path in sorted(out.glob("data/train/*"))]
    assert all(200_000 < size <= 400_000 for size in sizes[:-1]) and len(sizes) > 4


def test_samples_far_larger_than_their_records_are_still_batched_by_bytes():
    class Inflate(Processor):
        def process(self, record):
            return {"big": np.zeros((1 << 20, 10), np.uint8)}

    chain = chain_of(Inflate(), Features(big=Array2D((None, 10), "uint8")))
    sizes = [batch.bytes for batch in chain.batches(Record(str(n), {}) for n in range(20))]
    assert sum(sizes) >= 200 << 20 and max(sizes) < MAX_BATCH_BYTES + (11 << 20)
