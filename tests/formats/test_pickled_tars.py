"""The nemo-qwen-vl and megatron-bridge formats, and the unpickler that reads them."""

import io
import json
import os
import pickle
import pickletools
import tracemalloc

import datasets
import numpy as np
import PIL.Image
import pytest
from datasets import Value
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st
from support.bridge import bridge_samples
from support.outputs import assert_same_rows, published_bytes
from support.rows import build_rows
from support.speech import sound_file, tone
from support.tars import CONVERSATIONS, conversation, conversations, energon_samples, members, picture

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.formats import pickled_tars
from shardsmith.storage.pickles import load_plain

pytestmark = pytest.mark.torch

BOTH = pytest.mark.parametrize("format", ["nemo-qwen-vl", "megatron-bridge"])


def build(out, rows, format="nemo-qwen-vl", **options):
    return build_rows(out, CONVERSATIONS, {"train": rows}, format=format, **options)


def pixels(content):
    return np.asarray(PIL.Image.open(io.BytesIO(content)))


def with_pixels(rows):
    return [
        {
            **row,
            "images": list(map(pixels, row["images"])),
            "videos": [{**video, "frames": list(map(pixels, video["frames"]))} for video in row["videos"]],
        }
        for row in rows
    ]


def test_nemo_gets_three_members_with_raw_pixels_through_energon(out):
    rows = conversations()
    build(out, rows, shard_samples=8)
    assert sorted(path.name for path in out.glob("*.tar")) == ["pretrain-0.tar", "pretrain-1.tar"]
    stored = members(out / "pretrain-0.tar")
    assert [name.partition(".")[2] for name in stored] == ["jpgs", "json", "videos"] * 8
    turns = [{"from": "human", "value": "¿0?"}, {"from": "gpt", "value": "Sí"}]
    assert stored["0.json"] == json.dumps(turns).encode("ascii")
    assert next(pickletools.genops(stored["0.jpgs"]))[1] == 4

    for sample, row in zip(energon_samples(out, "train"), with_pixels(rows), strict=True):
        images, videos = pickle.loads(sample["jpgs"]), pickle.loads(sample["videos"])
        assert [turn["value"] for turn in sample["json"]] == [turn["content"] for turn in row["messages"]]
        np.testing.assert_equal(images, row["images"])
        planes = [[frame.transpose(2, 0, 1) for frame in video["frames"]] for video in row["videos"]]
        np.testing.assert_equal(videos, planes)
        assert all(image.dtype == np.uint8 and image.flags.writeable for image in images)
        assert all(frame.dtype == np.float32 for video in videos for frame in video)


def test_bridge_gets_image_files_in_its_samples_fields_through_energon(out):
    rows = conversations()
    build(out, rows, "megatron-bridge")
    for sample, row in zip(bridge_samples(out), with_pixels(rows), strict=True):
        assert sample.conversation[0] == {"from": "human", "value": row["messages"][0]["content"]}
        np.testing.assert_equal(list(map(np.asarray, sample.imgs)), row["images"])
        videos = [list(map(np.asarray, frames)) for frames in sample.videos]
        np.testing.assert_equal(videos, [video["frames"] for video in row["videos"]])


@BOTH
def test_read_gives_whole_rows_and_stock_datasets_every_sample(tmp_path, out, format):
    rows = conversations()
    rows[7]["audios"] = [sound_file(tone(rate=8000), 8000)]
    splits = {"train": rows, "pretrain": rows[5:9]}
    build_rows(tmp_path / "parquet", CONVERSATIONS, splits)
    build_rows(out, CONVERSATIONS, splits, format=format, shard_samples=5)
    for split in splits:
        expected = with_pixels(shardsmith.read(tmp_path / "parquet", split, decode=False))
        assert_same_rows(with_pixels(shardsmith.read(out, split, decode=False)), expected)
        stock = datasets.load_dataset(str(out), split=split)
        assert list(stock["__key__"]) == [row["key"] for row in expected]
    frame = shardsmith.read(out).get("日本語")["videos"][1]["frames"][11]
    np.testing.assert_equal(np.asarray(frame), pixels(rows[8]["videos"][1]["frames"][11]))


@BOTH
def test_the_bytes_do_not_depend_on_who_unpacks_the_pixels(tmp_path, out, format, monkeypatch):
    large = [picture(seed, size=(200, 150)) for seed in range(3)]
    rows = [*conversations(), conversation(12, "", large, [large])]
    build(out, rows, format, num_proc=2)
    monkeypatch.setattr(pickled_tars, "_READY_BYTES", 0)
    build(tmp_path / "by-the-writer", rows, format)
    assert published_bytes(tmp_path / "by-the-writer") == published_bytes(out)


