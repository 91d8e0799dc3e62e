"""MMPT's layout, checked against plain NumPy: a tensor is its items concatenated, and where each starts."""

import hashlib
import io
import os
import pickle
import shutil

import numpy as np
import pytest
from datasets import Value
from hypothesis import given
from hypothesis import strategies as st
from support.features import assert_same_array, bert_folder, ragged, write_captions, write_features
from support.outputs import IN_PROCESS, assert_same_rows, published_bytes
from support.rows import build_rows

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.building.keys import safe_key, unique_key
from shardsmith.dataset.manifest import Manifest
from shardsmith.dataset.verify import verify
from shardsmith.formats.mmpt import video_id
from shardsmith.storage import files


def build(source, out, **options):
    return shardsmith.build(source, out, **{"format": "mmpt", "num_proc": 1, **options})


def tensor_files(prefix, items):
    files = {}
    for part, array in {"data": np.concatenate(items), "starts": np.cumsum([0, *map(len, items)])}.items():
        np.save(file := io.BytesIO(), array)
        files[f"{prefix}_{part}.npy"] = file.getvalue()
    return files


def write_folder(folder, split, shards, more_files=()):
    """`shards` is a list of {id: array}."""
    files = {f"{split}_meta.pkl": pickle.dumps({n: list(shard) for n, shard in enumerate(shards)}, 5)}
    for number, shard in enumerate(shards):
        files |= tensor_files(f"{split}_{number}", list(shard.values()))
    folder.mkdir(exist_ok=True)
    for name, content in (files | dict(more_files)).items():
        (folder / name).write_bytes(content)
    return folder


def test_shards_of_4096_videos_are_byte_for_byte_what_numpy_saves(tmp_path, out):
    arrays = ragged(7)
    train, val = [f"v{n % 7:03d}" for n in range(4100)], ["v006", "v002"]
    build(write_features(tmp_path / "corpus", arrays, train=train, val=val), out, num_proc=2)
    shards = {"train_0": train[:4096], "train_1": train[4096:], "val_0": val}
    expected = {}
    for prefix, videos in shards.items():
        expected |= tensor_files(prefix, [arrays[video] for video in videos])
    assert {path.name: path.read_bytes() for path in out.glob("data/*.npy")} == expected
    assert pickle.loads((out / "data/train_meta.pkl").read_bytes()) == {0: train[:4096], 1: train[4096:]}
    assert pickle.loads((out / "data/val_meta.pkl").read_bytes()) == {0: val}
    for file in (file for receipt in Manifest.of(out).receipts() for file in receipt.files.values()):
        content = (out / file.path).read_bytes()
        assert (file.bytes, file.sha256) == (len(content), hashlib.sha256(content).hexdigest())


def test_caption_shards_lie_beside_the_features(tmp_path, out):
    corpus = write_features(tmp_path / "corpus", ragged(3), val=ragged(3))
    shutil.copytree(bert_folder(), tokenizer := tmp_path / "bert-base-uncased")
    write_captions(captions := corpus / "raw_caption.json", {"v000": ["fine", None], "v002": ["a " * 40]})
    build(corpus, out, captions=captions, tokenizer=tokenizer)
    times = [[[0, 2], [2.1, 4.1]], np.empty((0, 2)), [[0, 2]]]
    tokens = [[[2986] + [-1] * 31, [-1] * 32], np.empty((0, 32)), [[1037] * 32]]
    prefix = "raw_caption.bert-base-uncased.val_0"
    expected = tensor_files(f"{prefix}.startends", list(map(np.float32, times)))
    expected |= tensor_files(f"{prefix}.caps_ids", list(map(np.int32, tokens)))
    assert {path.name: path.read_bytes() for path in out.glob("data/raw_*")} == expected

    first = shardsmith.read(out / "data", "validation")[0]
    assert (first["start"], first["token_ids"]) == ([0, float(np.float32(2.1))], [[2986], []])


def test_ids_are_stored_as_listed_and_rejected_ones_are_left_out(tmp_path, out):
    ids = ["-abc", "__x", "a.b c", "50%2D~2", "x/y", "007", "é"]
    arrays = dict(zip(ids, ragged(7).values(), strict=True))
    corpus = write_features(tmp_path / "corpus", arrays, train=["gone", "lost", *ids, "-abc"])
    build(corpus, out, shard_samples=2)
    meta = pickle.loads((out / "data/train_meta.pkl").read_bytes())
    assert meta == {0: ids[:2], 1: ids[2:4], 2: ids[4:6], 3: ["é", "-abc"]}
    assert (out / "data/train_ids.txt").read_text("utf-8").splitlines() == [*ids, "-abc"]
    for rows in (shardsmith.read(out), shardsmith.read(out / "data")):
        for video, array in arrays.items():
            assert_same_array(rows.get(video)["features"], array)


