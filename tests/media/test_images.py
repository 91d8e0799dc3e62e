import struct
import zlib

import av
import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFile
import PIL.ImageOps
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.images import noise, opened, plain, saved

from shardsmith import Reject
from shardsmith.media import shrinking
from shardsmith.media.changes import FIRST_FRAME, STRETCHED, noting_changes
from shardsmith.media.images import decode_image, encode_image, image_size, inspect_image

WHITE = (255, 255, 255)
KINDS = ["JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", "AVIF"]


def pixels(content):
    image = decode_image(content, "a.jpg")
    info = inspect_image(content, "a.jpg")
    assert (image.mode, image.size, image.info) == ("RGB", (info.width, info.height), {})
    if info.is_plain:
        np.testing.assert_array_equal(image, opened(content).convert("RGB"))
    return np.asarray(image)


def is_plain(content):
    return inspect_image(content, "a.jpg").is_plain


def changes_to(content):
    with noting_changes(set()) as changes:
        pixels(content)
    return [change for change, *_ in changes]


def exif(orientation):
    tags = PIL.Image.Exif()
    tags[0x0112] = orientation
    return tags


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_row(width, bits, colour_type, row, *chunks):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, 1, bits, colour_type, 0, 0, 0))
    parts = [header, *chunks, chunk(b"IDAT", zlib.compress(b"\0" + row)), chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def with_segment(jpeg, marker, data):
    return jpeg[:2] + struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data + jpeg[2:]


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_is_read_by_its_content(kind):
    content = plain("blue", kind=kind)
    assert np.abs(pixels(content).astype(int) - (0, 0, 255)).max() <= 3
    assert inspect_image(content, "a.jpg").format == kind and is_plain(content)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(9))
def test_pixels_are_upright(kind, orientation):
    stored = np.asarray(opened(saved(noise(), kind)).convert("RGB"))
    upright = {
        2: stored[:, ::-1],
        3: stored[::-1, ::-1],
        4: stored[::-1],
        5: stored.swapaxes(0, 1),
        6: np.rot90(stored, -1),
        7: stored[::-1, ::-1].swapaxes(0, 1),
        8: np.rot90(stored),
    }
    content = saved(noise(), kind, exif=exif(orientation))
    np.testing.assert_array_equal(pixels(content), upright.get(orientation, stored))
    assert is_plain(content) == (orientation < 2)
    assert not decode_image(content, "a").getexif()
    assert decode_image(content, "a", max_side=16).size == ((12, 16) if orientation > 4 else (16, 12))


