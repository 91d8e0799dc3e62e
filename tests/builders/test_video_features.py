import gzip
import json
import os
import shutil

import datasets
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st
from support.features import BERT, assert_same_array, bert_folder, ragged, write_captions, write_features
from support.outputs import IN_PROCESS, cli_in_process, python, rejects
from support.rows import build_rows

import shardsmith
from shardsmith import ShardsmithError

FORMATS = ["parquet", "arrow", "webdataset", "mmpt"]
DTYPES = ["<f2", ">f2", "<f4", ">f4", ">f8", "i1", "u1", ">i2", "u2", "i4", "u4", "i8", "u8", "?"]
TEXTS = [
    "Café déjà vu, 東京 [SEP] don't!",
    "",
    float("nan"),
    "x " * 47 + "unbelievable words beyond the cut",
    "antidisestablishmentarianism " * 4,
    17,
]


@pytest.fixture
def corpus(tmp_path):
    return tmp_path / "corpus"


def build(source, out, **options):
    return shardsmith.build(source, out, **{**IN_PROCESS, **options})


def keys(out, split="train"):
    return [row["key"] for row in shardsmith.read(out, split)]


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=14)
@given(data=st.data(), dtype=st.sampled_from(DTYPES), frame=numpy_st.array_shapes(max_dims=2, max_side=3))
def test_dtype_and_values_are_exact(tmp_path_factory, format, data, dtype, frame):
    folder = tmp_path_factory.mktemp("exact")
    array = numpy_st.arrays(dtype, st.integers(0, 4).map(lambda rows: (rows, *frame)))
    arrays = data.draw(st.lists(array | array.map(np.asfortranarray), min_size=1, max_size=5))
    build(write_features(folder / "corpus", dict(enumerate(arrays))), folder / "out", format=format)
    for row, expected in zip(shardsmith.read(folder / "out"), arrays, strict=True):
        assert_same_array(row["features"], expected)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("format", ["parquet", "arrow", "webdataset", None])
def test_load_dataset_keeps_float16_and_empty_videos(corpus, out, format, streaming):
    write_features(corpus, arrays := ragged(9))
    if format:
        build(corpus, out, format=format)
    where = {"path": str(out)} if format else {"path": "shardsmith:video_features", "data_dir": str(corpus)}
    loaded = datasets.load_dataset(**where, split="train", streaming=streaming)
    (column,) = [name for name in loaded.features if name.startswith("features")]
    assert loaded.features[column] == datasets.Array2D((None, 4), "float16")
    assert [np.asarray(row[column]).tolist() for row in loaded] == [a.tolist() for a in arrays.values()]


def test_arrow_gives_views_of_the_mapped_file(corpus, out):
    build(write_features(corpus, arrays := ragged(40)), out, format="arrow")
    rows = shardsmith.read(out)
    by_position, by_key = rows[33]["features"], rows.get("v033")["features"]
    assert np.shares_memory(by_position, by_key) and not by_key.flags.writeable
    (shard,) = out.glob("data/train/*")
    with open(shard, "r+b") as file:
        file.seek(shard.read_bytes().index(arrays["v033"].tobytes()))
        file.write(np.float16(7).tobytes())
    assert by_position[0, 0] == 7


def test_odd_files_are_rejected_by_name_and_the_most_common_kind_wins(corpus, out):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(corpus / "ran"),)

    odd = {
        "a_wide": np.zeros((2, 5), np.float16),
        "b_single": np.zeros((2, 4), np.float32),
        "c_flat": np.zeros(4, np.float16),
        "d_object": np.array([Planted()], object),
    }
    arrays = {**odd, **ragged(4)}
    write_features(corpus, arrays, train=[*arrays, "e_absent", "f_cut", "g_empty", "h_junk", "i_twice"])
    whole = (corpus / "features/v001.npy").read_bytes()
    for video, content in {
        "f_cut": whole[:-1],
        "g_empty": b"",
        "h_junk": b"PK",
        "i_twice": whole * 2,
    }.items():
        (corpus / f"features/{video}.npy").write_bytes(content)
    build(corpus, out)
    assert keys(out) == list(ragged(4)) and not (corpus / "ran").exists()
    assert {reject["key"]: reject["reason"] for reject in rejects(out)} == {
        "a_wide": "wrong_shape",
        "b_single": "wrong_dtype",
        "c_flat": "wrong_shape",
        "d_object": "object_array",
        "e_absent": "missing_media",
        "f_cut": "bad_array",
        "g_empty": "empty_media",
        "h_junk": "bad_array",
        "i_twice": "bad_array",
    }
    assert rejects(out)[4]["source"] == "corpus/train.lst line 9"


