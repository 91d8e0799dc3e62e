"""The real Hub client and stock `datasets`, against a stand-in on loopback."""

import errno
import io
import json
import logging
import os
import subprocess
import time
from types import SimpleNamespace

import datasets
import httpx2
import huggingface_hub
import PIL.Image
import pytest
from click.testing import CliRunner
from datasets import Value, load_dataset
from support import notes
from support.hub import HANG_UP, LOST_ANSWER, READ_TOKEN, SILENCE, Refusal, use_xet
from support.notes import write_notes
from support.outputs import COMMAND, IN_PROCESS, cli_in_process, python
from support.rows import build_rows

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.hub import commits, timeouts
from shardsmith.hub.failures import HubFailure, failure_of
from shardsmith.hub.repo import Repo
from shardsmith.scripts.dataset import push

REPO = "user/numbers"


def build(out, numbers, **options):
    build_rows(out, {"n": Value("int32")}, {"train": [{"n": n} for n in numbers]}, **IN_PROCESS, **options)
    return out


def loaded(*config, **options):
    return [row["n"] for row in load_dataset(REPO, *config, split="train", **options)]


@pytest.fixture
def waits(hub, monkeypatch):
    """Our waits. They and the client's own move the Hub's clock, and take no time."""
    ours = []

    def sleep(seconds):
        hub.now += seconds

    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=lambda s: sleep(s) or ours.append(s)))
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=sleep, time=time.time))
    monkeypatch.setattr(commits, "monotonic", lambda: hub.now)
    return ours


