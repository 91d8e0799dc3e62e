"""What every general format must do."""

import io
import json
import pickle

import datasets
import numpy as np
import PIL.Image
import pytest
from datasets import Array2D, Array3D, Audio, ClassLabel, Features, Image, List, Value
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.outputs import assert_same_rows
from support.rows import build_rows
from support.speech import sound_file, tone

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.dataset.manifest import Manifest

pytestmark = pytest.mark.parametrize("format", ["parquet", "arrow", "webdataset"])

FEATURES = Features(
    text=Value("string"),
    count=Value("int64"),
    label=ClassLabel(names=["cat", "dog"]),
    tokens=List(Value("int32")),
    turns=List({"role": Value("string"), "times": List(Value("float64"))}),
    ragged=Array2D((None, 3), "float16"),
    cube=Array3D((2, 1, 2), "uint8"),
)
ROWS = st.fixed_dictionaries(
    {
        "text": st.none() | st.text(),
        "count": st.none() | st.integers(-(2**63), 2**63 - 1),
        "label": st.integers(0, 1),
        "tokens": st.none() | st.lists(st.integers(-100, 60000)),
        "turns": st.lists(
            st.fixed_dictionaries({"role": st.text(), "times": st.lists(st.floats(allow_nan=False))}),
            max_size=3,
        ),
        "ragged": st.none() | arrays(np.float16, st.tuples(st.integers(0, 4), st.just(3))),
        "cube": arrays(np.uint8, (2, 1, 2)),
    }
)


def numbered(count):
    return [{"key": f"k{n}", "n": n} for n in range(count)]


@settings(max_examples=20)
@given(rows=st.lists(ROWS, min_size=1, max_size=6), copies=st.sampled_from([1, 30]))
def test_rows_come_back_as_they_went_in(tmp_path_factory, format, rows, copies):
    out = tmp_path_factory.mktemp("round-trip") / "out"
    build_rows(out, FEATURES, {"train": rows * copies}, format=format, shard_samples=100)
    read = shardsmith.read(out)
    assert_same_rows(read, [{"key": str(n), **row} for n, row in enumerate(rows * copies)])
    assert read[0]["cube"].dtype == np.uint8
    assert all(row["ragged"] is None or row["ragged"].dtype == np.float16 for row in read)


def test_rows_are_found_by_position_and_key_also_after_pickling(out, format):
    build_rows(out, {"n": Value("int32")}, {"train": numbered(250)}, format=format, shard_samples=100)
    rows = shardsmith.read(out)
    assert (len(rows), rows[np.int64(137)]["n"], rows[-1]["n"], rows.get("k201")["n"]) == (250, 137, 249, 201)
    assert rows.get("absent") is None and rows[98:102] == numbered(102)[98:]
    assert pickle.loads(pickle.dumps(rows)).get("k7") == {"key": "k7", "n": 7}
    with pytest.raises(IndexError):
        rows[250]
    with pytest.raises(ShardsmithError, match="no split test"):
        shardsmith.read(out, "test")


def test_media_are_decoded_or_left_as_bytes(out, format):
    png, wav = io.BytesIO(), sound_file(tone(rate=8000), 8000)
    PIL.Image.new("RGB", (3, 2), "red").save(png, "PNG")
    features = Features(audio=Audio(sampling_rate=16000), videos=List({"frames": List(Image())}))
    rows = [{"audio": wav, "videos": [{"frames": [png.getvalue()] * 2}]}, {"audio": None, "videos": []}]
    build_rows(out, features, {"train": rows}, format=format)
    assert_same_rows(
        shardsmith.read(out, decode=False), [{"key": str(n), **row} for n, row in enumerate(rows)]
    )
    row = shardsmith.read(out)[0]
    assert (row["audio"]["sampling_rate"], len(row["audio"]["array"])) == (16000, 8000)
    assert row["videos"][0]["frames"][1].getpixel((2, 1)) == (255, 0, 0)


@pytest.mark.parametrize("streaming", [False, True])
def test_stock_datasets_reads_every_split(out, format, streaming):
    splits = {"train": numbered(130), "validation": numbered(3)}
    build_rows(out, {"n": Value("int32")}, splits, format=format, shard_samples=100)
    loaded = datasets.load_dataset(str(out), streaming=streaming)
    # From a tar it gives a column for each member.
    row_of = (lambda sample: sample["json"]) if format == "webdataset" else dict
    assert {name: list(map(row_of, rows)) for name, rows in loaded.items()} == splits


def test_a_cut_or_replaced_shard_is_an_error_not_other_rows(out, format):
    def build(rows):
        build_rows(out, {"n": Value("int32")}, {"train": rows}, format=format, shard_samples=2)

    build(numbered(4))
    opened_before = shardsmith.read(out)
    assert opened_before[0]["n"] == 0
    build(numbered(4)[::-1])
    with pytest.raises(ShardsmithError, match="rebuilt"):
        list(opened_before)
    shard = out / Manifest.of(out).splits["train"][1].files["data"].path
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(ShardsmithError, match="missing or cut"):
        list(shardsmith.read(out))


def test_a_newer_or_escaping_manifest_is_refused(out, format):
    build_rows(out, {"n": Value("int32")}, {"train": numbered(1)}, format=format)
    path = out / ".shardsmith/manifest.json"
    text = path.read_text()
    path.write_text(json.dumps({**json.loads(text), "format_version": 99}))
    with pytest.raises(ShardsmithError, match="Upgrade shardsmith"):
        shardsmith.read(out)
    path.write_text(text.replace('".shardsmith/index', '"../index'))
    with pytest.raises(ShardsmithError, match="outside the dataset"):
        shardsmith.read(out)
