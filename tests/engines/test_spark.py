"""Real Spark, with two executors in processes of their own."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import fsspec
import psutil
import pytest
from support import notes
from support.needs import need
from support.notes import write_notes
from support.outputs import assert_same_rows, cli, published_bytes, rejects
from support.s3 import s3_server
from support.speech import common_voice

import shardsmith
from shardsmith import ShardsmithError


@pytest.fixture(scope="module", autouse=True)
def loopback_only():
    need("java")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
        yield


@pytest.fixture(scope="module")
def cluster(loopback_only, tmp_path_factory):
    """A caller's session, whose executors take 10 ms a note and say who they are."""
    from pyspark.sql import SparkSession

    workers = tmp_path_factory.mktemp("workers")
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.speculation": "true",
        "spark.executorEnv.NOTES_DELAY": "0.01",
        "spark.executorEnv.NOTES_WORKERS": str(workers),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    yield workers
    session.stop()


def test_the_command_starts_its_own_session_for_a_real_job(tmp_path, out, tiny):
    source = common_voice(tmp_path / "hi")
    (source / "clips/train_1.wav").write_bytes(b"")
    done = cli("build", source, out, "--model", tiny, "--engine", "spark", "--master", "local[1]")
    assert "8/8" in done.stderr and "1 rejected" in done.stderr
    shardsmith.build(source, tmp_path / "local", model=tiny, num_proc=1)
    assert published_bytes(out) == published_bytes(tmp_path / "local")


def test_under_spark_submit(tmp_path, out):
    import pyspark

    job = "import sys, shardsmith; shardsmith.build(*sys.argv[1:3], builder=sys.argv[3], engine='spark')"
    (tmp_path / "job.py").write_text(job)
    home = Path(pyspark.__file__).parent
    submit = [
        home / "bin/spark-submit",
        "--master",
        "local[1]",
        "--conf",
        "spark.ui.enabled=false",
        tmp_path / "job.py",
    ]
    environment = {**os.environ, "SPARK_HOME": str(home), "PYSPARK_PYTHON": sys.executable}
    arguments = [write_notes(tmp_path / "notes", 3), out, notes.__file__]
    done = subprocess.run([*submit, *arguments], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(shardsmith.read(out)) == 3


def test_without_java_the_message_says_what_to_install(tmp_path, out):
    environment = {**os.environ, "JAVA_HOME": str(tmp_path)}
    done = cli("build", common_voice(tmp_path / "hi"), out, "--engine", "spark", status=1, env=environment)
    assert "needs Java 17" in done.stderr and not out.exists()


def test_without_pyspark_too(tmp_path, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(ShardsmithError, match="pip install pyspark"):
        shardsmith.build(common_voice(tmp_path / "hi"), out, engine="spark")


def test_bytes_equal_the_local_engines_after_an_executor_is_killed(cluster, tmp_path, out):
    source = write_notes(tmp_path / "notes", [f"note {n}" if n % 70 else "bad" for n in range(600)])
    options = {"builder": notes.__file__, "shard_samples": 100}
    killed = []

    def kill_an_executor():
        while not (names := os.listdir(cluster)):
            time.sleep(0.01)
        worker = psutil.Process(int(names[0]))
        executor = next(parent for parent in worker.parents() if parent.name() == "java")
        assert psutil.Process() in executor.parents() and "Executor" in " ".join(executor.cmdline())
        for process in (executor, worker):
            process.send_signal(signal.SIGKILL)
        killed.append(executor.pid)

    threading.Thread(target=kill_an_executor, daemon=True).start()
    assert shardsmith.build(source, out, engine="spark", **options)["shards_built"] == 6
    assert killed and str(os.getpid()) not in os.listdir(cluster)
    shardsmith.build(source, tmp_path / "local", **options)
    assert published_bytes(out) == published_bytes(tmp_path / "local") and len(rejects(out)) == 9

    (source / "train/0070.txt").write_text("fixed")
    assert shardsmith.build(source, out, engine="spark", **options)["shards_reused"] == 5


def test_a_script_reaches_executors_that_cannot_read_its_file(cluster, tmp_path, out):
    script = tmp_path / "mine.py"
    code = Path(notes.__file__).read_text().replace('{"text": text,', '{"text": text + SUFFIX,')
    script.write_text(code + "from .extra import SUFFIX\n")
    (tmp_path / "extra.py").write_text('SUFFIX = "!"')
    take = shardsmith.workers.scripts.loaded_sources

    def take_and_delete():
        sources = take()
        script.unlink()
        (tmp_path / "extra.py").unlink()
        return sources

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shardsmith.workers.scripts, "loaded_sources", take_and_delete)
        shardsmith.build(write_notes(tmp_path / "notes", ["a"]), out, builder=script, engine="spark")
    assert shardsmith.read(out)[0]["text"] == "a!"


def test_executors_read_from_and_write_to_object_storage(cluster, tmp_path):
    with s3_server() as options:
        fsspec.filesystem("s3", **options).put(
            str(write_notes(tmp_path / "notes", 5)), "bucket/notes", recursive=True
        )
        settings = {"builder": notes.__file__, "shard_samples": 3, "shuffle": 0}
        shardsmith.build(
            "s3://bucket/notes", "s3://bucket/out", engine="spark", storage_options=options, **settings
        )
        shardsmith.build(tmp_path / "notes", tmp_path / "local", **settings)
        assert_same_rows(
            shardsmith.read("s3://bucket/out", storage_options=options), shardsmith.read(tmp_path / "local")
        )


def test_failures_read_as_they_do_locally_and_leave_the_session_usable(cluster, tmp_path, out):
    source = write_notes(tmp_path / "notes", ["a", *["bad"] * 11])
    options = {"builder": notes.__file__, "engine": "spark"}
    with pytest.raises(ShardsmithError, match=r"^notes/train/0001\.txt: the note is bad"):
        shardsmith.build(source, out, on_error="fail", **options)
    with pytest.raises(ShardsmithError, match="--max-rejects"):
        shardsmith.build(source, out, **options)
    assert shardsmith.build(source, out, max_rejects=11, **options)["shards_reused"] == 1


def test_a_row_that_crashes_its_decoder_is_rejected_as_it_is_locally(cluster, tmp_path, out):
    source = write_notes(tmp_path / "notes", ["a", "crash", "b"])
    shardsmith.build(source, out, builder=notes.__file__, engine="spark")
    shardsmith.build(source, tmp_path / "local", builder=notes.__file__)
    assert published_bytes(out) == published_bytes(tmp_path / "local")
    assert [reject["reason"] for reject in rejects(out)] == ["crash"]
