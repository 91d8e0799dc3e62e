"""Datasets that a release wrote open, whole, in every later one. Never write tests/stored again."""

import json
import shutil

import datasets
import pytest
from support.needs import need
from support.notes import FORMATS as GENERAL_FORMATS
from support.notes import build, texts, write_notes
from support.stored import STORED, rows_of

import shardsmith
from shardsmith.dataset.manifest import FORMAT_VERSION
from shardsmith.dataset.verify import verify
from shardsmith.formats import FORMATS

DATASETS = sorted(path.parents[1] for path in STORED.glob("*/*/.shardsmith/manifest.json"))


def each(folders):
    return pytest.mark.parametrize("stored", folders, ids=lambda path: f"{path.parent.name}/{path.name}")


def expected_rows(stored):
    return json.loads(stored.with_name(f"{stored.name}.json").read_text())


def test_every_format_of_every_version_is_kept():
    assert {path.parent.name for path in DATASETS} == set(map(str, range(1, FORMAT_VERSION + 1)))
    assert {path.name for path in DATASETS if path.parent.name == str(FORMAT_VERSION)} >= set(FORMATS)


@each(DATASETS)
def test_it_reads_as_it_was_written_and_verifies(stored, out):
    shutil.copytree(stored, out)
    expected = expected_rows(stored)
    assert rows_of(out) == expected
    last = expected["train"][-1]["key"]
    assert shardsmith.read(out).get(last)["key"] == last
    assert verify(str(out), deep=True).problems == []


@each(DATASETS)
def test_a_mix_gives_each_row_once(stored):
    keys = [row["key"] for row in expected_rows(stored)["train"]]
    assert sorted(row["key"] for row in shardsmith.Mix([(stored, 1)], epoch_size=len(keys))) == sorted(keys)


@each([path for path in DATASETS if path.name in GENERAL_FORMATS])
@pytest.mark.torch
def test_stock_datasets_reads_it(stored, out):
    if stored.name == "webdataset":
        # From tars, `datasets` needs it for audio, even undecoded.
        need("torchcodec")
    shutil.copytree(stored, out)
    assert len(datasets.load_dataset(str(out), split="train")) == len(expected_rows(stored)["train"])


@each([path for path in DATASETS if path.name in GENERAL_FORMATS])
def test_a_build_replaces_it(stored, out, tmp_path):
    shutil.copytree(stored, out)
    build(write_notes(tmp_path / "notes", ["a"]), out)
    assert texts(out) == ["a"] and verify(str(out)).problems == []
