"""`build --plan-only`, `work` and `publish`."""

import json
import multiprocessing
import os
import shutil
import signal
import time
from pathlib import Path

import fsspec
import pytest
from support import notes
from support.notes import build, texts, write_notes
from support.outputs import cli, cli_in_process, published_bytes
from support.s3 import s3_server
from support.speech import write_files

import shardsmith
from shardsmith import ShardsmithError, api
from shardsmith.building import environment
from shardsmith.building.parts import Part


def work(out, part, *flags, status=0):
    done = cli_in_process("work", out, "--part", part, "--json", *flags, status=status)
    return done.stderr if status else json.loads(done.stdout)["shards_built"]


def forked(function, *arguments):
    (process := multiprocessing.get_context("fork").Process(target=function, args=arguments)).start()
    return process


def test_parts_give_the_bytes_of_one_build(tmp_path, out, format):
    source = write_notes(tmp_path / "notes", [f"note {n}" if n % 9 else "bad" for n in range(70)])
    write_notes(source, 3, "test")
    flags = ["--builder", notes.__file__, "--format", format, "--shard-samples", "10", "--shuffle", "1"]
    planned = cli_in_process("build", source, out, *flags, "--plan-only").stdout
    assert "73 rows: 8 shards to build" in planned and not list(out.glob("data/*"))
    assert "No part has run" in cli_in_process("publish", out, status=1).stderr
    assert [work(out, "1/3"), work(out, "1/3")] == [3, 0]
    assert "Missing parts: 0/3, 2/3." in cli_in_process("publish", out, status=1).stderr
    with pytest.raises(ShardsmithError, match="has not finished"):
        texts(out)
    assert [work(out, "0/3"), work(out, "2/3"), work(out, "99/100")] == [3, 2, 0]
    published = json.loads(cli_in_process("publish", out, "--json").stdout)
    assert published == json.loads(cli_in_process("build", source, tmp_path / "one", *flags, "--json").stdout)
    assert published_bytes(out) == published_bytes(tmp_path / "one")
    assert "nothing to do" in cli_in_process("work", out, "--part", "0/3").stdout
    cli_in_process("publish", out)
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_a_part_can_be_killed_and_run_twice_at_once_while_publish_looks(source, tmp_path, out, monkeypatch):
    build(source, out, shard_samples=2, plan_only=True)
    monkeypatch.setenv("NOTES_DELAY", "0.01")
    killed = forked(part := Part(str(out), 0, 1, 2))
    while not list(out.glob(".shardsmith/staged/*.receipt")):
        time.sleep(0.005)
    os.kill(killed.pid, signal.SIGKILL)
    twins = [forked(part), forked(part)]
    while True:
        try:
            api.publish(str(out))
            break
        except ShardsmithError as error:
            assert "Missing parts: 0/1" in str(error)
            assert any(twin.exitcode is None for twin in twins) or api.publish(str(out))
    for process in [killed, *twins]:
        process.join()
    assert [twin.exitcode for twin in twins] == [0, 0]
    build(source, tmp_path / "one", shard_samples=2)
    assert published_bytes(out) == published_bytes(tmp_path / "one")


def test_a_build_and_parts_continue_each_other_and_the_old_dataset_stays_until_publish(source, out):
    build(source, out, shard_samples=10, plan_only=True)
    work(out, "0/2")
    assert build(source, out, shard_samples=10)["shards_reused"] == 2
    (source / "train/0012.txt").write_text("NOTE 12")
    (source / "train/0022.txt").touch()
    assert build(source, out, shard_samples=10, plan_only=True, parts=2)["shards_to_build"] == 1
    assert "Missing parts: 0/2." in cli_in_process("publish", out, status=1).stderr
    assert work(out, "0/2") == 1 and texts(out)[12] == "note 12"
    assert api.publish(str(out))["shards_reused"] == 3 and texts(out)[12] == "NOTE 12"
    assert build(source, out, shard_samples=10, plan_only=True, overwrite=True)["shards_to_build"] == 4
    assert "4 of 4 shards are not built" in cli_in_process("publish", out, status=1).stderr


