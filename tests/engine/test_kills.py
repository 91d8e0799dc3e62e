"""Guarantee 3, with real processes and signals."""

import itertools
import multiprocessing
import os
import shutil
import signal
import subprocess
import time

import datasets
import psutil
import pytest
from support import notes
from support.notes import write_notes
from support.outputs import COMMAND, cli, published_bytes

import shardsmith
from shardsmith import ShardsmithError

OPTIONS = {"builder": notes.__file__, "shard_samples": 2, "num_proc": 1}


def build_until_step(source, out, step):
    """Dies by SIGKILL just before its `step`th change to a file's name."""
    steps = itertools.count()

    def guarded(function):
        def call(*args, **kwargs):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*args, **kwargs)

        return call

    os.replace, os.unlink = guarded(os.replace), guarded(os.unlink)
    shardsmith.build(source, out, **OPTIONS)


def as_seen_by_both_readers(out):
    try:
        ours = [row["text"] for row in shardsmith.read(out)]
    except ShardsmithError:
        ours = None
    try:
        # Streaming checks no split sizes, so it is the easier one to fool.
        stock = [row["text"] for row in datasets.load_dataset(str(out), split="train", streaming=True)]
    except (FileNotFoundError, datasets.data_files.EmptyDatasetError):
        stock = None
    return ours, stock


@pytest.mark.parametrize("old", [None, ["bad", "bad", "c", "d", "x", "y", "z"]])
def test_a_kill_at_every_step_shows_old_new_or_error_and_then_resumes(tmp_path, old):
    source, new = tmp_path / "notes", ["a", "bad", "c", "d", "e"]
    if old:
        shardsmith.build(write_notes(source, old), tmp_path / "old", **OPTIONS)
        for path in sorted(source.glob("train/*"))[4:]:
            path.unlink()
        (source / "train/0000.txt").write_text("a")
        (source / "train/0004.txt").write_text("e")
    else:
        write_notes(source, new)
    shardsmith.build(source, tmp_path / "unbroken", **OPTIONS)
    allowed = [None, list("acde"), *([list("cdxyz")] if old else [])]

    reused = []
    for step in itertools.count():
        out = tmp_path / f"out{step}"
        if old:
            shutil.copytree(tmp_path / "old", out)
        process = multiprocessing.get_context("fork").Process(
            target=build_until_step, args=(source, out, step)
        )
        process.start()
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        assert all(seen in allowed for seen in as_seen_by_both_readers(out)), step
        reused.append(shardsmith.build(source, out, **OPTIONS)["shards_reused"])
        assert published_bytes(out) == published_bytes(tmp_path / "unbroken"), step
    assert step > 15
    assert reused == sorted(reused) and reused[-1] == 3


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_parent_ends_the_workers_and_the_same_command_continues(tmp_path, out, sent):
    arguments = ["build", write_notes(tmp_path / "notes", 2000), out, "--builder", notes.__file__]
    arguments += ["--shard-samples", "100", "--num-proc", "2"]
    process = subprocess.Popen(
        [COMMAND, *arguments],
        env={**os.environ, "NOTES_DELAY": "0.02"},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not list(out.glob(".shardsmith/staged/*.receipt")):
        assert process.poll() is None
        time.sleep(0.01)
    with pytest.raises(ShardsmithError, match="Another build"):
        shardsmith.build(tmp_path / "notes", out, **OPTIONS)
    workers = psutil.Process(process.pid).children()
    process.send_signal(sent)
    # The pipe closes only when every worker has gone too.
    message = process.communicate(timeout=60)[1]
    assert len(workers) == 2 and process.returncode != 0
    assert sent == signal.SIGKILL or ("again to continue" in message and "Traceback" not in message)
    assert as_seen_by_both_readers(out) == (None, None)
    assert "reused 0 " not in cli(*arguments).stdout
    assert len(shardsmith.read(out)) == 2000
