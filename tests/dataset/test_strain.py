"""Reading with few descriptors, in threads and forks, from a failing machine, and from damaged shards."""

import errno
import gc
import multiprocessing
import os
import random
import re
import resource
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import psutil
import pytest
from datasets import Value
from hypothesis import given, settings
from hypothesis import strategies as st
from support.features import ragged, write_features
from support.mixes import built
from support.outputs import IN_PROCESS, assert_same_rows
from support.rows import build_rows
from support.stored import STORED

import shardsmith
from shardsmith import Mix, ShardsmithError
from shardsmith.dataset import stored
from shardsmith.dataset.manifest import Manifest
from shardsmith.dataset.verify import verify
from shardsmith.errors import Damage, StorageError
from shardsmith.formats import FORMATS
from shardsmith.formats.receipts import LOCAL_ROLES
from shardsmith.storage import open_files
from shardsmith.storage.stamps import StampedFile

READERS = {
    "read": lambda out: list(shardsmith.read(out)),
    "mix": lambda out: list(Mix([out], 20)),
    "verify": lambda out: verify(str(out), deep=True),
}
every_format = pytest.mark.parametrize("name", list(FORMATS))


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Twelve shards of two rows: in three formats with files of their own kinds, and as MMPT writes them."""
    folder = tmp_path_factory.mktemp("many")
    places = [built(folder / name, 24, name, shard_samples=2) for name in ("parquet", "arrow", "webdataset")]
    corpus = write_features(folder / "features", ragged(24))
    shardsmith.build(corpus, folder / "mmpt", format="mmpt", shard_samples=2, **IN_PROCESS)
    return [*places, folder / "mmpt", shutil.copytree(folder / "mmpt/data", folder / "bare")]


@pytest.fixture
def few_files(monkeypatch):
    monkeypatch.setattr(open_files, "_MAX_OPEN_FILES", 5)


@pytest.fixture
def copy(name, out):
    return shutil.copytree(STORED / "1" / name, out)


def open_in(folder):
    return sum(file.path.startswith(str(folder)) for file in psutil.Process().open_files())


def mapped_in(folder):
    return sum(one.path.startswith(str(folder)) for one in psutil.Process().memory_maps(grouped=False))


def read_files(out):
    """The files of the first shard that rows are read from."""
    files = Manifest.of(out).splits["train"][0].files
    unread = (*LOCAL_ROLES, "members")
    return [out / file.path for role, file in files.items() if role not in unread and "_" not in role]


def test_all_readers_share_one_bound_and_let_go_with_their_dataset(many, few_files):
    folder = many[0].parent
    gc.disable()
    try:
        readers = [*map(shardsmith.read, many), iter(Mix(many[:4], 500))]
        counts = [open_in(folder) for at, _ in enumerate(zip(*readers, strict=False)) if at % 4 == 0]
        assert max(counts) == 5 and 0 < mapped_in(folder) <= 5
        del readers
        assert open_in(folder) == mapped_in(folder) == 0
    finally:
        gc.enable()


def test_views_that_are_kept_hold_no_descriptor_and_one_mapping_for_each_shard(many, few_files):
    rows = shardsmith.read(many[1])
    grids = [rows[at]["grid"] for _ in range(3) for at in range(24)]
    del rows
    assert (open_in(many[1]), mapped_in(many[1])) == (0, 12)
    assert [grid[0, 0] for grid in grids] == [*range(24)] * 3


def test_threads_and_forks_read_the_right_rows_while_files_are_closed_under_them(many, few_files):
    splits = list(map(shardsmith.read, many))
    expected = list(map(list, splits))
    # It imports numpy.testing on first use, and a fork would inherit that import's lock from a thread.
    assert_same_rows(splits[0], expected[0])

    def read_some(seed):
        for number, at in random.Random(seed).sample([(n, at) for n in range(5) for at in range(24)], 100):
            assert_same_rows([splits[number][at]], [expected[number][at]])

    with ThreadPoolExecutor(4) as threads:
        results = threads.map(read_some, range(8))
        (child := multiprocessing.get_context("fork").Process(target=read_some, args=(9,))).start()
        assert len(list(results)) == 8
    child.join()
    assert child.exitcode == 0


def test_the_pool_gives_way_when_the_program_has_taken_the_rest(many):
    rows, taken = shardsmith.read(many[2], decode=False), []
    first = rows[:6]
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/dev/fd"))) + 200, hard))
    try:
        with pytest.raises(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        rest = rows[6:]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        for descriptor in taken:
            os.close(descriptor)
    assert [row["number"] for row in first + rest] == list(range(24))


def test_a_file_never_reads_through_the_descriptor_of_an_earlier_one(tmp_path):
    """The collector finalises a file, and a later finaliser of the same cycle still reads it."""

    class Reader:
        def __del__(self):
            self.file.read(0, 3)

    for name in ("old", "new"):
        (tmp_path / name).write_text(name)
    old, new = (StampedFile.find(tmp_path / name) for name in ("old", "new"))
    for _ in range(20):
        file, reader = open_files.open_ranges(old), Reader()
        reader.file, reader.cycle = file, reader
        del file, reader
        gc.collect(0)
        assert {one.read(0, 3) for one in [open_files.open_ranges(new) for _ in range(20)]} == {b"new"}


def failing(error):
    def fail(*_):
        raise error

    return fail


@every_format
@pytest.mark.parametrize("number", [errno.EIO, errno.EMFILE, errno.ESTALE])
def test_a_failing_disk_is_no_damage(copy, number, monkeypatch):
    rows, whole = shardsmith.read(copy), os.pread
    fail = failing(OSError(number, os.strerror(number)))
    with monkeypatch.context() as patch:
        # Indexes still open, so that the fault comes up within the format's own reader.
        patch.setattr(os, "pread", lambda file, size, at: fail() if at else whole(file, size, at))
        patch.setattr(os, "preadv", fail)
        open_files.close_files()
        for reader in [lambda _: rows[0], READERS["mix"], *[READERS["verify"]] * (number == errno.EIO)]:
            with pytest.raises(ShardsmithError, match=os.strerror(number)) as caught:
                reader(copy)
            assert not re.search("damaged|repair", str(caught.value).replace(str(copy), ""))
    # A descriptor keeps the `pread` that it was opened with.
    open_files.close_files()
    assert not (copy / ".shardsmith/damaged.json").exists() and rows[0]["key"]


@pytest.mark.parametrize(
    ("decode", "raised"),
    [
        (failing(MemoryError()), MemoryError),
        (failing(OSError(errno.ENOMEM, "Cannot allocate memory")), StorageError),
        (lambda *_: os.kill(os.getpid(), signal.SIGKILL), StorageError),
    ],
)
def test_verify_notes_no_damage_when_memory_runs_out(out, decode, raised, monkeypatch):
    built(out, 2)
    monkeypatch.setattr(stored, "_decoder", lambda _: decode)
    with pytest.raises(raised):
        verify(str(out), deep=True)
    assert not (out / ".shardsmith/damaged.json").exists()


def test_a_folder_that_is_gone_is_no_damage(out):
    rows = shardsmith.read(built(out, 2))
    shutil.rmtree(out)
    with pytest.raises(StorageError, match="is gone"):
        rows[0]


def test_a_server_that_fails_or_is_gone_has_lost_no_file(many):
    class Failing(SimpleHTTPRequestHandler):
        def send_head(self):
            return self.send_error(503) if self.path.endswith("01.parquet") else super().send_head()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Failing, directory=many[0].parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            rows = shardsmith.read(url := f"http://127.0.0.1:{server.server_port}/parquet")
            for use in (lambda: rows[2], lambda: verify(url)):
                with pytest.raises(ShardsmithError, match=r"01\.parquet could not be read: 503"):
                    use()
        finally:
            server.shutdown()
    with pytest.raises(StorageError, match="could not be read"):
        rows[4]


@pytest.mark.parametrize(
    ("number", "ending"), list(enumerate(["000.parquet", "000.arrow", "000.tar", *["_0_data.npy"] * 2]))
)
def test_a_shard_that_is_cut_while_open_is_an_error(many, number, ending, out):
    rows = shardsmith.read(shutil.copytree(many[number], out))
    assert [rows[at]["key"] for at in (0, 2, 4)]
    (shard,) = out.glob(f"data/**/*{ending}" if number < 4 else f"*{ending}")
    os.truncate(shard, 10)
    with pytest.raises(Damage, match=rf"{shard.name}.* cut"):
        rows[1]


@every_format
def test_a_blanked_file_is_named(copy):
    for path in read_files(copy):
        content = path.read_bytes()
        path.write_bytes(bytes(len(content)))
        with pytest.raises(Damage, match=rf"{re.escape(str(path))} is damaged"):
            READERS["read"](copy)
        # It reads these tars by their own offsets.
        if not (path.suffix == ".jsonl" and Manifest.of(copy).format == "webdataset"):
            with pytest.raises(Damage, match=rf"{re.escape(str(path))} is damaged"):
                READERS["mix"](copy)
        path.write_bytes(content)


@every_format
@settings(max_examples=25)
@given(st.randoms(use_true_random=False), st.integers(0, 2**32))
def test_any_damage_gives_rows_or_an_error_that_names_a_file(copy, chance, seed):
    path, noise = chance.choice(read_files(copy)), random.Random(seed)
    damaged = bytearray(content := path.read_bytes())
    for _ in range(8):
        damaged[noise.randrange(len(content))] = noise.choice([0, 0x7F, 0xFF, noise.randrange(256)])
    path.write_bytes(damaged)
    try:
        for reader in ("read", "mix"):
            try:
                assert READERS[reader](copy)
            except Damage as error:
                assert any(str(file) in str(error) for file in (path, read_files(copy)[0]))
    finally:
        path.write_bytes(content)


def test_verify_reads_the_manifest_once_however_many_splits(out, monkeypatch):
    splits = {f"s{n}": [{"n": n}] for n in range(6)}
    build_rows(out, {"n": Value("int32")}, splits, format="arrow", **IN_PROCESS)
    loads = [Manifest.load]
    monkeypatch.setattr(Manifest, "load", lambda path: loads.pop()(path))
    result = verify(str(out), deep=True)
    assert (result.problems, result.rows) == ([], 6)


def test_features_in_fortran_order_are_read_from_a_bare_folder(many, out):
    expected = list(shardsmith.read(shutil.copytree(many[4], out)))
    expected = [{**row, "features": row["features"].copy()} for row in expected]
    for path in out.glob("*_data.npy"):
        np.save(path, np.asfortranarray(np.load(path)))
    assert_same_rows(shardsmith.read(out), expected)
