"""The webdataset format, held against the real readers: tarfile, webdataset, Energon and `datasets`."""

import datetime
import io
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from decimal import Decimal

import av
import datasets
import numpy as np
import PIL.Image
import pytest
from datasets import Array2D, Audio, ClassLabel, Features, Image, LargeList, List, Value, Video
from hypothesis import given, settings
from hypothesis import strategies as st
from support.needs import need
from support.outputs import IN_PROCESS, assert_same_rows, published_bytes
from support.peers import webdataset
from support.rows import build_rows
from support.speech import common_voice, sound_file, tone
from support.tars import CONVERSATIONS, conversations, energon_samples, members, picture

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.formats.tar_extensions import true_extension
from shardsmith.storage import tar as tar_members

pytestmark = pytest.mark.torch

NUMBERS = {"n": Value("int32")}


def build(out, features, splits, **options):
    return build_rows(out, features, splits, format="webdataset", **{**IN_PROCESS, **options})


def pictures_in(row, look_up=lambda content: content):
    frames = [frame for video in row["videos"] for frame in video["frames"]]
    return [look_up(image) for image in [*row["images"], *frames]]


def assert_whole(samples, rows, as_pixels=np.asarray):
    """Each sample has its row's fields, and the pixels of every picture that its JSON names."""
    samples = sorted(samples, key=lambda sample: int(sample["json"]["id"]))
    assert [sample["json"]["messages"] for sample in samples] == [row["messages"] for row in rows]
    for sample, row in zip(samples, rows, strict=True):
        assert sample["__key__"] == sample["json"]["key"]
        expected = pictures_in(row, lambda content: np.asarray(PIL.Image.open(io.BytesIO(content))))
        np.testing.assert_equal(list(map(as_pixels, pictures_in(sample["json"], sample.get))), expected)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    out = tmp_path_factory.mktemp("tars") / "out"
    build(out, CONVERSATIONS, {"train": conversations()}, shard_samples=8)
    return out


def test_media_are_ordinary_members_and_nothing_varies(built):
    with tarfile.open(built / "data/train/train-00000.tar") as tar:
        assert {(member.mtime, member.uid, member.mode, member.type) for member in tar} == {
            (0, 0, 0o444, b"0")
        }
        assert [name for name in tar.getnames() if name.startswith("a%2Eb.")] == [
            "a%2Eb.json",
            *(f"a%2Eb.images.{at}.{kind}" for at, kind in enumerate(["jpg", "png", "webp", "jpg", "png"])),
        ]
        assert tar.extractfile("a%2Eb.images.2.webp").read() == conversations()[6]["images"][2]


def test_webdataset_reads_every_sample(built):
    tars = sorted(map(str, built.glob("data/train/*.tar")))
    assert_whole(webdataset.WebDataset(tars, shardshuffle=False).decode("pil"), conversations())


def test_energon_reads_every_sample(built):
    def as_pixels(tensor):
        return (tensor.permute(1, 2, 0) * 255).round().numpy()

    assert_whole(energon_samples(built, "train"), conversations(), as_pixels)


@pytest.mark.parametrize("streaming", [False, True])
def test_stock_datasets_reads_members_that_the_first_samples_lack(built, streaming):
    assert not any(map(pictures_in, conversations()[:5]))
    assert_whole(datasets.load_dataset(str(built), split="train", streaming=streaming), conversations())


def test_energons_files_are_those_that_it_writes_itself(built, tmp_path):
    from megatron.energon import BaseWebdatasetFactory
    from megatron.energon.epathlib import EPath

    theirs = tmp_path / "theirs"
    shutil.copytree(built / "data", theirs / "data", ignore=shutil.ignore_patterns("*.idx"))
    tars = sorted(path.relative_to(theirs).as_posix() for path in theirs.rglob("*.tar"))
    BaseWebdatasetFactory.prepare_dataset(EPath(theirs), tars, split_parts_ratio=[("train", 1)], workers=1)

    def metadata(folder):
        with closing(sqlite3.connect(folder / ".nv-meta/index.sqlite")) as database:
            tables = [
                sorted(database.execute(f"SELECT * FROM {name}")) for name in ("samples", "sample_parts")
            ]
        counts = json.loads((folder / ".nv-meta/.info.json").read_text())["shard_counts"]
        return tables, list(counts.items()), [(folder / f"{tar}.idx").read_bytes() for tar in tars]

    assert len(tars) == 2 and metadata(built) == metadata(theirs)


