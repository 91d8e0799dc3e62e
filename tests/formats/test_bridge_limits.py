"""A build for Megatron-Bridge says how many rows its defaults cut or skip."""

import json
import random
import re

import pytest
from support.bridge import limits_hit
from support.images import plain, write_tree
from support.outputs import IN_PROCESS, cli_in_process
from support.web import serving

import shardsmith
from shardsmith.formats.bridge_limits import exceeded_limits

MODELS = ("Qwen2.5-VL", "Qwen3-VL")


def header(size):
    return b"P6\n%d %d\n255\n" % size


def settings_in(notices, model):
    about = (notice for notice in notices if model in notice or "Qwen" not in notice)
    return {re.search(r"its (\w+)", notice)[1] for notice in about}


@pytest.mark.torch
def test_the_verdict_on_a_row_is_the_encoders():
    chance, outcomes = random.Random(0), set()

    def size():
        return chance.randint(32, 1300), chance.randint(32, 1300)

    # With Qwen2.5-VL, exactly 16,384 tokens, and then 256 more for an image however small.
    rows = [(images, [[(896, 896)] * 32]) for images in ([], [(28, 28)])]
    for _ in range(300):
        videos = [[size()] * chance.choice([2, 7, 60, 61, 200]) for _ in range(chance.randrange(3))]
        rows.append(([size() for _ in range(chance.choice([0, 3, 10, 11]))], videos))
    for images, videos in rows:
        files = list(map(header, images)), [list(map(header, frames)) for frames in videos]
        for model in MODELS:
            outcomes.add((model, *sorted(expected := limits_hit(images, videos, model))))
            assert settings_in(exceeded_limits(*files), model) == expected
    assert len(outcomes) == 10


def corpus(folder, *media):
    turns = [{"from": "human", "value": "What?"}, {"from": "gpt", "value": "Red."}]
    rows = [{"id": f"r{at}", "conversations": turns, **one} for at, one in enumerate(media)]
    return write_tree(folder, {"a.jpg": plain(size=(56, 56)), "rows.json": json.dumps(rows)}) / "rows.json"


def said(caplog):
    found = re.findall(r"Megatron-Bridge .* its (\w+).*: (\d+), such as (\w+)", caplog.text)
    caplog.clear()
    return {setting: (int(count), example) for setting, count, example in found}


MANY, LONG = {"images": ["a.jpg"] * 11}, {"video": ["a.jpg"] * 62}
OPTIONS = {"format": "megatron-bridge", "max_pixels": 3136, **IN_PROCESS}


def test_rows_are_counted_when_built_reused_made_in_parts_or_converted(tmp_path, out, caplog):
    source = corpus(tmp_path, {"images": ["a.jpg"] * 10}, MANY, LONG, MANY, {"video": ["a.jpg"] * 60})
    expected = {"max_num_images": (2, "r1"), "max_num_frames": (1, "r2")}
    for built in (3, 0):
        assert shardsmith.build(source, out, shard_samples=2, **OPTIONS)["shards_built"] == built
        assert said(caplog) == expected

    shardsmith.build(source, parts := tmp_path / "parts", shard_samples=2, plan_only=True, **OPTIONS)
    for part in ("0/2", "1/2"):
        cli_in_process("work", parts, "--part", part, "--num-proc", 1)
    published = cli_in_process("publish", parts).stderr
    assert "max_num_images): 2, such as r1" in published + caplog.text
    caplog.clear()

    shardsmith.build(source, other := tmp_path / "other", **OPTIONS | {"format": "webdataset"})
    assert not said(caplog)
    shardsmith.build(other, tmp_path / "converted", format="megatron-bridge", **IN_PROCESS)
    assert said(caplog) == expected


def test_a_shard_that_is_written_again_for_a_download_counts_each_row_once(tmp_path, out, caplog):
    with serving() as server:
        server.files = {"1.png": plain(size=(56, 56), kind="PNG")}
        source = corpus(tmp_path, MANY, {"images": [*["a.jpg"] * 10, f"{server.url}/down/1.png"]})
        for count in (1, 2):
            shardsmith.build(source, out, allow_remote=True, **OPTIONS)
            assert said(caplog) == {"max_num_images": (count, "r0")}
            server.fixed = True
