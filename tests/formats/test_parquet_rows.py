"""We read the bulky values of Parquet ourselves, so pyarrow checks each row."""

import sys
from functools import partial
from types import SimpleNamespace

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from datasets import Array2D, Array3D, Audio, Features, Image, LargeList, List, Value
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.nesting import containers
from support.outputs import IN_PROCESS, assert_same_rows
from support.rows import build_rows

import shardsmith
from shardsmith.errors import Damage
from shardsmith.formats import parquet, parquet_arrays, parquet_rows
from shardsmith.formats.base import Block
from shardsmith.formats.parquet import ParquetFormat
from shardsmith.formats.receipts import DATA
from shardsmith.storage.columns import value_at
from shardsmith.storage.open_files import open_ranges
from shardsmith.storage.stamps import StampedFile

VERSIONS = st.sampled_from(["1.0", "2.0"])
FLOATS = st.floats(width=32)
FILES = st.fixed_dictionaries({"bytes": st.binary(max_size=9), "path": st.none() | st.text(max_size=3)})
LEAVES = [
    (Image(), FILES),
    (Audio(), FILES | st.just({"bytes": None, "path": "a.wav"})),
    (Value("string"), st.text(max_size=3)),
    (Array2D((2, 9), "int32"), arrays(np.int32, (2, 9))),
    (Array3D((2, 1, 2), "float64"), arrays(np.float64, (2, 1, 2))),
    (Array2D((None, 3), "float16"), arrays(np.float16, st.tuples(st.integers(0, 9), st.just(3)))),
    (Array2D((None, 1), "float32"), arrays(np.float32, st.tuples(st.integers(1, 9), st.just(1)))),
    (List(Value("float32")), st.lists(FLOATS, min_size=1, max_size=9)),
    (LargeList(Value("float64")), st.lists(st.none() | FLOATS, max_size=3)),
]


def everything_is_bulky(patch, own_pages=True):
    patch.setattr(parquet_rows, "_MIN_BYTES", 0)
    if own_pages:
        patch.setattr(parquet, "_MIN_FILE_BYTES", 0)
        patch.setattr(parquet.Neighbours, "can_stay_as_they_are", lambda _: False)
        patch.setattr(parquet.Neighbours, "can_be_compressed_singly", lambda _: True)
        patch.setattr(parquet_arrays, "_MIN_BYTES", 1)
        patch.setattr(parquet_arrays, "_MIN_VARYING_BYTES", 0)


def write(path, features, groups):
    """A shard with those row groups. Gives its blocks."""
    shard_format, blocks = ParquetFormat(features, {}), []
    with path.open("wb") as file:
        spans = shard_format.write(map(shard_format.encode, groups), lambda _: file, np.empty(0))
        for number, span in enumerate(spans):
            blocks.append(Block(number, sum(map(len, groups[:number])), len(groups[number]), *span))
    return blocks


def reader_of(path, features):
    return ParquetFormat(features, {}).reader({DATA: open_ranges(StampedFile.at(path))}, features)


@settings(max_examples=150)
@given(
    st.lists(st.recursive(st.sampled_from(LEAVES), containers, max_leaves=3), min_size=1, max_size=3),
    st.builds(SimpleNamespace, nulls=st.booleans(), compressed=st.booleans(), own_pages=st.booleans()),
    st.fixed_dictionaries({"data_page_version": VERSIONS, "data_page_size": st.sampled_from([1, 30, None])}),
    st.data(),
)
def test_a_row_is_what_pyarrow_finds_there(tmp_path, columns, has, pages, data):
    features = Features({f"c{n}": feature for n, (feature, _) in enumerate(columns)})
    values = {f"c{n}": st.none() | one if has.nulls else one for n, (_, one) in enumerate(columns)}
    groups = [data.draw(st.lists(st.fixed_dictionaries(values), min_size=1, max_size=3)) * n for n in (1, 3)]
    with pytest.MonkeyPatch.context() as patch:
        everything_is_bulky(patch, has.own_pages)
        patch.setattr(parquet, "is_compressed", lambda *_: not has.compressed)
        patch.setattr(pq, "ParquetWriter", partial(pq.ParquetWriter, write_batch_size=1, **pages))
        blocks = write(path := tmp_path / "a.parquet", features, groups)
        reader = reader_of(path, features)
        for block, group in zip(blocks, groups, strict=True):
            batch = reader.block(block)
            for at, written in enumerate(group):
                row = {name: value_at(batch[name], at, feature) for name, feature in features.items()}
                assert described(reader.open_block(block).row(at)) == described(row) == described(written)


