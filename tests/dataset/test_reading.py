"""Columns, transforms and batches of `read`, and what it keeps in memory."""

import pickle
import random
import shutil
from operator import itemgetter

import fsspec
import numpy as np
import pytest
from datasets import Array2D, Features, Value
from support.outputs import IN_PROCESS, assert_same_rows
from support.rows import build_rows
from support.stored import STORED

import shardsmith
from shardsmith import Processor, UsageError
from shardsmith.dataset import reading, stored
from shardsmith.dataset.stored import StoredDataset
from shardsmith.formats import FORMATS
from shardsmith.formats.parquet_blocks import RowGroupReader
from shardsmith.storage import open_files
from shardsmith.storage.paths import location


@pytest.fixture(params=[*FORMATS, "mmpt/data"])
def released(request, out):
    """A dataset of each format, and a folder of MMPT's that has no manifest."""
    return shutil.copytree(STORED / "1" / request.param, out)


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    """Four shards of 32 row groups, of two rows of 10 kB."""
    chance, out = random.Random(0), tmp_path_factory.mktemp("texts") / "out"
    rows = [{"n": n, "text": chance.randbytes(5_000).hex(), "half": n / 2} for n in range(256)]
    features = Features(n=Value("int32"), text=Value("string"), half=Value("float64"))
    build_rows(out, features, {"train": rows}, shard_samples=64, **IN_PROCESS)
    return out


@pytest.fixture
def remote(texts):
    fsspec.filesystem("memory").put(str(texts), "/reading", recursive=True)
    yield "memory://reading"
    fsspec.filesystem("memory").rm("/reading", recursive=True)


def test_each_column_can_be_read_alone(released):
    whole = list(shardsmith.read(released, decode=False))
    for name in whole[0]:
        rows = shardsmith.read(released, columns=[name], decode=False)
        expected = [{name: row[name]} for row in whole]
        assert_same_rows([*rows, rows.get(whole[-1]["key"])], [*expected, expected[-1]])
    with pytest.raises(UsageError, match=r"has no column keys\. Did you mean key\?"):
        shardsmith.read(released, columns=["keys"])


def test_a_transform_makes_every_row_and_is_pickled_with_them(released):
    keys = [row["key"] for row in shardsmith.read(released, decode=False)]
    rows = pickle.loads(pickle.dumps(shardsmith.read(released, columns=["key"], transform=itemgetter("key"))))
    assert list(rows) == rows[:] == keys and rows.get(keys[-1]) == keys[-1]
    assert rows.__getitems__([-1, 0, np.int64(-1)]) == [keys[-1], keys[0], keys[-1]]
    with pytest.raises(IndexError):
        rows.__getitems__([0, len(keys)])


def test_a_transform_runs_in_the_order_asked_and_its_error_names_the_row(texts):
    seen = []
    shardsmith.read(texts, columns=["half", "n"], transform=seen.append).__getitems__([200, 1, 70])
    assert [list(row.values()) for row in seen] == [[100, 200], [0.5, 1], [35, 70]]
    assert shardsmith.read(texts, transform=itemgetter("n")).get("0", "absent") == 0
    with pytest.raises(KeyError, match=r"in the transform, at row 7 of .*out"):
        shardsmith.read(texts, columns=["n"], transform=itemgetter("text"))[7]


@pytest.mark.parametrize("wrong", [{"columns": "text"}, {"columns": []}, {"columns": 3}, {"transform": "f"}])
def test_wrong_arguments_are_refused(texts, wrong):
    with pytest.raises(UsageError, match=f"{next(iter(wrong))} must be"):
        shardsmith.read(texts, **wrong)


def test_a_compact_array_goes_by_its_own_name(out, format):
    class Compact(Processor):
        def features(self, columns):
            return Features(frames=Array2D((None, 2), "float32"), fill=Value("float32"), **columns)

        def padded_columns(self):
            return {"mels": {"frames": "frames", "fill": "fill", "length": 3}}

        def process(self, record):
            return {"frames": np.ones((1, 2)), "fill": -1, **record.fields}

    build_rows(
        out, {"n": Value("int8")}, {"train": [{"n": 4}]}, processor=Compact, format=format, **IN_PROCESS
    )
    assert_same_rows(shardsmith.read(out, columns=["mels"]), [{"mels": np.array([[1, -1, -1]] * 2)}])
    assert list(shardsmith.read(out, columns=["n"])) == [{"n": 4}]
    with pytest.raises(UsageError, match=r"has no column fill\. Choose from: key, mels, n"):
        shardsmith.read(out, columns=["fill"])


def test_media_that_are_not_asked_for_are_not_decoded(released, monkeypatch):
    monkeypatch.setattr(stored, "_decoder", None)
    assert list(shardsmith.read(released, columns=["key"]))


@pytest.mark.parametrize("name", list(FORMATS))
def test_a_whole_column_comes_in_the_order_of_the_rows(name):
    split = StoredDataset(STORED / "1" / name).split("train", decode=False)
    assert split.column("key").to_pylist() == list(split.keys())
    with pytest.raises(UsageError, match="Did you mean key"):
        split.column("keys")


def test_of_remote_parquet_only_the_chosen_columns_are_fetched(remote, monkeypatch):
    sizes, read = [], open_files._RemoteFile.read

    def counted(file, offset, size):
        # A footer is read from the end, in one piece that may be larger.
        sizes.extend([size] * (offset + size < file.size))
        return read(file, offset, size)

    monkeypatch.setattr(open_files._RemoteFile, "read", counted)
    assert StoredDataset(location(remote)).split("train", False).column("half").to_pylist()[:3] == [0, 0.5, 1]
    assert [row["n"] for row in shardsmith.read(remote, columns=["n"])] == list(range(256))
    # Both times, a request for each row group and two for each footer.
    assert len(sizes) == 2 * (128 + 2 * 4) and sum(sizes) < 150_000


def test_blocks_are_kept_within_a_bound_and_only_when_shuffling(texts, monkeypatch):
    decoded, decode = [], RowGroupReader.decode
    monkeypatch.setattr(RowGroupReader, "decode", lambda *given: decoded.append(1) or decode(*given))
    order = random.Random(0).sample(range(256), 256)
    rows = shardsmith.read(texts)
    assert [row["n"] for row in rows] == sorted(order)
    assert (len(decoded), len(rows._cache._blocks)) == (128, 1)
    assert [rows[at]["n"] for at in order] == order and len(decoded) < 2 * 128 + 8

    decoded.clear()
    rows = shardsmith.read(texts)
    for start in (1, 0):
        rows.__getitems__(range(start, 256, 2))
    assert len(decoded) == 128

    monkeypatch.setattr(stored, "_AWAKE_SHARDS", 1)
    monkeypatch.setattr(reading, "_SHUFFLING_CACHE_BYTES", 200_000)
    rows = shardsmith.read(texts)
    assert [rows[at]["n"] for at in order] == order
    assert 150_000 < sum(block.nbytes for block in rows._cache._blocks.values()) <= 200_000
    assert sum(bool(rows._open_shard(shard)[0]._idle) for shard in range(4)) == 1
