"""`Mix` by itself, over every kind of source."""

import gzip
import io
import json
import logging
import os
import pickle
import random
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from support.mixes import Numbers, built, names, numbered_tars, picture, write_tar
from support.outputs import IN_PROCESS, assert_same_rows, python
from support.people import hsmr_config

import shardsmith
from shardsmith import Filtered, Mix, Reject, ShardsmithError, UsageError
from shardsmith.corpus import tar_index
from shardsmith.scripts.dataset import mix as mix_command
from shardsmith.storage import open_files
from shardsmith.training import feed, order
from shardsmith.training.sources import Source

FORMATS = ["parquet", "arrow", "webdataset"]


def by_key(samples):
    return {sample["key"]: sample for sample in samples}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("is_large", [False, True])
def test_a_pass_is_the_rows_that_read_gives(places, format, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(order, "_SMALL_SOURCE_BYTES", 0)
        monkeypatch.setattr(feed, "LOOK_AHEAD_BYTES", 40_000)
    mix = Mix([places[format]], 70, decode=False)
    for _ in range(2):
        samples = sorted(mix, key=lambda sample: sample["number"])
        assert {sample.pop("source") for sample in samples} == {str(places[format])}
        assert_same_rows(samples, shardsmith.read(places[format], decode=False))
    assert all(s["image"].getpixel((0, 0))[0] == s["number"] for s in Mix([places[format]], 9))


@pytest.mark.parametrize("format", FORMATS)
def test_a_transform_may_change_a_sample_in_place(places, format):
    def spoil(sample):
        sample["grid"] += 1
        sample["ids"].append(0)
        return sample

    for sample in Mix([places[format]], 210, transform=spoil):
        assert (sample["grid"] == sample["number"] + 1).all() and len(sample["ids"]) == 3


def test_a_block_is_read_once_and_few_rows_are_held(tmp_path, monkeypatch):
    from shardsmith.training.built import _Blocks

    monkeypatch.setattr(order, "_SMALL_SOURCE_BYTES", 0)
    monkeypatch.setattr(order, "_WINDOW_BYTES", 32 * 4096)
    monkeypatch.setattr(feed, "LOOK_AHEAD_BYTES", 256 * 4096)
    reads, hold = [], _Blocks._hold
    monkeypatch.setattr(_Blocks, "_hold", lambda *given: (hold(*given), reads.append(len(given[-1]))))
    assert len(by_key(Mix([built(tmp_path / "out", 1024, shard_samples=512)], 1024, decode=False))) == 1024
    # 64 blocks, of which the three that straddle two lanes are read by both.
    assert len(reads) <= 67 and max(reads) <= 256


def test_members_are_decoded_by_suffix(tmp_path):
    np.save(array := io.BytesIO(), np.arange(3, dtype="f2"))
    np.savez(arrays := io.BytesIO(), masks=np.eye(2))
    members = {
        "JPG": picture(200, "jpeg", "L"),
        "mask.png": picture(1, mode="P"),
        "cls": b"7\n",
        "txt": b"",
        "note.txt.gz": gzip.compress("é".encode()),
        "json": b'{"a": [1]}',
        "npy": array.getvalue(),
        "npz": arrays.getvalue(),
        "data.pyd": pickle.dumps([{"center": np.ones(2)}]),
        "other": b"\0",
        "source": b"web",
    }
    tar = write_tar(
        tmp_path / "a.tar", [(f"./v1.0/x.{suffix}", content) for suffix, content in members.items()]
    )
    (sample,) = Mix([{"path": tar, "name": "mine"}], 1)
    assert (sample.pop("jpg").mode, sample.pop("mask.png").mode, sample["npy"].dtype) == ("RGB", "P", "f2")
    expected = {"cls": 7, "txt": "", "note.txt.gz": "é", "json": {"a": [1]}, "npy": [0, 1, 2], "other": b"\0"}
    expected |= {"npz": {"masks": np.eye(2)}, "data.pyd": [{"center": np.ones(2)}], "_source": b"web"}
    np.testing.assert_equal(sample, {"key": "v1.0/x", "source": "mine", **expected})
    assert next(iter(Mix([tar], 1, decode=False)))["jpg"] == members["JPG"]


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_bad_member_is_named_and_no_pickle_is_run(tmp_path):
    for suffix, content in [
        ("pyd", pickle.dumps(MakesFolder(tmp_path / "ran"))),
        ("png", b"junk"),
        ("json", b"{"),
    ]:
        with pytest.raises(ShardsmithError, match=rf"{suffix}\.tar, x\.{suffix}"):
            list(Mix([write_tar(tmp_path / f"{suffix}.tar", [(f"x.{suffix}", content)])], 1))
    assert not (tmp_path / "ran").exists()


def test_every_way_to_name_tars_gives_the_same_mix(places, monkeypatch):
    folder = places["foreign"]
    monkeypatch.setenv("TARS", str(folder))
    monkeypatch.setenv("HOME", str(folder))
    spellings = [f"{folder}/{{000..002}}.tar", f"{folder}/*", "$TARS/00[0-9].tar", "~/{000,001,002}.tar"]
    spellings += [
        f"file://{folder}",
        sorted(folder.iterdir()),
        [f"{folder}/{{000..001}}.tar", folder / "002.tar"],
    ]
    expected = [sample["key"] for sample in Mix([folder], 90)]
    assert sorted(map(int, expected)) == list(range(90))
    for spelling in spellings:
        assert [sample["key"] for sample in Mix([(spelling, 2)], 90)] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda six: ([],), "weight above 0"),
        (lambda six: ([(six, -1)],), "weight of .* cannot be -1"),
        (lambda six: ([(six, float("nan"))],), "cannot be nan"),
        (lambda six: ([{"path": six, "wieght": 1}],), "Did you mean weight"),
        (lambda six: ([{"weight": 1}],), "Source 1 has no path"),
        (lambda six: ([six], 0), "epoch_size cannot be 0"),
        (lambda six: ([six], 5, "x"), "seed cannot be"),
        (lambda six: ([f"{six}/{{000..001}}.tar"],), "001.tar does not exist"),
        (lambda six: ([f"{six}/x*.tar"],), "No tar matches"),
        (lambda six: ([f"{six}/{{0.tar"],), "braces"),
        (lambda six: (["pipe:cat a.tar"],), "never run"),
        (lambda six: ([{"path": six, "split": "test"}],), "no splits"),
        (lambda six: ([{"path": six.with_name("arrow"), "split": "test"}],), "has no split test"),
    ],
)
def test_wrong_settings_are_explained(places, arguments, message):
    with pytest.raises(ShardsmithError, match=message):
        Mix(*arguments(places["six"]))