def test_energon_opens_every_split_and_never_finds_another_splits_row(out):
    from megatron.energon.cache.file_store import WebdatasetFileStore
    from megatron.energon.epathlib import EPath

    names = {"train": ["a", "b"], "validation": ["a", "c"], "test": ["a"], "other": ["d"]}
    splits = {split: [{"key": key, "split": split} for key in keys] for split, keys in names.items()}
    build(out, {"split": Value("string")}, splits)
    for split, rows in splits.items():
        part = "val" if split == "validation" else split
        assert [sample["json"] for sample in energon_samples(out, part)] == rows
    store = WebdatasetFileStore(EPath(out))
    found = [json.loads(store[f"{key}.json"][0])["split"] for key in ["train/a", "validation/a", "b", "c"]]
    assert found == ["train", "validation", "train", "validation"]
    with pytest.raises(KeyError):
        store["a.json"]


def test_energon_joins_two_datasets_by_key(tmp_path):
    from megatron.energon import load_dataset

    rows = [{"key": f"k{n}", "n": n} for n in range(5)]
    build(tmp_path / "first", NUMBERS, {"train": rows}, shard_samples=2)
    build(tmp_path / "second", NUMBERS, {"train": [{**row, "n": -row["n"]} for row in rows[::-1]]})
    (path := tmp_path / "joined.yaml").write_text(
        "__module__: megatron.energon\n__class__: MetadatasetV2\nsplits:\n  train:\n"
        "    join: [{path: first}, {path: second}]\n"
        "    joiner: {__module__: support.tars, __function__: join_numbers}\n"
    )
    load_dataset(path).prepare()
    assert [sample["numbers"] for sample in energon_samples(path, "train")] == [[n, -n] for n in range(5)]


def test_the_bytes_depend_on_nothing_but_the_rows(built, tmp_path):
    build(tmp_path / "elsewhere", CONVERSATIONS, {"train": conversations()}, shard_samples=8, num_proc=2)
    assert published_bytes(tmp_path / "elsewhere") == published_bytes(built)
    assert ".nv-meta/index.sqlite" in published_bytes(built)


def test_a_rebuild_renews_the_metadata_and_the_card_from_reused_shards_too(out, tmp_path):
    rows = conversations()
    build(out, CONVERSATIONS, {"train": rows}, shard_samples=4)
    uuid = (out / ".nv-meta/index.uuid").read_text()
    assert build(out, CONVERSATIONS, {"train": rows[:6]}, shard_samples=4)["shards_reused"] == 1
    build(tmp_path / "fresh", CONVERSATIONS, {"train": rows[:6]}, shard_samples=4)
    assert published_bytes(out) == published_bytes(tmp_path / "fresh")
    assert (out / ".nv-meta/index.uuid").read_text() != uuid
    (out / ".nv-meta/index.sqlite").unlink()
    assert build(out, CONVERSATIONS, {"train": rows[:6]}, shard_samples=4)["shards_built"] == 0
    assert published_bytes(out) == published_bytes(tmp_path / "fresh")
    build_rows(out, CONVERSATIONS, {"train": rows}, format="parquet")
    assert not [path for path in out.rglob("*") if ".tar" in path.name or ".nv-meta" in path.parts]


def test_a_lone_image_and_its_class_have_the_usual_names(out):
    features = Features(image=Image(), label=ClassLabel(names=["cat", "dog"]))
    misnamed = {"bytes": picture(1, "PNG"), "path": "b.jpg"}
    rows = [{"image": picture(0, "JPEG"), "label": "dog"}, {"image": misnamed, "label": 0}]
    build(out, features, {"train": [*rows, {"image": picture(2, "JPEG"), "label": None}]})
    tar = out / "data/train/train-00000.tar"
    assert list(members(tar)) == ["0.json", "0.jpg", "0.cls", "1.json", "1.png", "1.cls", "2.json", "2.jpg"]
    pairs = webdataset.WebDataset(str(tar), shardshuffle=False).decode("pil").to_tuple("jpg;png", "cls")
    assert [label for _, label in pairs.slice(2)] == [1, 0]
    stock = datasets.load_dataset(str(out), split="train")
    assert stock.features["cls"] == stock.features["json"]["label"] == features["label"]
    assert list(stock["cls"]) == [1, 0, None] and stock[1]["png"].format == "PNG"


@pytest.mark.parametrize("streaming", [False, True])
def test_stock_datasets_reads_ragged_float16_arrays(out, streaming):
    arrays = [np.random.default_rng(n).normal(size=(n, 3)).astype(np.float16) for n in (2, 0, 7)]
    rows = [{"features": array} for array in [*[None] * 5, *arrays]]
    build(out, {"features": Array2D((None, 3), "float16")}, {"train": rows})
    stock = datasets.load_dataset(str(out), split="train", streaming=streaming)
    assert stock.features["features.npy"] == Array2D((None, 3), "float16")
    found = [sample["features.npy"] for sample in stock]
    # `datasets` shows a missing array as None or as NaN.
    assert np.isnan(np.array(found[:5], float)).all()
    assert [np.asarray(array).tolist() for array in found[5:]] == [array.tolist() for array in arrays]


