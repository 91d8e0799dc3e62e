"""What Windows and macOS lack or forbid, played on Linux."""

import errno
import os
import signal
import sys
import zipfile

import psutil
import pytest
from support import notes
from support.notes import write_notes
from support.outputs import published_bytes

import shardsmith
from shardsmith.corpus import archives
from shardsmith.dataset.verify import verify
from shardsmith.storage import files
from shardsmith.workers import pool

LACKING = {
    os: "pread preadv sysconf register_at_fork sched_getaffinity setpgid killpg posix_spawn symlink link",
    signal: "SIGKILL SIGBUS SIGHUP SIGUSR1 SIGUSR2",
}


def in_use(path):
    error = PermissionError(errno.EACCES, "The file is being used by another process", str(path))
    error.winerror = 32
    return error


def hide(monkeypatch, module, names):
    """From Shardsmith alone, since Linux's `multiprocessing` needs some of them."""
    hidden = {name: getattr(module, name) for name in names}

    def for_others(name):
        if name not in hidden or sys._getframe(1).f_globals["__name__"].startswith("shardsmith"):
            raise AttributeError(name)
        return hidden[name]

    for name in names:
        monkeypatch.delattr(module, name)
    monkeypatch.setattr(module, "__getattr__", for_others, raising=False)


def refusing_open_files(change):
    def refuse_or_change(*paths, **options):
        # Linux's `multiprocessing` unlinks its shared memory while it is open.
        held = {file.path for file in psutil.Process().open_files() if "/pym-" not in file.path}
        if opened := held & set(map(str, paths)):
            raise in_use(*opened)
        return change(*paths, **options)

    return refuse_or_change


def test_it_builds_reads_mixes_and_rebuilds_without_what_windows_lacks(tmp_path, out, format, monkeypatch):
    texts = ["a", "नमस्ते", "c", "d"]
    source, options = write_notes(tmp_path / "notes", texts), {"format": format, "shard_samples": 3}
    notes.build_in_process(source, tmp_path / "linux", **options)
    for module, names in LACKING.items():
        hide(monkeypatch, module, names.split())
    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, refusing_open_files(getattr(os, name)))
    monkeypatch.setattr(pool, "_PIPES_AT_ONCE", 1)

    notes.build(source, out, num_proc=2, **options)
    assert published_bytes(out) == published_bytes(tmp_path / "linux")
    assert not verify(str(out), deep=True).problems
    assert sorted(row["text"] for row in shardsmith.Mix([out], 4)) == sorted(texts)
    rows = shardsmith.read(out, decode=False)
    assert len(list(rows)) == 4

    # `rows` still has the old shards open.
    notes.build_in_process(write_notes(source, list("vwxyz")), out, **options)
    assert notes.texts(out) == list("vwxyz")


def test_a_file_that_stays_in_use_is_named_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_SECONDS_IN_USE", 0.02)
    with open(tmp_path / "shard", "wb"), monkeypatch.context() as patch:
        patch.setattr(os, "unlink", refusing_open_files(os.unlink))
        with pytest.raises(PermissionError, match=r"shard'\nClose the programs"):
            files.delete(tmp_path / "shard")


def test_an_access_violation_is_a_crash_and_a_stopped_worker_is_none(monkeypatch):
    hide(monkeypatch, signal, ["SIGKILL"])
    crashed, stopped = pool.WorkerFailure(None, 0xC0000005, None), pool.WorkerFailure(None, -15, 2)
    assert (str(crashed), crashed.was_killed, stopped.was_killed) == ("crashed (0xC0000005)", False, True)


def test_an_archive_is_not_unpacked_onto_a_disk_that_merges_its_names(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "pets.zip", "w") as archive:
        archive.writestr("a.jpg", "cat")
        archive.writestr("A.jpg", "dog")

    def open_ignoring_case(path, mode):
        return open(path.with_name(path.name.lower()), mode)

    monkeypatch.setattr(archives, "open", open_ignoring_case, raising=False)
    with pytest.raises(shardsmith.ShardsmithError, match="cannot tell apart"):
        archives.open_archive(tmp_path / "pets.zip", in_place=False)
