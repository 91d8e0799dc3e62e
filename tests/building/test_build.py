"""Guarantees 1 and 2."""

import os
import shutil

import datasets
import pytest
from support.notes import build, texts, write_notes
from support.outputs import IN_PROCESS, published_bytes, rejects

from shardsmith import Builder, Record, Reject, ShardsmithError


def test_every_row_is_written_rejected_or_filtered(tmp_path, out):
    source = write_notes(tmp_path / "notes", ["a", "bad", "unwanted", "", "bug", "b"])
    train = build(source, out, num_proc=2)["splits"]["train"]
    assert (train["rows"], train["rejected"], train["filtered"]) == (2, 3, 1)
    assert texts(out) == ["a", "b"]
    bad, empty, bug = rejects(out)
    assert bad == {
        "split": "train",
        "key": "0001",
        "source": "notes/train/0001.txt",
        "reason": "bad_note",
        "detail": "the note is bad",
    }
    assert empty["detail"] == "train/0003.txt is empty"
    assert bug["reason"] == "processor_error" and "KeyError: 'oops' (notes.py:" in bug["detail"]


@pytest.mark.parametrize(
    ("bad", "good", "limit", "passes"),
    [
        (10, 1, None, True),
        (11, 100, None, False),
        (11, 209, None, True),
        (12, 208, None, False),
        (12, 12, "50%", True),
        (12, 12, 0.5, True),
        (12, 5, 12, True),
        (13, 5, "12", False),
    ],
)
def test_rejects_must_pass_both_limits_to_fail(tmp_path, out, bad, good, limit, passes):
    source = write_notes(tmp_path / "notes", ["bad"] * bad + ["fine"] * good)
    if passes:
        assert build(source, out, max_rejects=limit)["splits"]["train"]["rows"] == good
        return
    with pytest.raises(ShardsmithError, match=rf"--max-rejects.*{bad} of {bad + good} rows.*bad_note"):
        build(source, out, max_rejects=limit)
    assert len(rejects(out)) == bad
    with pytest.raises(FileNotFoundError, match="unfinished-build"):
        datasets.load_dataset(str(out))
    assert build(source, out, max_rejects="100%")["splits"]["train"]["rows"] == good


@pytest.mark.parametrize("options", [{}, IN_PROCESS])
def test_a_build_stops_as_rejects_pass_the_limit_and_keeps_its_shards(tmp_path, out, options):
    source = write_notes(tmp_path / "notes", ["fine"] * 640 + ["bad"] * 640)
    options = {**options, "shard_samples": 640}
    with pytest.raises(ShardsmithError, match=r"--max-rejects 10\. 11 of 1,280 rows"):
        build(source, out, max_rejects=10, **options)
    assert [reject["key"] for reject in rejects(out)] == [f"{n:04d}" for n in range(640, 651)]
    assert build(source, out, max_rejects="100%", **options)["shards_reused"] == 1


def test_filtered_rows_never_fail_a_build(tmp_path, out):
    source = write_notes(tmp_path / "notes", ["unwanted"] * 30 + ["kept"])
    assert build(source, out, on_error="fail")["splits"]["train"]["filtered_by_reason"] == {"unwanted": 30}


@pytest.mark.parametrize("text", ["bad", "unwanted"])
def test_a_build_with_no_survivor_fails(tmp_path, out, text):
    with pytest.raises(ShardsmithError, match="No row survived"):
        build(write_notes(tmp_path / "notes", [text]), out)


def test_on_error_fail_names_the_first_bad_row_even_in_a_finished_dataset(tmp_path, out):
    source = write_notes(tmp_path / "notes", ["a", "bad", "bad"])
    build(source, out)
    with pytest.raises(ShardsmithError, match=r"notes/train/0001\.txt: the note is bad"):
        build(source, out, on_error="fail", num_proc=2)
    assert texts(out) == ["a"]


