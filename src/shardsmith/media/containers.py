"""What a file's own structure says about its length. FFmpeg reads a truncated one as far as it goes."""

import os
import struct
from io import BytesIO
from typing import BinaryIO, Literal

from .mp3 import after_tags, read_at

# A program that writes to a pipe cannot go back to fill in a size, and leaves zero or a huge number.
_UNKNOWN_RIFF_SIZES = (0, 0xFFFFFFFF)
_SMALLEST_PLACEHOLDER = 0x7F000000
_MP4_MEDIA_BOXES = (b"mdat", b"moof", b"moov")
_MATROSKA_SEGMENT = 0x18538067
_OGG_LAST_PAGE = 4
_LONGEST_OGG_PAGE = 65_307
_TS_SYNC = 0x47
# Packet sizes, each with the offset of its sync byte.
_TS_LAYOUTS = ((188, 0), (192, 4), (204, 0))


def video_is_cut(file: BinaryIO) -> bool:
    """Whether an MP4, Matroska, WebM, AVI, Ogg, FLV, ASF, GIF or MPEG-TS file ends before it says it does."""
    size, head = file.seek(0, os.SEEK_END), read_at(file, 0, 1024)
    if head[4:8] in (b"ftyp", b"styp", b"moov", b"mdat", b"wide", b"free"):
        return _mp4_is_cut(file, size)
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        return _matroska_is_cut(file, size)
    if head.startswith(b"RIFF"):
        return _riff_is_cut(file, size)
    if head.startswith(b"OggS"):
        return _ogg_is_cut(file, size)
    if head.startswith(b"FLV"):
        return _flv_is_cut(file, size)
    if head.startswith(b"\x30\x26\xb2\x75"):
        return _asf_is_cut(file, size)
    if head.startswith(b"GIF8"):
        return _gif_is_cut(file)
    for length, sync in _TS_LAYOUTS:
        if head[sync::length][:4] == bytes([_TS_SYNC] * 4):
            return size % length != 0
    return False


def _mp4_is_cut(file: BinaryIO, size: int) -> bool:
    position, kind = 0, b""
    while position + 8 <= size:
        header = read_at(file, position, 16)
        length, kind = int.from_bytes(header[:4]), header[4:8]
        if length == 1:
            length = int.from_bytes(header[8:])
        if length < 8:
            return False
        position += length
    # Phones append data of their own, which is no box. A fragment's header needs its data after it.
    return kind == b"moof" or (position > size and kind in _MP4_MEDIA_BOXES)


def _matroska_is_cut(file: BinaryIO, size: int) -> bool:
    position = 0
    while position < size:
        header = read_at(file, position, 12).ljust(12, b"\xff")
        # The leading zeros of a number's first byte tell how many more bytes it has.
        id_bytes = 9 - header[0].bit_length()
        if id_bytes > 4 or not header[id_bytes]:
            return False
        size_bytes = 9 - header[id_bytes].bit_length()
        unknown = (1 << 7 * size_bytes) - 1
        length = int.from_bytes(header[id_bytes : id_bytes + size_bytes]) & unknown
        position += id_bytes + size_bytes
        # A live recording leaves sizes open. Its children follow, and they do have sizes.
        if length != unknown:
            position += length
            if int.from_bytes(header[:id_bytes]) == _MATROSKA_SEGMENT and length:
                break
    return position > size


def _riff_is_cut(file: BinaryIO, size: int) -> bool:
    position = 0
    # An AVI over 1 GB is a series of RIFF chunks.
    while (header := read_at(file, position, 8)).startswith(b"RIFF"):
        if (length := int.from_bytes(header[4:], "little")) in _UNKNOWN_RIFF_SIZES:
            return False
        position += 8 + length
    return position > size


def _ogg_is_cut(file: BinaryIO, size: int) -> bool:
    position, flags = 0, 0
    while (header := read_at(file, position, 27 + 255)).startswith(b"OggS"):
        if len(header) < 27:
            return True
        flags, segments = header[5], header[26]
        position += 27 + segments + sum(header[27 : 27 + segments])
    return position > size or not flags & _OGG_LAST_PAGE


def ogg_is_chained(file: BinaryIO) -> bool:
    """Whether it ends in another stream than it starts with, as files do that were joined end to end."""
    tail = read_at(file, max(0, file.seek(0, os.SEEK_END) - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE)
    page = tail.rfind(b"OggS\0")
    return page >= 0 and tail[page + 14 : page + 18] not in (read_at(file, 14, 4), b"")


def _flv_is_cut(file: BinaryIO, size: int) -> bool:
    stated = read_at(file, 0, 1024).partition(b"\x08filesize\x00")[2][:8]
    if len(stated) == 8 and struct.unpack(">d", stated)[0] > size:
        return True
    position = int.from_bytes(read_at(file, 5, 4)) + 4
    while position < size:
        header = read_at(file, position, 4)
        if header[0] not in (8, 9, 18):  # sound, picture, script
            return False
        position += 11 + int.from_bytes(header[1:]) + 4
    # Some writers leave out the last tag's trailing size.
    return position - 4 > size


def _asf_is_cut(file: BinaryIO, size: int) -> bool:
    data_start = int.from_bytes(read_at(file, 16, 8), "little")
    return (
        data_start > size or data_start + int.from_bytes(read_at(file, data_start + 16, 8), "little") > size
    )


def _gif_is_cut(file: BinaryIO) -> bool:
    def palette_bytes(flags_at: int) -> int:
        flags = int.from_bytes(read_at(file, flags_at, 1))
        return 6 << (flags & 7) if flags & 0x80 else 0

    position = 13 + palette_bytes(10)
    # Extensions and pictures, each a header and a chain of blocks, up to the closing byte.
    while (kind := read_at(file, position, 1)) in (b"!", b","):
        position += 2 if kind == b"!" else 11 + palette_bytes(position + 9)
        while length := int.from_bytes(read_at(file, position, 1)):
            position += 1 + length
        position += 1
    return not kind


def audio_is_cut(file: BinaryIO) -> bool:
    """Whether a file of any kind but MP3 and FLAC, whose frames are counted, ends before it says it does."""
    start = after_tags(file)
    head = read_at(file, start, 12)
    if head.startswith((b"RIFF", b"RF64")) and head[8:] == b"WAVE":
        return _chunk_is_cut(file, start, b"data", "little")
    if head.startswith(b"FORM") and head[8:11] == b"AIF":
        return _chunk_is_cut(file, start, b"SSND", "big")
    if head.startswith((b"\xff", b"fLaC")):
        return False
    return video_is_cut(BytesIO(read_at(file, start, -1)) if start else file)


def _chunk_is_cut(file: BinaryIO, start: int, wanted: bytes, order: Literal["little", "big"]) -> bool:
    position, long_size, end = start + 12, None, file.seek(0, os.SEEK_END)
    while position + 8 <= end:
        header = read_at(file, position, 24)
        name, size = header[:4], int.from_bytes(header[4:8], order)
        position += 8
        if name == b"ds64":
            long_size = int.from_bytes(header[16:], order)
        if name == wanted:
            declared = size if size < _SMALLEST_PLACEHOLDER else long_size or 0
            return position + declared > end
        position += size + size % 2
    # The chunks do not add up. Whether there is sound in them is for the decoder to say.
    return False