def described(value):
    """Equal only for the same types, shapes and bits."""
    if isinstance(value, dict):
        return {name: described(item) for name, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return list(map(described, value)) if isinstance(value, list) else repr(value)


BULKY = Features(
    mels=Array2D((80, 300), "float32"),
    frames=Array2D((None, 80), "float32"),
    samples=List(Value("float32")),
    image=Image(),
    audio=Audio(),
    videos=List({"frames": List(Image())}),
)


def bulky_rows(count):
    chance = np.random.default_rng(0)

    def file():
        return {"bytes": chance.bytes(100_000), "path": None}

    return [
        {
            "mels": chance.random((80, 300), np.float32),
            "frames": chance.random((60 + n, 80), np.float32),
            "samples": chance.random(5000 + n, np.float32).tolist(),
            "image": file(),
            "audio": {"bytes": bytes([n]) * 50_000, "path": "a.wav"},
            "videos": [{"frames": [file() for _ in range(n % 3)]}],
        }
        for n in range(count)
    ]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_bulky_values_stay_in_the_file_and_a_row_owns_its_own(tmp_path, monkeypatch, version):
    monkeypatch.setattr(pq, "ParquetWriter", partial(pq.ParquetWriter, data_page_version=version))
    (block,) = write(path := tmp_path / "a.parquet", BULKY, [rows := bulky_rows(12)])
    opened = reader_of(path, BULKY).open_block(block)
    assert opened.nbytes < block.size / 100
    assert_same_rows(map(opened.row, range(12)), rows)
    for name in ("mels", "frames"):
        assert (flags := opened.row(3)[name].flags).writeable and flags.aligned
    found = duckdb.sql(f"select frames, samples from '{path}'").fetchall()
    assert found == [(row["frames"].tolist(), row["samples"]) for row in rows]


@pytest.mark.parametrize("compressed", [False, True])
def test_damage_gives_an_error_or_the_row_or_what_pyarrow_finds(tmp_path, monkeypatch, compressed):
    everything_is_bulky(monkeypatch)
    monkeypatch.setattr(parquet, "is_compressed", lambda *_: not compressed)
    features = Features(image=Image(), frames=Array2D((None, 1), "float32"))
    rows = [
        {"image": {"bytes": b"\xaa" * n, "path": None}, "frames": np.ones((n, 1), "f")} for n in (5, 9, 2)
    ]
    (block,) = write(path := tmp_path / "a.parquet", features, [rows])
    content = path.read_bytes()
    for at in range(block.offset, block.offset + block.size):
        for byte in (0xFF, content[at] ^ 2):
            path.write_bytes(content[:at] + bytes([byte]) + content[at + 1 :])
            found, expected = outcome(path, features, block, by_row=True), outcome(path, features, block)
            assert all(
                one in (None, other, described(row))
                for one, other, row in zip(found, expected, rows, strict=True)
            )


def outcome(path, features, block, by_row=False):
    """Each row, or None for an error."""
    reader, rows = reader_of(path, features), []
    for at in range(block.rows):
        try:
            batch = None if by_row else reader.block(block)
            row = (
                reader.open_block(block).row(at)
                if by_row
                else {name: value_at(batch[name], at, kind) for name, kind in features.items()}
            )
            rows.append(described(row))
        except Exception:
            rows.append(None)
    return rows


def test_a_damaged_footer_is_a_named_error_and_no_crash(out):
    """pyarrow aborts the process when it is asked about a chunk with a wrong codec or schema."""
    build_rows(out, {"image": Image()}, {"train": [{"image": bytes(20_000)}]}, **IN_PROCESS)
    content = (path := next(out.glob("data/train/*"))).read_bytes()
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    for at in range(footer, content.index(b"ARROW:schema")):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        try:
            shardsmith.read(out, decode=False)[0]
        except Damage as error:
            assert str(path) in str(error)


@pytest.mark.parametrize("repeats", [1, 5])
def test_rows_that_repeat_each_other_are_compressed_together(tmp_path, repeats):
    features = Features(image=Image(), frames=Array2D((None, 64), "float32"))
    made = np.random.default_rng(0).integers(0, 16, (4, 30_000), np.uint8)
    rows = [{"image": one.tobytes(), "frames": one[:6400].reshape(-1, 64).astype("f")} for one in made]
    (block,) = write(path := tmp_path / "shard", features, [[row for row in rows for _ in range(repeats)]])
    # Each row alone takes over 18 kB.
    assert block.size < 200_000
    assert (reader_of(path, features).open_block(block).nbytes < 30_000) == (repeats == 1)


def test_rows_are_read_without_thrifts_c_extension(out, monkeypatch):
    build_rows(
        out,
        {"image": Image(), "n": Value("int64")},
        {"train": [{"image": b"x" * 9000, "n": -1}]},
        **IN_PROCESS,
    )
    monkeypatch.delattr(sys.modules["thrift.protocol"], "fastbinary", raising=False)
    monkeypatch.setitem(sys.modules, "thrift.protocol.fastbinary", None)
    assert shardsmith.read(out, decode=False)[0]["image"] == b"x" * 9000
