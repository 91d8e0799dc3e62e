"""Whatever a corpus calls its rows, splits and classes, every format keeps them, inside OUT and as text."""

import re
import tarfile
from urllib.parse import unquote

import datasets
import numpy as np
import pytest
from datasets import Array2D, ClassLabel, Features, Image, List, Value
from huggingface_hub import DatasetCard
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.images import noise, saved
from support.outputs import assert_same_rows
from support.rows import build_rows

import shardsmith
from shardsmith import Processor, ShardsmithError
from shardsmith.dataset.card_text import CardText
from shardsmith.formats import FORMATS

AWKWARD = [
    "../../x",
    "/x",
    "..",
    "a\\..\\b",
    "a\n---\nb",
    "a: b",
    "- x",
    "#",
    "*a",
    "!!x",
    "null",
    "no",
    "08",
]
AWKWARD += ["1e3", "'", '"', " a ", "\x85", "\u2028", "\0", "\ufeff", "<!-- shardsmith:end -->", "`|"]
texts = st.sampled_from(AWKWARD) | st.text(min_size=1, max_size=6)
SPLITS = ["train", "null", "007", "1e3", "true", "_", "__x", "é", "train_0", "data"]


class Unchanged(Processor):
    """Some formats refuse `none`."""


def features_of(classes):
    """What the formats need, together."""
    return Features(
        image=Image(),
        label=ClassLabel(names=classes),
        noun_id=Value("string"),
        text=Value("string"),
        features=Array2D((None, 2), "float32"),
        messages=List({"role": Value("string"), "content": Value("string")}),
        images=List(Image()),
        videos=List({"frames": List(Image())}),
    )


def row_of(number, text):
    picture = saved(noise((3, 2), number))
    return {
        "image": picture,
        "label": 0,
        "noun_id": text,
        "text": text,
        "features": np.full((number, 2), number, np.float32),
        "messages": [{"role": text, "content": text}] * (number % 3),
        "images": [picture] * (number % 3),
        "videos": [{"frames": [picture] * 2}] * (number % 2),
    }


def build(out, format, splits, keys=("a",), classes=("b",)):
    rows = [{"key": key, **row_of(number, key)} for number, key in enumerate(keys)]
    options = {"format": format, "processor": Unchanged, "sample_timeout": "none", "shard_samples": 16}
    build_rows(out, features_of(list(classes)), dict.fromkeys(splits, rows), **options)
    return rows


def with_pixels(value):
    """Some formats encode an image anew."""
    if isinstance(value, bytes):
        return datasets.Image().decode_example({"bytes": value, "path": None}).tobytes()
    if isinstance(value, dict):
        return {name: with_pixels(item) for name, item in value.items() if name != "key"}
    return list(map(with_pixels, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=5)
@example(splits=SPLITS, keys=["a"], classes=["b"])
@example(splits=["train"], keys=AWKWARD, classes=AWKWARD)
@given(
    splits=st.lists(st.sampled_from(SPLITS), min_size=1, max_size=2, unique=True),
    keys=st.lists(texts, min_size=1, max_size=5),
    classes=st.lists(texts, min_size=1, max_size=5, unique=True),
)
def test_names_and_rows_come_back(tmp_path_factory, format, splits, keys, classes):
    root = tmp_path_factory.mktemp("names")
    (out := root / "a/b/out").parent.mkdir(parents=True)
    rows = build(out, format, splits, keys, classes)

    assert {path for path in root.rglob("*") if out not in path.parents} == {out, *out.parents[:2]}
    for path in out.rglob("*.tar"):
        with tarfile.open(path) as tar:
            assert all(re.fullmatch(r"[\w%~-]+\.[\w.]+", name) for name in tar.getnames())
    for split in splits:
        read = list(shardsmith.read(out, split, decode=False))
        assert [unquote(row["key"].partition("~")[0]) for row in read] == keys
        assert_same_rows(with_pixels(read), with_pixels(rows))

    (card,) = out.glob("*README.md")
    infos = datasets.info.DatasetInfosDict.from_dataset_card_data(DatasetCard.load(card).data)
    assert list(infos["default"].splits) == splits
    assert card.read_text("utf-8").partition("\n---\n")[2].count("<!-- shardsmith:end -->") == 1
    if format in ("parquet", "arrow"):
        assert infos["default"].features["label"].names == classes


@settings(max_examples=200)
@given(st.dictionaries(texts, texts | st.lists(texts), max_size=3), texts)
def test_any_header_reads_back_here_and_in_the_hubs_client(header, body):
    card = CardText({"ours": header}, body)
    assert CardText.parse(card.render()) == card
    assert DatasetCard(card.render()).data.to_dict() == card.header


@pytest.mark.parametrize("split", ["../x", "/x", "..", "a.b", "a: b", "a\n", "", "*", "all", "x" * 101])
def test_a_split_that_is_no_plain_word_is_refused(out, split):
    with pytest.raises(ShardsmithError, match="A split cannot be called"):
        build(out, "parquet", [split])
    assert list(out.parent.iterdir()) in ([], [out])


def test_a_split_cannot_take_the_place_of_petastorms_own_file(out):
    with pytest.raises(ShardsmithError, match="Give the split another name"):
        build(out, "petastorm", ["train", "common_metadata"])
