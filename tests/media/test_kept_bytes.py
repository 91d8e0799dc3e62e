"""A file that may keep its bytes has to open in a trainer, which has only Pillow and `datasets`."""

import random
import zlib
from contextlib import nullcontext, suppress
from itertools import product
from pathlib import Path

import datasets
import PIL.Image
import pytest
from support.images import noise, opened, quick_check, saved

from shardsmith import Reject
from shardsmith.media import checked_size, decode_image, image_size, inspect_image

pytestmark = pytest.mark.filterwarnings("ignore")

PHOTO = noise((24, 16))
BASELINE, EXTENDED, LOSSLESS, ARITHMETIC = 0xC0, 0xC1, 0xC3, 0xC9
QUANTISATION, HUFFMAN, COMMENT = 0xDB, 0xC4, 0xFE


def segment(marker, body):
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + bytes(body)


def flat_jpeg(sampling=(0x11,) * 3, frame=BASELINE, bits=8, size=(8, 8), without=None):
    """A grey JPEG of kinds that no encoder here writes. Each table has one code, so its data are zeros."""
    ids, (width, height) = range(1, len(sampling) + 1), size
    components = b"".join(bytes([one, factors, 0]) for one, factors in zip(ids, sampling, strict=True))
    span = [1, 0, 0] if frame == LOSSLESS else [0, 63, 0]
    parts = {
        QUANTISATION: [0, *[1] * 64],
        frame: [bits, *height.to_bytes(2), *width.to_bytes(2), len(ids), *components],
        HUFFMAN: [0, 1, *bytes(16), 0x10, 1, *bytes(16)],
        0xDA: [len(ids), *b"".join(bytes([one, 0]) for one in ids), *span],
    }
    blocks = sum((factors >> 4) * (factors & 15) for factors in sampling) if len(ids) > 1 else 1
    coded_bits = width * height * len(ids) if frame == LOSSLESS else 2 * blocks * -(-width // 8)
    header = b"".join(segment(marker, body) for marker, body in parts.items() if marker != without)
    return b"\xff\xd8" + header + bytes(-(-coded_bits // 8)) + b"\xff\xd9"


def trainer_reads(content):
    with suppress(Exception):
        return bool(datasets.Image(mode="RGB").decode_example({"bytes": content, "path": None}))
    return False


def verdicts(content):
    """Whether its bytes may be kept, by each of the two routes under each of the two checks."""
    found = []
    routes = [lambda: inspect_image(content, "a").is_plain, lambda: checked_size(content, "a")]
    for check, route in product([nullcontext, quick_check], routes):
        try:
            with check():
                found.append(bool(route()))
        except Reject:
            found.append(False)
    return found


def test_sampling_factors_pass_exactly_if_pillow_decodes_them():
    outcomes = set()
    for sampling in product([0x11, 0x21, 0x31, 0x41, 0x12, 0x13, 0x22], repeat=3):
        outcomes.add(is_read := trainer_reads(content := flat_jpeg(sampling)))
        assert verdicts(content) == [is_read] * 4, sampling
    assert outcomes == {True, False}
    for reader in (inspect_image, decode_image):
        with pytest.raises(Reject, match="a is of a kind that is not read: its sampling factors are frac"):
            reader(flat_jpeg((0x31, 0x21, 0x11)), "a")


REFUSED = {
    "a factor of 0": {"sampling": (0x11, 0x01, 0x11)},
    "a factor of 5": {"sampling": (0x51, 0x11, 0x11)},
    "11 blocks in an MCU": {"sampling": (0x33, 0x11, 0x11)},
    "2 components": {"sampling": (0x11,) * 2},
    "5 components": {"sampling": (0x11,) * 5},
    "12 bits": {"frame": EXTENDED, "bits": 12},
    "a height left to DNL": {"size": (8, 0)},
    "too wide": {"size": (65_501, 8)},
    "no quantisation table": {"without": QUANTISATION},
    **{f"frame {frame:x}": {"frame": frame} for frame in (0xC5, 0xC6, 0xC7, 0xCB, 0xCD, 0xCE, 0xCF, 0xDE)},
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_libjpeg_or_pillow_refuses_is_rejected(kind):
    assert not trainer_reads(content := flat_jpeg(**REFUSED[kind])) and not any(verdicts(content))


@pytest.mark.parametrize("frame", [EXTENDED, LOSSLESS, ARITHMETIC])
def test_rare_kinds_that_pillow_reads_are_kept_and_can_be_shrunk(frame):
    assert trainer_reads(content := flat_jpeg(frame=frame, size=(64, 8))) and all(verdicts(content))
    assert decode_image(content, "a", 8).size == (8, 1)


def test_an_arithmetic_jpeg_that_pillow_would_read_in_pieces_is_decoded_and_not_kept():
    small = saved(PHOTO, "JPEG").replace(b"\xff\xc0", bytes([0xFF, ARITHMETIC]))
    # The first piece ends just within the coded data.
    large = small[:2] + segment(COMMENT, bytes(65_536 - 20 - small.index(b"\xff\xda"))) + small[2:]
    assert not trainer_reads(large) and not any(verdicts(large))
    assert decode_image(large, "a").tobytes() == opened(small).tobytes()


def test_heic_is_never_kept():
    content = min(Path(__file__).with_name("heic").glob("*.heic")).read_bytes()
    assert decode_image(content, "a") and not any(verdicts(content))


def exif(orientation):
    (tags := PIL.Image.Exif()).update({0x0112: orientation, 0x010F: "camera", 0x011A: 72.0})
    return tags


def test_exif_that_datasets_cannot_write_anew_is_not_kept():
    sound = saved(PHOTO, "JPEG", exif=exif(6))
    # The camera's name becomes the value of a numeric tag.
    damaged = sound.replace(b"\x01\x0f\0\x02", b"\x01\x00\0\x02")
    assert checked_size(sound, "a") == PHOTO.size
    assert not trainer_reads(damaged) and not any(verdicts(damaged))


FILES = {
    "jpeg": saved(PHOTO, "JPEG", exif=exif(1), icc_profile=bytes(20), optimize=True),
    "turned": saved(PHOTO, "JPEG", exif=exif(6), progressive=True),
    "mpo": saved(PHOTO, "MPO", save_all=True, append_images=[PHOTO]),
    "flat": flat_jpeg((0x31, 0x11, 0x11)),
    "png": saved(PHOTO.convert("P", colors=4, palette=PIL.Image.Palette.ADAPTIVE), exif=exif(1)),
    "webp": saved(PHOTO.resize((4, 4)), "WEBP", exif=exif(1)),
    "gif": saved(PHOTO.resize((4, 4)), "GIF"),
    "tiff": saved(PHOTO, "TIFF"),
}


def mutated(content, chance):
    changed = bytearray(content)
    for _ in range(chance.randint(1, 2)):
        value = chance.choice([chance.randrange(256), chance.randrange(5), 0x21])
        changed[chance.randrange(min(len(changed), 220))] = value
    at = 8
    # Pillow would refuse a PNG for its checksums alone.
    while content[1:4] == b"PNG" and at < len(content):
        end = at + 8 + int.from_bytes(content[at : at + 4])
        changed[end : end + 4], at = zlib.crc32(changed[at + 4 : end]).to_bytes(4), end + 4
    return bytes(changed)


@pytest.mark.parametrize("kind", FILES)
def test_no_mutated_header_is_kept_unless_a_trainer_reads_it(kind):
    chance, outcomes = random.Random(kind), set()
    for content in (mutated(FILES[kind], chance) for _ in range(80)):
        if max(image_size(content) or [0]) < 300:
            outcomes.add(is_kept := any(verdicts(content)))
            assert not is_kept or trainer_reads(content), content
    assert outcomes == {True, False}
