"""The quick check of a JPEG has to give the result of a full decode, on every file."""

import random

import pytest
from support.images import noise, quick_check, saved

from shardsmith import Reject
from shardsmith.media.image_bytes import without_coded_data
from shardsmith.media.images import decode_image, inspect_image

PHOTO = noise((40, 24))
BASELINE = {
    "usual": saved(PHOTO, "JPEG"),
    "optimised": saved(PHOTO, "JPEG", optimize=True, subsampling=0, quality=98),
    "restarts": saved(PHOTO, "JPEG", restart_marker_blocks=1),
    "grey": saved(PHOTO.convert("L"), "JPEG"),
    "cmyk": saved(PHOTO.convert("CMYK"), "JPEG"),
    "trailer": saved(PHOTO, "JPEG") + b"\xff\xc0 a phone's own data",
}


def result(reader, content):
    try:
        with quick_check():
            found = reader(content, "a.jpg")
    except Reject as reject:
        return reject.reason
    return found.width, found.height


def damaged(content, chance):
    at = chance.randrange(len(content))
    patch = chance.choice(
        [chance.randbytes(1), chance.randbytes(30), b"\xff" + chance.randbytes(1), bytes(200), b""]
    )
    return content[:at] + patch + content[at + chance.choice([0, len(patch), 100]) :]


@pytest.mark.parametrize("kind", BASELINE)
def test_damage_anywhere_gets_the_result_of_a_full_decode(kind):
    chance, whole, outcomes = random.Random(kind), BASELINE[kind], set()
    assert len(without_coded_data(whole)) < len(whole)
    for content in [*(damaged(whole, chance) for _ in range(600)), *(whole[:-cut] for cut in range(1, 40))]:
        expected = result(decode_image, content)
        assert result(inspect_image, content) == expected
        outcomes.add((without_coded_data(content) != content, isinstance(expected, str)))
    assert len(outcomes) == 4


def test_a_thumbnails_end_mark_does_not_hide_a_cut():
    whole, thumbnail = BASELINE["usual"], BASELINE["grey"]
    content = whole[:2] + b"\xff\xe5" + (len(thumbnail) + 2).to_bytes(2) + thumbnail + whole[2:]
    assert result(inspect_image, content) == (40, 24)
    assert result(inspect_image, content[:-100]) == "bad_image"


def test_other_files_are_decoded_in_full():
    for content in (saved(PHOTO, "JPEG", progressive=True), saved(PHOTO, "PNG"), b"", b"\xff\xd8"):
        assert without_coded_data(content) is content
