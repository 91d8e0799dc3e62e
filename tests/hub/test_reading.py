"""Tars through `hf://`, where requests are scarce."""

import random
from collections import deque

import pytest
from datasets import Value
from support.mixes import built, picture, write_tar
from support.outputs import IN_PROCESS, files_in
from support.rows import build_rows

import shardsmith
from shardsmith import Mix
from shardsmith.storage import neighbours
from shardsmith.training import ranges

URL, ROWS, PIECE = "hf://datasets/user/tars", 120, 50_000


@pytest.fixture
def requests(hub, monkeypatch):
    """Gains an entry for each download. A sample is smaller than a piece, and a tar larger."""
    for module in (neighbours, ranges):
        monkeypatch.setattr(module, "PIECE_BYTES", PIECE)
    monkeypatch.setattr(neighbours, "_MAX_GAP_BYTES", 2000)
    monkeypatch.setattr(neighbours, "_FREE_BYTES", 0)
    made = []
    hub.faults["resolve"] = [lambda: made.append(1)] * 1000
    return made


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return built(tmp_path_factory.mktemp("tars") / "out", ROWS, "webdataset", shard_samples=ROWS // 2)


@pytest.fixture
def pieces(hub, local):
    """How many the tars have, once they are in a repo."""
    hub.create("user/tars", files := files_in(local))
    return sum(-(-len(content) // PIECE) for path, content in files.items() if path.endswith(".tar"))


def seen(samples):
    return [(sample["key"], sample["image"]) for sample in samples]


def kept():
    return list(neighbours.tar_cache().glob("*/*/*"))


def test_rows_in_order_take_a_request_a_piece_and_no_disk(local, pieces, requests):
    rows = shardsmith.read(URL, decode=False)
    requests.clear()
    assert seen(rows) == seen(shardsmith.read(local, decode=False))
    # And each of the two shards has an index and offsets.
    assert len(requests) == pieces + 4 < ROWS / 4 and not kept()


def test_shuffled_rows_are_fetched_once_for_all_readers(local, pieces, requests, caplog):
    order = random.Random(0).sample(range(ROWS), ROWS)
    expected = seen(map(shardsmith.read(local, decode=False).__getitem__, order))
    for most in (pieces + 6, 4):
        rows = shardsmith.read(URL, decode=False)
        requests.clear()
        assert seen(rows[at] for at in order) == expected and len(requests) <= most
    assert caplog.text.count("fetched with their neighbours") == 1
    kept()[0].write_bytes(b"cut")
    assert seen(rows[at] for at in order) == expected


def test_more_tars_in_turn_than_memory_holds_do_not_fetch_a_piece_a_row(local, pieces, requests, monkeypatch):
    monkeypatch.setattr(neighbours, "_recent", deque(maxlen=1))
    order = [start + at for at in range(ROWS // 2) for start in (0, ROWS // 2)]
    rows, expected = (shardsmith.read(place, decode=False) for place in (URL, local))
    assert seen(rows[at] for at in order) == seen(expected[at] for at in order)
    assert len(requests) <= 2 * pieces + 5


def test_a_build_from_our_own_tars_lists_them_by_the_piece(pieces, requests):
    assert len(list(shardsmith.read(URL).as_corpus().records())) == ROWS
    assert len(requests) < ROWS / 4 and not kept()


def test_a_full_disk_keeps_nothing_and_says_so(local, pieces, requests, monkeypatch, caplog):
    monkeypatch.setattr(neighbours, "_FREE_BYTES", 10**18)
    assert shardsmith.read(URL)[40]["number"] == 40
    assert not kept() and "Set HF_DATASETS_CACHE" in caplog.text


def test_a_mix_keeps_its_order_with_a_request_a_piece(local, pieces, requests):
    for place, path in [(URL, local), (f"{URL}/data/train/*.tar", local / "data/train")]:
        mix = Mix([place], 2 * ROWS, decode=False)
        requests.clear()
        samples, expected = list(mix), list(Mix([path], 2 * ROWS, decode=False))
        assert [{**sample, "source": "", "grid": "", "ids": ""} for sample in samples] == [
            {**sample, "source": "", "grid": "", "ids": ""} for sample in expected
        ]
        # A sample that lies across two pieces may ask for the second while another thread does.
        assert len(requests) <= 2 * pieces < ROWS / 2


def test_a_build_reads_the_members_of_a_tar_together(hub, requests, tmp_path, out):
    members = [(f"n01440764_{at:03d}.png", picture(at)) for at in range(ROWS)]
    content = write_tar(tmp_path / "a.tar", members).read_bytes()
    hub.create("user/tars", {"train/n01440764.tar": content, "train/n01443537.tar": content})
    shardsmith.build(URL, out, builder="image_folder", **IN_PROCESS)
    assert [row["image"] for row in shardsmith.read(out, decode=False)].count(picture(7)) == 2
    assert len(requests) < ROWS / 4


def test_a_process_that_has_read_a_repo_sees_the_next_push(hub, out):
    for numbers in ([1], [2, 3]):
        rows = {"train": [{"n": n} for n in numbers]}
        build_rows(out, {"n": Value("int32")}, rows, overwrite=True, **IN_PROCESS)
        shardsmith.push(out, "user/tars")
        assert [row["n"] for row in shardsmith.read(URL)] == numbers
