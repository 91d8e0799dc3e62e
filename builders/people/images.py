"""A person's image and mask, checked when they are read and otherwise left as they are."""

from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
import PIL.Image

from shardsmith import Media, Reject
from shardsmith.corpus import parse_npz
from shardsmith.media import checked_size


@dataclass(frozen=True, slots=True, kw_only=True)
class Checked(Media):
    """An image that must decode. It is never turned or resized, which would move it from its keypoints."""

    file: Media

    @classmethod
    def of(cls, file: Media) -> "Checked":
        return cls(file.path, file.name, file.size, file.stamp, file=file)

    def read(self) -> bytes:
        content = self.file.read()
        checked_size(content, self.name)
        return content

    def stored(self, content: bytes) -> dict[str, Any]:
        return self.file.stored(content)


@dataclass(frozen=True, slots=True, kw_only=True)
class Mask(Media):
    """One person's mask out of an image's detections, as a PNG."""

    detections: Media
    image: Media
    number: int

    @classmethod
    def of(cls, file: Media, image: Media, person: dict[str, Any]) -> "Mask":
        number = mask_number(person)
        name = f"mask {number} in {file.name}"
        return cls(
            f"mask{number}.png", name, file.size, file.stamp, detections=file, image=image, number=number
        )

    def read(self) -> bytes:
        mask = PIL.Image.fromarray(mask_in(self.detections.read(), self.detections.name, self.number))
        if mask.size != (size := checked_size(self.image.read(), self.image.name)):
            raise Reject("bad_mask", f"{self.name} has the size {mask.size}, and its image {size}")
        mask.save(file := BytesIO(), "PNG")
        return file.getvalue()


def mask_number(person: dict[str, Any]) -> int:
    if (number := person["extra_info"].get("detection_npz_idx")) is None:
        raise ValueError("its extra_info has no detection_npz_idx, to pick its mask by")
    return int(np.asarray(number).item())


def mask_in(content: bytes, name: str, number: int) -> np.ndarray:
    masks = parse_npz(content, name, ["masks"]).get("masks", np.empty(0))
    if masks.ndim != 3 or masks.dtype.kind not in "biuf" or not -len(masks) <= number < len(masks):
        raise Reject("bad_mask", f"{name} has no mask {number}")
    mask: np.ndarray = masks[number] >= 1
    return mask
