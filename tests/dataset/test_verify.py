"""`shardsmith verify`, and the repair that follows it."""

import json
import os
import shutil

import pytest
from click.testing import CliRunner
from datasets import Features, Image
from support.notes import Notes, stock_texts, texts, write_notes
from support.notes import build_in_process as build
from support.outputs import published_bytes

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.scripts.dataset import verify

MANIFEST = ".shardsmith/manifest.json"


@pytest.fixture
def built(source, out, format):
    """Builds or repairs four shards in `out`."""
    (source / "train/0007.txt").write_text("bad")

    def again():
        return build(source, out, format=format, shard_samples=10)

    again()
    return again


def problems(out, *flags):
    done = CliRunner().invoke(verify, [str(out), "--json", *flags], catch_exceptions=False)
    found = {problem["path"]: problem["kind"] for problem in json.loads(done.stdout)["problems"]}
    assert done.exit_code == bool(found)
    return found


def shard(out, number):
    return min(out.glob(f"data/train/train-{number:05d}.*"))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_a_sound_dataset_passes_and_is_left_alone(built, out):
    (out / "README.md").write_text((out / "README.md").read_text() + "My own words.\n")
    before = {path: path.stat().st_ctime_ns for path in out.rglob("*")}
    assert "39 rows, all decoded" in CliRunner().invoke(verify, [str(out), "--deep"]).stdout
    assert before == {path: path.stat().st_ctime_ns for path in out.rglob("*")}
    assert problems(f"file://{out}") == {}


def test_each_damaged_missing_or_stray_shard_is_named_and_repaired(built, out):
    expected = published_bytes(out)
    flipped, cut, gone, stray = (
        shard(out, 0),
        shard(out, 1),
        shard(out, 2),
        shard(out, 3).with_stem("train-00077"),
    )
    flip_a_bit(flipped)
    os.truncate(cut, cut.stat().st_size - 1)
    gone.rename(stray)
    kinds = {flipped: "damaged", cut: "damaged", gone: "missing", stray: "stray"}
    assert problems(out, "--deep") == {path.relative_to(out).as_posix(): kind for path, kind in kinds.items()}
    printed = CliRunner().invoke(verify, [str(out)]).output
    assert f"missing data/train/{gone.name}" in printed and "has 4 problems. Run its build again" in printed

    assert built()["shards_built"] == 3
    assert problems(out) == {} and len(stock_texts(out)) == 39
    assert [path.name for path in out.glob("_set_aside/1/data/train/*")] == [stray.name]
    shutil.rmtree(out / "_set_aside")
    assert published_bytes(out) == expected and built()["shards_built"] == 0


def test_damage_that_left_no_trace_in_the_files_times_is_repaired_too(built, out):
    expected = published_bytes(out)
    flip_a_bit(shard(out, 1))
    (out / MANIFEST).touch()
    assert list(problems(out).values()) == ["damaged"]
    assert built()["shards_built"] == 1 and published_bytes(out) == expected


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("README.md", lambda path: path.unlink()),
        ("README.md", lambda path: path.write_text("Only prose.\n")),
        ("README.md", lambda path: replace_in(path, "num_examples: 39", "num_examples: 38")),
        ("README.md", lambda path: replace_in(path, "train-*", "train-0000[01]*")),
        ("README.md", lambda path: replace_in(path, "dtype: string", "dtype: int64")),
        ("rejects.jsonl", lambda path: path.write_text("")),
        (".shardsmith/index/train-00001.jsonl", lambda path: path.unlink()),
    ],
)
def test_the_card_and_our_other_files_are_checked_and_repaired(built, out, name, change):
    change(out / name)
    assert list(problems(out)) == [name]
    built()
    assert problems(out) == {}


def test_a_wrong_row_count_is_found_and_repaired(built, out):
    replace_in(out / MANIFEST, '"rows": 9', '"rows": 8')
    assert shard(out, 0).relative_to(out).as_posix() in problems(out)
    built()
    assert problems(out) == {} and len(texts(out)) == 39


@pytest.mark.parametrize("change", [lambda path: os.truncate(path, 100), os.unlink], ids=["cut", "gone"])
def test_a_lost_manifest_is_repaired(built, out, change):
    expected = published_bytes(out)
    change(out / MANIFEST)
    with pytest.raises(ShardsmithError, match="again"):
        problems(out)
    built()
    shutil.rmtree(out / "_set_aside")
    assert problems(out) == {} and published_bytes(out) == expected


def test_only_deep_finds_media_that_were_stored_unchecked(tmp_path, out, format):
    class Pictures(Notes):
        def columns(self):
            return Features({"note": Image()})

    build(
        write_notes(tmp_path / "notes", ["no picture"]),
        out,
        builder=Pictures,
        processor="none",
        format=format,
    )
    assert problems(out) == {}
    assert "row 0 of train does not decode" in CliRunner().invoke(verify, [str(out), "--deep"]).stdout


def test_readers_raise_on_a_cut_shard(built, out):
    os.truncate(cut := shard(out, 2), cut.stat().st_size // 2)
    with pytest.raises(ShardsmithError, match=cut.name):
        texts(out)
    with pytest.raises(ShardsmithError, match=cut.name):
        list(shardsmith.Mix([(out, 1)], epoch_size=100))


def test_a_newer_format_version_is_refused_by_all_and_not_overwritten(built, source, out):
    replace_in(out / MANIFEST, '"format_version": 1', '"format_version": 99')
    before = published_bytes(out)
    uses = [shardsmith.read, shardsmith.info, problems, lambda out: build(source, out, overwrite=True)]
    for use in [*uses, lambda out: shardsmith.Mix([(out, 1)], epoch_size=1)]:
        with pytest.raises(ShardsmithError, match=r"format version 99.*Upgrade shardsmith"):
            use(out)
    assert published_bytes(out) == before


@pytest.mark.parametrize(("old", "new"), [('"builder"', '"bxilder"'), ('"Value"', '"Valxe"')])
def test_a_manifest_whose_damage_leaves_valid_json_is_explained_and_repaired(source, out, old, new):
    build(source, out)
    (out / MANIFEST).write_text((out / MANIFEST).read_text().replace(old, new))
    for use in (problems, texts):
        with pytest.raises(ShardsmithError, match="again to repair"):
            use(out)
    build(source, out)
    assert problems(out) == {}


def test_a_card_that_stock_datasets_cannot_decode_is_damaged(source, out):
    build(source, out)
    with open(out / "README.md", "a", encoding="cp1252") as card:
        card.write("Données")
    assert list(problems(out)) == ["README.md"]