@pytest.mark.parametrize("storage", ["full", "compact"])
def test_whisper_rows_are_those_from_parquet_and_every_reader_gets_the_arrays(tmp_path, out, tiny, storage):
    corpus = common_voice(tmp_path / "hi")
    options = {"model": tiny, "num_proc": 1, "mel_storage": storage, "limit": 3, "split": "train"}
    shardsmith.build(corpus, tmp_path / "parquet", **options)
    shardsmith.build(corpus, out, format="webdataset", **options)
    assert_same_rows(shardsmith.read(out), shardsmith.read(tmp_path / "parquet"))
    parquet = datasets.load_dataset(str(tmp_path / "parquet"), split="train")
    (column,) = (name for name, feature in parquet.features.items() if isinstance(feature, Array2D))
    expected = [(row["labels"], np.float32(row[column])) for row in parquet]
    for samples in [
        datasets.load_dataset(str(out), split="train"),
        datasets.load_dataset(str(out), split="train", streaming=True),
        webdataset.WebDataset(str(out / "data/train/train-00000.tar"), shardshuffle=False).decode(),
        energon_samples(out, "train"),
    ]:
        found = [(sample["json"]["labels"], np.float32(sample[f"{column}.npy"])) for sample in samples]
        np.testing.assert_equal(found, expected)


def test_stock_datasets_decodes_audio(out):
    need("torchcodec")
    rows = [{"audios": []}] * 5 + [{"audios": [sound_file(tone(rate=8000), 8000)]}]
    build(out, {"audios": List(Audio())}, {"train": rows})
    clip = datasets.load_dataset(str(out), split="train")[5]["audios.0.wav"]
    assert clip.get_all_samples().data.shape == (1, 4000)


def test_every_kind_of_column_reads_as_from_arrow(tmp_path, out):
    moment = datetime.datetime(2024, 2, 29, 23, 59, 58, 123456)
    columns = {
        "blob": (Value("binary"), b"\0\xff"),
        "blobs": (LargeList(Value("large_binary")), [b"", None, b"x"]),
        "single": (Value("float32"), 0.1),
        "half": (Value("float16"), np.float16(0.1)),
        "special": (List(Value("float64")), [float("nan"), float("inf"), -0.0, 1e-320]),
        "tokens": (List(Value("int32")), np.arange(3)),
        "pair": (List(Value("bool"), length=2), [True, False]),
        "huge": (Value("uint64"), 2**63 - 1),
        "nothing": (Value("null"), None),
        "when": (Value("timestamp[us]"), moment),
        "zoned": (Value("timestamp[us, tz=UTC]"), moment.replace(tzinfo=datetime.UTC)),
        "day": (Value("date32"), moment.date()),
        "time": (Value("time64[us]"), moment.time()),
        "long": (Value("duration[ms]"), datetime.timedelta(seconds=1.5)),
        "price": (Value("decimal128(6, 2)"), Decimal("1.50")),
        "labels": (List(ClassLabel(names=["a", "b"])), [1, 0]),
        "both": (datasets.Translation(["de", "en"]), {"de": "ja", "en": "yes"}),
        "clips": (
            List({"at": Array2D((None, 2), "int8"), "note": Value("string")}),
            [{"at": [[1, 2]]}, None],
        ),
        "fixed": (Array2D((1, 2), "float32"), [[1.5, 2]]),
        "movie": (Video(), {"bytes": b"not a video", "path": "run.pkl"}),
    }
    features = Features({name: feature for name, (feature, _) in columns.items()})
    rows = [dict.fromkeys(columns), {name: value for name, (_, value) in columns.items()}]
    build_rows(tmp_path / "arrow", features, {"train": rows}, format="arrow")
    build(out, features, {"train": rows})
    assert_same_rows(shardsmith.read(out, decode=False), shardsmith.read(tmp_path / "arrow", decode=False))
    assert "1.bin" in members(out / "data/train/train-00000.tar")

    del features["movie"]  # `datasets` needs torchcodec for any video.
    build(out, features, {"train": rows})
    for streaming in (False, True):
        _, sample = datasets.load_dataset(str(out), split="train", streaming=streaming)
        assert (sample["blob.bin"], sample["json"]["price"]) == (b"\0\xff", "1.50")
        assert np.asarray(sample["clips.0.at.npy"]).tolist() == [[1, 2]]


