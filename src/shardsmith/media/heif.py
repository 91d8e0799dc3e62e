"""HEIC photos as Pillow images, decoded by FFmpeg.

PyAV opens such a file, but gives one tile of a phone's photo. The maintained binding of libheif bundles x265,
which is under the GPL.
"""

import re
from contextlib import suppress
from io import BytesIO
from typing import Any

import av
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter
from PIL import Image, ImageFile

from .ffmpeg import fix_colour_matrix
from .heif_items import Cursor, Item, read_items

_BRAND = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)", re.DOTALL)
_ALPHA_NAMES = (b"urn:mpeg:hevc:2015:auxid:1\0", b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha\0")
_TURNS = {1: Image.Transpose.ROTATE_90, 2: Image.Transpose.ROTATE_180, 3: Image.Transpose.ROTATE_270}
_MIRRORS = (Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.FLIP_LEFT_RIGHT)
_TILE, _GRID = b"hvc1", b"grid"

Size = tuple[int, int]


def is_heif(content: bytes) -> bool:
    # AVIF is HEIF too, and Pillow's own.
    return bool(_BRAND.match(content)) and b"avif" not in content[: int.from_bytes(content[:4])]


class HeifImage(ImageFile.ImageFile):
    """The primary picture, cropped and turned as the file says. Its EXIF, which repeats that, is unused."""

    format = "HEIF"

    def __init__(self, content: bytes) -> None:
        self._primary, items = read_items(content)
        self._alpha = next((item for item in items if _is_alpha_of(item, self._primary)), None)
        self.has_more_pictures = _count_pictures(items) > 1 or _has_track(content)
        self._is_loaded = False
        super().__init__(BytesIO(content))

    def _open(self) -> None:
        self._mode, size = "RGBA" if self._alpha else "RGB", _coded_size(self._primary)
        for name, body in self._primary.properties.items():
            if name == b"clap":
                left, top, right, bottom = _aperture(body, size)
                size = right - left, bottom - top
            elif name == b"irot" and body[0] & 1:
                size = size[1], size[0]
        self._size = size

    def load(self) -> Any:
        if not self._is_loaded:
            picture = _assembled(self._primary, "RGB")
            if self._alpha:
                picture.putalpha(_assembled(self._alpha, "L").resize(picture.size))
            if self._alpha and b"prem" in self._primary.references:
                picture = Image.merge("RGBa", picture.split()).convert("RGBA")
            self.im, self._is_loaded = _transformed(picture, self._primary).im, True
        return Image.Image.load(self)


def _is_alpha_of(item: Item, picture: Item) -> bool:
    purpose = item.properties.get(b"auxC", b"")[4:]
    return picture in item.references.get(b"auxl", ()) and purpose.startswith(_ALPHA_NAMES)


def _count_pictures(items: list[Item]) -> int:
    """Without tiles, thumbnails, and maps of depth, gain or alpha."""
    parts = {part for item in items if item.kind == _GRID for part in item.references.get(b"dimg", ())}
    shown = (item for item in items if item.kind in (_TILE, _GRID) and not item.is_hidden)
    return sum(item not in parts and item.references.keys().isdisjoint([b"thmb", b"auxl"]) for item in shown)


def _has_track(content: bytes) -> bool:
    # Phones append data of their own, which is no box.
    with suppress(ValueError):
        return any(kind == b"moov" for kind, _ in Cursor(content).boxes())
    return False


def _coded_size(item: Item) -> Size:
    fields = Cursor(item.properties.get(b"ispe", b""), 4)
    return _allowed(fields.number(4), fields.number(4))


def _allowed(width: int, height: int) -> Size:
    """Under the limit that Pillow holds its own formats to."""
    if Image.MAX_IMAGE_PIXELS and width * height > 2 * Image.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError(f"a picture of {width} x {height} pixels")
    return width, height


def _assembled(item: Item, mode: str) -> Image.Image:
    tiles, rows, columns = [item], 1, 1
    if item.kind == _GRID:
        layout = Cursor(item.data, 2)
        tiles, rows, columns = item.references.get(b"dimg", []), layout.number(1) + 1, layout.number(1) + 1
    if len(tiles) != rows * columns:
        raise ValueError("its grid lacks tiles")
    if any(tile.kind != _TILE for tile in tiles):
        raise NotImplementedError("its picture is neither HEVC nor a grid of HEVC tiles")
    picture, (width, height) = Image.new(mode, _coded_size(item)), _coded_size(tiles[0])
    if not (0 <= columns * width - picture.width < width and 0 <= rows * height - picture.height < height):
        raise ValueError("its tiles do not fit its size")
    converter = VideoReformatter()
    for number, tile in enumerate(tiles):
        frame = _decoded(tile)
        if frame.width < width or frame.height < height:
            raise ValueError("a tile is smaller than its header says")
        _set_colours(frame, tile.properties.get(b"nclx") or item.properties.get(b"nclx"))
        kind = "rgb24" if mode == "RGB" else "gray"
        pixels = converter.reformat(frame, format=kind, interpolation=Interpolation.BICUBIC, threads=1)
        row, column = divmod(number, columns)
        picture.paste(Image.fromarray(pixels.to_ndarray()), (column * width, row * height))
    return picture


def _decoded(tile: Item) -> av.VideoFrame:
    decoder = av.CodecContext.create("hevc", "r")
    decoder.extradata, decoder.thread_count = tile.properties.get(b"hvcC"), 1
    decoder.options = {"err_detect": "explode"}
    if Image.MAX_IMAGE_PIXELS:
        decoder.options["max_pixels"] = str(min(int(2 * Image.MAX_IMAGE_PIXELS), 2**31 - 1))
    data = tile.data
    # A slice ends in a stop bit. FFmpeg takes zeros for pixels, without a word.
    frames = [] if data.endswith(bytes(8)) else [*decoder.decode(av.Packet(data)), *decoder.decode(None)]
    if not frames or frames[0].is_corrupt:
        raise ValueError("a tile does not decode")
    return frames[0]


def _set_colours(frame: av.VideoFrame, nclx: bytes | None) -> None:
    """What the container says counts before what the stream does."""
    if nclx:
        fields = Cursor(nclx, 4)
        frame.colorspace = fields.number(2)
        frame.color_range = ColorRange.JPEG if fields.number(1) & 0x80 else ColorRange.MPEG
    fix_colour_matrix(frame)


def _transformed(picture: Image.Image, item: Item) -> Image.Image:
    for name, body in item.properties.items():
        if name == b"clap":
            picture = picture.crop(_aperture(body, picture.size))
        elif name == b"irot" and body[0] & 3:
            picture = picture.transpose(_TURNS[body[0] & 3])
        elif name == b"imir":
            picture = picture.transpose(_MIRRORS[body[0] & 1])
    return picture


def _aperture(clap: bytes, size: Size) -> tuple[int, int, int, int]:
    """The box to keep. The file gives its size, and how far its centre lies from the picture's."""
    fields = Cursor(clap)
    width, height, across, down = (fields.number(4, signed=True) / fields.number(4) for _ in range(4))
    left, top = max(0, int(across + (size[0] - width) / 2)), max(0, int(down + (size[1] - height) / 2))
    return left, top, min(size[0], left + round(width)), min(size[1], top + round(height))
