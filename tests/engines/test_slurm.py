import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clusters import wait_until
from support.notes import build, texts, write_notes

from shardsmith import ShardsmithError, UsageError
from shardsmith.building.settings import BuildSettings


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_a_job_has_its_options_and_is_requeued_when_its_time_is_up(slurm, tmp_path, out):
    source = write_notes(tmp_path / "notes", ["a", "b", f"until:{tmp_path}/requeued"])
    options = {"slurm_partition": "other", "slurm_time": "1:30:00", "slurm_memory": "1G", "parts": 1}
    with ThreadPoolExecutor(1) as thread:
        building = thread.submit(
            build, source, out, shard_samples=2, slurm_option="comment=a b", **slurm | options
        )
        try:
            (receipt,) = wait_until(lambda: list(out.glob(".shardsmith/staged/*.receipt")))
            written = receipt.stat().st_mtime_ns
            job, *facts = ask("squeue", "-ho", "%i|%P|%l|%m|%k").split("|")
            assert facts == ["other", "1:30:00", "1G", "a b"]
            # What Slurm sends before the time limit.
            ask("scancel", "--signal=USR2", job)
            wait_until(lambda: ask("squeue", "-ho%T") == "PENDING")
            assert receipt.stat().st_mtime_ns == written
        finally:
            (tmp_path / "requeued").touch()
        # Slurm holds a requeued job back for two minutes. Within the same second, its node would refuse it.
        ask("scontrol", "update", f"JobId={job}", "StartTime=now+3seconds")
        assert building.result()["shards_built"] == 2
    assert texts(out)[:2] == ["a", "b"]


def test_a_job_that_slurm_ends_fails_the_build(slurm, workers, tmp_path, out, monkeypatch):
    monkeypatch.setattr("shardsmith.engines.slurm._SECONDS_BETWEEN_QUERIES", 0)
    with ThreadPoolExecutor(1) as thread:
        building = thread.submit(build, write_notes(tmp_path / "notes", ["until:/never"]), out, **slurm)
        wait_until(lambda: os.listdir(workers))
        ask("scancel", "--me")
        with pytest.raises(ShardsmithError, match=r"Slurm ended part 0/1 early\. See .*log\.err"):
            building.result()


def test_a_failure_cancels_the_other_jobs(slurm, tmp_path, out):
    with pytest.raises(ShardsmithError, match="the note is bad"):
        build(
            write_notes(tmp_path / "notes", ["bad", "until:/never"]),
            out,
            shard_samples=1,
            on_error="fail",
            **slurm,
        )
    wait_until(lambda: not ask("squeue", "--noheader"))


def test_what_sbatch_refuses_is_passed_on(slurm, source, out):
    with pytest.raises(ShardsmithError, match=r"Slurm refused the job: .*invalid partition"):
        build(source, out, slurm_partition="absent", **slurm)


@pytest.mark.parametrize("name", ["100%", "a\ntouch file"])
def test_an_out_that_a_job_script_would_misread_is_refused(slurm, source, tmp_path, name):
    with pytest.raises(UsageError, match="cannot keep logs"):
        build(source, tmp_path / name, **slurm)


def test_times_and_sizes_are_read_as_sbatch_reads_them():
    times = {90: 90, "1:30": 2, "4:00:00": 240, "1-12": 2160, "1-0:30": 1470}
    assert {text: BuildSettings.slurm_time.convert(text) for text in times} == times
    sizes = {"16G": 16 << 30, 500: 500 << 20, "16GB": 16 * 10**9}
    assert {text: BuildSettings.slurm_memory.convert(text) for text in sizes} == sizes
    for option in (BuildSettings.slurm_partition, BuildSettings.slurm_option):
        with pytest.raises(UsageError, match="one line"):
            option.convert("a=b\ntouch file")
