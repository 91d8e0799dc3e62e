"""The full check: it finds lost data, and refuses no sound file."""

import av
import numpy as np
import PIL.Image
import pytest
from support.images import half_lost, noise, quick_check, saved

from shardsmith import Reject
from shardsmith.media import checked_size, decode_image, inspect_image

PHOTO = noise((40, 30)).resize((200, 152), PIL.Image.Resampling.BICUBIC)
USUAL, RESTARTS = saved(PHOTO, "JPEG"), saved(PHOTO, "JPEG", restart_marker_rows=1)
TABLES, SCAN, END = USUAL.index(b"\xff\xdb"), USUAL.index(b"\xff\xda"), b"\xff\xd9"
# With fitted tables, its white half is coded as a long run of zeros.
ON_WHITE = PIL.Image.new("RGB", (800, 800), "white")
ON_WHITE.paste(PHOTO)


def by_ffmpeg():
    encoder = av.CodecContext.create("mjpeg", "w")
    (encoder.width, encoder.height), encoder.pix_fmt = PHOTO.size, "yuvj420p"
    return bytes(encoder.encode(av.VideoFrame.from_image(PHOTO))[0])


SOUND = {
    "usual": USUAL,
    "fine": saved(PHOTO, "JPEG", quality=100, subsampling=0),
    "optimised": saved(PHOTO, "JPEG", optimize=True),
    "progressive": saved(PHOTO, "JPEG", progressive=True),
    "restarts": RESTARTS,
    "grey": saved(PHOTO.convert("L"), "JPEG"),
    "cmyk": saved(PHOTO.convert("CMYK"), "JPEG"),
    "odd sampling": saved(PHOTO.convert("CMYK"), "JPEG", subsampling=2),
    "ffmpeg": by_ffmpeg(),
    "on white": saved(ON_WHITE, "JPEG", optimize=True),
    "on white, stray bytes": saved(ON_WHITE, "JPEG", optimize=True)[:-2] + b"stray" * 9 + END,
    "stray bytes in the header": USUAL[:TABLES] + b"stray" + USUAL[TABLES:],
    "stray bytes at a restart": RESTARTS.replace(b"\xff\xd1", b"stray" * 5 + b"\xff\xd1"),
    "stray bytes at the end": USUAL[:-2] + b"stray" * 200 + END,
    "padded with zeros": USUAL[:-2] + bytes(1000) + END,
    "trailing data": USUAL + b"a phone's own data" + bytes(600),
    "unknown JFIF version": USUAL[:11] + b"\2" + USUAL[12:],
    "zeros for a scan's range": USUAL[: SCAN + 11] + bytes(3) + USUAL[SCAN + 14 :],
}
READERS = [inspect_image, checked_size, decode_image, lambda content, name: decode_image(content, name, 40)]


def assert_whole_passes_and_half_does_not(content):
    with quick_check():
        pillows = [decode_image(content, "a", side) for side in (None, 40, 7)]
    for side, expected in zip((None, 40, 7), pillows, strict=True):
        np.testing.assert_array_equal(decode_image(content, "a", side), expected)
    for reader in READERS:
        reader(content, "a.jpg")
        for damaged in half_lost(content):
            with pytest.raises(Reject, match=r"a\.jpg is (cut or damaged|not an image)"):
                reader(damaged, "a.jpg")


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_file_has_pillows_pixels_and_half_of_it_is_rejected(kind):
    assert_whole_passes_and_half_does_not(SOUND[kind])


def test_real_files(real_data):
    paths = [path for path in real_data.rglob("*.jpg") if path.stat().st_size < 200_000]
    assert len(paths) > 10
    for path in paths:
        assert_whole_passes_and_half_does_not(path.read_bytes())


@pytest.mark.parametrize("kind", ["usual", "fine", "optimised", "restarts"])
def test_a_hole_of_zeros_is_rejected(kind):
    content = bytearray(SOUND[kind])
    quarter = len(content) // 4
    content[quarter : 2 * quarter] = bytes(quarter)
    with pytest.raises(Reject, match="missing, or is zeros"):
        inspect_image(bytes(content), "a")


def test_the_quick_check_passes_what_pillow_decodes():
    with quick_check():
        assert all(reader(half_lost(USUAL)[1], "a") for reader in READERS)
