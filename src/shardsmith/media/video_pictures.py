"""Turns decoded frames into upright RGB pictures of a wanted size."""

import re

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from PIL import Image

from .ffmpeg import fix_colour_matrix
from .images import TRANSPOSES
from .shrinking import Size, shrunk_size

# The signs in the upper left corner of the display matrix that equals each EXIF orientation, from 1 on.
_CORNERS = [(1, 0, 0, 1), (-1, 0, 0, 1), (-1, 0, 0, -1), (1, 0, 0, -1)]
_CORNERS += [(0, 1, 1, 0), (0, 1, -1, 0), (0, -1, -1, 0), (0, -1, 1, 0)]
# For these, FFmpeg's way straight to RGB planes gives the same values as by packed RGB, ten times as fast.
# It works on 16 columns at a time, and can leave a remainder unwritten.
_DIRECT_FORMATS, _DIRECT_COLUMNS = ("yuv420p", "yuvj420p"), 16
_BT601 = 6
_DEEP_SUBSAMPLED = re.compile(r"yuv42[02]p\d")


class PictureMaker:
    """Converts the frames of one video. The first decides the rotation and `size`, should others differ."""

    def __init__(self, first: av.VideoFrame) -> None:
        self._orientation = _orientation(first)
        self.is_upright, self.is_on_its_side = self._orientation == 1, self._orientation >= 5
        self.size = self._rotated((first.width, first.height))
        """Width and height when upright."""
        # Each keeps the tables of one conversion.
        self._to_422, self._to_rgb, self._to_planes, self._scaler = (VideoReformatter() for _ in range(4))

    def picture(self, frame: av.VideoFrame, size: Size) -> Image.Image:
        """The frame upright, in RGB, and resized bicubically to `size`, which is width and height."""
        if frame.interlaced_frame:
            frame = _as_progressive(frame)
        fix_colour_matrix(frame)
        # Scaling before the conversion to RGB is no faster, and in fine colour it is 10 levels away from
        # what models are fed. Plane by plane is within about 1, and far faster than Pillow's bicubic.
        if _DEEP_SUBSAMPLED.match(frame.format.name):
            frame = self._deep_to_rgb(frame)
        elif frame.format.name not in _DIRECT_FORMATS or frame.width % _DIRECT_COLUMNS or frame.height % 2:
            frame = self._to_rgb.reformat(frame, format="rgb24", threads=1)
        planes = self._to_planes.reformat(frame, format="gbrp", threads=1).planes
        green, blue, red = (self._scaled(plane, self._rotated(size)) for plane in planes)
        picture = Image.merge("RGB", (red, green, blue))
        return picture.transpose(TRANSPOSES[self._orientation]) if self._orientation > 1 else picture

    def size_within(self, short_side: int | None) -> Size:
        return shrunk_size(self.size, short_side=short_side)

    def for_encoder(self, frame: av.VideoFrame, size: Size) -> av.VideoFrame:
        """A new frame, upright and at `size`, in 8-bit YUV 4:2:0 of limited range."""
        if frame.interlaced_frame:
            frame = _as_progressive(frame)
        fix_colour_matrix(frame)
        is_rgb = frame.format.is_rgb or frame.format.has_palette
        scaled = self._scaler.reformat(
            frame,
            *self._rotated(size),
            "yuv420p",
            dst_colorspace=Colorspace.ITU601 if is_rgb else None,
            dst_color_range=ColorRange.MPEG,
            interpolation=Interpolation.BICUBIC,
            threads=1,
        )
        upright = av.VideoFrame(*size, "yuv420p")
        upright.colorspace, upright.color_range = _BT601 if is_rgb else frame.colorspace, ColorRange.MPEG
        for source, target in zip(scaled.planes, upright.planes, strict=True):
            rows = _rows(source)[:, : source.width]
            if not self.is_upright:
                rows = np.asarray(Image.fromarray(rows).transpose(TRANSPOSES[self._orientation]))
            _rows(target)[:, : target.width] = rows
        return upright

    def _deep_to_rgb(self, frame: av.VideoFrame) -> av.VideoFrame:
        """As torchcodec has it: chroma is interpolated down the columns, and repeated along the rows."""
        frame = self._to_422.reformat(
            frame, format="yuv422p10le", interpolation=Interpolation.BICUBIC, threads=1
        )
        return self._to_rgb.reformat(frame, format="rgb24", interpolation=Interpolation.POINT, threads=1)

    def _scaled(self, plane: av.video.plane.VideoPlane, size: Size) -> Image.Image:
        grey = av.VideoFrame.from_numpy_buffer(_rows(plane)[:, : plane.width], "gray")
        scaled = self._scaler.reformat(grey, *size, interpolation=Interpolation.BICUBIC, threads=1).planes[0]
        return Image.frombuffer("L", size, _rows(scaled), "raw", "L", scaled.line_size, 1)

    def _rotated(self, size: Size) -> Size:
        return (size[1], size[0]) if self.is_on_its_side else size


def _rows(plane: av.video.plane.VideoPlane) -> np.ndarray:
    """With the padding at the end of each."""
    return np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)


def _as_progressive(frame: av.VideoFrame) -> av.VideoFrame:
    """The same pixels without the flag, which training's readers ignore and PyAV cannot clear."""
    copy = av.VideoFrame(frame.width, frame.height, frame.format.name)
    copy.colorspace, copy.color_range = frame.colorspace, frame.color_range
    for source, target in zip(frame.planes, copy.planes, strict=True):
        length = min(source.line_size, target.line_size)
        _rows(target)[:, :length] = _rows(source)[:, :length]
    return copy


def _orientation(frame: av.VideoFrame) -> int:
    # Not `frame.side_data`: it ties the frame into a cycle, which keeps it until a garbage collection.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return 1
    # The nearest of the eight, since a matrix may also scale, or rotate by any angle.
    corner = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]
    return 1 + int(np.argmax(np.dot(_CORNERS, corner)))
