"""What every installed builder does. A new one needs a corpus here."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from datasets import Audio, Value, load_dataset
from support import people
from support.conversations import chat, picture, save_rows
from support.features import write_features
from support.images import plain, tar_of
from support.outputs import python, rejects
from support.speech import (
    common_voice,
    kaldi,
    librispeech,
    parquet_file,
    sound_file,
    speech_list,
    write_files,
)

import shardsmith
from shardsmith.building import registry
from shardsmith.scripts.cli import commands


def _common_voice(folder):
    (common_voice(folder, locale="en") / "clips/dev_0.wav").unlink()
    return 8


def _hf_dataset(folder):
    rows = [
        {"audio": {"bytes": clip}, "text": "hi", "lang": "en"} for clip in (sound_file(), b"", sound_file())
    ]
    features = {"audio": Audio(), "text": Value("string"), "lang": Value("string")}
    write_files(folder, {"data/train.parquet": parquet_file(rows, features)})
    return 3


def _image_folder(folder):
    write_files(folder, {"cat/a.jpg": plain(), "cat/b.jpg": b"", "dog/c.jpg": plain()})
    return 3


def _kaldi(folder):
    files = {"data/train/utt2lang": "ann-1 en\nbob-1 hi\n", "data/train/text": "ann-1 HI\nbob-1 HO\n"}
    write_files(kaldi(folder), files)
    return 3


def _librispeech(folder):
    next(librispeech(folder, ["train-clean-100", "dev-clean"]).rglob("*.flac")).write_bytes(b"junk")
    return 4


def _people(folder):
    samples = {f"coco/{n}": people.members([people.person(n)], n) for n in range(3)}
    samples["coco/1"] = dict.fromkeys(samples["coco/1"], b"junk")
    people.write_tar(folder / "000000.tar", samples)
    return 3


def _sharegpt(folder):
    write_files(folder, {"a.png": picture(0)})
    save_rows(
        folder / "chats.jsonl", [chat("<image>What?", image=name) for name in ("a.png", "b.png", "a.png")]
    )
    return 3


def _speech_table(folder):
    speech_list(folder, {"a.wav": None, "b.wav": b"", "c.wav": None})
    return 3


def _video_features(folder):
    write_features(folder, {video: np.ones((5, 8), np.float16) for video in "ab"}, train=["a", "gone", "b"])
    return 3


def _webdataset(folder):
    members = {
        "a.jpg": plain(),
        "a.json": b"1",
        "b.jpg": plain(),
        "b.json": b"{",
        "c.jpg": plain(),
        "c.json": b"2",
    }
    write_files(folder, {"000.tar": tar_of(members)})
    return 3


@pytest.mark.parametrize("name", registry.installed("builders"))
@pytest.mark.filterwarnings("ignore:.*rows were rejected")
def test_it_is_detected_accounts_for_each_row_and_gives_the_same_rows_both_ways(name, tmp_path, out, tiny):
    """Each corpus has one bad row, and its maker says how many rows in all."""
    (source := tmp_path / "corpus").mkdir()
    listed = globals()[f"_{name}"](source)
    is_speech = name in ("common_voice", "hf_dataset", "kaldi", "librispeech", "speech_table")
    options = {"model": tiny} if is_speech else {}

    flags = [f"--{option}={value}" for option, value in options.items()]
    done = CliRunner().invoke(commands, ["build", str(source), str(out), "--json", "--num-proc=1", *flags])
    assert done.exit_code == 0, done.output
    summary = json.loads(done.stdout)
    assert summary["builder"] == name
    counts = [
        sum(split[kind] for split in summary["splits"].values()) for kind in ("rows", "rejected", "filtered")
    ]
    assert counts == [listed - 1, 1, 0]
    (reject,) = rejects(out)
    assert reject["source"] and str(tmp_path) not in json.dumps(reject)

    loaded, built = (
        load_dataset(f"shardsmith:{name}", data_dir=str(source), **options),
        load_dataset(str(out)),
    )
    assert loaded.keys() == built.keys() == summary["splits"].keys()
    for split, rows in loaded.items():
        assert rows.features == built[split].features
        assert rows.data.to_pylist() == built[split].data.to_pylist()
        assert len(set(rows["key"])) == len(rows) == len(shardsmith.read(out, split))


@pytest.mark.parametrize("name", registry.installed("builders"))
def test_it_does_not_claim_what_is_no_corpus(name, tmp_path):
    write_files(
        tmp_path,
        {"README.md": "# Notes", "notes/a.txt": "Buy milk, eggs", "setup.json": "{}", "x": b"\xff\0"},
    )
    builder = registry.working("builders")[name]
    assert [builder.detect(path) for path in (tmp_path, tmp_path / "notes", tmp_path / "x")] == [0, 0, 0]


def test_importing_every_builder_and_processor_loads_no_heavy_library():
    code = "from shardsmith.building.registry import working; working('builders'); working('processors')"
    loaded = set(python(f"{code}; import sys; print(*sys.modules)").stdout.split())
    assert "shardsmith.processors.pretrained" in loaded
    assert not loaded & {"librosa", "numba", "torch", "transformers"}
