import os
import pickle
import subprocess

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.images import CLASS_INDEX, GOLDFISH, TENCH, noise, opened, plain, saved, write_tree
from support.needs import need
from support.outputs import ROOT, assert_same_rows, cli_in_process, published_bytes
from support.rows import build_rows

import shardsmith
from shardsmith import ShardsmithError

FILES = {
    "imagenet_class_index.json": CLASS_INDEX,
    f"train/{TENCH}/red.JPEG": plain("red"),
    f"train/{TENCH}/grey.JPEG": plain(90, mode="L"),
    f"train/{TENCH}/grey2.png": plain(90, mode="L", kind="PNG"),
    f"train/{TENCH}/ink.JPEG": plain((0, 255, 255, 0), mode="CMYK"),
    f"train/{TENCH}/clear.JPEG": plain((0, 0, 0, 0), mode="RGBA", kind="PNG"),
    f"train/{TENCH}/junk.JPEG": b"junk",
    **{f"train/{GOLDFISH}/{n}.JPEG": saved(noise((9, 7), n), "JPEG") for n in range(7)},
    f"val/{GOLDFISH}/blue.JPEG": plain("blue"),
}


@pytest.fixture(scope="session")
def petastorm():
    """Reads URLs with the real petastorm."""
    need("petastorm")
    python = ROOT / ".venv-petastorm/bin/python"

    def read(*folders):
        command = [python, "-I", ROOT / "tests/support/petastorm_peer.py", *(f"file://{f}" for f in folders)]
        done = subprocess.run(command, capture_output=True, timeout=300)
        assert done.returncode == 0, done.stderr.decode()
        return pickle.loads(done.stdout)

    return read


@pytest.fixture
def corpus(tmp_path):
    return write_tree(tmp_path / "imagenet", FILES)


def build(corpus, out, **options):
    return shardsmith.build(
        corpus, out, **{"format": "petastorm", "num_proc": 1, "shard_samples": 5, **options}
    )


def as_arrays(rows):
    return [{**row, "image": np.asarray(row["image"])} for row in rows]


def visible(folder):
    return sorted(name for name in os.listdir(folder) if not name.startswith(("_", ".")))


def test_real_petastorm_reads_every_row_in_true_rgb(petastorm, corpus, tmp_path):
    png, jpeg, compat = tmp_path / "png", tmp_path / "jpeg", tmp_path / "com pat"
    build(corpus, png)
    build(corpus, jpeg, image_encoding="jpeg")
    cli_in_process(
        "compat",
        "petastorm-imagenet",
        "-i",
        corpus / "train",
        "-o",
        f"file://{compat}",
        "--class-names",
        corpus / "imagenet_class_index.json",
    )
    places = [(png, "train"), (png, "validation"), (jpeg, "train"), (compat, "train")]
    results = petastorm(*(out if split == "train" else out / "_validation" for out, split in places))

    for (out, split), theirs in zip(places, results, strict=True):
        ours = shardsmith.read(out, split)
        assert len(ours) == (12 if split == "train" else 1)
        assert theirs["fields"] == [
            ("noun_id", "bytes_", (), False),
            ("text", "bytes_", (), False),
            ("image", "uint8", (None, None, 3), False),
        ]
        for row, (noun_id, text, dtype, image) in zip(ours, theirs["rows"], strict=True):
            assert (noun_id.decode(), text.decode(), dtype) == (row["noun_id"], row["text"], "uint8")
            np.testing.assert_allclose(image, row["image"], atol=2 if out == jpeg else 0)
        assert {tuple(sorted(batch)) for batch in theirs["batches"]} == {("image", "noun_id", "text")}
        stored = [row["image"] for row in shardsmith.read(out, split, decode=False)]
        assert [image for batch in theirs["batches"] for image in batch["image"]] == stored
        assert theirs["of_first_class"] == sum(row["noun_id"] == ours[0]["noun_id"] for row in ours)
    assert results[1]["rows"][0][:2] == (GOLDFISH.encode(), b"goldfish")
    np.testing.assert_allclose(results[1]["rows"][0][3][0][0], [0, 0, 255], atol=2)


def test_shards_are_uncompressed_png_under_petastorms_columns(corpus, out):
    build(corpus, out)
    assert visible(out) == [f"part-0000{n}.parquet" for n in range(3)]
    assert b"junk.JPEG" in (out / "_rejects.jsonl").read_bytes()
    file = pq.ParquetFile(out / "part-00000.parquet")
    assert [(field.name, str(field.type), field.nullable) for field in file.schema_arrow][:3] == [
        ("noun_id", "string", False),
        ("text", "string", False),
        ("image", "binary", False),
    ]
    assert file.metadata.row_group(0).column(2).compression == "UNCOMPRESSED"
    images = [opened(row["image"]) for row in shardsmith.read(out, decode=False)]
    assert {(image.format, image.mode) for image in images} == {("PNG", "RGB")}


def test_rows_are_those_of_any_other_format_and_stock_datasets_reads_them(corpus, out, tmp_path):
    build(corpus, out)
    build(corpus, tmp_path / "parquet", format="parquet", image_encoding="png")
    stock = datasets.load_dataset(str(out))
    for split in ("train", "validation"):
        expected = as_arrays(shardsmith.read(tmp_path / "parquet", split))
        assert_same_rows(as_arrays(shardsmith.read(out, split)), expected)
        assert_same_rows(as_arrays(stock[split]), expected)
    source = opened(FILES[f"train/{GOLDFISH}/3.JPEG"])
    np.testing.assert_array_equal(shardsmith.read(out).get(f"{GOLDFISH}_3")["image"], source)


def test_a_rebuild_or_a_change_of_format_leaves_nothing_stale(corpus, out, tmp_path):
    build(corpus, out, format="parquet")
    (out / "README.md").write_text((out / "README.md").read_text() + "My notes.\n")
    build(corpus, out, shard_samples=2, num_proc=2)
    assert build(corpus, out)["shards_built"] == 3 and build(corpus, out)["shards_built"] == 0
    assert visible(out) == [f"part-0000{n}.parquet" for n in range(3)]
    build(corpus, tmp_path / "fresh", num_proc=2)
    fresh = published_bytes(tmp_path / "fresh")
    assert published_bytes(out) == {**fresh, "_README.md": fresh["_README.md"] + b"My notes.\n"}
    build(corpus, out, format="arrow")
    assert sorted(os.listdir(out)) == [".shardsmith", "README.md", "data", "rejects.jsonl"]
    assert (out / "README.md").read_text().endswith("My notes.\n")


def test_what_the_format_cannot_hold_is_refused(corpus, out):
    with pytest.raises(ShardsmithError, match="needs the columns image, noun_id and text"):
        build_rows(out, {"n": datasets.Value("int32")}, {"train": [{"n": 1}]}, format="petastorm")
    with pytest.raises(ShardsmithError, match="Pass --processor image"):
        build(corpus, out, processor="none")
