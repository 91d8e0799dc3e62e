"""Small images, and corpora of them."""

import io
import tarfile

import numpy as np
import PIL.Image

from shardsmith.limits import Limits, using_limits
from shardsmith.options import assign

TENCH, GOLDFISH, BIRD, MACHINE = "n01440764", "n01443537", "n02012849", "n03126707"
CLASS_INDEX = """{"0": ["n01440764", "tench"], "1": ["n01443537", "goldfish"],
"134": ["n02012849", "crane"], "517": ["n03126707", "crane"]}"""


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def plain(colour="red", size=(8, 6), kind="JPEG", mode="RGB", **options):
    return saved(PIL.Image.new(mode, size, colour), kind, **options)


def noise(size=(64, 48), seed=0):
    return PIL.Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8))


def opened(content):
    return PIL.Image.open(io.BytesIO(content))


def write_tree(folder, files):
    """`files` maps a path to its bytes or text, or lists the paths of images."""
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, plain())).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def tar_of(files, mode="w", **options):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode, **options) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return file.getvalue()


def scene():
    """Smooth colours that no turn or mirror maps onto themselves. The files in tests/media/heic show it."""
    y, x = np.mgrid[:101, :151]
    return PIL.Image.fromarray(np.stack([x * 1.6, y * 2.4, 240 - x * y / 70], -1).astype(np.uint8))


def half_lost(content):
    """What a broken download leaves of a JPEG, in each of its ways."""
    head, rest, end = content[: len(content) // 2], len(content) - len(content) // 2, b"\xff\xd9"
    return [head, head + end, head + bytes(rest), head + bytes(rest - 2) + end]


def quick_check():
    assign(limits := Limits(), {"image_check": "quick"})
    return using_limits(limits)
