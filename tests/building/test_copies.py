"""Where a file's times differ, its content decides."""

import os
import shutil
import tarfile

import pytest
from datasets import Features, Value
from support.corpora import SPEECH, write_corpus
from support.notes import build, texts
from support.outputs import IN_PROCESS, published_bytes
from support.speech import sound_file, tone, write_files

import shardsmith
from shardsmith import Processor
from shardsmith.building import registry, reuse


def restore(folder):
    """In place, as from a backup that keeps no times."""
    shutil.copytree(folder.rename(backup := folder.with_name("backup")), folder, copy_function=shutil.copy)
    shutil.rmtree(backup)


def edit_unseen(path, old, new):
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", registry.installed("builders"))
def test_a_restored_corpus_reuses_its_shards(name, tmp_path, out, tiny):
    write_corpus(name, source := tmp_path / "corpus")
    options = {**IN_PROCESS, **({"model": tiny} if name in SPEECH else {})}
    shardsmith.build(source, out, **options)
    expected = published_bytes(out)
    restore(source)
    assert shardsmith.build(source, out, **options)["shards_built"] == 0
    assert published_bytes(out) == expected


def test_a_rejected_segment_of_a_large_recording_does_not_prevent_reuse(tmp_path, out):
    files = {
        "talk.wav": sound_file(tone(4)),
        "list.csv": "audio,start,end,text\ntalk.wav,0,1,a\ntalk.wav,8,9,b\n",
    }
    source = write_files(tmp_path / "corpus", files)
    options = {**IN_PROCESS, "processor": "audio", "max_record_bytes": 100_000, "max_rejects": 1}
    shardsmith.build(source, out, **options)
    restore(source)
    assert shardsmith.build(source, out, **options)["shards_built"] == 0


def test_a_copy_elsewhere_is_read_once_and_an_edit_in_it_is_noticed(source, tmp_path, out, monkeypatch):
    build(source, out, shard_samples=10, num_proc=2)
    copy = shutil.copytree(source, tmp_path / "elsewhere/notes")
    edit_unseen(copy / "train/0012.txt", b"note", b"NOTE")
    assert build(copy, out, shard_samples=10, num_proc=2)["shards_built"] == 1
    assert texts(out)[12] == "NOTE 12"
    monkeypatch.delattr(reuse, "Content")
    assert build(copy, out, shard_samples=10)["shards_built"] == 0


class ByPath(Processor):
    """Opens the file itself, as one that runs ffmpeg would."""

    def features(self, columns):
        return Features(text=Value("string"))

    def process(self, record):
        with open(record.fields["note"].path) as file:
            return {"text": file.read(4)}


@pytest.mark.parametrize("size", [1, 1 << 20])
def test_a_file_that_a_step_opens_itself_counts_too(tmp_path, out, size):
    source = write_files(tmp_path / "notes", {"train/a.txt": "old " + "x" * size})
    build(source, out, processor=ByPath)
    restore(source)
    assert build(source, out, processor=ByPath)["shards_built"] == 0
    edit_unseen(source / "train/a.txt", b"old", b"new")
    build(source, out, processor=ByPath)
    assert texts(out) == ["new "]


def test_a_file_that_changes_right_after_a_step_opened_it_is_built_again(tmp_path, out):
    class Raced(ByPath):
        def process(self, record):
            sample = super().process(record)
            edit_unseen(source / "train/a.txt", b"old", b"new")
            return sample

    source = write_files(tmp_path / "notes", {"train/a.txt": "old"})
    for expected in ("old", "new"):
        build(source, out, processor=Raced)
        assert texts(out) == [expected]


def test_an_edit_within_a_tar_builds_only_its_members_shard(tmp_path, out):
    members = write_files(tmp_path / "members", {f"{n}.bin": f"content {n}" for n in range(4)})
    with tarfile.open(tar := tmp_path / "train.tar", "w") as file:
        for path in sorted(members.iterdir()):
            file.add(path, path.name)
    options = {"builder": "webdataset", "shard_samples": 1, **IN_PROCESS}
    shardsmith.build(tar, out, **options)
    edit_unseen(tar, b"content 2", b"CONTENT 2")
    assert shardsmith.build(tar, out, **options)["shards_built"] == 1
    assert shardsmith.read(out)[2]["bin"] == b"CONTENT 2"
