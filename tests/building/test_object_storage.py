"""SOURCE and OUT as URLs, against moto's S3 server."""

import itertools
import json
import math
import pickle
import subprocess
import time

import datasets
import fsspec
import numpy as np
import PIL.Image
import pytest
import s3fs
from datasets import Value
from support import notes
from support.notes import IS_SOAK, write_notes
from support.outputs import COMMAND, assert_same_rows, cli_in_process, published_bytes
from support.peers import torch
from support.rows import build_rows
from support.s3 import s3_server
from support.speech import common_voice

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.dataset.verify import verify


@pytest.fixture(scope="module")
def options():
    with s3_server() as options:
        yield options


@pytest.fixture
def s3(options):
    return fsspec.filesystem("s3", use_listings_cache=False, **options)


@pytest.fixture
def url(tmp_path):
    return f"s3://bucket/{tmp_path.name}"


def remote_bytes(s3, url):
    files = {name.removeprefix(url.removeprefix("s3://") + "/"): name for name in s3.find(url)}
    return {path: s3.cat_file(name) for path, name in files.items() if ".shardsmith" not in path}


def speech(folder):
    (common_voice(folder / "release/hi") / "clips/train_1.wav").unlink()
    return {"processor": "none"}


def images(folder):
    for name in ("train/cat/a.jpg", "train/dog/deep/b.png", "val/cat/c.jpg"):
        (folder / name).parent.mkdir(parents=True)
        PIL.Image.new("RGB", (8, 8), "red").save(folder / name)
    return {"format": "petastorm"}


def conversations(folder):
    images(folder)
    turns = [{"from": "human", "value": "<image>?"}, {"from": "gpt", "value": "A cat."}]
    (folder / "lists").mkdir()
    rows = [{"image": path, "conversations": turns} for path in ("train/cat/a.jpg", "../val/cat/c.jpg")]
    (folder / "lists/chat.json").write_text(json.dumps(rows))
    return {"format": "webdataset"}


def features(folder):
    folder.mkdir()
    for number in range(3):
        np.save(folder / f"v{number}.npy", np.full((number, 4), number, np.float16))
    return {"format": "mmpt"}


@pytest.mark.parametrize("make", [speech, images, conversations, features])
def test_from_and_to_s3_gives_the_bytes_of_a_local_build(s3, options, url, tmp_path, out, make):
    settings = {"num_proc": 2, **make(tmp_path / "corpus")}
    s3.put(str(tmp_path / "corpus"), f"{url}/corpus", recursive=True)
    local = shardsmith.build(tmp_path / "corpus", f"file://{out}", **settings)
    assert shardsmith.build(f"{url}/corpus", f"{url}/out", storage_options=options, **settings) == local
    assert remote_bytes(s3, f"{url}/out") == published_bytes(out)
    assert_same_rows(
        shardsmith.read(f"{url}/out", decode=False, storage_options={"s3": options}),
        shardsmith.read(out, decode=False),
    )
    assert (
        shardsmith.build(f"{url}/corpus", f"{url}/out", storage_options=options, **settings)["shards_built"]
        == 0
    )
    assert not any(b"dummy-secret" in s3.cat_file(name) for name in s3.find(url))


def test_an_edited_object_rebuilds_its_shard(s3, options, url, tmp_path, out):
    s3.put(str(write_notes(tmp_path / "notes", 6)), f"{url}/notes", recursive=True)
    settings = {"builder": notes.__file__, "shard_samples": 2, "storage_options": options}
    shardsmith.build(f"{url}/notes", out, **settings)
    s3.pipe(f"{url}/notes/train/0003.txt", b"NOTE 3")
    assert shardsmith.build(f"{url}/notes", out, **settings)["shards_built"] == 1
    assert shardsmith.read(out)[3]["text"] == "NOTE 3"


def test_a_killed_build_resumes_and_a_live_one_is_not_disturbed(s3, options, url, tmp_path, out):
    source = write_notes(tmp_path / "notes", ["a", "b", "c", "d", "hang"])
    flags = ["--storage-options", json.dumps(options)]
    arguments = ["build", source, url, "--builder", notes.__file__, "--shard-samples", "2", *flags]
    process = subprocess.Popen([COMMAND, *arguments], stderr=subprocess.DEVNULL)
    while not s3.glob(f"{url}/.shardsmith/staged/*.receipt"):
        assert process.poll() is None
        time.sleep(0.05)
    with pytest.raises(ShardsmithError, match="Another build"):
        shardsmith.build(source, url, builder=notes.__file__, storage_options=options)
    process.kill()
    process.wait()
    with pytest.raises(ShardsmithError, match="has not finished"):
        shardsmith.read(url, storage_options=options)
    (source / "train/0004.txt").write_text("e")
    assert json.loads(cli_in_process(*arguments, "--json").stdout)["shards_reused"] >= 1
    assert json.loads(cli_in_process("info", url, "--json", *flags).stdout)["splits"]["train"]["rows"] == 5
    shardsmith.build(source, out, builder=notes.__file__, shard_samples=2)
    assert remote_bytes(s3, url) == published_bytes(out)
    stock = datasets.load_dataset("parquet", data_files=f"{url}/data/train/*", storage_options=dict(options))
    assert len(stock["train"]) == 5


