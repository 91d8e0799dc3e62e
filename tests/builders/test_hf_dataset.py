"""Local folders, and the real Hub client against a stand-in on loopback."""

import datetime
import io
import json
import os
import pickle
import sys
import zipfile

import datasets
import huggingface_hub
import numpy as np
import pytest
from click.testing import CliRunner
from datasets import Array2D, Audio, ClassLabel, Features, Image, List, Value, load_dataset
from support.images import plain, tar_of
from support.outputs import IN_PROCESS, assert_same_rows, published_bytes, rejects
from support.speech import encoded, listed, parquet_file, sound_file, spoken_parquet, tone, write_files

import shardsmith
from shardsmith import ShardsmithError, UsageError
from shardsmith.scripts.cli import commands

REPO = "user/spoken"
CARD = """---
configs:
- config_name: en
  data_files: [{split: train.100, path: en/train*}, {split: test, path: en/test*}]
- config_name: hi
  data_files: [{split: train, path: hi/*}]
dataset_info:
- config_name: en
  features: [{name: audio, dtype: audio}, {name: sentence, dtype: string}, {name: locale, dtype: string}]
- config_name: hi
---
"""


@pytest.fixture
def hub(hub, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    files = {"en/train.parquet": (3, 0), "en/test.parquet": (2, 10), "hi/0.parquet": (1, 20)}
    hub.create(
        REPO, {"README.md": CARD.encode(), **{name: spoken_parquet(*rows) for name, rows in files.items()}}
    )
    return hub


@pytest.fixture(autouse=True)
def without_torchcodec(monkeypatch):
    monkeypatch.setattr(datasets.config, "TORCHCODEC_AVAILABLE", False)
    for module in ("torchcodec", "torchcodec.encoders", "torchcodec.decoders"):
        monkeypatch.setitem(sys.modules, module, None)


def build(source, out, **options):
    summary = shardsmith.build(source, out, **{**IN_PROCESS, **options})
    assert summary["builder"] == "hf_dataset"
    return summary


def texts(out, split="train"):
    return [row["text"] for row in shardsmith.read(out, split)]


def test_a_hub_name_and_config_by_command_and_by_load_dataset(hub, out, tiny):
    # In this process, since only a setting in memory keeps `datasets` from asking the viewer's host.
    done = CliRunner().invoke(commands, ["build", REPO, str(out), "--dataset-config", "en", "--model", tiny])
    assert done.exit_code == 0, done.output
    assert texts(out, "train_100") == ["LINE 0", "LINE 1", "LINE 2"]
    rows = list(shardsmith.read(out, "test"))
    assert [(row["key"], row["language"], row["duration"]) for row in rows] == [
        ("10", "en", 0.5),
        ("11", "en", 0.5),
    ]
    assert_same_rows(
        load_dataset("shardsmith:hf_dataset", "en", data_dir=REPO, model=tiny, split="test"), rows
    )


def test_only_the_wanted_split_is_downloaded(hub, out, tmp_path):
    build(REPO, out, dataset_config="en", split="test", processor="audio")
    assert [path.name for path in (tmp_path / "home").rglob("*.parquet")] == ["test.parquet"]


def test_a_new_commit_is_built_and_an_old_one_can_be_named(hub, out):
    repo, options = hub.repos[REPO], {"dataset_config": "hi", "processor": "audio"}
    first = repo.branches["main"]
    build(REPO, out, **options)
    assert build(REPO, out, **options)["shards_built"] == 0
    repo.commit({**repo.files(), "hi/0.parquet": spoken_parquet(1, 21)})
    build(REPO, out, **options)
    assert texts(out) == ["LINE 21"]
    build(REPO, out, dataset_revision=first, **options)
    assert texts(out) == ["LINE 20"]


def test_what_stock_datasets_has_cached_is_used_even_when_the_hub_is_down(hub, out):
    load_dataset(REPO, "hi")
    hub.faults.update(resolve=[400] * 9, info=[400] * 9)
    build(REPO, out, dataset_config="hi", processor="audio")
    assert texts(out) == ["LINE 20"]


def test_what_is_wrong_with_a_name_is_said(hub, out, tmp_path):
    for config in (None, "fr"):
        with pytest.raises(UsageError, match=r"'en', 'hi'.*--dataset-config"):
            build(REPO, out, dataset_config=config)
    with pytest.raises(ShardsmithError, match="user/typo does not exist here"):
        build("user/typo", out)
    (tmp_path / "corpora/hi").mkdir(parents=True)
    with pytest.raises(ShardsmithError, match=r"Did you mean corpora/hi\?"):
        build("corpra/hi", out)
    (tmp_path / "user").mkdir()
    with pytest.raises(ShardsmithError, match=r"does not exist\. Name the corpus"):
        build(REPO, out)


def test_a_loading_script_is_never_run(hub, out, tmp_path):
    files = {
        "scripted.py": f"open({str(tmp_path / 'ran')!r}, 'w')".encode(),
        "train.parquet": spoken_parquet(),
    }
    hub.create("user/scripted", files)
    for source in ("user/scripted", write_files(tmp_path / "scripted", files)):
        with pytest.raises(ShardsmithError, match=r"scripted\.py"):
            build(source, out)
    assert not (tmp_path / "ran").exists()


def test_a_repos_rows_may_name_its_files_and_not_this_machines(hub, out, tmp_path):
    private = write_files(tmp_path, {"private.wav": None}) / "private.wav"
    rows = [{"audio": {"path": path}} for path in ("clips/a.bin", str(private), f"file://{private}")]
    hub.create(
        "user/paths", {"train.parquet": parquet_file(rows, {"audio": Audio()}), "clips/a.bin": sound_file()}
    )
    build("user/paths", out)
    assert len(shardsmith.read(out)) == 1
    assert [reject["reason"] for reject in rejects(out)] == ["missing_media"] * 2


def test_a_repos_rows_cannot_name_another_repos_files(hub, out, tmp_path):
    hub.create("user/private", {"a.wav": sound_file()}, private=True)
    cached = huggingface_hub.hf_hub_download("user/private", "a.wav", repo_type="dataset")
    own = tmp_path / "home/hub/datasets--user--paths/snapshots"
    converted = write_files(tmp_path / "home/datasets/shardsmith-sources", {"a.wav": None}) / "a.wav"
    paths = [cached, f"{own}/{os.path.relpath(cached, own)}", str(converted)]
    paths += ["hf://datasets/user/private/a.wav", "x/../../private/a.wav", "x\n/../../private/a.wav"]
    rows = [{"audio": {"path": path}} for path in ["a..bin", *paths]]
    files = {"train.parquet": parquet_file(rows, {"audio": Audio()}), "a..bin": sound_file()}
    hub.create("user/paths", files)
    build("user/paths", out)
    assert len(shardsmith.read(out)) == 1
    assert [reject["reason"] for reject in rejects(out)] == ["missing_media"] * len(paths)


def test_a_repos_rows_cannot_name_a_member_of_a_local_zip(hub, out, tmp_path):
    with zipfile.ZipFile(private := tmp_path / "private.zip", "w") as archive:
        archive.writestr("a.wav", sound_file())
    card = "---\ndataset_info: {features: [{name: json, struct: [{name: clip, dtype: audio}]}]}\n---\n"
    tar = tar_of({"a.json": json.dumps({"clip": f"zip://a.wav::{private}"}).encode()})
    hub.create("user/zipped", {"README.md": card.encode(), "train.tar": tar})
    with pytest.raises(ShardsmithError, match=r"None of the media .* at zip://a\.wav"):
        build("user/zipped", out, processor="none")


@pytest.mark.parametrize("place", ["{folder}", "file://{folder}", "hf://datasets/user/private"])
def test_a_repos_card_cannot_name_files_elsewhere(hub, out, tmp_path, place):
    hub.create("user/private", files := {"train.parquet": spoken_parquet()}, private=True)
    path = place.format(folder=write_files(tmp_path / "private", files)) + "/train.parquet"
    card = f"---\nconfigs: [{{config_name: default, data_files: '{path}'}}]\n---\n"
    hub.create("user/carded", {"README.md": card.encode()})
    with pytest.raises(ShardsmithError, match="belong to user/carded"):
        build("user/carded", out, processor="audio")


def test_the_hubs_cache_may_be_a_link(hub, out, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "home").symlink_to("disk")
    hub.create("user/loose", {"a.wav": sound_file()})
    assert build("user/loose", out)["splits"]["train"]["rows"] == 1


@pytest.mark.parametrize("kind", ["audiofolder", "zip", "webdataset"])
def test_repos_of_loose_files_need_no_torchcodec(hub, out, kind):
    loose = {"a.wav": sound_file(), "metadata.csv": b"file_name,transcription\na.wav,hi\n"}
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in loose.items():
            archive.writestr(name, content)
    tar = tar_of({"a.wav": sound_file(), "a.txt": b"hi"})
    hub.create(
        "user/loose",
        {"audiofolder": loose, "zip": {"train.zip": packed.getvalue()}, "webdataset": {"train.tar": tar}}[
            kind
        ],
    )
    build("user/loose", out, processor="audio")
    assert [(row["key"], row["text"], row["audio"]) for row in shardsmith.read(out, decode=False)] == [
        ("a", "hi", sound_file())
    ]


def test_records_refer_to_their_media(tmp_path):
    clips = [sound_file(tone(3, pitch=pitch)) for pitch in (300, 400, 500)]
    rows = [{"audio": {"bytes": clip}, "raw": clip, "speaker_id": n} for n, clip in enumerate(clips)]
    features = {"audio": Audio(), "raw": Value("large_binary"), "speaker_id": Value("int64")}
    records = listed("hf_dataset", write_files(tmp_path, {"train.parquet": parquet_file(rows, features)}))[
        "train"
    ]
    assert len(pickle.dumps(records)) < len(clips[0]) / 20
    assert [(row.fields["audio"].read(), row.fields["raw"].read(), row.speaker) for row in records] == [
        (clip, clip, str(n)) for n, clip in enumerate(clips)
    ]


def test_every_kind_of_column_arrives_as_it_was(tmp_path, out):
    picture = {"bytes": plain(), "path": "p.jpg"}
    features = {
        "pages": List({"scan": Image(decode=False), "words": List(Value("string"))}),
        "label": ClassLabel(names=["no", "yes"]),
        "grid": Array2D((None, 2), "float32"),
        "day": Value("date32"),
        "blob": Value("binary"),
        "pair": datasets.Translation(["de", "en"]),
    }
    full = {
        "pages": [{"scan": picture, "words": ["007"]}, {"scan": None, "words": []}],
        "label": 1,
        "grid": [[1.0, 2.0]],
        "day": datetime.date(2020, 2, 29),
        "blob": b"",
        "pair": {"de": "ja", "en": "yes"},
    }
    rows = [
        {**dict.fromkeys(full), "label": -1, "pair": full["pair"]},
        full,
        {**full, "pages": [], "blob": b"\0"},
    ]
    source = write_files(tmp_path / "source", {"train.parquet": parquet_file(rows, features)})
    assert build(source, out)["processor"] == "none"
    built = load_dataset(str(out), split="train").remove_columns("key")
    assert built.features == Features(features)
    np.testing.assert_equal(list(built), list(load_dataset(str(source), split="train")))


def test_columns_are_named_for_the_processors(tmp_path, out, tiny):
    features = {
        "key": Value("string"),
        "take": Value("string"),
        "text": Value("string"),
        "said": Value("string"),
        "language": ClassLabel(names=["de", "hi"]),
        "photo": Image(),
    }
    row = {"key": "k", "take": "a.bin", "text": "x", "said": "hi", "language": 1, "photo": {"bytes": plain()}}
    files = {"train.parquet": parquet_file([row, {**row, "take": None}], features), "a.bin": None}
    source = write_files(tmp_path / "source", files)
    assert build(source, out)["processor"] == "image"
    build(source, out, audio_column="take", text_column="said", model=tiny)
    (built,) = shardsmith.read(out, decode=False)
    assert [built[name] for name in ("key", "text", "source_text", "language", "image")] == [
        "k",
        "hi",
        "x",
        "hi",
        plain(),
    ]
    assert [reject["reason"] for reject in rejects(out)] == ["missing_media"]
    with pytest.raises(UsageError, match="key, take, text, said"):
        build(source, out, text_column="photo")


def test_an_edit_to_a_folder_with_a_card_is_seen(tmp_path):
    card = "---\nconfigs:\n- config_name: default\n  data_files: data/*\n---\n"
    source = write_files(tmp_path / "source", {"README.md": card, "data/0.parquet": spoken_parquet(2)})
    build(source, tmp_path / "out", processor="audio")
    write_files(source, {"data/0.parquet": spoken_parquet(3, 5)})
    build(source, tmp_path / "out", processor="audio")
    assert texts(tmp_path / "out") == ["LINE 5", "LINE 6", "LINE 7"]
    build(source, tmp_path / "two", processor="audio", num_proc=2)
    assert published_bytes(tmp_path / "two") == published_bytes(tmp_path / "out")


def test_one_file_a_saved_dataset_and_captioned_images(tmp_path):
    source = write_files(
        tmp_path / "source", {"a[1].parquet": spoken_parquet(2), "b.parquet": spoken_parquet(1, 9)}
    )
    build(source / "a[1].parquet", tmp_path / "file", processor="audio")
    assert texts(tmp_path / "file") == ["LINE 0", "LINE 1"]

    load_dataset(str(source), split="train").select([2, 0]).save_to_disk(tmp_path / "saved")
    build(tmp_path / "saved", tmp_path / "from-saved", processor="audio")
    assert texts(tmp_path / "from-saved") == ["LINE 9", "LINE 0"]

    row = '{"file_name": "a.jpg", "caption": "Red", "score": 0.5}'
    files = {"train/a.jpg": plain(), "train/metadata.jsonl": row}
    assert build(write_files(tmp_path / "images", files), tmp_path / "captioned")["processor"] == "image"
    assert texts(tmp_path / "captioned") == ["Red"]


def test_clips_in_class_folders_are_taken_unless_transcripts_would_be_lost(tmp_path, out):
    source = write_files(tmp_path / "sounds", {"cat/a.wav": None, "dog/b.wav": None})
    build(source, out)
    assert [(row["key"], row["label"]) for row in shardsmith.read(out)] == [("a", 0), ("b", 1)]
    with pytest.raises(ShardsmithError, match="No builder recognises"):
        build(write_files(source, {"cat/a.lab": "Miaow"}), out)


def test_the_rate_that_a_dataset_declares_is_kept(tmp_path, out):
    clips = parquet_file([{"audio": {"bytes": sound_file()}}], {"audio": Audio(8000)})
    build(write_files(tmp_path / "source", {"train.parquet": clips}), out)
    assert shardsmith.read(out)[0]["audio"]["sampling_rate"] == 8000


def test_audio_that_map_left_as_arrays(tmp_path, out):
    good = [{"array": tone(n / 10).tolist(), "sampling_rate": 8000 * n} for n in (1, 2)]
    bad = [None, {"array": [], "sampling_rate": 8000}, {"array": [0.1], "sampling_rate": None}]
    datasets.Dataset.from_dict({"audio": [good[0], *bad, good[1]]}).save_to_disk(tmp_path / "saved")
    build(tmp_path / "saved", out)
    np.testing.assert_equal([row["audio"] for row in shardsmith.read(out)], good)
    assert [row["reason"] for row in rejects(out)] == ["missing_media", "empty_media", "undecodable_audio"]


def test_a_column_of_paths_gets_a_notice(tmp_path, out, caplog):
    datasets.Dataset.from_dict({"audio_path": ["a.wav"]}).save_to_disk(tmp_path / "saved")
    assert build(tmp_path / "saved", out)["processor"] == "none"
    assert "--audio-column" in caplog.text


def test_a_damaged_file_is_an_error_that_says_so(tmp_path, out):
    with pytest.raises(ShardsmithError, match=r"does not open with load_dataset.*Parquet"):
        build(write_files(tmp_path / "source", {"train.parquet": spoken_parquet()[:-50]}), out)


def test_loose_clips_of_every_kind_are_rows(tmp_path, out):
    kinds = {"m4a": ("ipod", "aac"), "aac": ("adts", "aac"), "WMA": ("asf", "wmav2")}
    options = {"codec_options": {"b": "32000"}}
    clips = {f"{end.lower()}.{end}": encoded(tone(), 16000, *kind, **options) for end, kind in kinds.items()}
    for number, files in enumerate([clips | {"wav.wav": None}, {"wma.WMA": clips["wma.WMA"]}]):
        summary = shardsmith.build(write_files(tmp_path / f"c{number}", files), out, num_proc=1)
        assert sorted(row["key"] for row in shardsmith.read(out, decode=False)) == sorted(
            n[:3] for n in files
        )
        assert summary["unused"] == {}
