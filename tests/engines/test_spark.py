"""Real Spark, with two executors in processes of their own."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest
from support import notes
from support.clusters import SPARK_ON_LOOPBACK
from support.needs import need
from support.notes import write_notes
from support.outputs import cli, published_bytes, rejects
from support.speech import common_voice

import shardsmith


@pytest.fixture(scope="module", autouse=True)
def loopback_only():
    need("java")
    with mock.patch.dict(os.environ, SPARK_ON_LOOPBACK):
        yield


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


def test_bytes_equal_the_local_engines_after_an_executor_is_killed(spark, workers, tmp_path, out):
    source = write_notes(tmp_path / "notes", [f"note {n}" if n % 70 else "bad" for n in range(600)])
    options = {"builder": notes.__file__, "shard_samples": 100}
    killed = []

    def kill_an_executor():
        while not (names := os.listdir(workers)):
            time.sleep(0.01)
        worker = psutil.Process(int(names[0]))
        executor = next(parent for parent in worker.parents() if parent.name() == "java")
        assert psutil.Process() in executor.parents() and "Executor" in " ".join(executor.cmdline())
        for process in (executor, worker):
            process.send_signal(signal.SIGKILL)
        killed.append(executor.pid)

    threading.Thread(target=kill_an_executor, daemon=True).start()
    assert shardsmith.build(source, out, engine="spark", **options)["shards_built"] == 6
    assert killed and str(os.getpid()) not in os.listdir(workers)
    shardsmith.build(source, tmp_path / "local", **options)
    assert published_bytes(out) == published_bytes(tmp_path / "local") and len(rejects(out)) == 9