def test_a_tar_ends_at_ten_thousand_samples(out):
    assert build(out, [conversation(0)] * 10_001)["splits"]["train"]["shards"] == 2
    counts = json.loads((out / ".nv-meta/.info.json").read_text())["shard_counts"]
    assert counts == {"pretrain-0.tar": 10_000, "pretrain-1.tar": 1}


def test_a_tar_ends_at_the_byte_limit_however_wrong_the_estimate(out, monkeypatch):
    monkeypatch.setattr(pickled_tars, "_TAR_BYTES", 1_000_000)
    PIL.Image.new("RGB", (100, 100), "teal").save(flat := io.BytesIO(), "PNG")
    rows = [conversation(n, images=[flat.getvalue()]) for n in range(140)]
    summary = build(out, rows, shard_samples=128)
    counts = json.loads((out / ".nv-meta/.info.json").read_text())["shard_counts"]
    assert counts == {f"pretrain-{n}.tar": count for n, count in enumerate([31, 31, 31, 31, 4, 12])}
    assert summary["shards_built"] == summary["splits"]["train"]["shards"] == 6
    ids = [row["id"] for row in rows]
    assert [row["id"] for row in shardsmith.read(out)] == ids
    assert [sample["__key__"] for sample in energon_samples(out, "train")] == ids

    # With fewer tars before it, the last shard is kept under another number.
    rows[:64] = map(conversation, range(64))
    assert build(out, rows, shard_samples=128)["shards_reused"] == 1
    assert sorted(path.name for path in out.glob("*.tar")) == [f"pretrain-{n}.tar" for n in range(4)]
    assert [row["id"] for row in shardsmith.read(out)] == ids


def test_a_long_videos_pixels_are_never_in_memory_together(out):
    PIL.Image.new("RGB", (400, 250), "teal").save(frame := io.BytesIO(), "JPEG")
    tracemalloc.start()
    try:
        build(out, [conversation(0, videos=[[frame.getvalue()] * 200])])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    tar = out / "pretrain-0.tar"
    assert tar.stat().st_size > 240e6 and peak < 40e6
    assert len(shardsmith.read(out)[0]["videos"][0]["frames"]) == 200
    tar.unlink()


@BOTH
def test_other_columns_are_refused_with_the_remedy(out, format):
    with pytest.raises(ShardsmithError, match="--format webdataset"):
        build_rows(out, {"n": Value("int32")}, {"train": [{"n": 1}]}, format=format)


@pytest.mark.parametrize("content", [b"junk", picture(0, size=(64, 64))[:2000]], ids=["junk", "cut"])
def test_an_unchecked_image_that_does_not_decode_is_named(out, content):
    with pytest.raises(ShardsmithError, match="An image of row bad cannot be decoded"):
        build(out, [conversation(0, "bad", [content])])


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_read_runs_nothing_from_a_tar(tmp_path, out):
    build(out, [conversation(0, images=[picture(0)])])
    tar = out / "pretrain-0.tar"
    honest, swapped = members(tar)["0.jpgs"], pickle.dumps([MakesAFolder(tmp_path / "ran")])
    tar.write_bytes(tar.read_bytes().replace(honest, swapped.ljust(len(honest))))
    with pytest.raises(ShardsmithError, match="only NumPy arrays and plain containers"):
        shardsmith.read(out)[0]
    assert not (tmp_path / "ran").exists()


ARRAYS = numpy_st.arrays(
    numpy_st.integer_dtypes() | numpy_st.floating_dtypes() | numpy_st.boolean_dtypes(),
    numpy_st.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3),
)
PLAIN = st.recursive(
    st.none() | st.integers() | st.text() | st.binary() | ARRAYS | ARRAYS.map(np.asfortranarray),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@given(value=PLAIN, protocol=st.sampled_from([3, 4, 5]))
def test_arrays_and_plain_containers_are_loaded(value, protocol):
    value = [value, np.float32(0.5), np.array(["ab", "c"])]
    np.testing.assert_equal(load_plain(io.BytesIO(pickle.dumps(value, protocol))), value)


@pytest.mark.parametrize(
    "value", [np.array([{}]), np.zeros(1, "i4,f4"), np.dtype("u1"), np.ndarray, range(3), print], ids=repr
)
def test_anything_else_is_refused(value):
    with pytest.raises(ValueError, match="cannot be loaded"):
        load_plain(io.BytesIO(pickle.dumps([value])))


def test_a_cut_pickle_is_refused():
    whole = pickle.dumps({"a": [np.arange(4)]})
    for length in range(len(whole)):
        with pytest.raises(ValueError, match="cannot be loaded"):
            load_plain(io.BytesIO(whole[:length]))
