"""Workers that crash or hang, and disks that fail."""

import math
import multiprocessing
import os
import resource
import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest
from support import notes
from support.clusters import wait_until
from support.notes import build, texts, write_notes
from support.outputs import COMMAND, published_bytes, rejects

import shardsmith
from shardsmith import Media, Record, ShardsmithError
from shardsmith.building import orders
from shardsmith.building.fatal_rows import past_limit
from shardsmith.building.tally import Tally
from shardsmith.dataset.verify import verify
from shardsmith.formats.arrow import ArrowFormat
from shardsmith.storage.files import HashedFile
from shardsmith.workers import pool


def test_a_crash_or_a_hang_costs_only_its_row(tmp_path, out, format):
    fatal = {3: "crash", 4: "exit", 50: "hang", 127: "killed", 199: "crash"}
    source = write_notes(tmp_path / "notes", [fatal.get(n, f"note {n}") for n in range(200)])
    build(source, out, format=format, num_proc=2, shard_samples=128, sample_timeout=0.5)
    assert texts(out) == [f"note {n}" for n in range(200) if n not in fatal]
    worker = "the worker that processed it"
    assert [(reject["source"], reject["reason"], reject["detail"]) for reject in rejects(out)] == [
        ("notes/train/0003.txt", "crash", f"{worker} crashed (SIGSEGV)"),
        ("notes/train/0004.txt", "crash", f"{worker} exited with code 3"),
        ("notes/train/0050.txt", "timeout", f"{worker} was stopped after 0.5 s, by --sample-timeout"),
        ("notes/train/0127.txt", "crash", f"{worker} was killed (SIGKILL), as when memory runs out"),
        ("notes/train/0199.txt", "crash", f"{worker} crashed (SIGSEGV)"),
    ]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_crashes_give_the_same_bytes_on_any_number_of_workers(tmp_path, out, monkeypatch, method):
    crashes = range(0, 100, 10 if method == "fork" else 100)
    source = write_notes(tmp_path / "notes", ["crash" if n in crashes else "fine" for n in range(100)])
    build(source, tmp_path / "many", num_proc=4, shard_samples=7)
    monkeypatch.setenv("SHARDSMITH_START_METHOD", method)
    assert build(source, out, shard_samples=7)["splits"]["train"]["rejected"] == len(crashes)
    assert published_bytes(out) == published_bytes(tmp_path / "many")


def test_a_worker_that_is_killed_once_costs_no_row(tmp_path, out):
    source = write_notes(tmp_path / "notes", rows := ["a", f"once:{tmp_path}/mark", "b"])
    build(source, out)
    assert (tmp_path / "mark").exists() and texts(out) == rows


def test_a_row_that_works_alone_is_never_blamed(tmp_path, out):
    with pytest.raises(ShardsmithError, match=r"crashed \(SIGSEGV\).*0000\.txt.*no single row is the cause"):
        build(write_notes(tmp_path / "notes", ["poison", "victim", *["fine"] * 62]), out)
    assert not (out / "rejects.jsonl").exists()


def test_a_crash_in_the_formats_encoder_is_traced_to_its_row(tmp_path, out, monkeypatch):
    def encode(self, samples, encode=ArrowFormat.encode):
        return notes.segfault() if "odd" in [row["text"] for row in samples] else encode(self, samples)

    monkeypatch.setattr(ArrowFormat, "encode", encode)
    build(write_notes(tmp_path / "notes", ["a", "odd", *["b"] * 126]), out, format="arrow")
    assert [reject["key"] for reject in rejects(out)] == ["0001"] and len(texts(out)) == 127


def test_on_error_fail_stops_at_a_crash(tmp_path, out):
    with pytest.raises(ShardsmithError, match=r"0001\.txt: the worker that processed it crashed"):
        build(write_notes(tmp_path / "notes", ["a", "crash"]), out, on_error="fail")


def test_another_timeout_builds_just_the_shards_with_a_timeout_again(tmp_path, out):
    source = write_notes(tmp_path / "notes", ["a", "b", "slow", "c"])
    build(source, out, shard_samples=2, sample_timeout=0.25)
    assert texts(out) == list("abc")
    assert build(source, out, shard_samples=2, sample_timeout=0.25)["shards_built"] == 0
    assert build(source, out, shard_samples=2)["shards_built"] == 1
    assert texts(out) == ["a", "b", "slow", "c"]


def test_the_default_timeout_grows_with_the_media():
    rows = [Record("a", {"videos": [Media("a.mp4", "a.mp4", size)]}) for size in (1000, 600_000_000)]
    small, large = range(1), range(1, 2)
    assert [past_limit(None, rows, small, spent) for spent in (119, 120)] == [None, 120]
    assert [past_limit(None, rows, large, spent) for spent in (6119, 6120)] == [None, 6120]
    assert past_limit(math.inf, rows, small, 10**9) is None


