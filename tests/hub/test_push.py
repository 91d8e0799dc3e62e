"""The real Hub client and stock `datasets`, against a stand-in on loopback."""

import json
import os
import subprocess

import datasets
import PIL.Image
import pytest
from click.testing import CliRunner
from datasets import Value, load_dataset
from support import notes
from support.hub import READ_TOKEN
from support.notes import write_notes
from support.outputs import COMMAND, IN_PROCESS, cli, cli_in_process, python
from support.rows import build_rows

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.scripts.dataset import push

REPO = "user/numbers"


def build(out, numbers, **options):
    build_rows(out, {"n": Value("int32")}, {"train": [{"n": n} for n in numbers]}, **IN_PROCESS, **options)
    return out


def loaded(*config, **options):
    return [row["n"] for row in load_dataset(REPO, *config, split="train", **options)]


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_stock_datasets_loads_what_was_pushed_and_a_second_push_commits_nothing(hub, out, format):
    summary = shardsmith.push(build(out, range(9), shard_samples=4, format=format), "numbers")
    assert (summary["repo_id"], summary["commits"], hub.repos[REPO].private) == (REPO, 2, True)
    assert loaded() == loaded(streaming=True) == list(range(9))
    assert [row["n"] for row in shardsmith.read(f"hf://datasets/{REPO}")] == list(range(9))
    assert sorted(hub.objects.values()) == sorted(path.read_bytes() for path in out.glob("data/train/*"))
    build(out, range(9), shard_samples=4, format=format, overwrite=True)
    assert shardsmith.push(out, REPO)["commits"] == 0 and len(hub.repos[REPO].log) == 2


def test_the_repo_is_the_old_dataset_until_the_last_commit(hub, out):
    shardsmith.push(build(out, [-1, -2]), REPO)
    repo = hub.repos[REPO]
    old_commits, old_files = set(repo.commits), set(repo.files())
    shardsmith.push(build(out, range(60), shard_samples=1), REPO)
    *between, _ = [commit for commit in repo.commits if commit not in old_commits]
    assert len(between) == 3 and max(map(len, repo.log)) <= 100
    assert all(loaded(revision=commit) == [-1, -2] for commit in between)
    assert loaded() == list(range(60))
    assert old_files & set(repo.files()) == {".gitattributes", "README.md"}


def test_after_a_kill_only_what_is_missing_is_sent(hub, out):
    build(out, range(60), shard_samples=1)
    process = subprocess.Popen([COMMAND, "push", out, REPO], stderr=subprocess.DEVNULL)
    hub.faults["lfs_batch"] = [None, process.kill]
    assert process.wait(120) < 0
    with pytest.raises(datasets.data_files.EmptyDatasetError):
        loaded()
    summary = json.loads(cli_in_process("push", out, REPO, "--json").stdout)
    assert summary["files_uploaded"] == 70 and len(hub.uploads) == len(set(hub.uploads)) == 60
    assert loaded(streaming=True) == list(range(60))


def test_an_abandoned_push_is_cleared_by_the_next(hub, out):
    hub.faults["commit"] = [None, 400]
    with pytest.raises(ShardsmithError, match="again to continue"):
        shardsmith.push(build(out, [1]), REPO)
    shardsmith.push(build(out, [2]), REPO)
    assert sum(path.endswith(".parquet") for path in hub.repos[REPO].files()) == 1


def test_it_backs_off_where_the_client_does_not(hub, out):
    hub.faults = {
        "create": [429, 503],
        "validate": [502],
        "commit": [500, None, 429],
        "tree": [500],
        "info": [504],
    }
    shardsmith.push(build(out, [1]), REPO)
    assert not any(hub.faults.values()) and loaded() == [1]
    hub.faults = {"create": [503] * 20}
    with pytest.raises(ShardsmithError, match="503"):
        shardsmith.push(out, REPO)


def test_other_configs_files_and_prose_are_kept(hub, out):
    datasets.Dataset.from_dict({"n": [7]}).push_to_hub(REPO, "theirs")
    repo = hub.repos[REPO]
    shardsmith.push(build(out, [1]), REPO, config_name="hi")
    beside = next(path for path in repo.files() if path.startswith("__") and "data/" in path) + ".notes"

    def edit():
        card = repo.files()["README.md"].replace(b"---\n", b"---\nlicense: mit\n", 1) + b"\nPlease cite us.\n"
        repo.commit({**repo.files(), "README.md": card, beside: b"mine"})

    # The edit lands between our reading the card and committing it.
    hub.faults["commit"] = [None, edit]
    shardsmith.push(build(out, [2]), REPO, config_name="hi")
    shardsmith.push(build(out, [3]), REPO)
    assert (loaded("theirs"), loaded("hi"), loaded()) == ([7], [2], [3])
    assert shardsmith.read(f"hf://datasets/{REPO}/__shards__/hi")[0]["n"] == 2
    card = repo.files()["README.md"].decode()
    assert "license: mit" in card and "Please cite us." in card and f'load_dataset("{REPO}", "hi")' in card
    assert repo.files()[beside] == b"mine" and beside.removesuffix(".notes") not in repo.files()