def test_a_run_of_odd_files_at_the_start_does_not_decide_the_width(corpus, out):
    arrays = {f"a{n}": np.zeros((1, 9), np.float16) for n in range(110)} | ragged(400)
    assert build(write_features(corpus, arrays), out, max_rejects="50%")["splits"]["train"]["rows"] == 400


def test_lists_name_the_splits_and_the_order(corpus, out, caplog):
    lists = {
        "how2_s3d_train": ["v002", "v000"],
        "how2_s3d_val": ["v001"],
        "Test": ["v003"],
        "trainval": ["v004"],
    }
    summary = build(write_features(corpus, ragged(5), **lists), out)
    assert list(summary["splits"]) == ["train", "validation", "test"]
    assert (keys(out), keys(out, "val"), keys(out, "test")) == (["v002", "v000"], ["v001"], ["v003"])
    assert "trainval.lst names no split" in caplog.text

    assert list(build(corpus / "how2_s3d_val.lst", out)["splits"]) == ["validation"]
    flags = [f"--ids={split}={corpus / name}.lst" for split, name in [("a", "Test"), ("a", "trainval")]]
    cli_in_process("build", corpus, out, *flags)
    assert keys(out, "a") == ["v003", "v004"]


def test_without_lists_every_file_is_train_and_litter_is_ignored(corpus, out):
    write_features(corpus, ragged(3))
    (corpus / "__MACOSX").mkdir()
    for name in ("features/._v000.npy", "features/.DS_Store", "__MACOSX/v000.npy"):
        (corpus / name).write_bytes(b"litter")
    (corpus / "features/v002.npy").rename(corpus / "features/v002.NPY")
    # A dataset built inside the corpus is no part of it.
    for place in (corpus / "packed", out):
        build(corpus, place, format="mmpt")
        assert keys(place) == ["v000", "v001", "v002"] and not rejects(place)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff007\r\n\r\n a.b,c \r\nx/y".encode(),
        "007\ra.b,c\rx\\y.npy\r".encode("utf-16"),
        b'007,,\n,,\n"a.b,c",,\nx/y,cooking,\n',
        gzip.compress(b"007\t1\na.b,c\n\t\nx/y\t3\n", mtime=0),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(corpus, out, content):
    arrays = dict(zip(["007", "a.b,c", "x/y"], ragged(3).values(), strict=True))
    (write_features(corpus, arrays) / "train.lst").write_bytes(content)
    build(corpus, out)
    rows = shardsmith.read(out)
    assert len(rows) == 3 and not rejects(out)
    for video, array in arrays.items():
        assert_same_array(rows.get(video)["features"], array)


def test_what_cannot_be_told_is_an_error_that_names_the_flag(corpus, out, tmp_path):
    write_features(corpus, ragged(2), train=["v000"])
    shutil.copytree(corpus / "features", corpus / "flow")
    with pytest.raises(ShardsmithError, match=r"corpus/features, corpus/flow\. Pass --features-dir"):
        build(corpus, out)
    assert build(corpus, out, features_dir=corpus / "flow")["splits"]["train"]["rows"] == 1
    (corpus / "train.lst").write_text("other\n")
    with pytest.raises(ShardsmithError, match=r"other\.npy.*--features-dir"):
        build(corpus, out)
    (corpus / "more_train.lst").touch()
    with pytest.raises(ShardsmithError, match="both list the split train"):
        build(corpus, out)
    with pytest.raises(ShardsmithError, match="SPLIT=FILE"):
        build(corpus, out, ids=str(corpus / "train.lst"))
    with pytest.raises(ShardsmithError, match=r"\(1, width\)"):
        build(write_features(tmp_path / "pooled", {"a": np.zeros(8)}), out)
    with pytest.raises(ShardsmithError, match="Pass --captions"):
        build(corpus / "flow", out, tokenizer="any")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.torch
def test_captions_equal_those_of_transformers(corpus, out, format, caplog):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(bert_folder())
    write_features(corpus, arrays := ragged(70))
    texts = {video: [*TEXTS[: n % 7], f"video {n}"] for n, video in enumerate(arrays) if n != 5}
    captions = write_captions(corpus / "captions.json", dict(reversed(texts.items())))
    build(corpus, out, format=format, captions=corpus / "captions.json", tokenizer=bert_folder())
    assert "no captions for 1 of the videos" in caplog.text and keys(out) == list(arrays)
    for row in shardsmith.read(out):
        given = captions.get(row["key"], {"start": [], "end": [], "text": []})
        clips = [text if isinstance(text, str) else None for text in given["text"]]
        assert (row["start"], row["end"], row["text"]) == (given["start"], given["end"], clips)
        tokens = [reference((text or "")[:96], add_special_tokens=False).input_ids[:32] for text in clips]
        assert row["token_ids"] == tokens