class WithAnEmptySplit(Numbers):
    def splits(self):
        return ["train", "test"]

    def records(self, split):
        yield from super().records(split) if split == "train" else [Filtered("unwanted")]


@pytest.mark.parametrize("format", FORMATS)
def test_a_split_without_rows_is_named(tmp_path, format):
    (source := tmp_path / "count").write_text("3")
    shardsmith.build(source, tmp_path / "out", builder=WithAnEmptySplit, format=format, **IN_PROCESS)
    with pytest.raises(ShardsmithError, match="has no samples"):
        Mix([{"path": tmp_path / "out", "split": "test"}])


def test_a_weightless_source_is_left_out_and_a_repeated_one_is_told_apart(places):
    counts = Counter(
        s["source"] for s in Mix([(places["six"], 0.3), ("nowhere", 0), (places["six"], "1e-1")], 40)
    )
    assert counts == {str(places["six"]): 30, f"{places['six']} #3": 10}


def test_tars_are_indexed_once_and_again_when_they_change(tmp_path, monkeypatch):
    folder = numbered_tars(tmp_path / "tars", 30, 10)
    first = names(Mix([folder], 30))
    with monkeypatch.context() as patch:
        patch.setattr(tar_index, "list_members", None)
        assert names(Mix([folder], 30)) == first
    index = tar_index.index_tars([folder / "000.tar"])[0].file.path
    index.write_bytes(index.read_bytes()[:-20])
    assert names(Mix([folder], 30)) == first
    write_tar(folder / "000.tar", [("new.cls", b"1")])
    assert "new" in by_key(Mix([folder], 21))


def test_more_tars_than_may_be_open(places, monkeypatch):
    monkeypatch.setattr(open_files, "_MAX_OPEN_FILES", 4)
    assert all(sample["cls"] == int(sample["key"]) for sample in Mix([places["foreign"], places["six"]], 200))


