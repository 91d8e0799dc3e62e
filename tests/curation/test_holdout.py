from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.curation import build_lines, filtered, keys
from support.notes import build, write_notes
from support.outputs import IN_PROCESS, rejects
from support.speech import kaldi

import shardsmith
from shardsmith import ShardsmithError, UsageError
from shardsmith.building.curation.holdout import STAYS, hold_out
from shardsmith.building.curation.settings import CurationSettings
from shardsmith.options import assign


def people(count):
    return [{"id": f"k{n}", "who": f"s{n // 4}", "label": min(n % 10, 2)} for n in range(count)]


def places(groups, strata=None, **options):
    assign(settings := CurationSettings(), options)
    groups = np.array(groups, np.uint64)
    return hold_out(groups, np.array(strata or 0 * groups, np.uint64), settings, "train")


def test_with_a_share_a_group_stays_put_as_the_corpus_grows_or_is_shuffled(tmp_path, out):
    options = {"holdout": ["validation=10%", "test=0.2"], "group_by": "speaker"}
    build_lines(tmp_path, out, people(400), **options)
    before = keys(out)
    speakers = [{int(key[1:]) // 4 for key in its} for its in before.values()]
    assert list(before) == ["train", "validation", "test"] and sum(map(len, speakers)) == 100
    build_lines(tmp_path, out, people(800)[::-1], shuffle=3, **options)
    assert all(set(before[split]) < set(its) for split, its in keys(out).items())
    build_lines(tmp_path, out, people(400), holdout_seed=1, **options)
    assert keys(out)["test"] != before["test"]


def test_a_names_split_is_the_same_in_every_release(tmp_path, out):
    build_lines(tmp_path, out, people(30), holdout="test=20%")
    assert keys(out)["test"] == ["k3", "k15", "k24", "k25", "k26"]


def test_a_share_is_met_on_average():
    shares = Counter(places(range(1, 100_001), holdout=["a=5%", "b=0.5%"]).tolist())
    assert abs(shares[0] - 5000) < 250 and abs(shares[1] - 500) < 80


@given(
    st.lists(st.tuples(st.integers(1, 30), st.integers(0, 3)), min_size=8), st.integers(1, 6), st.randoms()
)
def test_a_group_lies_in_one_split_whatever_the_order(rows, count, random):
    def by_group(rows):
        groups, strata = map(list, zip(*rows, strict=True))
        return set(zip(groups, places(groups, strata, holdout=f"a={count}", stratify="x"), strict=True))

    assume(len({group for group, _ in rows}) > count + 1)
    found = by_group(rows)
    assert len(found) == len(dict(found)) and found == by_group(random.sample(rows, len(rows)))


@given(st.lists(st.integers(1, 60), min_size=1, max_size=8), st.integers(5, 50))
def test_each_stratum_gives_its_share(sizes, percent):
    strata = np.repeat(range(len(sizes)), sizes)
    assume(len(strata) >= 20)
    is_held = places(range(1, len(strata) + 1), list(strata), holdout=f"a={percent}%", stratify="x") != STAYS
    assert is_held.sum() == round(percent / 100 * len(strata))
    assert np.abs(np.bincount(strata, is_held) - np.array(sizes) * percent / 100).max() < 2.5


def test_stratifying_by_a_class(tmp_path, out):
    build_lines(tmp_path, out, people(200), holdout="test=10%", stratify="label")
    assert Counter(row["label"] for row in shardsmith.read(out, "test")) == {0: 2, 1: 2, 2: 16}


def test_a_count_is_of_finished_rows(tmp_path, out):
    texts = [["bad", "unwanted", "long note", "note"][n % 4] for n in range(36)] + ["crash"]
    source = write_notes(tmp_path / "notes", texts)
    summary = build(source, out, holdout=["validation=5", "test=3"], where="len(text) < 5", num_proc=2)
    assert {name: split["rows"] for name, split in summary["splits"].items()} == {
        "train": 1,
        "validation": 5,
        "test": 3,
    }
    assert (len(rejects(out)), len(filtered(out))) == (10, 18)


def test_segments_can_be_grouped_by_recording(tmp_path, out):
    with pytest.raises(
        ShardsmithError, match=r"train would be empty: train has 3 rows .* 1 group by recording"
    ):
        shardsmith.build(
            kaldi(tmp_path), out, processor="none", holdout="test=1", group_by="recording", **IN_PROCESS
        )


def test_rows_without_a_group_stay_in_train_and_keep_their_source(tmp_path, out, caplog):
    rows = [{"town": town, "text": "x" * 300 * (town == "b")} for town in ["", "a", "a", "b", "b", "b", None]]
    build_lines(tmp_path, out, rows, holdout="test=99%", group_by="town", max_record_bytes=400)
    assert keys(out)["train"] == ["0", "6"] and "for want of a town: 2 rows" in caplog.text


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"holdout": "dev=0.001%"}, ShardsmithError, "dev would be empty: train has 8 rows .* none falls to"),
        ({"holdout": "dev=8"}, ShardsmithError, "train would be empty"),
        ({"holdout": "dev=1", "where": "false"}, ShardsmithError, "no row to take"),
        ({"holdout": "dev=1", "group_by": "tags.x"}, ShardsmithError, "No row of train has a tags.x"),
        ({"holdout": "dev=1", "group_by": "speakr"}, UsageError, "Did you mean speaker"),
        ({"holdout": "Testing=1"}, UsageError, "the corpus has test already"),
        ({"holdout": "5%"}, UsageError, "such as validation=5%"),
        ({"holdout": "a=1.5"}, UsageError, "such as validation=5%"),
        ({"holdout": "../a=1"}, UsageError, "a split's name"),
        ({"holdout": ["a=1", "A=2"]}, UsageError, "twice"),
        ({"holdout": ["a=50%", "b=50%"]}, UsageError, "nothing to train on"),
        ({"stratify": "label"}, UsageError, "only with --holdout"),
    ],
)
def test_what_cannot_be_held_out_says_why(tmp_path, out, options, error, message):
    with pytest.raises(error, match=message):
        build_lines(tmp_path, out, people(8), [{}], **options)


def test_a_split_that_the_steps_empty_is_an_error_too(tmp_path, out):
    source = write_notes(tmp_path / "notes", 8)
    build(source, out, holdout="test=30%", **IN_PROCESS)
    for key in keys(out)["test"]:
        (source / f"train/{key}.txt").write_text("bad")
    with pytest.raises(ShardsmithError, match=r"test would be empty: .* \(bad_note \d\)"):
        build(source, out, holdout="test=30%", **IN_PROCESS)