def test_bad_captions_cost_only_their_video(corpus, out):
    good = {"start": [0], "end": ["1.5"], "text": ["fine"]}
    wrong = [{"text": ["a", "b"]}, {"end": [None]}, {"start": [float("nan")]}, {"text": ["\ud800"]}]
    entries = [json.dumps(good), *({**good, **change} for change in wrong), "{", [good]]
    (write_features(corpus, ragged(7)) / "c.json").write_text(
        json.dumps(dict(zip(ragged(7), entries, strict=True)))
    )
    build(corpus, out, captions=corpus / "c.json", tokenizer=bert_folder())
    assert [(row["end"], row["token_ids"]) for row in shardsmith.read(out)] == [([1.5], [[2986]])]
    assert [reject["key"] for reject in rejects(out)] == list(ragged(7))[1:]
    build(corpus, out, captions=corpus / "c.json")
    assert list(shardsmith.read(out)[0]) == ["key", "features", "start", "end", "text"]
    with pytest.raises(ShardsmithError, match="Pass --tokenizer"):
        build(corpus, out, captions=corpus / "c.json", format="mmpt")


@pytest.mark.torch
def test_a_model_with_only_a_vocabulary_works_and_one_with_none_is_refused(corpus, out, tmp_path):
    write_captions(write_features(corpus, ragged(1)) / "c.json", {"v000": ["Fine"]})
    (model := tmp_path / "model").mkdir()
    shutil.copy(f"{bert_folder()}/config.json", model)
    with pytest.raises(ShardsmithError, match="has no tokenizer"):
        build(corpus, out, captions=corpus / "c.json", tokenizer=model)
    shutil.copy(f"{bert_folder()}/vocab.txt", model)
    build(corpus, out, captions=corpus / "c.json", tokenizer=model)
    assert shardsmith.read(out)[0]["token_ids"] == [[2986]]


def test_a_tokenizer_from_the_hub_needs_no_torch_and_leaves_the_workers_quiet(corpus, out):
    write_captions(write_features(corpus, ragged(9)) / "raw.json", dict.fromkeys(ragged(9), TEXTS))
    code = (
        "import sys, shardsmith; source, out, captions, name = sys.argv[1:];"
        "shardsmith.build(source, out, captions=captions, tokenizer=name, format='mmpt', num_proc=2);"
        "print(*sys.modules)"
    )
    environment = {name: value for name, value in os.environ.items() if name != "TOKENIZERS_PARALLELISM"}
    done = python(code, corpus, out, corpus / "raw.json", BERT, env=environment)
    assert not {"torch", "transformers"} & set(done.stdout.split()) and "forked" not in done.stderr
    assert (out / "data/raw.bert-base-uncased.train_0.caps_ids_data.npy").is_file()


def test_real_corpora(real_data, out):
    corpus = real_data / "videofeat-msrvtt"
    assert build(corpus, out)["builder"] == "video_features"
    for split in ("train", "val"):
        assert keys(out, split) == (corpus / f"{split}.lst").read_text().split()
        for row in shardsmith.read(out, split):
            assert_same_array(row["features"], np.load(corpus / f"features/{row['key']}.npy"))
    build(real_data / "videofeat-bmt", out)
    assert [(reject["key"], reject["reason"]) for reject in rejects(out)] == [
        ("women_long_jump_vggish", "wrong_shape")
    ]


def test_the_default_processor_loads_arrays_at_any_depth_and_keeps_binary_files(corpus, out):
    array = ragged(2)["v001"]
    path = write_features(corpus, {"a": array}) / "features/a.npy"
    media = shardsmith.Media.at(str(path), "a.npy")
    columns = {
        "views": datasets.List({"rgb": datasets.Array2D((None, 4), "float16")}),
        "raw": datasets.Value("binary"),
    }
    build_rows(out, columns, {"train": [{"views": [{"rgb": media}], "raw": media}]}, format="arrow")
    (row,) = shardsmith.read(out)
    assert_same_array(row["views"][0]["rgb"], array)
    assert row["raw"] == path.read_bytes()