@dataclass
class Copies:
    """As many samples as the class says."""

    fingerprint: str

    def parts(self, record):
        if (count := int(record.fields["cls"].read())) == 5:
            raise Reject("five", "it is five")
        return range(count if self.fingerprint == "all" else min(count, 1))

    def load(self, key, contents, part):
        return {"of": int(contents["cls"]), "part": part}


def test_an_expansion_runs_at_indexing_and_is_cached_by_its_fingerprint(places, monkeypatch, caplog):
    with caplog.at_level(logging.WARNING, "shardsmith"):
        mix = Mix([Source(places["six"], expansion=Copies("all"))], 10)
    assert "it is five" in caplog.text
    assert Mix([Source(places["six"], expansion=Copies("first"))]).summary()[0]["size"] == 4
    monkeypatch.setattr(Copies, "parts", None)
    assert names(Mix([Source(places["six"], expansion=Copies("all"))], 10)) == names(samples := list(mix))
    assert sorted((s["of"], s["part"]) for s in samples) == [(n, part) for n in range(5) for part in range(n)]


def test_a_transform_is_seeded_by_position_and_leaves_the_callers_generators_alone(places):
    def noisy(sample, rng):
        return {"noise": (rng.random(), random.random(), np.random.random())}

    random.seed(1), np.random.seed(1)
    samples = list(Mix([places["six"]], 18, transform=noisy))
    assert (random.random(), np.random.random()) == (
        random.Random(1).random(),
        np.random.RandomState(1).random(),
    )
    assert len({value for sample in samples for value in sample["noise"]}) == 54
    assert samples == list(Mix([places["six"]], 18, transform=noisy)) and len(set(names(samples))) == 6


def test_a_failing_transform_names_its_sample(places):
    with pytest.raises(KeyError, match=r"at sample \d of .*six"):
        list(Mix([places["six"]], transform=lambda sample: sample["absent"]))
    with pytest.raises(UsageError, match="must return every sample"):
        list(Mix([places["six"]], transform=lambda sample: None))


def test_iterating_goes_on_through_the_epochs_and_resumes(places):
    mix, other = (Mix(list(places.values()), 50, seed=3) for _ in range(2))
    first, second = names(mix), names(mix)
    assert len(first) == len(mix) == 50 and first != second
    mix.set_epoch(1)
    assert names(islice(mix, 20)) == second[:20]
    other.load_state_dict(json.loads(json.dumps(mix.state_dict())))
    assert names(other) == second[20:]


def test_mixing_needs_neither_torch_nor_the_engine(places):
    code = (
        "import sys, shardsmith; list(shardsmith.Mix(sys.argv[1:], 20, transform=dict)); print(*sys.modules)"
    )
    assert not {"torch", "shardsmith.building"} & set(python(code, *places.values()).stdout.split())


def test_the_real_tars(real_data):
    mix = Mix(sorted((real_data / "webdataset-testdata").iterdir()), 300)
    assert [source["size"] for source in mix.summary()] == [3, 100, 90]
    samples = by_key(mix)
    assert len(samples) == 193 and samples["compressed/0001"]["txt.gz"] == "hello\n"
    assert samples["10"]["png"].size == (28, 28) and isinstance(samples["10"]["cls"], int)


def test_the_command_shows_sizes_shares_and_passes(places, tmp_path):
    sources = [{"path": str(places["parquet"]), "weight": 3, "name": "ours"}, [str(places["six"]), 1]]
    (config := tmp_path / "mix.yaml").write_text(json.dumps({"epoch_size": 120, "sources": sources}))
    lines = [line.split() for line in CliRunner().invoke(mix_command, [str(config)]).stdout.splitlines()]
    assert lines[1:3] == [
        ["ours", "70", "75.00%", "90", "1.29"],
        [str(places["six"]), "6", "25.00%", "30", "5.00"],
    ]
    config.write_text(json.dumps(sources))
    shown = json.loads(CliRunner().invoke(mix_command, [str(config), "--json", "--epoch-size", "24"]).stdout)
    assert shown["epoch_size"] == 24 and shown["sources"][1]["passes_per_epoch"] == 1


def test_the_command_counts_people_in_hsmrs_configuration(tmp_path):
    (config := tmp_path / "data.yaml").write_text(yaml.safe_dump(hsmr_config(tmp_path)))
    shown = json.loads(CliRunner().invoke(mix_command, [str(config), "--json"]).stdout)["sources"]
    assert [(source["size"], source["samples_per_epoch"]) for source in shown] == [(24, 75_000), (8, 25_000)]