def test_a_late_part_of_an_earlier_plan_is_not_published(source, tmp_path, out):
    build(source, out, plan_only=True)
    work(out, "0/1")
    late = shutil.copytree(out / ".shardsmith/staged", tmp_path / "late")
    (source / "train/0012.txt").write_text("NOTE 12")
    build(source, out, plan_only=True)
    shutil.copytree(late, out / ".shardsmith/staged", dirs_exist_ok=True)
    cli_in_process("publish", out, status=1)
    assert work(out, "0/1") == 1 and api.publish(str(out)) and texts(out)[12] == "NOTE 12"


def test_publish_counts_the_rejects_of_all_parts(tmp_path, out):
    build(write_notes(tmp_path / "notes", ["a", "bad"] * 12), out, shard_samples=12, plan_only=True)
    assert [work(out, "0/2"), work(out, "1/2")] == [1, 1]
    assert "--max-rejects 5%. 12 of 24" in cli_in_process("publish", out, status=1).stderr


def test_a_new_process_needs_only_out_and_refuses_edited_code(source, tmp_path, out):
    code = Path(notes.__file__).read_text().replace('{"text": text,', '{"text": text + extra.SUFFIX,')
    files = {"mine.py": f"{code}\nimport extra\n", "extra.py": "SUFFIX = '!'"}
    build(source, out, builder=write_files(tmp_path / "scripts", files) / "mine.py", plan_only=True)
    (tmp_path / "scripts/extra.py").write_text("SUFFIX = '?'")
    assert "extra.py was edited" in work(out, "0/1", status=1)
    shutil.rmtree(tmp_path / "scripts")
    assert "Part 0/1: built 1 shard" in cli("work", out, "--part", "0/1", cwd="/").stdout
    assert api.publish(str(out)) and texts(out)[0] == "note 0!"


def test_other_libraries_or_another_shardsmith_are_refused(source, out, monkeypatch):
    build(source, out, plan_only=True)
    with monkeypatch.context() as patch:
        real = environment.version
        patch.setattr(environment, "version", lambda name: "1.0" if name == "pyarrow" else real(name))
        assert f"pyarrow is 1.0 here and {real('pyarrow')} there" in work(out, "0/1", status=1)
    monkeypatch.setattr(environment, "_own_code", lambda: "other")
    assert "Shardsmith's code is not the same" in work(out, "0/1", status=1)


def test_parts_on_object_storage_store_no_secret(source, tmp_path):
    with s3_server() as options:
        store, flags = fsspec.filesystem("s3", **options), ["--storage-options", json.dumps(options)]
        build(source, url := "s3://bucket/parts", shard_samples=20, plan_only=True, storage_options=options)
        assert [work(url, f"{part}/2", *flags) for part in range(2)] == [1, 1]
        store.invalidate_cache()
        assert not any(b"dummy-secret" in store.cat_file(name) for name in store.find(url))
        cli_in_process("publish", url, *flags)
        assert len(shardsmith.read(url, storage_options=options)) == 40


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("work OUT --part 2/2", 2, "with I from 0 to N-1"),
        ("work OUT --part 1", 2, "is not I/N"),
        ("work OUT --part 0/1", 1, "holds no plan"),
        ("publish OUT", 1, "holds no plan"),
        ("build SOURCE OUT --plan-only --dry-run", 2, "--plan-only builds nothing"),
        ("build SOURCE OUT --parts 2", 2, "--parts applies only"),
        ("build SOURCE OUT --slurm-time 5", 2, "only with --engine slurm"),
    ],
)
def test_mistakes_are_named(source, out, arguments, status, message):
    words = [{"OUT": out, "SOURCE": source}.get(word, word) for word in arguments.split()]
    words += ["--builder", notes.__file__] if words[0] == "build" else []
    assert message in cli_in_process(*words, status=status).stderr and not out.exists()