@pytest.mark.parametrize(
    ("marker", "data"),
    [
        (0xE1, b"Exif\0\0junk"),
        (0xE1, b"Exif\0\0II*\0\xff\xff\xff\x7f"),
        (0xE1, b"Exif\0\0II*\0\x08\0\0\0\x09\0\x12\x01"),
        (0xE1, b"http://ns.adobe.com/xap/1.0/\0<x:xmpmeta \xff tiff:Orientation="),
        (0xE2, b"ICC_PROFILE\0"),
        (0xE2, b"MPF\0junk"),
        (0xED, b"Photoshop 3.0\08BIM\x04"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_broken_jpeg_metadata_is_ignored(marker, data):
    sound = saved(noise(), "JPEG")
    content = with_segment(sound, marker, data)
    np.testing.assert_array_equal(pixels(content), pixels(sound))
    if is_plain(content):
        # As `datasets` opens a stored image.
        assert PIL.ImageOps.exif_transpose(opened(content)).size == (64, 48)


def test_the_orientation_outlives_other_broken_metadata():
    content = with_segment(saved(noise(), "JPEG", exif=exif(6)), 0xE2, b"ICC_PROFILE\0")
    assert pixels(content).shape == (64, 48, 3)


@pytest.mark.parametrize(
    "broken",
    [
        chunk(b"eXIf", b"junk"),
        chunk(b"tEXt", b"a\0b")[:-1] + b"\0",
        chunk(b"zTXt", b"XML:com.adobe.xmp\0\0" + zlib.compress(bytes(5_000_000))),
    ],
    ids=["exif", "checksum", "oversized"],
)
def test_broken_png_metadata_is_ignored(broken):
    content = png_row(1, 8, 2, b"\1\2\3", broken)
    assert pixels(content).tolist() == [[[1, 2, 3]]] and not is_plain(content)


@pytest.mark.parametrize(
    ("content", "colour", "keeps_bytes"),
    [
        (plain((0, 255, 255, 0), mode="CMYK"), (255, 0, 0), False),
        (plain(90, mode="L"), (90, 90, 90), True),
        (plain(1, kind="PNG", mode="1"), WHITE, False),
        (plain((255, 0, 0, 0), kind="PNG", mode="RGBA"), WHITE, False),
        (plain((0, 0, 255, 128), kind="PNG", mode="RGBA"), (127, 127, 255), False),
        (plain((0, 51), kind="PNG", mode="LA"), (204, 204, 204), False),
        (plain(0, kind="PNG", mode="P", transparency=0), WHITE, False),
        (plain(0, kind="GIF", mode="P", transparency=0), WHITE, False),
        (plain((9, 8, 7), kind="PNG", transparency=(9, 8, 7)), WHITE, False),
        (plain(0.5, kind="TIFF", mode="F"), (128, 128, 128), False),
        (png_row(1, 4, 0, b"\x30", chunk(b"tRNS", b"\0\3")), WHITE, False),
        (png_row(1, 16, 0, b"\x12\x34", chunk(b"tRNS", b"\x12\x34")), WHITE, False),
        (png_row(1, 16, 2, b"\x12\x34" * 3, chunk(b"tRNS", b"\x12\x34" * 3)), WHITE, False),
        (png_row(1, 16, 2, b"\xff\xff\x80\x80\0\0"), (255, 128, 0), False),
    ],
    ids=range(14),
)
def test_every_mode_gives_its_colour_on_white(content, colour, keeps_bytes):
    assert np.abs(pixels(content).astype(int) - colour).max() <= 2
    assert is_plain(content) == keeps_bytes


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled(kind):
    ramp = np.arange(256, dtype=np.uint16)[None] * 257
    np.testing.assert_array_equal(pixels(saved(PIL.Image.fromarray(ramp), kind))[0, :, 1], range(256))


@pytest.mark.parametrize(
    ("dtype", "low", "high", "is_stretched"),
    [
        ("f4", 0, 1, False),
        ("f4", 0, 255, False),
        ("i4", 0, 65_535, False),
        ("f4", -80, 0, True),
        ("f4", 300, 3_000, True),
        ("f4", 0, 1.5, True),
        ("f4", 0, 1e-4, True),
        ("i4", -1_024, 3_071, True),
        ("i4", 0, 2**30, True),
        ("u2", 0, 255, True),
        ("u2", 0, 4_095, True),
    ],
)
def test_a_deep_ramp_stays_a_ramp_and_stretching_is_noted(dtype, low, high, is_stretched):
    content = saved(PIL.Image.fromarray(np.linspace(low, high, 256).astype(dtype)[None]), "TIFF")
    np.testing.assert_allclose(pixels(content)[0, :, 0], range(256), atol=1)
    assert changes_to(content) == [STRETCHED] * is_stretched


def test_what_is_no_number_does_not_set_the_range():
    values = np.array([[np.nan, -np.inf, -4, -2, 1, np.inf]], "f4")
    assert pixels(saved(PIL.Image.fromarray(values), "TIFF"))[0, :, 0].tolist() == [0, 0, 0, 102, 255, 255]


def test_tones_that_cannot_be_kept_are_rejected():
    heights = PIL.Image.fromarray(np.array([[-9_999, *range(99)]], "f4"))
    for content in (saved(heights, "TIFF"), png_row(2, 16, 2, b"\0\x10" * 3 + b"\x0f\xff" * 3)):
        with pytest.raises(Reject) as caught:
            decode_image(content, "a")
        assert caught.value.reason == "lost_tones"


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "TIFF"])
def test_an_animation_gives_its_first_frame_unless_it_is_cut(kind):
    first = PIL.Image.new("RGB", (64, 48), "red")
    content = saved(first, kind, save_all=True, append_images=[noise()], lossless=True)
    assert (pixels(content) == (255, 0, 0)).all() and not is_plain(content)
    assert changes_to(content) == [FIRST_FRAME] and not changes_to(saved(first, kind))
    for reader in (inspect_image, decode_image):
        with pytest.raises(Reject):
            reader(content[:-500], "a")


def test_a_cameras_jpeg_with_a_preview_is_a_plain_jpeg():
    content = saved(noise(), "MPO", save_all=True, append_images=[noise((8, 8))])
    assert inspect_image(content, "a").format == "JPEG" and is_plain(content)
    assert pixels(content).shape == (48, 64, 3) and not changes_to(content)
    stereo = saved(noise(), "MPO", save_all=True, append_images=[noise(seed=1)])
    assert changes_to(stereo) == [FIRST_FRAME]


@pytest.mark.parametrize("reader", [inspect_image, decode_image])
@pytest.mark.parametrize(
    "options", [*({"kind": kind} for kind in KINDS), {"kind": "JPEG", "progressive": True}]
)
def test_a_cut_file_is_rejected_even_where_pillow_is_told_to_allow_it(monkeypatch, reader, options):
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    content = saved(noise(), **options)
    for length in (0, 1, 20, len(content) // 2, len(content) - 60):
        with pytest.raises(Reject, match=r"cat/a\.jpg is (empty|cut|not an image)"):
            reader(content[:length], "cat/a.jpg")
    assert PIL.ImageFile.LOAD_TRUNCATED_IMAGES


def test_a_header_that_claims_billions_of_pixels_is_rejected():
    with pytest.raises(Reject) as caught:
        inspect_image(png_row(2**31 - 1, 8, 0, b""), "a")
    assert caught.value.reason == "image_too_large"


def test_the_size_of_a_jpeg_that_was_just_inspected_is_not_parsed_again(monkeypatch):
    content, rotated = saved(noise(), "JPEG"), saved(noise((20, 10)), "JPEG", exif=exif(6))
    inspect_image(content, "a")
    inspect_image(rotated, "b")
    assert image_size(rotated) == (20, 10)
    monkeypatch.delattr(PIL.Image, "open")
    assert image_size(content) == (64, 48)


def test_jpeg_refuses_what_it_cannot_hold():
    wide = PIL.Image.new("RGB", (70_000, 1))
    assert opened(encode_image(wide, "png")).size == wide.size
    with pytest.raises(Reject, match="JPEG cannot hold"):
        encode_image(wide, "jpeg")


@settings(max_examples=300)
@given(
    st.sampled_from(["JPEG", "PNG", "GIF", "WEBP"]),
    st.dictionaries(st.integers(0, 300), st.integers(0, 255), max_size=4),
)
def test_a_damaged_file_is_rejected_or_decodes_as_inspected(kind, damage):
    content = bytearray(saved(noise((16, 12)), kind, exif=exif(6)))
    for at, value in damage.items():
        content[at % len(content)] = value
    try:
        inspect_image(bytes(content), "a")
    except Reject:
        return
    pixels(bytes(content))


def page_of_text(size):
    page = PIL.Image.new("RGB", size, "white")
    PIL.ImageDraw.Draw(page).text((0, 0), ("The quick brown fox 0123 " * 9 + "\n") * 60, "navy", font_size=40)
    return page


def distance_from_pillows_resize(content, max_side):
    ours = decode_image(content, "a", max_side)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shrinking, "cykooz_resizer", None)
        pillows = decode_image(content, "a", max_side)
    assert (ours.mode, ours.size, ours.info) == ("RGB", pillows.size, {})
    return np.abs(np.asarray(ours).astype(int) - pillows).mean()


@pytest.mark.parametrize("size", [(257, 131), (1003, 757), (333, 1201), (2000, 3), (1, 900)])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {"kind": "PNG"}),
        ("L", {"kind": "JPEG"}),
        ("CMYK", {"kind": "JPEG"}),
        ("RGB", {"kind": "JPEG", "progressive": True, "exif": exif(6)}),
        ("RGB", {"kind": "TIFF", "exif": exif(6)}),
        ("RGB", {"kind": "MPO", "save_all": True, "append_images": [noise()]}),
    ],
)
def test_sharp_edges_shrink_as_in_pillow(size, mode, options):
    content = saved(page_of_text(size).convert(mode), **options)
    assert max(distance_from_pillows_resize(content, side) for side in (100, 256)) < 1


