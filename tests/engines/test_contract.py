"""What holds on every cluster engine."""

import os
import sys

import fsspec
import pytest
from datasets import Value
from support.notes import build, write_notes
from support.outputs import assert_same_rows, published_bytes, rejects
from support.s3 import s3_server

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.building.parts import Part


@pytest.fixture(params=["spark", "ray", "slurm"])
def engine(request):
    return request.getfixturevalue(request.param)


def test_it_continues_any_build_with_the_same_bytes_and_rejects(engine, workers, tmp_path, out):
    odd = {3: "bad", 25: "crash", 47: "unwanted"}
    source = write_notes(tmp_path / "notes", [odd.get(n, f"note {n}") for n in range(60)])
    build(source, out, shard_samples=10, plan_only=True)
    Part(str(out), 1, 3, 1)()
    summary = build(source, out, shard_samples=10, **engine)
    assert (summary["shards_built"], summary["shards_reused"]) == (4, 2) and os.listdir(workers)
    assert build(source, out, shard_samples=10)["shards_built"] == 0
    build(source, tmp_path / "local", shard_samples=10)
    assert published_bytes(out) == published_bytes(tmp_path / "local")
    assert [reject["reason"] for reject in rejects(out)] == ["bad_note", "crash"]
    assert sorted(os.listdir(out / ".shardsmith")) == sorted(os.listdir(tmp_path / "local/.shardsmith"))


def test_it_curates_as_the_local_engine_does(engine, source, tmp_path, out):
    options = {"where": "text != 'note 7' or key < '0005'", "holdout": "test=4", "dedup": "exact"}
    assert build(source, out, **options, **engine)["splits"]["train"]["filtered_by_reason"] == {"where": 1}
    build(source, tmp_path / "local", **options)
    assert published_bytes(out) == published_bytes(tmp_path / "local")


def test_a_failure_reads_as_it_does_locally(engine, tmp_path, out):
    with pytest.raises(ShardsmithError, match=r"^notes/train/0001\.txt: the note is bad"):
        build(write_notes(tmp_path / "notes", ["a", "bad"]), out, on_error="fail", **engine)


def test_rejects_add_up_over_the_parts(engine, tmp_path, out):
    source = write_notes(tmp_path / "notes", ["a", "bad"] * 12)
    with pytest.raises(ShardsmithError, match=r"--max-rejects 5%\. 12 of 24"):
        build(source, out, shard_samples=12, **engine)
    assert build(source, out, shard_samples=12, max_rejects=12, **engine)["shards_reused"] == 2


def test_it_reads_from_and_writes_to_object_storage(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with s3_server() as options:
        source = write_notes(tmp_path / "notes", 5)
        fsspec.filesystem("s3", **options).put(str(source), f"bucket/{tmp_path.name}/notes", recursive=True)
        url, settings = f"s3://bucket/{tmp_path.name}", {"shard_samples": 3, "shuffle": 0}
        build(f"{url}/notes", f"{url}/out", storage_options=options, **settings, **engine)
        build(source, tmp_path / "local", **settings)
        built = shardsmith.read(f"{url}/out", storage_options=options)
        assert_same_rows(built, shardsmith.read(tmp_path / "local"))
    assert sorted(os.listdir(tmp_path)) == ["local", "notes"]


@pytest.mark.parametrize("name", ["spark", "ray"])
def test_a_model_outlives_a_task(name, request, source, out):
    class Started(shardsmith.Processor):
        def features(self, columns):
            return {"process": Value("int64")}

        def start(self):
            self.process_id = os.getpid()

        def process(self, record):
            return {"process": self.process_id}

    # Executors cannot import the tests, so this is sent as a class from a prompt is.
    Started.__module__ = "__main__"
    build(source, out, processor=Started, shard_samples=4, **request.getfixturevalue(name))
    assert len({row["process"] for row in shardsmith.read(out)}) < 5


@pytest.mark.parametrize(("name", "package"), [("spark", "pyspark"), ("ray", "ray"), ("slurm", "submitit")])
def test_without_its_package_the_message_says_what_to_install(name, package, source, out, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ShardsmithError, match=f"pip install {package}"):
        build(source, out, engine=name)
