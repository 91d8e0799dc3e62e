"""How workers start: by the user's choice, Python's default, and the clients that are running."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import notes
from support.needs import need
from support.peers import Lazy

import shardsmith
from shardsmith.storage import forks
from shardsmith.workers import starting

run = Lazy("support.trainer_run")

WITH_A_JVM = """
import ctypes, os, sys
from shardsmith.storage.forks import use_client
from shardsmith.workers.starting import start_method

java = ctypes.CDLL(sys.argv[1])
print(start_method())
machine, interface, version_8 = ctypes.c_void_p(), ctypes.c_void_p(), (ctypes.c_int * 6)(0x10008)
assert java.JNI_CreateJavaVM(ctypes.byref(machine), ctypes.byref(interface), version_8) == 0
print(start_method())
os.environ["SHARDSMITH_START_METHOD"] = "fork"
print(start_method(), flush=True)
if not os.fork():
    use_client("s3")
    use_client("hdfs")
os.wait()
"""


@pytest.mark.parametrize(
    ("default", "is_set", "expected"),
    [
        ("fork", None, "fork"),
        ("fork", "forkserver", "forkserver"),
        ("forkserver", None, "fork"),
        ("forkserver", "forkserver", "fork"),
        ("forkserver", "spawn", "spawn"),
    ],
)
def test_pythons_default_is_not_the_users_choice(monkeypatch, default, is_set, expected):
    known = [default, *{"fork", "forkserver", "spawn"} - {default}]
    monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: known)
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda _: is_set)
    assert starting.start_method() == expected
    monkeypatch.setenv("SHARDSMITH_START_METHOD", "forkserver")
    assert starting.start_method() == "forkserver"


def test_a_running_jvm_ends_forking():
    need("java")
    library = Path(shutil.which("java")).resolve().parents[1] / "lib/server/libjvm.so"
    command = [sys.executable, "-c", WITH_A_JVM, library]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["fork", "spawn", "fork"]
    assert "forked as you asked, but a JVM is running" in done.stderr
    assert "hdfs:// cannot be used in a process that was forked after a JVM" in done.stderr


def test_a_worker_that_meets_its_parents_lock_names_the_missing_guard(source, out, monkeypatch):
    from shardsmith.building.workspace import open_workspace

    monkeypatch.setattr("shardsmith.storage.locks._SECONDS_TO_DIE", 0)
    monkeypatch.setattr(multiprocessing.current_process(), "_inheriting", True, raising=False)
    with open_workspace(out, ""), pytest.raises(shardsmith.ShardsmithError, match="__main__"):
        notes.build(source, out)


@pytest.mark.torch
def test_loaders_spawn_only_beside_a_client_that_opened_a_store(source, out, tmp_path, monkeypatch, caplog):
    def methods(**options):
        settings = run.transformers.TrainingArguments(
            os.fspath(tmp_path), use_cpu=True, dataloader_num_workers=1, report_to=[]
        )
        trainer = run.transformers.Trainer(run.Toy(), settings, run.drawn, mix.dataset())
        loaders = mix.loader(4, 1, **options), trainer.get_train_dataloader().base_dataloader
        return [(context := one.multiprocessing_context) and context.get_start_method() for one in loaders]

    notes.build_in_process(source, out)
    mix = shardsmith.Mix(out)
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda *_: "fork")
    monkeypatch.setattr(forks, "_has_jvm", lambda: True)
    monkeypatch.setattr(forks, "_used", set())
    assert methods() == [None, None]
    forks.use_client("hdfs")
    assert methods() == ["spawn", "spawn"]
    starting._warn_of_fork.cache_clear()
    assert methods(multiprocessing_context="fork")[0] == "fork" and "as you asked" in caplog.text
