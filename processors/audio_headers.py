"""What a file's own headers say about its length. FFmpeg decodes a cut file as far as it goes, silently."""

import os
from io import BytesIO
from typing import BinaryIO, Literal

from . import container_headers
from .mp3 import skip_tags

# A program that writes to a pipe cannot go back to fill in the size, and leaves zero or a huge number.
_SMALLEST_PLACEHOLDER = 0x7F000000


def is_cut(file: BinaryIO) -> bool:
    """Whether a file of any kind but MP3 and FLAC, whose frames are counted, ends before it says it does."""
    start = _after_tags(file)
    head = _read(file, start, 12)
    if head.startswith((b"RIFF", b"RF64")) and head[8:] == b"WAVE":
        return _chunk_is_cut(file, start, b"data", "little")
    if head.startswith(b"FORM") and head[8:11] == b"AIF":
        return _chunk_is_cut(file, start, b"SSND", "big")
    if head.startswith((b"\xff", b"fLaC")):
        return False
    return container_headers.is_cut(BytesIO(_read(file, start, -1)) if start else file)


def states_frame_count(mp3: BinaryIO) -> bool:
    first_frame = _read(mp3, _after_tags(mp3), 44)
    return any(mark in first_frame for mark in (b"Xing", b"Info", b"VBRI"))


def is_piped_rf64(head: bytes) -> bool:
    """FFmpeg believes the size of zero that it writes there itself."""
    return head.startswith(b"RF64") and head[12:16] == b"ds64" and not any(head[20:36])


def _after_tags(file: BinaryIO) -> int:
    position = 0
    while length := skip_tags(_read(file, position, 4096), 0):
        position += length
    return position


def _read(file: BinaryIO, offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)


def _chunk_is_cut(file: BinaryIO, start: int, wanted: bytes, order: Literal["little", "big"]) -> bool:
    position, long_size, end = start + 12, None, file.seek(0, os.SEEK_END)
    while position + 8 <= end:
        header = _read(file, position, 24)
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
