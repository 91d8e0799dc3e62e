"""Guarantee 3, with real processes and signals. `make soak` sets SHARDSMITH_KILLS to 50."""

import itertools
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import datasets
import psutil
import pytest
from support import notes
from support.notes import IS_SOAK, KILLS, build, build_in_process, stock_texts, texts, write_notes
from support.outputs import COMMAND, allow_ctrl_c, published_bytes

from shardsmith import ShardsmithError
from shardsmith.dataset.verify import verify


def forked(function, *arguments):
    """A process without a second of imports, so that every moment falls within the build."""
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


def as_seen_by_both_readers(out):
    seen = [None, None]
    with suppress(ShardsmithError):
        seen[0] = texts(out)
    # `datasets` would take a folder that does not exist for a name on the Hub.
    with suppress(FileNotFoundError, datasets.data_files.EmptyDatasetError):
        seen[1] = stock_texts(out) if out.exists() else None
    return seen


def build_until_step(source, out, options, step):
    """Dies by SIGKILL just before its `step`th change to a file's name."""
    steps = itertools.count()

    def guarded(function):
        def call(*args, **kwargs):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*args, **kwargs)

        return call

    os.replace, os.unlink = guarded(os.replace), guarded(os.unlink)
    build(source, out, **options)


@pytest.mark.parametrize("old", [None, ["bad", "bad", "c", "d", "x", "y", "z"]], ids=["first", "rebuild"])
def test_a_kill_at_every_step_shows_old_new_or_error_and_then_resumes(tmp_path, old, format):
    source, options = tmp_path / "notes", {"shard_samples": 2, "format": format}
    if old:
        build(write_notes(source, old), tmp_path / "old", **options)
        for path in sorted(source.glob("train/*"))[4:]:
            path.unlink()
        (source / "train/0000.txt").write_text("a")
        (source / "train/0004.txt").write_text("e")
    else:
        write_notes(source, ["a", "bad", "c", "d", "e"])
    build(source, tmp_path / "unbroken", **options)
    allowed = [None, list("acde"), *([list("cdxyz")] if old else [])]

    reused = []
    # The steps are the same in every format, but for the number of files.
    for step in itertools.count(step=1 if format == "parquet" or IS_SOAK else 5):
        out = tmp_path / f"out{step}"
        if old:
            shutil.copytree(tmp_path / "old", out)
        (process := forked(build_until_step, source, out, options, step)).join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        assert all(seen in allowed for seen in as_seen_by_both_readers(out)), step
        reused.append(build_in_process(source, out, **options)["shards_reused"])
        assert published_bytes(out) == published_bytes(tmp_path / "unbroken"), step
    assert step > 15
    assert reused == sorted(reused) and reused[-1] == 3


def build_in_own_group(source, out, options):
    os.setpgid(0, 0)
    build(source, out, **options)


@pytest.mark.parametrize("is_rebuild", [False, True], ids=["first", "rebuild"])
def test_killing_the_whole_group_at_random_moments(tmp_path, is_rebuild, format):
    source, options = tmp_path / "notes", {"shard_samples": 12, "format": format, "num_proc": 2}
    old = [f"old {n}" for n in range(130)]
    build(write_notes(source, old), tmp_path / "old", **options)
    # Some shards stay, some change and one goes.
    for number in range(110, 130):
        (source / f"train/{number:04d}.txt").unlink()
    write_notes(source, new := [f"new {n}" if n % 9 else "bad" for n in range(70)])
    allowed = [None, [text for text in new if text != "bad"] + old[70:110], *([old] if is_rebuild else [])]

    def start(out):
        if is_rebuild:
            shutil.copytree(tmp_path / "old", out)
        process = forked(build_in_own_group, source, out, options)
        os.setpgid(process.pid, process.pid)
        return process, time.monotonic()

    process, started = start(tmp_path / "unbroken")
    process.join()
    duration, moments = time.monotonic() - started, random.Random(f"{format} {is_rebuild}")
    kills = 0
    for attempt in range(20 * KILLS):
        process, _ = start(out := tmp_path / f"out{attempt}")
        time.sleep(moments.uniform(0, duration))
        os.killpg(process.pid, signal.SIGKILL)
        process.join()
        assert all(seen in allowed for seen in as_seen_by_both_readers(out)), attempt
        build(source, out, **options)
        assert published_bytes(out) == published_bytes(tmp_path / "unbroken"), attempt
        assert not verify(str(out)).problems
        if (kills := kills + (process.exitcode == -signal.SIGKILL)) == KILLS:
            break
    assert kills == KILLS


@pytest.mark.parametrize(
    ("sent", "to_group", "format"),
    [
        (signal.SIGKILL, False, "parquet"),
        (signal.SIGTERM, False, "arrow"),
        (signal.SIGINT, True, "webdataset"),
    ],
)
def test_a_signal_ends_even_a_hung_worker_and_the_build_continues(tmp_path, out, sent, to_group, format):
    source = write_notes(tmp_path / "notes", [*["fine"] * 20, "hang"])
    arguments = ["build", source, out, "--builder", notes.__file__, "--format", format]
    process = subprocess.Popen(
        [COMMAND, *arguments, "--shard-samples", "10", "--num-proc", "2"],
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=allow_ctrl_c,
    )
    while len(list(out.glob(".shardsmith/staged/*.receipt"))) < 2:
        assert process.poll() is None
        time.sleep(0.01)
    with pytest.raises(ShardsmithError, match="Another build"):
        build(source, out)
    workers = psutil.Process(process.pid).children()
    (os.killpg if to_group else os.kill)(process.pid, sent)
    # The pipe closes only when every worker has gone too, and the hung one would last ten minutes.
    message = process.communicate(timeout=30)[1]
    assert len(workers) == 2 and process.returncode != 0
    assert sent == signal.SIGKILL or ("again to continue" in message and "Traceback" not in message)
    assert as_seen_by_both_readers(out) == [None, None]
    (source / "train/0020.txt").write_text("fine")
    assert build(source, out, format=format, shard_samples=10)["shards_reused"] == 2
    assert texts(out) == ["fine"] * 21