def test_a_rebuild_that_stops_between_any_copy_and_its_delete_is_whole_or_an_error(
    s3, options, url, tmp_path, monkeypatch
):
    source = write_notes(tmp_path / "notes", ["bad", "b"])
    settings = {"builder": notes.__file__, "shard_samples": 1, "num_proc": 1, "storage_options": options}
    shardsmith.build(source, f"{url}/old", **settings)
    (source / "train/0000.txt").write_text("a")
    shardsmith.build(source, f"{url}/new", **settings)
    delete, deletes_left = s3fs.S3FileSystem._rm_file, math.inf

    # File systems that fsspec has cached keep this after the test, when it fails no more.
    async def failing(self, path, **kwargs):
        nonlocal deletes_left
        deletes_left -= 1
        if deletes_left < 0 and not path.endswith("lock"):
            raise ConnectionResetError("the network went away")
        return await delete(self, path, **kwargs)

    monkeypatch.setattr(s3fs.S3FileSystem, "_rm_file", failing)
    s3fs.S3FileSystem.clear_instance_cache()
    for step in itertools.count(step=1 if IS_SOAK else 3):
        s3.copy(f"{url}/old/", out := f"{url}/{step}", recursive=True)
        deletes_left = step
        try:
            shardsmith.build(source, out, **settings)
            break
        except ShardsmithError as error:
            assert "network went away" in str(error)
        finally:
            deletes_left = math.inf
        try:
            assert [row["text"] for row in shardsmith.read(out, storage_options=options)] in (
                ["b"],
                ["a", "b"],
            )
        except ShardsmithError as error:
            assert "has not finished" in str(error)
        shardsmith.build(source, out, **settings)
        assert remote_bytes(s3, out) == remote_bytes(s3, f"{url}/new")
    assert step > 5


@pytest.mark.parametrize("format", ["parquet", "arrow", "webdataset"])
@pytest.mark.torch
def test_reading_fetches_ranges_and_works_in_forked_workers(s3, options, url, out, monkeypatch, format):
    rows = [{"blob": np.random.default_rng(n).bytes(20_000)} for n in range(256)]
    build_rows(out, {"blob": Value("binary")}, {"train": rows}, format=format)
    s3.put(str(out), url, recursive=True)
    fetched, fetch = [], s3fs.core._fetch_range
    monkeypatch.setattr(
        s3fs.core, "_fetch_range", lambda *a, **k: fetched.append(fetch(*a, **k)) or fetched[-1]
    )
    remote = shardsmith.read(url, storage_options=options)
    assert remote.get("200")["blob"] == rows[200]["blob"]
    assert 20_000 <= sum(map(len, fetched)) < 256 * 20_000 / 10
    loader = torch.utils.data.DataLoader(remote, None, sampler=[3, 201], num_workers=1)
    assert [row["blob"] for row in loader] == [rows[3]["blob"], rows[201]["blob"]]
    assert pickle.loads(pickle.dumps(remote))[7]["blob"] == rows[7]["blob"]


def test_what_cannot_be_reached_is_explained(s3, options, url, tmp_path):
    source = write_notes(tmp_path / "notes", 1)
    s3.pipe(f"{url}/thesis.txt", b"mine")
    for place, message in [
        (url, "not empty"),
        ("s3://absent/out", "bucket does not exist"),
        ("nope://x", "nope"),
    ]:
        with pytest.raises(ShardsmithError, match=message):
            shardsmith.build(source, place, builder=notes.__file__, storage_options=options)
    assert "absent" not in s3.ls("")


def test_verify_names_faults_in_a_store_and_the_build_repairs_them(tmp_path, s3, url, options):
    settings = {"shard_samples": 2, "storage_options": options}
    notes.build(source := write_notes(tmp_path / "notes", 6), url, **settings)
    expected, shard = remote_bytes(s3, url), "data/train/train-0000{}.parquet".format
    s3.pipe_file(f"{url}/{shard(0)}", expected[shard(0)][::-1])
    s3.mv(f"{url}/{shard(1)}", f"{url}/{shard(7)}")
    found = verify(url, deep=True, storage_options=options).problems
    assert {p.path: p.kind for p in found} == {shard(0): "damaged", shard(1): "missing", shard(7): "stray"}
    assert notes.build(source, url, **settings)["shards_built"] == 2
    assert remote_bytes(s3, url) == {**expected, f"_set_aside/1/{shard(7)}": expected[shard(1)]}
    assert verify(url, deep=True, storage_options=options).problems == []
