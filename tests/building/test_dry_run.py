"""`build --dry-run`."""

import os
import random

import pytest
from support import notes
from support.notes import build, write_notes
from support.outputs import cli

import shardsmith


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    draw = random.Random(0)
    sizes = [draw.randint(150_000, 250_000) if n % 100 == 7 else draw.randint(5, 50) for n in range(6000)]
    rows = [draw.randbytes(size).hex() if draw.random() > 0.04 else "bad" for size in sizes]
    return write_notes(tmp_path_factory.mktemp("lopsided") / "notes", rows)


def test_estimates_hold_when_a_few_rows_have_most_of_the_bytes(lopsided, out, format):
    estimated = build(lopsided, out, format=format, width=1, dry_run=True)
    assert not out.exists() and estimated["sampled"] < 2500 and not estimated["too_many_rejects"]
    guess = estimated["splits"]["train"]
    real = build(lopsided, out, format=format, width=1, num_proc=2)["splits"]["train"]
    assert guess["listed"] == 6000 and guess["shards"] == real["shards"]
    assert guess["bytes"] == pytest.approx(real["bytes"], rel=0.25)
    assert guess["rejected"] == pytest.approx(real["rejected"], rel=0.25)


def test_real_speech(hindi, tiny, out):
    guess = shardsmith.build(hindi, out, model=tiny, dry_run=True)["splits"]["train"]
    real = shardsmith.build(hindi, out, model=tiny)["splits"]["train"]
    assert guess["rows"] == 100 and guess["bytes"] == pytest.approx(real["bytes"], rel=0.25)


def test_what_it_prints_and_that_it_touches_nothing(tmp_path, out):
    source = write_notes(tmp_path / "notes", ["crash", "unwanted", "fine", *["bad"] * 20])
    write_notes(source, 2, "test")
    out.mkdir()
    printed = cli(
        "build", source, out, "--builder", notes.__file__, "--dry-run", "--push-to-hub", "a/b"
    ).stdout
    assert "Builder notes, processor notes, format parquet" in printed
    assert "grid  float32 any x 4" in printed and "Time: about" in printed
    assert ["train", "23", "1", "21", "1", "1"] in [line.split()[:6] for line in printed.splitlines()]
    assert "bad_note 20, crash 1" in printed and "the build would fail" in printed
    assert not os.listdir(out)
