"""We join row groups and write some pages ourselves, so two independent readers check the files."""

from unittest import mock

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from datasets import Array2D, Array3D, Audio, Features, Value
from support.outputs import IN_PROCESS, assert_same_rows
from support.rows import build_rows

import shardsmith
from shardsmith.formats import parquet, parquet_arrays, parquet_splicing, thrift_tree


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((80, 300), "float32"),
        ((1, 9000), "int64"),
        ((17000, 1), "int32"),
        ((3, 70, 40), "float64"),
        ((4, 9000), "float16"),
    ],
)
def test_large_arrays_read_back_in_pyarrow_and_duckdb(out, shape, dtype):
    feature = (Array2D if len(shape) == 2 else Array3D)(shape, dtype)
    assert parquet_arrays.large_arrays([np.ones(shape)], feature, parquet_arrays.layout_of(feature))
    chance = np.random.default_rng(0)
    features = Features(pair={"a": Value("int8"), "b": Value("string")}, array=feature, n=Value("int32"))
    rows = [
        {"pair": {"a": 1, "b": "x"}, "array": (100 * chance.random(shape)).astype(dtype), "n": n}
        for n in range(70)
    ]
    rows[5]["array"] = None
    build_rows(out, features, {"train": rows})
    assert_same_rows(shardsmith.read(out), [{"key": str(row["n"]), **row} for row in rows])
    query = (
        "select array_, n from read_parquet(?) as t(key, pair, array_, n) where n in (4, 5, 6, 69) order by n"
    )
    found = duckdb.execute(query, [str(out / "data/train/train-00000.parquet")]).fetchall()
    assert [n for _, n in found] == [4, 5, 6, 69]
    for array, n in found:
        np.testing.assert_equal(array if array is None else np.array(array, dtype), rows[n]["array"])


def test_the_page_index_points_at_every_page(out):
    rows = [{"array": np.full((80, 300), n, np.float32), "n": n} for n in range(70)]
    build_rows(out, Features(array=Array2D((80, 300), "float32"), n=Value("int32")), {"train": rows})
    path = out / "data/train/train-00000.parquet"
    content, metadata = path.read_bytes(), pq.read_metadata(path)
    assert (metadata.num_rows, metadata.num_row_groups) == (70, 35)
    for number, group in enumerate(thrift_tree.value(parquet_splicing.read_footer(content), 4)):
        assert metadata.row_group(number).column(2).statistics.min == 2 * number
        for at, column in enumerate(thrift_tree.value(group, 1)):
            chunk = metadata.row_group(number).column(at)
            assert chunk.has_offset_index and chunk.compression == "ZSTD"
            position = chunk.data_page_offset
            for page in thrift_tree.value(thrift_tree.loads(content[thrift_tree.value(column, 4) :]), 1):
                assert thrift_tree.value(page, 1) == position
                header = thrift_tree.loads(content[position:])
                assert thrift_tree.value(page, 2) == len(thrift_tree.dumps(header)) + thrift_tree.value(
                    header, 3
                )
                position += thrift_tree.value(page, 2)
            assert position == chunk.data_page_offset + chunk.total_compressed_size


def test_only_bytes_that_shrink_are_compressed_and_row_groups_may_differ(out):
    noise = np.random.default_rng(0).bytes
    files = [noise(300_000), bytes(300_000), noise(300_000)]
    rows = [{"files": [{"content": content}], "blank": bytes(300_000)} for content in files]
    build_rows(out, Features(files=[{"content": Value("binary")}], blank=Value("binary")), {"train": rows})
    metadata = pq.read_metadata(path := next(out.glob("data/train/*")))
    codecs = [[metadata.row_group(group).column(at).compression for group in range(3)] for at in (1, 2)]
    assert codecs == [["UNCOMPRESSED", "ZSTD", "UNCOMPRESSED"], ["ZSTD"] * 3]
    assert pq.read_table(path, columns=["files", "blank"]).to_pylist() == rows
    assert [file for (file,) in duckdb.sql(f"select files[1].content from '{path}'").fetchall()] == files


@pytest.mark.parametrize("content", [np.random.default_rng(0).bytes, bytes], ids=["packed", "compressible"])
def test_large_files_read_back_in_pyarrow_and_duckdb(out, monkeypatch, content):
    monkeypatch.setattr(parquet, "_LARGE_FILE_BYTES", 300_000)
    monkeypatch.setattr(parquet, "encode_files", spy := mock.Mock(wraps=parquet.encode_files))
    contents = list(map(content, (1, 300_000, 70)))
    rows = [{"audio": {"bytes": file, "path": "a.flac"}, "n": n} for n, file in enumerate(contents)]
    build_rows(out, Features(audio=Audio(), n=Value("int8")), {"train": rows}, **IN_PROCESS)
    (shard,) = out.glob("data/train/*")
    assert spy.called and pq.read_table(shard, columns=["audio", "n"]).to_pylist() == rows
    assert duckdb.sql(f"select audio, n from '{shard}'").fetchall() == [tuple(row.values()) for row in rows]
