"""Building into an OUT that holds something: our own dataset, or other people's files."""

import os
import random
import shutil
from pathlib import Path

import datasets
import pytest
from support import notes
from support.notes import build_in_process as build
from support.notes import stock_texts, texts, write_notes
from support.outputs import published_bytes

from shardsmith import ShardsmithError, media
from shardsmith.building import job


def test_unchanged_input_does_no_work(source, out, tmp_path, monkeypatch, format):
    options = {"shard_samples": 10, "format": format}
    build(source, out, **options)
    stamps = {name: (out / name).stat().st_ctime_ns for name in published_bytes(out)}
    monkeypatch.setenv("NOTES_WORKERS", str(workers := tmp_path / "workers"))
    workers.mkdir()
    summary = build(source, out, **options)
    assert (summary["shards_built"], summary["shards_reused"], os.listdir(workers)) == (0, 4, [])
    assert stamps == {name: (out / name).stat().st_ctime_ns for name in stamps}
    assert build(source, out, **options, overwrite=True)["shards_built"] == 4


def test_an_edit_with_its_mtime_restored_rebuilds_one_shard_and_stock_sees_it(source, out, tmp_path, format):
    def cached_text():
        row = datasets.load_dataset(str(out), split="train")[12]
        return row.get("json", row)["text"]

    options = {"shard_samples": 10, "format": format}
    build(source, out, **options)
    assert cached_text() == "note 12"
    before = (path := source / "train/0012.txt").stat()
    path.write_text("NOTE 12")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert build(source, out, **options)["shards_built"] == 1
    assert cached_text() == "NOTE 12"
    build(source, tmp_path / "fresh", **options)
    assert published_bytes(out) == published_bytes(tmp_path / "fresh")


def test_any_single_change_builds_two_shards_at_most_and_equals_a_fresh_build(tmp_path, out, format):
    draw, options = random.Random(format), {"shard_size": "40kB", "format": format}

    def note():
        return draw.randbytes(draw.randint(200, 2500)).hex()

    source = write_notes(tmp_path / "notes", [note() if n % 20 else "" for n in range(120)])
    assert build(source, out, **options)["shards_built"] > 8
    edits, fixes, appends = draw.sample(range(120), 4), [0, 60], range(120, 130)
    for number in [*edits, *fixes, *appends]:
        (source / f"train/{number:04d}.txt").write_text(note())
        assert 1 <= build(source, out, **options)["shards_built"] <= 2, number
    build(source, tmp_path / "fresh", **options)
    assert published_bytes(out) == published_bytes(tmp_path / "fresh")


def test_kept_shards_are_renumbered_when_an_earlier_one_gains_rows(tmp_path, out, format):
    source = write_notes(tmp_path / "notes", ["bad", "bad", "c", "d", "e", "f"])
    build(source, out, shard_samples=2, format=format)
    (source / "train/0000.txt").write_text("a")
    assert build(source, out, shard_samples=2, format=format)["shards_reused"] == 2
    assert stock_texts(out) == texts(out) == list("acdef")


@pytest.mark.parametrize("change", [{"width": 2}, {"format": "other"}, {"split": "train", "limit": 5}])
def test_changed_options_leave_nothing_stale(source, out, tmp_path, change, format):
    other = notes.FORMATS[notes.FORMATS.index(format) - 1]
    changed = {**change, "format": other if "format" in change else format}
    write_notes(source, 3, "test")
    build(source, out, shard_samples=7, format=format)
    assert build(source, out, **changed)["shards_reused"] == 0
    build(source, tmp_path / "fresh", **changed)
    assert published_bytes(out) == published_bytes(tmp_path / "fresh")


def test_editing_the_processor_rebuilds(source, out, tmp_path):
    script = tmp_path / "mine.py"
    shutil.copy(notes.__file__, script)
    notes.build(source, out, builder=script)
    script.write_text(script.read_text().replace('{"text": text,', '{"text": text.upper(),'))
    notes.build(source, out, builder=script)
    assert texts(out)[0] == "NOTE 0"


@pytest.mark.parametrize("damage", [lambda old: old[:-9], lambda old: old[::-1]], ids=["cut", "changed"])
def test_a_damaged_shard_is_built_again(source, out, damage, format):
    build(source, out, shard_samples=10, format=format)
    expected, shard = published_bytes(out), min(out.glob("data/train/train-00002.*"))
    while shard.stat().st_ctime_ns <= (out / ".shardsmith/manifest.json").stat().st_ctime_ns:
        shard.touch()
    shard.write_bytes(damage(shard.read_bytes()))
    assert build(source, out, shard_samples=10, format=format)["shards_built"] == 1
    assert published_bytes(out) == expected


def test_a_folder_that_is_not_ours_is_refused(source, out):
    out.mkdir()
    (out / "thesis.txt").write_text("mine")
    with pytest.raises(ShardsmithError, match="not empty"):
        build(source, out)
    (out / "README.md").write_text("mine")
    with pytest.raises(ShardsmithError, match="will not replace"):
        build(source, out, overwrite=True)
    assert published_bytes(out) == {"thesis.txt": b"mine", "README.md": b"mine"}


def test_overwrite_deletes_no_file_that_we_did_not_write(source, out, format):
    out.mkdir()
    (out / "thesis.txt").write_text("mine")
    build(source, out, overwrite=True, format=format)
    (out / "data/train/notes.txt").write_text("mine")
    in_the_way = min(out.glob("data/train/train-00000.*")).with_stem("train-00001")
    in_the_way.write_text("mine")
    build(source, out, overwrite=True, format=format, shard_samples=10)
    build(source, out, overwrite=True, split="train", width=2)
    mine = sorted(name for name, content in published_bytes(out).items() if content == b"mine")
    assert mine == [f"_set_aside/1/data/train/{in_the_way.name}", "data/train/notes.txt", "thesis.txt"]
    assert len(stock_texts(out)) == 40


def test_an_edit_to_the_media_toolkit_rebuilds(source, out, tmp_path, monkeypatch):
    shutil.copytree(Path(media.__file__).parent, copy := tmp_path / "media")
    monkeypatch.setattr(media, "__file__", str(copy / "__init__.py"))
    monkeypatch.setattr(job, "media_digest", job.media_digest.__wrapped__)
    assert [build(source, out)["shards_built"] for _ in range(2)] == [1, 0]
    (copy / "mp3.py").write_text("# Another decoder.")
    assert build(source, out)["shards_built"] == 1