def test_real_files_shrink_as_in_pillow(real_data):
    for path in (real_data / "images-odd").glob("*/*"):
        assert max(distance_from_pillows_resize(path.read_bytes(), side) for side in (16, 256)) < 1, path.name


def test_shrinking_gives_the_same_pixels_without_simd(monkeypatch):
    cykooz = pytest.importorskip("cykooz_resizer")
    content = saved(noise((501, 377)), "JPEG")
    expected = [decode_image(content, "a", side).tobytes() for side in (50, 256)]
    scalar = cykooz.Resizer()
    scalar.cpu_extensions = cykooz.CpuExtensions.none
    monkeypatch.setattr(cykooz, "Resizer", lambda: scalar)
    assert [decode_image(content, "a", side).tobytes() for side in (50, 256)] == expected


def test_real_odd_files(real_data):
    found = {path.name: path.read_bytes() for path in (real_data / "images-odd").glob("*/*")}
    decoded = {name: pixels(content).astype(int) for name, content in found.items()}
    assert len(decoded) == 29
    # The same scene, apart from the digit that is drawn on each.
    for orientation in "3568":
        image, upright = decoded[f"landscape_{orientation}.jpg"], decoded["landscape_1.jpg"]
        flips = (image[::-1], image[:, ::-1], image[::-1, ::-1])
        assert 2 * np.abs(image - upright).mean() < min(np.abs(flip - upright).mean() for flip in flips)
    assert (decoded["basn0g16.png"] == 255).mean() < 0.05
    for name in ("tbbn3p08.png", "tbrn2c08.png", "tbwn0g16.png", "basn6a16.png", "basn4a16.png"):
        assert tuple(decoded[name][0, 0]) == WHITE
    assert np.abs(decoded["tbbn3p08.png"] - decoded["tbrn2c08.png"]).mean() < 2
    kept = {name for name, content in found.items() if is_plain(content)}
    assert kept == {
        "landscape_1.jpg",
        "basi3p08.png",
        "basn3p08.png",
        "s01n3p01.png",
        "simple.webp",
        "simple-rgb.webp",
    }


def test_real_cmyk_and_ycck_match_another_decoder(real_data):
    for path in (real_data / "images-odd/cmyk").iterdir():
        with av.open(str(path)) as file:
            theirs = next(file.decode(video=0)).to_ndarray(format="rgb24")
        assert np.abs(pixels(path.read_bytes()).astype(int) - theirs).mean() < 8, path.name
