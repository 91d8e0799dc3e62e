"""Pickles image files as raw pixels, one at a time: a long video's pixels are gigabytes."""

import pickle
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import PIL.Image

from ..errors import ShardsmithError
from ..media.images import loaded, open_image

_PROTOCOL = 4
_EMPTY_ARRAY: Any = np.empty(0).__reduce__()[:2]


class Writable(Protocol):
    def write(self, content: bytes, /) -> object: ...


@dataclass(frozen=True)
class Pixels:
    """An image file that stands for an array: uint8 (H, W, 3), or float32 (3, H, W) for a video's frame."""

    content: bytes | None
    """None stands for zeros, which give the pickle's size without any decoding."""
    key: str
    shape: tuple[int, int, int]
    is_frame: bool

    @classmethod
    def of(cls, content: bytes, key: str, *, is_frame: bool) -> "Pixels":
        try:
            width, height = open_image(content).size
        except (OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
            raise _undecodable(key, error) from None
        return cls(content, key, (3, height, width) if is_frame else (height, width, 3), is_frame)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("<f4" if self.is_frame else "u1")

    def raw(self) -> bytes:
        if self.content is None:
            return bytes(self.shape[0] * self.shape[1] * self.shape[2] * self.dtype.itemsize)
        try:
            rgb = loaded(open_image(self.content), "RGB")
            if not self.is_frame:
                return rgb.tobytes()
            return np.asarray(rgb).transpose(2, 0, 1).astype(self.dtype, order="C").tobytes()
        except (OSError, SyntaxError) as error:
            raise _undecodable(self.key, error) from None


def write_pickle(value: list[Any], file: Writable) -> None:
    """Pickle nested lists, with an array in place of each `Pixels`."""
    _Pickler(file).dump(value)


def pickled_size(value: list[Any]) -> int:
    write_pickle(_blank(value), counter := _Counter())
    return counter.size


def image_file(array: np.ndarray) -> bytes:
    """An array that `Pixels` stood for, as a PPM file: that takes only a header."""
    rgb = array if array.dtype == np.uint8 else np.stack(list(array.astype(np.uint8)), axis=-1)
    height, width, channels = rgb.shape
    if channels != 3:
        raise ValueError(f"an array of shape {array.shape} is no RGB image")
    return b"P6\n%d %d\n255\n%b" % (width, height, rgb.tobytes())


class _Pickler(pickle.Pickler):
    def __init__(self, file: Writable) -> None:
        super().__init__(file, _PROTOCOL)
        # The memo would keep every array alive, and make the bytes depend on which objects are shared.
        self.fast = True

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Pixels):
            return NotImplemented
        return *_EMPTY_ARRAY, (1, value.shape, value.dtype, False, value.raw())


class _Counter:
    size = 0

    def write(self, content: bytes) -> None:
        self.size += len(content)


def _blank(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_blank, value))
    return replace(value, content=None) if isinstance(value, Pixels) else value


def _undecodable(key: str, error: Exception) -> ShardsmithError:
    return ShardsmithError(
        f"An image of row {key} cannot be decoded to pixels ({error}). "
        "Use a processor that checks images, such as qwen_vl."
    )