def test_a_repo_without_a_card_keeps_loading_its_own_files(hub, out):
    hub.create(REPO, {"train.parquet": (build(out, [7]) / "data/train/train-00000.parquet").read_bytes()})
    hub.faults["commit"] = [None, 400]
    with pytest.raises(ShardsmithError):
        shardsmith.push(build(out, [1]), REPO, config_name="ours")
    assert loaded() == [7]
    shardsmith.push(out, REPO, config_name="ours")
    assert (loaded(), loaded("ours")) == ([7], [1])
    with pytest.raises(ShardsmithError, match="are parquet files"):
        shardsmith.push(build(out, [1], format="arrow"), REPO, config_name="unreadable")


def test_a_branch_is_created_and_main_left_alone(hub, out):
    shardsmith.push(build(out, [1]), REPO, private=False)
    shardsmith.push(build(out, [2]), REPO, revision="draft/2")
    assert (loaded(), loaded(revision="draft/2"), hub.repos[REPO].private) == ([1], [2], False)
    with pytest.raises(ShardsmithError, match="is public"):
        shardsmith.push(out, REPO, private=True)


def test_nothing_is_published_with_a_damaged_or_ignored_shard(hub, out):
    hub.create(REPO, {".gitignore": b"*.parquet"})
    with pytest.raises(ShardsmithError, match="gitignore"):
        shardsmith.push(build(out, [1]), REPO)
    shard = out / "data/train/train-00000.parquet"
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(ShardsmithError, match="damaged"):
        shardsmith.push(out, "user/other")
    assert not any("README.md" in repo.files() for repo in hub.repos.values())


@pytest.mark.parametrize(
    ("token", "message"),
    [("", "no Hugging Face token"), ("hf_wrong", "401.*hf auth login"), (READ_TOKEN, "403.*write")],
)
def test_a_bad_token_stops_a_build_before_it_starts(hub, tmp_path, out, monkeypatch, token, message):
    hub.create(REPO)
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(ShardsmithError, match=message):
        shardsmith.build(write_notes(tmp_path / "notes", 1), out, builder=notes.__file__, push_to_hub=REPO)
    assert not out.exists()


def test_build_and_push_sends_no_local_path_and_no_reject(hub, tmp_path, out):
    source = write_notes(tmp_path / "notes", ["a", "bad"])
    flags = ["--builder", notes.__file__, "--media-root", tmp_path, "--push-to-hub", REPO, "--public"]
    assert f'load_dataset("{REPO}")' in cli("build", source, out, *flags).stdout
    assert load_dataset(REPO, split="train")["text"] == ["a"] and not hub.repos[REPO].private
    uploaded = b"".join(hub.repos[REPO].files().values())
    assert all(secret not in uploaded for secret in (os.fsencode(tmp_path), b"the note is bad", b"0001.txt"))


def test_stock_push_to_hub_of_a_loaded_builder(hub, tmp_path):
    code = """
import sys, datasets, shardsmith
datasets.config.USE_PARQUET_EXPORT = False
built = datasets.load_dataset(sys.argv[1], data_dir=sys.argv[2])
built.push_to_hub("user/notes")
assert list(datasets.load_dataset("user/notes", split="train")) == list(built["train"])
print(len(built["train"]))
"""
    assert python(code, notes.__file__, write_notes(tmp_path / "notes", 3)).stdout == "3\n"


def test_what_would_stop_the_push_stops_the_build_before_it_starts(hub, tmp_path, out):
    source = write_notes(tmp_path / "notes", 1)
    with pytest.raises(ShardsmithError, match="Did you mean --width"):
        notes.build(source, out, push_to_hub=REPO, widht=2)
    assert not hub.repos
    for files, message in [
        ({"train.csv": b"n\n1\n"}, "are csv files"),
        ({"README.md": b"---\nconfigs: [a, b]\n---\n"}, f"{REPO} cannot be updated.*configs must list"),
    ]:
        hub.create(REPO, files)
        with pytest.raises(ShardsmithError, match=message):
            notes.build(source, out, push_to_hub=REPO, config_name="ours")
        assert not out.exists()


def test_a_format_with_a_hidden_card_brings_its_prose_and_the_printed_line_loads_it(hub, tmp_path, out):
    (tmp_path / "pets/cat").mkdir(parents=True)
    PIL.Image.new("RGB", (4, 4)).save(tmp_path / "pets/cat/a.png")
    shardsmith.build(tmp_path / "pets", out, format="petastorm", num_proc=1)
    with open(out / "_README.md", "a") as card:
        card.write("Please cite us.\n")
    flags = [str(out), REPO, "--revision", "draft/2", "--config-name", "cats"]
    line = CliRunner().invoke(push, flags).stdout.partition("Load it with: ")[2]
    assert len(eval(line)) == 1 and b"Please cite us." in hub.repos[REPO].files("draft/2")["README.md"]
