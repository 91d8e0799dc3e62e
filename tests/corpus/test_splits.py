"""One table of split names serves every builder, `--split`, `read` and `Mix`."""

import numpy as np
import pytest
from support.conversations import chat, save_rows
from support.images import plain, tar_of
from support.speech import write_files

import shardsmith
from shardsmith.api import find_corpus

NAMES = [("train", "val", "test"), ("Training", "development", "testing"), ("train", "DEV", "Test")]


def conversations(folder, name):
    save_rows(folder / f"{name}.json", [chat()])


def class_folders(folder, name):
    write_files(folder, {f"{name}/{noun}/a.jpg": plain() for noun in ("cat", "dog")})


def tars(folder, name):
    write_files(folder, {f"{name}-000.tar": tar_of({"a.txt": b"hi"})})


def speech_lists(folder, name):
    write_files(folder, {f"{name}.csv": "audio,text\na.wav,hi\n", "a.wav": None})


def video_lists(folder, name):
    np.save(folder / "a.npy", np.ones((2, 3), np.float32))
    write_files(folder, {f"{name}.lst": "a\n"})


@pytest.mark.parametrize("names", NAMES, ids="-".join)
@pytest.mark.parametrize("write", [conversations, class_folders, tars, speech_lists, video_lists])
def test_every_builder_knows_every_name(write, names, tmp_path):
    for name in names:
        write(tmp_path, name)
    builder = find_corpus(tmp_path)[1].without_cache()
    builder.source = tmp_path
    assert list(builder.splits()) == ["train", "validation", "test"]


def test_a_split_is_found_under_any_of_its_names(tmp_path, out):
    for name in NAMES[0]:
        conversations(tmp_path / "chats", name)
    summary = shardsmith.build(tmp_path / "chats", out, split=["Training", "development"], num_proc=1)
    assert list(summary["splits"]) == ["train", "validation"]
    assert "validation" in repr(shardsmith.read(out, "Dev"))
    assert len(list(shardsmith.Mix([{"path": out, "split": "valid"}], 1))) == 1
    with pytest.raises(shardsmith.ShardsmithError, match="has no split testing"):
        shardsmith.read(out, "testing")
