"""`fit_to_corpus`, and the folder of its files."""

import json
from pathlib import Path

import datasets
import pytest
from datasets import Features, Value
from support import notes
from support.notes import build_in_process, write_notes
from support.outputs import cli_in_process, published_bytes
from support.speech import write_files

import shardsmith
from shardsmith import Processor, ShardsmithError


class Counting(Processor):
    def features(self, columns):
        return Features({"seen": Value("int32")})

    def fit_to_corpus(self, training, others):
        keys = [{name: [row.key for row in rows] for name, rows in one.items()} for one in (training, others)]
        self.seen = sum(map(len, keys[0].values()))
        return {"keys.json": json.dumps(keys)}

    def process(self, record):
        return {"seen": self.seen}


def build(source, out, **options):
    return build_in_process(source, out, **{"processor": Counting, **options})


def keys(out):
    return json.loads((out / "processor/keys.json").read_text())


def test_it_sees_the_curated_splits_and_what_it_learns_rebuilds_every_shard(source, out):
    options = {"where": "key >= '0010'", "holdout": "test=25%", "shard_samples": 10}
    build(source, out, **options)
    written = {split: [row["key"] for row in shardsmith.read(out, split)] for split in ("train", "test")}
    assert keys(out) == [{"train": written["train"]}, {"test": written["test"]}]
    assert build(source, out, **options)["shards_built"] == 0
    assert build(write_notes(source, 50), out, **options)["shards_reused"] == 0


@pytest.mark.parametrize(
    ("splits", "holdout", "training"),
    [
        (["train_100", "train_360", "other", "dev"], (), ["train_100", "train_360"]),
        (["validated", "test"], (), ["validated"]),
        (["dev"], "mine=50%", ["dev"]),
        (["dev", "test"], (), []),
    ],
)
def test_which_splits_are_for_training(tmp_path, out, splits, holdout, training):
    for split in splits:
        write_notes(tmp_path / "notes", 9, split)
    build(tmp_path / "notes", out, holdout=holdout)
    assert list(keys(out)[0]) == training


def test_the_files_are_part_of_the_dataset(source, tmp_path, out, format):
    build(source, out, format=format)
    assert len(datasets.load_dataset(str(out), split="train")) == 40
    build(source, parts := tmp_path / "parts", format=format, plan_only=True)
    cli_in_process("work", parts, "--part", "0/1")
    assert not (parts / "processor").exists()
    cli_in_process("publish", parts)
    assert published_bytes(parts)["processor/keys.json"] == published_bytes(out)["processor/keys.json"]

    (out / "processor/keys.json").write_text("[]")
    assert "processor/keys.json" in cli_in_process("verify", out, status=1).stdout
    assert build(source, out, format=format)["shards_built"] == 0 and keys(out)
    cli_in_process("verify", out)
    build_in_process(source, out, format=format)
    assert not (out / "processor").exists()


def test_they_are_pushed(source, out, hub):
    build(source, out)
    shardsmith.push(out, "user/notes")
    assert sum(path.endswith("/processor/keys.json") for path in hub.repos["user/notes"].files()) == 1
    assert len(datasets.load_dataset("user/notes", split="train")) == 40
    build_in_process(source, out)
    shardsmith.push(out, "user/notes")
    assert not any("/processor/" in path for path in hub.repos["user/notes"].files())


@pytest.mark.parametrize("path", ["processor", "processor/keys.json"])
def test_a_users_file_in_their_place_is_refused_before_the_build(source, out, path):
    write_files(out, {path: "mine"})
    with pytest.raises(ShardsmithError, match=f"holds {path},"):
        build(source, out, overwrite=True)
    assert published_bytes(out) == {path: b"mine"}


def test_a_dry_run_and_load_dataset_fit_too(source, out, caplog):
    assert build(source, out, dry_run=True)["splits"]["train"]["rejected"] == 0
    options = {"data_dir": str(source), "processor": Counting, "split": "train"}
    rows = datasets.load_dataset(notes.__file__, **options)
    saved = Path(f"{Path(rows.cache_files[0]['filename']).parent}.processor/keys.json")
    assert rows[0]["seen"] == 40 and str(saved.parent) in caplog.text
    saved.unlink()
    assert next(iter(datasets.load_dataset(notes.__file__, streaming=True, **options)))["seen"] == 40
    assert saved.exists()


def test_a_file_cannot_leave_the_folder(source, out):
    class Leaving(Processor):
        def fit_to_corpus(self, training, others):
            return {"../README.md": ""}

    with pytest.raises(ShardsmithError, match="cannot save"):
        build(source, out, processor=Leaving)


def test_a_scripts_own_use_of_the_name_stands(source, out):
    class Flag(Processor):
        fit_to_corpus = True

    class Helper(Processor):
        def prepare(self):
            assert self.fit_to_corpus(1, 2) == 3

        def fit_to_corpus(self, one, other):
            return one + other

    for processor in (Flag, Helper):
        assert build(source, out, processor=processor)["splits"]["train"]["rows"] == 40
