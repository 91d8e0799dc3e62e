"""What each command does with a dataset that holds links. They lead only to files that the test made."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import huggingface_hub
import pytest
from support.notes import build_in_process as build
from support.notes import texts, write_notes
from support.outputs import ROOT, cli_in_process

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.api import publish
from shardsmith.building.parts import Part
from shardsmith.dataset.verify import verify
from shardsmith.reporting.page import write_report

SHARD = "data/train/train-00000.parquet"
NOTES = [f"note {n}" for n in range(4)]
READERS = {
    "info": shardsmith.info,
    "read": texts,
    "mix": lambda out: shardsmith.Mix([(out, 1)]),
    "verify": verify,
    "report": write_report,
    "push": lambda out: shardsmith.push(out, "user/notes"),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    build(write_notes(folder / "notes", NOTES), folder / "out", shard_samples=2)
    return folder


@pytest.fixture
def source(built):
    return built / "notes"


@pytest.fixture
def out(built, tmp_path):
    return shutil.copytree(built / "out", tmp_path / "out")


@pytest.fixture
def outside(tmp_path):
    (folder := tmp_path / "outside").mkdir()
    (folder / "diary.txt").write_text("private")
    return folder


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def link_out(path, outside):
    """Leaves a link in its place: to itself in `outside`, or to the diary if it does not exist."""
    target = shutil.move(path, outside / path.name) if path.exists() else outside / "diary.txt"
    path.parent.mkdir(exist_ok=True)
    path.symlink_to(target)


def edit(path, change):
    change(stored := json.loads(path.read_text()))
    path.write_text(json.dumps(stored))


def name_in_manifest(out, path, content):
    file = {"path": path, "bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    edit(out / ".shardsmith/manifest.json", lambda one: one["splits"]["train"][0]["files"].update(more=file))


@pytest.mark.parametrize(
    "name",
    [SHARD, ".shardsmith", ".shardsmith/manifest.json", ".shardsmith/index", ".shardsmith/any-later.json"],
)
def test_every_command_refuses_a_link_in_the_dataset(source, out, outside, hub, name):
    link_out(out / name, outside)
    before = contents(outside)
    for command in [*READERS.values(), lambda out: build(source, out, overwrite=True), publish]:
        with pytest.raises(ShardsmithError, match=f"out/{name} is a link to {outside}"):
            command(out)
    assert contents(outside) == before and not hub.repos


@pytest.mark.parametrize("name", ["README.md", "_README.md", "rejects.jsonl", ".huggingface.yaml"])
def test_a_linked_card_or_reject_list_stops_only_the_commands_that_open_it(source, out, outside, hub, name):
    link_out(out / name, outside)
    for command in (verify, READERS["push"], lambda out: build(source, out)):
        with pytest.raises(ShardsmithError, match=f"{name} is a link"):
            command(out)
    assert texts(out) == NOTES and not hub.repos


def test_a_link_that_stays_inside_is_refused_too(out, hub):
    (out / ".git").mkdir()
    (out / ".git/config").write_text("a token")
    (out / "README.md").unlink()
    (out / "README.md").symlink_to(".git/config")
    with pytest.raises(ShardsmithError, match="is a link"):
        shardsmith.push(out, "user/notes")


@pytest.mark.parametrize("name", ["lock", "scratch", "staged/a.receipt", "plan", "plan/parts", "slurm"])
def test_no_link_is_written_through_in_the_hidden_folder(source, out, outside, name):
    build(source, out, plan_only=True, parts=1)
    link_out(out / ".shardsmith" / name, outside)
    before = contents(outside)
    for command in (Part(str(out), 0, 1), lambda: publish(out), lambda: build(source, out)):
        with pytest.raises(ShardsmithError, match=f"{name} is a link"):
            command()
    assert contents(outside) == before


@pytest.mark.parametrize(("name", "format"), [("_set_aside", "parquet"), (".nv-meta", "webdataset")])
def test_a_link_where_new_files_would_go_is_refused(source, out, outside, name, format):
    (out / name).symlink_to(outside)
    (out / "data/train/mine.parquet").touch()
    with pytest.raises(ShardsmithError, match=f"{name} is a link"):
        build(source, out, format=format)
    assert os.listdir(outside) == ["diary.txt"] and texts(out) == NOTES


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_the_report_and_the_note_of_damage_replace_a_link(out, outside, link):
    for name in ("report.html", ".shardsmith/damaged.json"):
        link(outside / "diary.txt", out / name)
    assert write_report(out).read_text().startswith("<!")
    (out / SHARD).write_bytes(b"cut")
    assert [(problem.path, problem.kind) for problem in verify(out).problems] == [(SHARD, "damaged")]
    assert len(json.loads((out / ".shardsmith/damaged.json").read_text())) == 1
    assert (outside / "diary.txt").read_text() == "private"


def test_a_copy_of_hard_links_is_rebuilt_apart_from_its_original(source, out, outside):
    (out / ".shardsmith/lock").write_text("not ours")
    copy, before = shutil.copytree(out, outside / "copy", copy_function=os.link), contents(out)
    build(source, copy, limit=1)
    assert texts(copy) == NOTES[:1] and contents(out) == before


@pytest.mark.parametrize("name", ["", "data", "data/train"])
def test_out_and_data_may_be_links(source, out, outside, hub, name):
    link_out(out / name, outside)
    (out / "unrelated").symlink_to(outside)
    assert all(command(out) is not None for command in READERS.values())
    (out / SHARD).write_bytes(b"cut")
    assert build(source, out, shard_samples=2)["shards_built"] == 1
    build(source, out, format="arrow")
    assert texts(out) == NOTES and not verify(out).problems
    assert os.listdir(out / "data/train") == ["train-00000.arrow"] and (out / name).is_symlink()


@pytest.mark.parametrize(
    "stored", sorted(ROOT.glob("tests/stored/1/*/data")), ids=lambda data: data.parent.name
)
def test_the_shards_of_every_format_are_known_behind_a_link(stored, tmp_path, outside):
    link_out(shutil.copytree(stored.parent, tmp_path / "copy") / "data", outside)
    assert shardsmith.info(tmp_path / "copy") == shardsmith.info(stored.parent)


def test_what_is_no_shard_is_not_touched_behind_data_even_with_its_hash(source, out, outside, hub):
    link_out(out / "data", outside)
    (outside / "data/train/diary.txt").write_text("private")
    name_in_manifest(out, "data/train/diary.txt", b"private")
    before = contents(outside)
    for command in [*READERS.values(), lambda out: build(source, out)]:
        with pytest.raises(ShardsmithError, match="no shard's name"):
            command(out)
    assert contents(outside) == before and not hub.repos


@pytest.mark.parametrize(
    ("name", "is_named"),
    [("train-00007.parquet", True), ("train-00002.parquet", False), ("mine.parquet", False)],
)
def test_someone_elses_shard_behind_data_is_neither_deleted_nor_moved(source, out, outside, name, is_named):
    link_out(out / "data", outside)
    (outside / "data/train" / name).write_text("private")
    if is_named:
        name_in_manifest(out, f"data/train/{name}", b"a guess")
    before = contents(outside)
    with pytest.raises(ShardsmithError, match=f"{name} there is no intact shard"):
        build(source, out, shard_samples=1)
    assert contents(outside) == before


def test_a_folder_without_an_intact_shard_is_not_taken_for_a_damaged_one(source, out, outside, hub):
    link_out(out / "data", outside)
    for shard in outside.glob("data/train/*"):
        shard.write_text("private")
    before = contents(outside)
    with pytest.raises(ShardsmithError, match="missing or damaged"):
        shardsmith.push(out, "user/notes")
    with pytest.raises(ShardsmithError, match="no intact shard"):
        build(source, out, shard_samples=2)
    assert contents(outside) == before and not hub.uploads


def test_another_datasets_shards_are_not_rebuilt_through_a_link(source, out, outside):
    other = shutil.copytree(out, outside / "other")
    shutil.rmtree(out / "data")
    (out / "data").symlink_to(other / "data")
    with pytest.raises(ShardsmithError, match="belongs to the dataset in"):
        build(source, out, limit=1)
    assert texts(other) == NOTES


@pytest.mark.parametrize(
    "change",
    [
        lambda splits: splits["train"][0]["files"]["data"].update(path="../outside/diary.txt"),
        lambda splits: splits["train"][0]["files"]["data"].update(sha256="/../../../diary"),
        lambda splits: splits["train"][0].update(fingerprint="../../../outside/diary"),
        lambda splits: (files := splits["train"][0]["files"]).update({"/../../diary": files["data"]}),
        lambda splits: splits.update({"../../outside": []}),
    ],
)
def test_a_manifest_whose_names_leave_out_is_damaged(out, change):
    edit(out / ".shardsmith/manifest.json", lambda stored: change(stored["splits"]))
    assert "manifest.json is damaged" in cli_in_process("info", out, status=1).stderr


@pytest.mark.parametrize("field", [0, 2, 3])
def test_a_plan_whose_names_leave_out_is_damaged(source, out, field):
    build(source, out, plan_only=True)
    edit(out / ".shardsmith/plan/plan.json", lambda plan: plan["shards"][0].__setitem__(field, "../../x"))
    with pytest.raises(ShardsmithError, match=r"The plan in .* is damaged"):
        publish(out)


def test_a_card_cannot_point_at_a_dataset_outside_its_repo(out, outside):
    (outside / "__shards__/default").mkdir(parents=True)
    (outside / "__shards__/default/v").symlink_to(out)
    card = "---\nconfigs: [{data_files: [{path: %s/data/x}]}]\n---\n"
    (outside / "README.md").write_text(card % "__shards__/default/v")
    with pytest.raises(ShardsmithError, match="default/v is a link"):
        texts(outside)
    (repo := out / "repo/__shards__").mkdir(parents=True)
    (repo.parent / "README.md").write_text(card % "__shards__/../..")
    with pytest.raises(ShardsmithError, match="not a Shardsmith dataset"):
        texts(repo.parent)


@pytest.mark.parametrize("is_pushed", [True, False])
def test_a_snapshot_in_the_hubs_cache_is_read_and_never_written_through(source, out, hub, is_pushed):
    if is_pushed:
        shardsmith.push(out, "user/first")
    else:
        files = [path for path in out.rglob("*") if path.is_file()]
        hub.create("user/first", {str(path.relative_to(out)): path.read_bytes() for path in files})
    snapshot = Path(huggingface_hub.snapshot_download("user/first", repo_type="dataset"))
    repo, shard = snapshot.parents[1], next(snapshot.rglob("train-00000.parquet"))
    # As the client does with a file that Xet stores.
    (shared := repo.parent / "blobs/ab").mkdir(parents=True)
    (blob := shard.resolve()).symlink_to(blob.rename(shared / ("ab" * 32)))
    before = contents(repo / "blobs")
    assert all(command(snapshot) is not None for command in READERS.values())
    assert texts(snapshot) == texts("hf://datasets/user/notes") == NOTES and not verify(snapshot).problems
    with pytest.raises(ShardsmithError):
        build(source, snapshot)
    assert contents(repo / "blobs") == before

    (others := repo.parent / "datasets--user--private/blobs").mkdir(parents=True)
    blob.unlink()
    blob.symlink_to(shutil.copy(out / SHARD, others / blob.name))
    with pytest.raises(ShardsmithError, match="is a link"):
        texts(snapshot)


@pytest.mark.parametrize("store", [".git/annex/objects/k9/Xf", ".dvc/cache/files/md5/9c"])
def test_files_in_a_version_control_store_are_read(out, tmp_path, store):
    (tmp_path / store).mkdir(parents=True)
    link_out(out / SHARD, tmp_path / store)
    assert texts(out) == NOTES and not verify(out).problems