@pytest.fixture
def xet(hub, monkeypatch, tmp_path):
    use_xet(monkeypatch, tmp_path)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Six shards, which no test changes."""
    return build(tmp_path_factory.mktemp("numbers") / "out", range(6), shard_samples=1)


def assert_published(hub, built):
    files = hub.repos[REPO].files()
    shards = [content for path, content in sorted(files.items()) if path.endswith(".parquet")]
    assert shards == [path.read_bytes() for path in sorted(built.glob("data/train/*"))]
    assert b"num_examples: 6" in files["README.md"]


def notices(caplog):
    return [
        line for name, level, line in caplog.record_tuples if (name, level) == ("shardsmith", logging.WARNING)
    ]


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_stock_datasets_loads_what_was_pushed_and_a_second_push_commits_nothing(hub, out, format):
    summary = shardsmith.push(build(out, range(9), shard_samples=4, format=format), "numbers")
    assert (summary["repo_id"], summary["commits"], hub.repos[REPO].private) == (REPO, 2, True)
    assert loaded() == loaded(streaming=True) == list(range(9))
    assert [row["n"] for row in shardsmith.read(f"hf://datasets/{REPO}")] == list(range(9))
    assert sorted(hub.objects.values()) == sorted(path.read_bytes() for path in out.glob("data/train/*"))
    build(out, range(9), shard_samples=4, format=format, overwrite=True)
    assert shardsmith.push(out, REPO)["commits"] == 0 and len(hub.repos[REPO].log) == 2


def test_the_repo_is_the_old_dataset_until_the_last_commit(hub, out, monkeypatch):
    monkeypatch.setattr(commits, "_FIRST_FILES", 4)
    shardsmith.push(build(out, [-1, -2]), REPO)
    repo = hub.repos[REPO]
    old_commits, old_files = set(repo.commits), set(repo.files())
    shardsmith.push(build(out, range(4), shard_samples=1), REPO)
    *between, _ = [commit for commit in repo.commits if commit not in old_commits]
    assert len(between) == 2
    assert all(loaded(revision=commit) == [-1, -2] for commit in between)
    assert loaded() == list(range(4))
    assert old_files & set(repo.files()) == {".gitattributes", "README.md"}


def test_after_a_kill_only_what_is_missing_is_sent(hub, out):
    build(out, range(30), shard_samples=1)
    process = subprocess.Popen([COMMAND, "push", out, REPO], stderr=subprocess.DEVNULL)
    hub.faults["lfs_batch"] = [None, process.kill]
    assert process.wait(120) < 0
    with pytest.raises(datasets.data_files.EmptyDatasetError):
        loaded()
    summary = json.loads(cli_in_process("push", out, REPO, "--json").stdout)
    assert summary["files_uploaded"] == 60 and len(hub.uploads) == len(set(hub.uploads)) == 30
    assert loaded(streaming=True) == list(range(30))


def test_an_abandoned_push_is_cleared_by_the_next(hub, out):
    hub.faults["commit"] = [None, 400]
    with pytest.raises(ShardsmithError, match="again to continue"):
        shardsmith.push(build(out, [1]), REPO)
    shardsmith.push(build(out, [2]), REPO)
    assert sum(path.endswith(".parquet") for path in hub.repos[REPO].files()) == 1


def test_it_backs_off_where_the_client_does_not(hub, out, waits):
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
    assert f'load_dataset("{REPO}")' in cli_in_process("build", source, out, *flags).stdout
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


def test_xet_uploads_the_shards_through_its_transient_errors(hub, built, xet, waits):
    hub.faults = {"xet_token": [503, 429], "xet_xorb": [HANG_UP, 401], "xet_shard": [500]}
    shardsmith.push(built, REPO)
    assert_published(hub, built)
    # Its error does not tell when the rate limit ends, so the whole window is waited out.
    assert waits == [1, 300, 4, 8, 16] and not hub.calls["put"]


@pytest.mark.parametrize(
    ("faults", "message", "retries"),
    [
        ({"xet_token": [503] * 10}, "a request to the Hub failed.*503.*again to continue", 9),
        ({"xet_token": [401]}, "refused the token.*hf auth login", 0),
        ({"xet_xorb": [403]}, "may not write.*storage quota", 0),
    ],
)
def test_a_failure_of_xet_is_told_as_the_hubs(hub, built, xet, waits, faults, message, retries):
    hub.faults = faults
    with pytest.raises(ShardsmithError, match=message) as raised:
        shardsmith.push(built, REPO)
    assert type(raised.value.__cause__) is ConnectionError and len(waits) == retries
    assert str(built) not in str(raised.value)


def test_a_build_does_not_blame_its_folder_for_xet(hub, tmp_path, out, xet):
    hub.faults["xet_token"] = [400]
    with pytest.raises(ShardsmithError, match=f"^The push to {REPO} stopped, as a request to the Hub failed"):
        notes.build(write_notes(tmp_path / "notes", 1), out, push_to_hub=REPO, **IN_PROCESS)
    assert len(shardsmith.read(out)) == 1


@pytest.mark.parametrize("with_xet", [True, False])
def test_a_shard_that_cannot_be_read_is_not_told_as_the_hubs(
    hub, tmp_path, out, waits, monkeypatch, with_xet
):
    if with_xet:
        use_xet(monkeypatch, tmp_path)
    shard = build(out, [1]) / "data/train/train-00000.parquet"
    # After it was hashed.
    hub.faults["preupload"] = [None, None, shard.unlink]
    with pytest.raises(ShardsmithError, match=r"a file on your side.*No such file"):
        shardsmith.push(out, REPO)
    assert not waits


def test_every_kind_of_error_that_xet_has_is_retried_or_explained():
    import hf_xet

    transient = [
        TimeoutError("Timeout: no answer"),
        RuntimeError("Data integrity error: hash mismatch"),
        hf_xet.XetObjectNotFoundError("Not found: a block"),
        hf_xet.XetAuthenticationError("Authentication error: expired"),
    ]
    assert all(failure_of(error, REPO).retry_notice for error in transient)
    assert not failure_of(ValueError("Configuration error: a setting"), REPO).retry_notice
    for local in (
        TimeoutError(errno.ETIMEDOUT, "a network disk"),
        RuntimeError("Task error: I/O error: No space left on device (os error 28)"),
    ):
        assert not isinstance(failure := failure_of(local, REPO), HubFailure) and "your side" in str(failure)


def test_the_rate_limit_is_waited_out_as_its_header_says(hub, built, waits, caplog):
    hub.now, hub.limits["api"] = 60, 4
    hub.used["api", 0] = 4
    shardsmith.push(built, REPO)
    assert_published(hub, built)
    assert waits[0] == 241 and notices(caplog)[0] == "The Hub's rate limit is reached. Trying again in 4 min."


@pytest.mark.parametrize(("now", "minutes"), [(0, 61), (1020, 44)])
def test_the_commit_quota_is_waited_out_with_one_line(hub, built, waits, caplog, now, minutes):
    hub.now, hub.used["commits", 0] = now, 128
    assert shardsmith.push(built, REPO)["commits"] == 2 and len(hub.uploads) == 6
    assert notices(caplog) == [
        f"The Hub's quota for repository commits (128 per hour) is used up. Trying again in {minutes} min."
    ]


def test_a_daily_quota_is_not_waited_for(hub, built, waits):
    def refuse():
        quota = "You have exceeded the rate limit for repository creation (300 per day)."
        raise Refusal(429, error=f"{quota} You can retry this action in about 24 hours.")

    hub.faults["create"] = [refuse]
    with pytest.raises(ShardsmithError, match="about 24 hours"):
        shardsmith.push(built, REPO)
    assert not waits


def test_commits_grow_while_they_are_quick_and_shrink_when_they_fail(hub, waits):
    committing = commits.Commits(Repo(REPO, None, None, None), "Upload")
    hub.faults["commit"] = [None] * 4 + [504]
    committing.add([huggingface_hub.CommitOperationAdd(f"{n}.txt", b"x") for n in range(3100)])
    committing.flush()
    assert list(map(len, hub.repos[REPO].log)) == [100, 200, 400, 800, 500, 1000, 100]


def test_a_commit_holds_only_so_many_bytes_of_small_files(hub, monkeypatch):
    monkeypatch.setattr(commits, "_INLINE_BYTES", 10)
    committing = commits.Commits(Repo(REPO, None, None, None), "Upload")
    names = ["a.txt", "large.tar", "b.txt", "c.txt"]
    committing.add([huggingface_hub.CommitOperationAdd(name, b"12345") for name in names])
    committing.flush()
    assert list(map(len, hub.repos[REPO].log)) == [3, 1]


def test_a_remote_shard_is_sent_from_its_start_again(hub, waits):
    committing = commits.Commits(Repo(REPO, None, None, None), "Upload")
    # One more than the client retries by itself.
    hub.faults["put"] = [503] * 6
    committing.add([huggingface_hub.CommitOperationAdd("a.tar", io.BytesIO(b"whole"))])
    committing.flush()
    assert hub.repos[REPO].files()["a.tar"] == b"whole" and len(waits) == 1


def test_a_slow_upload_is_committed_as_it_goes(hub, built, waits, monkeypatch):
    def crawl():
        hub.now += 160

    monkeypatch.setattr(commits, "_UPLOAD_FILES", 2)
    hub.faults["lfs_batch"] = [crawl, crawl, crawl, 400]
    with pytest.raises(ShardsmithError, match="400"):
        shardsmith.push(built, REPO)
    assert shardsmith.push(built, REPO)["files_uploaded"] == 8 and len(hub.uploads) == 6
    assert_published(hub, built)


@pytest.fixture
def impatient(monkeypatch):
    """Only a request that is about to meet silence times out soon, so a busy machine fails no other."""

    def arrange(hub, *faults):
        def choose(request):
            action = next((name for name, part in faults if part in request.url.path), None)
            is_doomed = (hub.faults.get(action) or [None])[0] in (SILENCE, LOST_ANSWER)
            monkeypatch.setattr(timeouts, "_SECONDS", 0.1 if is_doomed else 60)

        huggingface_hub.set_client_factory(
            lambda: httpx2.Client(timeout=None, event_hooks={"request": [choose]})
        )

    yield arrange
    huggingface_hub.set_client_factory(huggingface_hub.utils._http.default_client_factory)


def test_a_commit_that_lands_without_an_answer_is_not_made_twice(hub, built, waits, impatient):
    impatient(hub, ("commit", "/commit/"))
    hub.faults["commit"] = [LOST_ANSWER, LOST_ANSWER]
    assert shardsmith.push(built, REPO)["commits"] == 2 == hub.calls["commit"] == len(waits)
    assert_published(hub, built)
    assert not hub.calls["waited in vain"]


def test_every_call_times_out_and_the_users_client_stays_as_it_is(hub, out, waits, impatient):
    calls = {
        "create": "/create",
        "tree": "/tree",
        "validate": "/validate",
        "lfs_batch": "/batch",
        "put": "/lfs/",
    }
    impatient(hub, *calls.items())
    hub.faults = {name: [SILENCE] for name in calls}
    client = huggingface_hub.get_session()
    hooks = list(client.event_hooks["request"])
    shardsmith.push(build(out, [1]), REPO)
    assert not any(hub.faults.values()) and not hub.calls["waited in vain"]
    assert huggingface_hub.get_session() is client and client.event_hooks["request"] == hooks


def test_a_client_made_during_a_push_times_out_too_but_only_for_our_requests(hub):
    def limit(agent):
        answer = huggingface_hub.get_session().get(hub.url, headers={"User-Agent": agent})
        return answer.request.extensions["timeout"]["read"]

    with timeouts.timing_out():
        huggingface_hub.close_session()
        assert (limit("shardsmith/1"), limit("other/1")) == (120, None)
    assert limit("shardsmith/1") is None


BAD_LICENSE = b"---\nlicense: mine\n---\n"


@pytest.mark.parametrize("place", ["repo", "folder"])
def test_a_card_that_the_hub_refuses_stops_a_push_and_a_build_before_they_start(hub, tmp_path, out, place):
    card = build(out, [1]) / "README.md"
    if place == "repo":
        hub.create(REPO, {"README.md": BAD_LICENSE})
    else:
        card.write_bytes(card.read_bytes().replace(b"---\n", BAD_LICENSE[:-4], 1))
    message = f'^The Hub refuses the card for {REPO}: "license" must be one of'
    with pytest.raises(ShardsmithError, match=message):
        shardsmith.push(out, REPO)
    with pytest.raises(ShardsmithError, match=message):
        notes.build(write_notes(tmp_path / "notes", 1), out, push_to_hub=REPO, overwrite=True)
    assert not hub.uploads and not hub.repos[REPO].log and shardsmith.read(out)[0]["n"] == 1


def test_a_repos_card_that_is_not_utf8_is_not_garbled(hub, built):
    hub.create(REPO, {"README.md": "Données".encode("cp1252")})
    with pytest.raises(ShardsmithError, match="not UTF-8"):
        shardsmith.push(built, REPO)


def test_both_cards_keep_their_bytes_through_a_rebuild_and_a_push(hub, out):
    theirs = "\ufeff---\r\n# Norwegian\r\nlanguage: [no]\r\nversion: 1.10  # not 1.1\r\n".encode()
    repo = hub.create(REPO, {"README.md": theirs + b"---\r\nOurs.\r\n"})
    card, mine = build(out, [1]) / "README.md", b"# Why\r\ntags: [ 'a', on ]\r\n"
    small = b"- {config_name: small, data_files: 'data/train/*-00000.parquet'}  # mine\r\n"
    written = (
        card.read_bytes().replace(b"\n", b"\r\n").replace(b"dataset_info:", small + mine + b"dataset_info:")
    )
    card.write_bytes(b"\xef\xbb\xbf" + written)
    build(out, [2, 3], shard_samples=1)
    rebuilt = card.read_bytes()
    assert rebuilt.startswith(b"\xef\xbb\xbf---\r\n") and small + mine in rebuilt
    assert rebuilt.count(b"\n") == rebuilt.count(b"\r\n") and cli_in_process("verify", out).exit_code == 0
    assert load_dataset(str(out), "small", split="train")["n"] == [2]

    shardsmith.push(out, REPO)
    pushed = repo.files()["README.md"]
    assert pushed.startswith(theirs + mine + b"configs:\r\n") and b"---\r\nOurs.\r\n<!--" in pushed
    assert loaded() == [2, 3] and shardsmith.push(out, REPO)["commits"] == 0
