"""Pickles image files as raw pixels, one at a time: a long video's pixels are gigabytes."""

import math
import pickle
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
import PIL.Image
import pyarrow as pa

from ..errors import ShardsmithError
from ..media.images import loaded, open_image

_PROTOCOL = 4
_EMPTY_ARRAY: Any = np.empty(0).__reduce__()[:2]


@dataclass(frozen=True)
class Pixels:
    """An image file that stands for an array: uint8 (H, W, 3), or float32 (3, H, W) for a video's frame."""

    content: bytes
    key: str
    is_frame: bool

    def array_state(self, *, blank: bool) -> tuple[Any, ...]:
        """What NumPy pickles of that array. With `blank` its values are zeros, and nothing is decoded."""
        try:
            image = open_image(self.content)
            shape = (3, image.height, image.width) if self.is_frame else (image.height, image.width, 3)
            dtype = np.dtype("<f4" if self.is_frame else "u1")
            if blank:
                raw = bytes(math.prod(shape) * dtype.itemsize)
            elif self.is_frame:
                raw = np.asarray(loaded(image, "RGB")).transpose(2, 0, 1).astype(dtype, order="C").tobytes()
            else:
                raw = loaded(image, "RGB").tobytes()
        except (OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
            raise ShardsmithError(
                f"An image of row {self.key} cannot be decoded to pixels ({error}). "
                "Use a processor that checks images, such as qwen_vl."
            ) from None
        return 1, shape, dtype, False, raw


class LazyPickle:
    """The pickle of nested lists, with an array in place of each `Pixels`. Its size is known in advance."""

    def __init__(self, value: list[Any]) -> None:
        self._value = value
        self.write_to(counter := pa.MockOutputStream(), blank=True)
        self._size: int = counter.size()

    def __len__(self) -> int:
        return self._size

    def __bytes__(self) -> bytes:
        self.write_to(file := BytesIO())
        return file.getvalue()

    def write_to(self, file: Any, *, blank: bool = False) -> None:
        pickler = pickle.Pickler(file, _PROTOCOL)
        # The memo would keep every array alive, and make the bytes depend on which objects are shared.
        pickler.fast = True
        pickler.dispatch_table = {Pixels: lambda pixels: (*_EMPTY_ARRAY, pixels.array_state(blank=blank))}
        pickler.dump(self._value)


def image_file(array: np.ndarray) -> bytes:
    """An array that `Pixels` stood for, as a PPM file: that takes only a header."""
    rgb = array if array.dtype == np.uint8 else np.stack(list(array.astype(np.uint8)), axis=-1)
    height, width, channels = rgb.shape
    if channels != 3:
        raise ValueError(f"an array of shape {array.shape} is no RGB image")
    return b"P6\n%d %d\n255\n%b" % (width, height, rgb.tobytes())