@given(name=st.text(min_size=1, max_size=12), repeats=st.integers(0, 3))
def test_a_key_tells_its_id(name, repeats):
    assert video_id(unique_key(safe_key(name), repeats)) == name


def test_rebuilds_and_workers_change_no_byte(tmp_path, out):
    corpus = write_features(tmp_path / "corpus", ragged(30))
    build(corpus, out, shard_samples=8)
    np.save(corpus / "features/v009.npy", np.ones((11, 4), np.float16))
    for number in range(24, 30):
        (corpus / f"features/v{number:03d}.npy").unlink()
    assert build(corpus, out, shard_samples=8)["shards_built"] == 1
    build(corpus, tmp_path / "fresh", shard_samples=8, num_proc=3)
    assert published_bytes(out) == published_bytes(tmp_path / "fresh")
    build(corpus, tmp_path / "arrow", format="arrow")
    assert_same_rows(shardsmith.read(out), shardsmith.read(tmp_path / "arrow"))


def test_what_the_format_cannot_hold_is_refused(tmp_path, out):
    with pytest.raises(ShardsmithError, match="arrays called features"):
        build_rows(out, {"n": Value("int32")}, {"train": [{"n": 1}]}, format="mmpt")
    corpus = write_features(
        tmp_path / "corpus", {"x" * 200: np.ones((1, 1)), "a": np.ones((1, 1))}, one=["a"]
    )
    with pytest.raises(ShardsmithError, match="too long"):
        build(corpus, out)
    with pytest.raises(ShardsmithError, match="two of the splits val"):
        build(corpus, out, ids=[f"{split}={corpus / 'one.lst'}" for split in ("val", "validation")])


def test_a_folder_without_a_manifest_is_read_as_views(tmp_path):
    arrays = ragged(26)
    videos = list(arrays.items())
    folder = write_folder(tmp_path / "shards", "val", [dict(videos[at : at + 2]) for at in range(0, 26, 2)])
    rows = pickle.loads(pickle.dumps(shardsmith.read(folder, "validation")))
    assert_same_rows(rows, [{"key": video, "features": array} for video, array in videos])
    assert np.shares_memory(rows[-1]["features"], rows.get("v025")["features"])
    assert not rows[0]["features"].flags.writeable and rows.get("absent") is None
    assert len(pickle.dumps(rows)) < 1000
    with pytest.raises(ShardsmithError, match="no split train"):
        shardsmith.read(folder)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("train_0_data.npy", lambda content: content[:-1], "missing, cut or damaged"),
        (
            "train_0_starts.npy",
            lambda _: tensor_files("", [np.ones(1)] * 3)["_starts.npy"],
            "does not divide",
        ),
        ("train_meta.pkl", lambda _: pickle.dumps({0: ["a"]}), "does not divide"),
        ("train_meta.pkl", lambda _: pickle.dumps({0: ["a"], 1: ["b"]}), "does not divide"),
        ("train_meta.pkl", lambda _: pickle.dumps({"../x": ["a"]}), "does not map shard numbers"),
        ("train_meta.pkl", lambda content: content[:-3], "cannot be read"),
    ],
)
def test_a_damaged_folder_is_an_error(tmp_path, name, damage, message):
    folder = write_folder(tmp_path / "shards", "train", [ragged(3)])
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(ShardsmithError, match=message):
        list(shardsmith.read(folder))


def test_no_code_in_a_folder_is_run(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    planted = {"train_meta.pkl": pickle.dumps({0: [Planted()]})}
    with pytest.raises(ShardsmithError, match="only NumPy arrays and plain containers"):
        shardsmith.read(write_folder(tmp_path / "meta", "train", [ragged(1)], planted))
    with pytest.raises(ShardsmithError, match="Python objects"):
        shardsmith.read(write_folder(tmp_path / "data", "train", [{"a": np.array([Planted()])}]))[0]
    assert not (tmp_path / "ran").exists()


def test_the_shards_of_an_unfinished_build_are_not_read(tmp_path, out):
    build(write_features(tmp_path / "corpus", ragged(2)), out)
    (out / ".shardsmith/manifest.json").unlink()
    for folder in (out, out / "data"):
        with pytest.raises(ShardsmithError, match="has not finished"):
            shardsmith.read(folder)


@pytest.mark.parametrize("has_reject", [False, True])
def test_a_shard_is_read_back_for_its_hash_only_if_its_length_was_not_foreseen(
    tmp_path, out, monkeypatch, has_reject
):
    (source := tmp_path / "videos").mkdir()
    for number in range(5):
        np.save(
            source / f"{number}.npy",
            np.ones((number, 512), "int16" if has_reject and number == 4 else "float16"),
        )
    read_back = []
    monkeypatch.setattr(
        files, "sha256_of", lambda path, hash=files.sha256_of: read_back.append(path.suffix) or hash(path)
    )
    shardsmith.build(source, out, format="mmpt", **IN_PROCESS)
    assert read_back.count(".data") == has_reject
    assert verify(str(out)).problems == []
