"""Held against torchvision's Resize and CenterCrop."""

import random

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from support.images import noise, opened, saved
from support.peers import torchvision

from shardsmith.media import decode_image, shrinking, shrunk_size

pytestmark = pytest.mark.torch


def theirs(image, side, crop=False, max_side=None):
    transforms = torchvision.transforms
    image = transforms.Resize(side, transforms.InterpolationMode.BICUBIC, max_side)(image)
    return transforms.CenterCrop(side)(image) if crop else image


def file_of(image, orientation, kind="PNG", **options):
    (exif := PIL.Image.Exif())[0x0112] = orientation
    return saved(image, kind, exif=exif, **options)


def distance(content, side, crop):
    ours = decode_image(content, "a", short_side=side, center_crop=crop)
    upright = PIL.ImageOps.exif_transpose(opened(content))
    expected = theirs(upright, side, crop) if crop or min(upright.size) > side else upright
    assert ours.size == expected.size
    return np.abs(np.asarray(ours).astype(int) - expected).mean()


@pytest.fixture(params=["cykooz", "pillow"])
def _either_resizer(request, monkeypatch):
    if request.param == "pillow":
        monkeypatch.setattr(shrinking, "cykooz_resizer", None)


def test_sizes_with_both_limits():
    chance = random.Random(0)
    for _ in range(200):
        side = chance.randint(20, 40)
        size, max_side = (chance.randint(side, 300), chance.randint(side, 300)), chance.randint(side + 1, 99)
        assert (
            shrunk_size(size, max_side, side) == theirs(PIL.Image.new("L", size), side, False, max_side).size
        )
    assert shrunk_size((9000, 2), 100, 50) == (100, 1)


@pytest.mark.usefixtures("_either_resizer")
def test_any_shape_and_orientation():
    chance = random.Random(0)
    for _ in range(200):
        size, side = (chance.randint(1, 60), chance.randint(1, 60)), chance.randint(1, 40)
        # One pixel's shift shows in noise. Without its extremes, neither pass has an overshoot to clip.
        image = noise(size).point(lambda value: 64 + value // 2)
        content = file_of(image, chance.randint(1, 8), chance.choice(["PNG", "TIFF"]))
        assert max(distance(content, side, crop) for crop in (False, True)) < 1, (size, side)


@pytest.mark.usefixtures("_either_resizer")
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_that_is_decoded_at_a_smaller_scale(orientation):
    image = noise((21, 15)).resize((403, 301), PIL.Image.Resampling.BICUBIC)
    content = file_of(image, orientation, "JPEG", quality=95, subsampling=0)
    assert max(distance(content, 34, crop) for crop in (False, True)) < 2


@pytest.mark.usefixtures("_either_resizer")
@pytest.mark.parametrize("size", [(60_001, 1), (1, 60_001)])
def test_a_thin_image_is_never_enlarged_whole(size):
    image = PIL.Image.new("RGB", size)
    image.putpixel((size[0] // 2, size[1] // 2), (255, 255, 255))
    crop = decode_image(saved(image), "a", short_side=500, center_crop=True)
    assert crop.size == (500, 500) and min(crop.getpixel((250, 250))) > 250
