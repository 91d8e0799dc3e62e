"""Against a real HDFS, through pyarrow's client. `make test-hdfs` runs it."""

import os
import signal
import subprocess
import sys
import time

import pytest
from support import notes
from support.clusters import free_port
from support.hdfs import client_environment, hdfs_server
from support.notes import write_notes
from support.outputs import assert_same_rows, published_bytes
from support.peers import torch

import shardsmith
from shardsmith.dataset.verify import verify
from shardsmith.storage.files import delete, move, names_in
from shardsmith.storage.paths import fetch, filesystem, location
from shardsmith.storage.stamps import StampedFile, list_remote
from shardsmith.workers.starting import start_method


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    os.environ.update(client_environment())
    with hdfs_server(tmp_path_factory.mktemp("hdfs")) as url:
        yield url


@pytest.fixture
def url(server, tmp_path):
    return f"{server}/{tmp_path.name}"


def put(folder, url):
    remote, name = filesystem(location(url))
    remote.put(str(folder), name, recursive=True)


def test_files_act_as_in_other_stores(url, tmp_path, capfd):
    folder, name = location(url), "a #1?%20é"
    delete(folder / "missing")
    assert names_in(folder) == set() and list_remote(folder / "missing") == {}
    for text in ("old", "0123456789"):
        (tmp_path / "draft").write_text(text)
        move(tmp_path / "draft", folder / "staged")
        move(folder / "staged", folder / "deep" / name)
    assert names_in(folder) == {"deep"} and list_remote(folder / "deep" / name) == {}
    assert fetch(list_remote(folder / "deep")[name].path) == b"0123456789"
    remote, path = filesystem(folder / "deep" / name)
    assert remote.cat_ranges([path] * 3, [0, 8, 50], [2, 50, 60]) == [b"01", b"89", b""]
    with pytest.raises(FileNotFoundError):
        move(folder / "missing", folder / "deep" / name)
    assert StampedFile.at(folder / "deep" / name).size == 10
    assert "Exception" not in capfd.readouterr().err


def test_a_build_gives_the_bytes_of_a_local_one_and_sees_an_edit(url, tmp_path, out):
    put(source := write_notes(tmp_path / "notes", 4), f"{url}/notes")
    settings = {"shard_samples": 2, "format": "webdataset"}
    notes.build(f"{url}/notes", f"{url}/out", **settings)
    notes.build_in_process(source, out, **settings)
    for path, content in published_bytes(out).items():
        assert fetch(f"{url}/out/{path}") == content
    assert_same_rows(shardsmith.read(f"{url}/out", decode=False), shardsmith.read(out, decode=False))
    location(f"{url}/notes/train/0003.txt").write_text("NOTE 3")
    assert notes.build_in_process(f"{url}/notes", f"{url}/out", **settings)["shards_built"] == 1
    assert notes.texts(f"{url}/out")[3] == "NOTE 3"
    assert verify(f"{url}/out").problems == []


def test_a_name_node_that_is_down_is_not_taken_for_a_missing_file(server):
    with pytest.raises(ConnectionError, match="NameNode"):
        StampedFile.find(location(f"hdfs://127.0.0.1:{free_port()}/a"))


def test_the_jvm_leaves_ctrl_c_to_python(server):
    location(server)
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
        time.sleep(5)


def test_a_script_without_a_guard_is_told(server, tmp_path):
    source, script = write_notes(tmp_path / "notes", 2), tmp_path / "script.py"
    places = [str(source), f"{server}/unguarded"]
    script.write_text(
        f"import shardsmith\nshardsmith.build(*{places}, builder={notes.__file__!r}, num_proc=1)"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 1 and "ran the script again" in done.stderr
    assert "__main__" in done.stderr.splitlines()[-1]


@pytest.mark.torch
def test_a_mix_spawns_its_workers_and_a_fork_is_an_error_and_no_hang(server, source, out, format):
    notes.build_in_process(source, out, format=format)
    put(out, url := f"{server}/{format}")
    assert start_method() == "spawn"
    keys = [
        [batch["key"] for batch in shardsmith.Mix([place], 48).loader(8, num_workers=workers)]
        for place, workers in ((url, int(format == "parquet")), (out, 0))
    ]
    assert keys[0] == keys[1]
    forked = torch.utils.data.DataLoader(
        shardsmith.read(url), num_workers=1, timeout=20, multiprocessing_context="fork"
    )
    with pytest.raises(shardsmith.ShardsmithError, match="forked after a JVM"):
        next(iter(forked))