def test_a_wrong_shape_is_reported_by_row_and_column(tmp_path, out):
    with pytest.raises(ShardsmithError, match="grid of row 0001 does not fit"):
        build(write_notes(tmp_path / "notes", ["a", "misshapen"]), out)


def test_a_builder_that_raises_a_reject_fails_instead_of_losing_rows(source, out):
    class Careless(Builder):
        def columns(self):
            return {"text": datasets.Value("string")}

        def records(self, split):
            yield Record("a", {"text": "a"})
            raise Reject("oops")

    with pytest.raises(ShardsmithError, match="Yield it"):
        build(source, out, builder=Careless)


def test_bytes_do_not_depend_on_workers_start_method_or_place(tmp_path, monkeypatch, format):
    source = write_notes(tmp_path / "notes", [f"note {n}" if n % 50 else "bad" for n in range(300)])
    build(source, tmp_path / "one", format=format)
    build(source, tmp_path / "deep/forked", format=format, num_proc=3)
    monkeypatch.setenv("SHARDSMITH_START_METHOD", "spawn")
    build(shutil.copytree(source, tmp_path / "moved/notes"), tmp_path / "spawned", format=format, num_proc=2)
    expected = published_bytes(tmp_path / "one")
    assert published_bytes(tmp_path / "deep/forked") == expected == published_bytes(tmp_path / "spawned")
    for path in (tmp_path / "one").rglob("*"):
        assert path.is_dir() or str(tmp_path).encode() not in path.read_bytes()


def test_one_small_shard_keeps_every_worker_busy(tmp_path, out, monkeypatch):
    (tmp_path / "workers").mkdir()
    monkeypatch.setenv("NOTES_WORKERS", str(tmp_path / "workers"))
    assert build(write_notes(tmp_path / "notes", 200), out, num_proc=8)["shards_built"] == 1
    assert len(os.listdir(tmp_path / "workers")) == 8


def test_shuffle_is_a_seeded_permutation_and_limit_takes_the_first_rows(source, tmp_path):
    orders = {}
    for name, options in {
        "plain": {},
        "a": {"shuffle": 0},
        "b": {"shuffle": "0"},
        "c": {"shuffle": 1},
    }.items():
        build(source, tmp_path / name, **options)
        orders[name] = texts(tmp_path / name)
        build(source, tmp_path / name, limit=5, **options)
        assert texts(tmp_path / name) == orders[name][:5]
    assert orders["plain"] == [f"note {n}" for n in range(40)]
    assert orders["plain"] != orders["a"] == orders["b"] != orders["c"]
    assert sorted(orders["a"]) == sorted(orders["plain"])


def test_a_split_with_no_survivor_is_counted_but_not_in_the_card(source, out):
    write_notes(source, ["bad"], "test")
    assert build(source, out)["splits"]["test"]["rejected"] == 1
    assert list(datasets.load_dataset(str(out))) == ["train"]


def test_what_a_person_adds_to_the_card_survives_a_rebuild(source, out):
    build(source, out)
    card = out / "README.md"
    edited = (
        card.read_text().replace("---\n", "---\nlicense: cc0-1.0\n", 1).replace("<!--", "# Mine\n<!--", 1)
    )
    card.write_text(edited + "Cite me.\n")
    build(source, out, limit=3)
    assert all(text in card.read_text() for text in ("license: cc0-1.0", "# Mine\n", "Cite me."))
    assert len(datasets.load_dataset(str(out), split="train")) == 3


def test_a_build_that_cannot_start_leaves_no_folder(source, out):
    with pytest.raises(ShardsmithError, match=r"no split tran\. Did you mean train"):
        build(source, out, split="tran")
    assert not out.exists()


def test_when_all_rows_are_rejects_a_higher_limit_is_not_offered(tmp_path, out):
    with pytest.raises(ShardsmithError, match=r"^No row survived\. 11 of 11"):
        build(write_notes(tmp_path / "notes", ["bad"] * 11), out)