def test_one_worker_without_a_timeout_is_the_callers_own_process(source, out, tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES_WORKERS", str(workers := tmp_path / "workers"))
    workers.mkdir()
    build(source, out, sample_timeout="none")
    assert os.listdir(workers) == [str(os.getpid())]


def test_a_build_runs_within_a_pools_process(source, out):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(build, (source, out), {"num_proc": 2})
    assert len(texts(out)) == 40


def test_an_error_of_the_disk_in_a_processor_is_no_reject(source, out, monkeypatch):
    (source / "train/0035.txt").write_text("disk")
    monkeypatch.setenv("NOTES_DISK_FULL", "1")
    with pytest.raises(ShardsmithError, match=r"No space left on device.*0035\.txt"):
        build(source, out, shard_samples=10, num_proc=2)
    monkeypatch.delenv("NOTES_DISK_FULL")
    assert (build(source, out, shard_samples=10)["shards_reused"], rejects(out)) == (3, [])


def build_under_a_size_limit(source, out, format):
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    with pytest.raises(ShardsmithError, match=r"File too large.*run the same command again"):
        build(source, out, format=format, shard_samples=10)


def test_a_file_size_limit_fails_the_build_and_it_resumes(source, out, format):
    (source / "train/0035.txt").write_text(os.urandom(150_000).hex())
    context = multiprocessing.get_context("fork")
    (process := context.Process(target=build_under_a_size_limit, args=(source, out, format))).start()
    process.join()
    assert process.exitcode == 0
    assert (build(source, out, format=format, shard_samples=10)["shards_reused"], rejects(out)) == (3, [])


@pytest.fixture
def disk(tmp_path):
    """A real file system of the test's own, and a function that changes its options."""
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user cannot mount a tmpfs")
    yield folder, lambda options: subprocess.run(["mount", "-o", f"remount,{options}", folder], check=True)
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_disk_that_fills_up_at_any_point_fails_the_build_and_it_resumes(source, tmp_path, disk, format):
    (folder, remount), options = disk, {"format": format, "shard_samples": 10, "num_proc": 2}
    build(source, tmp_path / "unbroken", **options)
    failures = []
    for kilobytes in range(4, 2000, 8 if format != "webdataset" else 24):
        remount(f"size={kilobytes}k")
        try:
            build(source, folder / "out", **options)
            break
        except ShardsmithError as error:
            failures.append(str(error))
            with pytest.raises(ShardsmithError):
                texts(folder / "out")
    assert len(failures) > 5 and all("No space left on device" in message for message in failures), failures
    assert published_bytes(folder / "out") == published_bytes(tmp_path / "unbroken")


def test_a_read_only_out_fails_with_the_cause_and_keeps_the_dataset(source, disk, format):
    folder, remount = disk
    build(source, folder / "out", format=format, limit=5)
    remount("ro")
    for name in ("out", "new"):
        with pytest.raises(ShardsmithError, match="Read-only file system"):
            build(source, folder / name, format=format)
    assert len(texts(folder / "out")) == 5
    remount("rw")
    build(source, folder / "out", format=format)
    assert (len(texts(folder / "out")), rejects(folder / "out")) == (40, [])


def test_data_may_be_a_link_to_another_disk(source, out, disk):
    build(source, out, limit=5)
    shutil.move(out / "data", disk[0] / "data")
    (out / "data").symlink_to(disk[0] / "data")
    build(source, out, shard_samples=10)
    assert len(texts(out)) == 40 and len(os.listdir(disk[0] / "data/train")) == 4


def test_after_a_crash_a_shard_is_not_started_over_for_each_further_one(tmp_path, out):
    class Counting(notes.Grid):
        def process(self, record):
            with open(tmp_path / "calls", "a") as calls:
                calls.write(".")
            return super().process(record)

    source = write_notes(tmp_path / "notes", ["fine" if n % 20 < 19 else "crash" for n in range(200)])
    build(source, out, processor=Counting)
    assert len(texts(out)) == 190 and (tmp_path / "calls").stat().st_size < 300


def test_workers_write_their_own_shards_and_share_the_last(tmp_path, out, monkeypatch):
    def noting(function, name):
        def noted(*arguments):
            with open(tmp_path / name, "a") as log:
                print(os.getpid(), file=log)
            return function(*arguments)

        return noted

    monkeypatch.setattr(orders, "build_shard", noting(orders.build_shard, "writers"))
    monkeypatch.setattr(orders, "_encode_to_file", noting(orders._encode_to_file, "shared"))
    source = write_notes(tmp_path / "notes", ["fine"] * 64 * 4)
    build(source, out, shard_samples=64, num_proc=1)
    assert not (tmp_path / "shared").exists()
    monkeypatch.setenv("NOTES_DELAY", "0.002")
    build(source, tmp_path / "three", shard_samples=64, num_proc=3)
    writers, sharing = ({*map(int, (tmp_path / name).read_text().split())} for name in ("writers", "shared"))
    assert len(writers) == 4 and os.getpid() not in writers and len(sharing) > 1
    assert published_bytes(out) == published_bytes(tmp_path / "three")


def test_a_writer_that_is_killed_costs_no_row(source, tmp_path, out, monkeypatch):
    def finish(self, finish=HashedFile.finish):
        if not (mark := tmp_path / "mark").exists():
            mark.touch()
            notes.FATAL["killed"]()
        return finish(self)

    monkeypatch.setattr(HashedFile, "finish", finish)
    build(source, out, num_proc=2)
    assert (tmp_path / "mark").exists() and texts(out) == [f"note {n}" for n in range(40)]


def test_rows_that_hang_stop_the_build_as_they_pass_the_limit(tmp_path, out, monkeypatch):
    monkeypatch.setattr(pool, "_POLL_SECONDS", 0.01)
    with pytest.raises(ShardsmithError, match=r"11 of 2,048 rows were rejected \(timeout 11\)"):
        build(write_notes(tmp_path / "notes", ["hang"] * 2048), out, sample_timeout=0.01, max_rejects=10)


@pytest.mark.parametrize("ending", ["timeout", "crash", "kill", "success"])
def test_a_program_that_a_step_started_ends_with_its_worker(tmp_path, out, ending):
    class Starting(notes.Grid):
        def process(self, record):
            # The shell is gone at once, so the program is not even the worker's child.
            os.system(f"sleep 600 & echo $! >> {tmp_path}/programs")
            return super().process(record)

    def is_running(number):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(int(number)).status() != psutil.STATUS_ZOMBIE

    text = {"crash": "crash", "success": "fine"}.get(ending, "hang")
    options = {"processor": Starting, "sample_timeout": 0.25 if ending == "timeout" else None}
    arguments = write_notes(tmp_path / "notes", [text, "fine"]), out
    (
        process := multiprocessing.get_context("fork").Process(target=build, args=arguments, kwargs=options)
    ).start()
    wait_until(lambda: (tmp_path / "programs").exists() and (tmp_path / "programs").read_text())
    if ending == "kill":
        process.kill()
    process.join()
    wait_until(lambda: not any(map(is_running, (tmp_path / "programs").read_text().split())), 10)


def removing(remove):
    """A processor under which someone else calls `remove` at the first row."""

    class Meanwhile(notes.Grid):
        def process(self, record):
            if record.key == "0000":
                remove()
            return super().process(record)

    return Meanwhile


def test_a_file_that_is_removed_after_the_listing_is_a_reject_until_it_is_back(source, tmp_path, out):
    note, away = source / "train/0015.txt", tmp_path / "away"
    step = removing(lambda: away.exists() or note.rename(away))
    assert build(source, out, processor=step)["splits"]["train"]["rejected_by_reason"] == {"missing_media": 1}
    shutil.copy2(away, note)
    assert build(source, out, processor=step)["splits"]["train"]["rows"] == 40


@pytest.mark.parametrize("with_folder", [True, False])
def test_a_corpus_that_vanishes_is_a_failure_whatever_the_limit(source, out, with_folder):
    step = removing(lambda: (shutil.rmtree(source), with_folder or (source / "train").mkdir(parents=True)))
    with pytest.raises(ShardsmithError, match=r"gone .*since the corpus was listed"):
        build(source, out, processor=step, max_rejects="100%")
    assert not (out / ".shardsmith/manifest.json").exists()


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-", "<&- >&- 2>&-"])
def test_a_closed_or_full_stderr_does_not_end_a_build(source, tmp_path, out, redirection):
    (script := tmp_path / "noisy.py").write_text(
        "import contextlib, os, sys, shardsmith\n"
        "class Noisy(shardsmith.Processor):\n"
        "    def process(self, record):\n"
        "        print('from Python', file=sys.stderr)\n"
        "        with contextlib.suppress(OSError):\n"
        "            os.write(2, b'from a decoder')\n"
        "        return super().process(record)\n"
    )
    command = [COMMAND, "build", source, out, "--builder", notes.__file__, "--processor", script]
    buffered = {**os.environ, "PYTHONUNBUFFERED": ""}
    subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *command], env=buffered, check=True)
    assert len(shardsmith.read(out)) == 40 and not verify(str(out), deep=True).problems


def test_a_run_that_stopped_at_a_limit_which_no_longer_holds_is_built_again(tmp_path, out, monkeypatch):
    # As when another run's rejects have passed on a second try since this one was given its room.
    stale, given = {0, 1, 7}, Tally.run

    def run(self, shard, number, *rest):
        fresh = given(self, shard, number, *rest)
        return stale.remove(number) or replace(fresh, max_rejects=0) if number in stale else fresh

    monkeypatch.setattr(Tally, "run", run)
    source = write_notes(tmp_path / "notes", ["bad" if n in (0, 2, 14) else "fine" for n in range(64)])
    assert build(source, out, num_proc=2)["splits"]["train"]["rejected"] == 3 and len(texts(out)) == 61