@settings(max_examples=15)
@given(
    keys=st.lists(
        st.text(max_size=200) | st.sampled_from(["__a__", "a.b", "x/y", "-", "_"]), min_size=1, max_size=6
    ),
    columns=st.lists(
        st.text(min_size=1) | st.sampled_from(["A", "a", "a.b", "a-b", "__x__", "json", "0"]),
        min_size=1,
        max_size=4,
        unique=True,
    ),
)
def test_no_key_or_column_name_merges_or_hides_a_member(tmp_path_factory, keys, columns):
    out = tmp_path_factory.mktemp("names") / "out"
    rows = [{name: f"{n} {name}".encode() for name in columns} for n in range(len(keys))]
    keyed = [{**row, "key": key} for row, key in zip(rows, keys, strict=True)]
    build(out, {name: Value("binary") for name in columns}, {"train": keyed})
    read = shardsmith.read(out)
    assert [{name: read.get(row["key"])[name] for name in columns} for row in read] == rows
    samples = list(
        webdataset.WebDataset(str(out / "data/train/train-00000.tar"), shardshuffle=False).decode()
    )
    assert [sample["__key__"] for sample in samples] == [row["key"] for row in read]
    assert [{name: sample[sample["json"][name]] for name in columns} for sample in samples] == rows


@given(
    name=st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=150),
    size=st.integers(0, 2000) | st.integers(8**11 - 2, 8**12),
)
def test_headers_are_what_tarfile_writes(name, size):
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.uname, member.gname = size, 0o444, "bigdata", "bigdata"
    assert tar_members.header(name, size) == member.tobuf(tarfile.PAX_FORMAT, "utf-8")


@given(at=st.integers(0, 3071), byte=st.integers(0, 255), length=st.integers(0, 3072))
def test_a_damaged_run_of_members_is_a_value_error_at_worst(at, byte, length):
    run = bytearray(
        b"".join(tar_members.header(name, 3) + b"abc".ljust(512, b"\0") for name in ["é.x", "e.y"])
    )
    assert [(name, bytes(part)) for name, part in tar_members.members_in(memoryview(run))] == [
        ("é.x", b"abc"),
        ("e.y", b"abc"),
    ]
    run[at] = byte
    try:
        found = list(tar_members.members_in(memoryview(run[:length])))
    except ValueError:
        return
    assert len(found) <= 3


def test_a_row_is_read_without_its_neighbours_and_damage_is_named(out):
    build(out, NUMBERS, {"train": [{"n": n} for n in range(256)]})
    tar = out / "data/train/train-00000.tar"
    offsets = np.fromfile(f"{tar}.idx", "<u8").tolist()
    content = bytearray(tar.stat().st_size)
    content[offsets[100] : offsets[101]] = tar.read_bytes()[offsets[100] : offsets[101]]
    tar.write_bytes(content)
    rows = shardsmith.read(out)
    assert rows[100] == rows.get("100") == {"key": "100", "n": 100}
    with pytest.raises(ShardsmithError, match="damaged"):
        rows[101]


def test_values_that_a_tar_cannot_hold_are_named(out):
    with pytest.raises(ShardsmithError, match=r"a\.png came as a path"):
        build(out, {"image": Image()}, {"train": [{"image": {"bytes": None, "path": "a.png"}}]})
    with pytest.raises(ShardsmithError, match="The n of row 0 does not fit"):
        build(out, NUMBERS, {"train": [{"n": "seven"}]})


@pytest.mark.parametrize("kind", ["jpg", "png", "webp", "gif", "bmp", "tiff", "ppm", "jp2"])
def test_an_images_extension_comes_from_its_content(kind):
    content = picture(0, PIL.Image.registered_extensions()[f".{kind}"])
    assert true_extension(content, "wrong.ico", Image()) == kind


@pytest.mark.parametrize(
    ("kind", "container", "codec"),
    [
        ("wav", "wav", "pcm_s16le"),
        ("flac", "flac", "flac"),
        ("mp3", "mp3", "mp3"),
        ("opus", "ogg", "libopus"),
        ("m4a", "ipod", "aac"),
        ("aac", "adts", "aac"),
        ("webm", "webm", "libopus"),
        ("mp4", "mp4", "mpeg4"),
        ("mov", "mov", "mpeg4"),
        ("mkv", "matroska", "mpeg4"),
        ("avi", "avi", "mpeg4"),
    ],
)
def test_a_recordings_extension_comes_from_its_content(kind, container, codec):
    is_video = codec == "mpeg4"
    with av.open(file := io.BytesIO(), "w", container) as output:
        if is_video:
            stream = output.add_stream(codec, 25, width=32, height=32)
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
        else:
            stream = output.add_stream(codec, 48000, layout="mono")
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 4800), np.int16), layout="mono")
            frame.sample_rate = 48000
        output.mux([*stream.encode(frame), *stream.encode(None)])
    assert true_extension(file.getvalue(), "wrong.au", Video() if is_video else Audio()) == kind


def test_a_name_is_trusted_only_for_a_media_type_that_has_no_signature():
    names = ["a.TGA", "a.jpg", "a.pkl", "a.json", None]
    assert [true_extension(b"\0\0\x02", name, Image()) for name in names] == ["tga", *["bin"] * 4]
