"""The report's arithmetic, against plain Python on the same values."""

import tempfile
from collections import Counter, defaultdict
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardsmith import ShardsmithError
from shardsmith.dataset.statistics import HASH_FIELDS
from shardsmith.formats.receipts import STATISTICS
from shardsmith.reporting import totals
from shardsmith.reporting.charts import histograms
from shardsmith.reporting.overlaps import Group, Leak
from shardsmith.storage import database


def spread(number):
    """Over all 64 bits. 0 stays "none"."""
    return number * 0x9E3779B97F4A7C15 % 2**64


def statistics_of(rows):
    """Each row is a file, a text and a speaker."""
    columns = [
        [spread(1 + 100 * file + text) for file, text, _ in rows],
        [spread(file) for file, _, _ in rows],
        [spread(speaker) for _, _, speaker in rows],
        [[spread(file)] if file else [] for file, _, _ in rows],
        [[] for _ in rows],
    ]
    return pa.record_batch(columns, schema=pa.schema(HASH_FIELDS))


def findings_of(splits):
    """Each split is a list of shards' statistics."""
    receipts = defaultdict(list)
    with tempfile.TemporaryDirectory() as out:
        for name, shards in splits.items():
            for shard in shards:
                file = SimpleNamespace(path=str(sum(map(len, receipts.values()))), bytes=shard.nbytes)
                with pa.ipc.new_stream(f"{out}/{file.path}", shard.schema) as stream:
                    stream.write(shard)
                receipts[name].append(SimpleNamespace(rows=len(shard), files={STATISTICS: file}))
        return totals.add_up(
            Path(out), SimpleNamespace(splits=receipts, features={}, recipe={"options": {}})
        )[2]


row = st.tuples(st.integers(0, 5), st.sampled_from([0] * 8 + [1]), st.integers(0, 3))
split = st.integers(1, 60).flatmap(lambda size: st.lists(row, min_size=size, max_size=size))


@given(st.lists(split, min_size=2, max_size=3), st.integers(1, 60), st.sampled_from([4, 1000]))
def test_overlaps_are_those_that_comparing_all_rows_finds(lists, shard_rows, batch_rows):
    splits = dict(zip(["train", "validation", "test"], lists, strict=False))
    shards = {
        name: [statistics_of(rows[at : at + shard_rows]) for at in range(0, len(rows), shard_rows)]
        for name, rows in splits.items()
    }
    with mock.patch.object(totals, "_ROWS_IN_A_BATCH", batch_rows):
        findings = findings_of(shards)

    def crosses(group):
        return len({name for name, _ in group}) > 1

    for kind, identity, is_found in [
        ("copies", lambda row: row[:2], lambda group: len(group) > 1),
        ("variants", lambda row: row[0], lambda group: len({row[1] for _, row in group}) > 1),
        ("files", lambda row: row[0], crosses),
        ("texts", lambda row: not row[0] and row[:2], crosses),
        ("speaker", lambda row: row[2], crosses),
    ]:
        groups = defaultdict(list)
        for name, rows in splits.items():
            for one in filter(identity, rows):
                groups[identity(one)].append((name, one))
        assert (kind in findings) == bool(groups)
        if not groups:
            continue
        found, expected = findings[kind], {key: group for key, group in groups.items() if is_found(group)}
        assert (found.groups, found.rows) == (len(expected), sum(map(len, expected.values())))
        assert [group.size for group in found.largest] == sorted(map(len, expected.values()), reverse=True)
        for group in found.largest:
            (key,) = {identity(splits[name][at]) for name, at in group.examples}
            assert {name for name, _ in group.examples} == {name for name, _ in expected[key]}
        counts = [Counter(name for name, _ in group) for group in expected.values()]
        shared = {
            (one, other): (len(both), sum(count[one] for count in both))
            for one, other in permutations(splits, 2)
            if is_found is crosses and (both := [count for count in counts if count[one] and count[other]])
        }
        assert 2 * len(found.leaks) == len(shared)
        for leak in found.leaks:
            assert leak.split != "train" and (leak.items, leak.rows) == shared[leak.split, leak.other]


def test_one_speaker_of_many_rows_takes_little_memory_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    # Less than these rows take, so they must spill.
    monkeypatch.setattr(totals, "_MEMORY", "24MB")
    shard, odd_name = statistics_of([(0, 0, 7)] * 50_000), "'; DROP VIEW hashes; --"
    speakers = findings_of({"train": [shard] * 20, odd_name: [shard[:2]]})["speaker"]
    examples = [("train", at) for at in range(4)] + [(odd_name, at) for at in range(2)]
    assert speakers.largest == [Group(1_000_002, examples)]
    assert speakers.leaks == [Leak(odd_name, "train", items=1, rows=2)]
    assert not list(tmp_path.iterdir())


def test_a_full_temporary_folder_is_an_error_without_a_traceback(monkeypatch):
    monkeypatch.setattr(totals, "_MEMORY", "24MB")
    monkeypatch.setitem(database._SETTINGS, "max_temp_directory_size", "1KB")
    with pytest.raises(ShardsmithError, match="Rows cannot be compared in the temporary folder"):
        findings_of({"train": [statistics_of([(0, 0, 7)] * 50_000)] * 20})


def test_duckdb_opens_no_file_outside_its_folder(tmp_path):
    (outside := tmp_path / "outside.csv").write_text("1")
    with totals._database(str(tmp_path / "own")) as db, pytest.raises(duckdb.PermissionException):
        db.read_csv(str(outside)).fetchall()


def histogram_of(values):
    distribution = totals.Distribution()
    for batch in np.array_split(np.array(values, np.float32), 3):
        distribution.add(batch)
    (chart,) = histograms({"duration": {"train": distribution}})
    return chart


@given(
    st.lists(st.integers(1, 16_000), min_size=1)
    | st.lists(st.floats(2**-10, 2**30, width=32) | st.floats(-(2**12), -1, width=32), min_size=1)
)
def test_a_histogram_holds_every_value(values):
    ((_, counts, own),) = (chart := histogram_of(values))["series"]
    assert sum(counts) == len(values) and len(counts) == len(chart["bins"]) <= 43
    assert (own.min, own.max) == (min(values), max(values))
    median = sorted(values)[(len(values) - 1) // 2]
    np.testing.assert_allclose(own.quantile(0.5), median, rtol=1.3e-4)
    assert chart["ticks"] and all(0 <= place <= 1 for place, _ in chart["ticks"])


def test_bars_are_named_for_what_they_hold_and_outliers_share_the_last():
    chart = histogram_of([0.3] * 150 + [1.0] * 50 + [900, float("nan")])
    bars = {name: count for name, count in zip(chart["bins"], chart["series"][0][1], strict=True) if count}
    assert bars == {"0.3 to 0.35": 150, "1 to 1.05": 50, "1.05 to 900": 1}
    assert chart["ticks"][-1][1] == "1.05+"
