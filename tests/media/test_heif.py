"""libheif 1.23 wrote the files in heic/, of `scene()`. The turned ones carry EXIF too, as a phone's do."""

import random
from pathlib import Path

import numpy as np
import pytest
from support.images import opened, scene, write_tree
from support.outputs import IN_PROCESS, rejects

import shardsmith
from shardsmith import Reject
from shardsmith.media import decode_image, image_size, inspect_image
from shardsmith.media.changes import FIRST_FRAME, noting_changes

FILES = {path.stem: path.read_bytes() for path in sorted(Path(__file__).with_name("heic").iterdir())}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_shows_the_scene_upright(name):
    content, expected = FILES[name], scene()
    if name == "alpha":
        expected.paste("white", (0, 0, 64, expected.height))
    with noting_changes(set()) as changes:
        image, info = decode_image(content, name), inspect_image(content, name)
    assert image.size == (info.width, info.height) == image_size(content) == expected.size
    assert np.abs(np.asarray(image, int) - expected).mean() < 2.5 and not info.is_plain
    assert [change for change, *_ in changes] == [FIRST_FRAME] * (name == "two-pictures")


def test_a_cut_or_zeroed_file_is_rejected():
    whole = FILES["tiles"]
    for content in [*(whole[:length] for length in range(12, len(whole), 37)), whole[:-40] + bytes(40)]:
        with pytest.raises(Reject, match=r"a\.heic is cut or damaged"):
            decode_image(content, "a.heic")


def test_a_damaged_file_is_rejected_or_decodes_at_its_stated_size():
    chance, outcomes = random.Random(0), set()
    for _ in range(200):
        content = bytearray(FILES[chance.choice(["tiles", "alpha", "orientation-7"])])
        content[chance.randrange(12, len(content))] = chance.randrange(256)
        try:
            outcomes.add(decode_image(bytes(content), "a").size == image_size(bytes(content)))
        except Reject as reject:
            outcomes.add(reject.reason)
    assert {True, "bad_image"} <= outcomes <= {True, "bad_image", "image_too_large"}


def test_a_build_stores_jpeg_and_keeps_to_the_limit(tmp_path, out):
    corpus = write_tree(tmp_path / "c", {"a/1.HEIC": FILES["tiles"], "b/2.jpg": FILES["orientation-6"]})
    shardsmith.build(corpus, out, **IN_PROCESS)
    assert [opened(row["image"]).format for row in shardsmith.read(out, decode=False)] == ["JPEG"] * 2
    write_tree(corpus, ["a/small.jpg"])
    shardsmith.build(corpus, out, max_image_pixels=10_000, **IN_PROCESS)
    assert [reject["reason"] for reject in rejects(out)] == ["image_too_large"] * 2
