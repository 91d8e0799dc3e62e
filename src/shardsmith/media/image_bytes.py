"""Takes parts out of a JPEG or PNG file without decoding it."""

import re
from collections.abc import Iterator

import numpy as np

_START, END = b"\xff\xd8", b"\xff\xd9"
_START_OF_SCAN, _FIRST_METADATA = 0xDA, 0xE0
# The baseline frame, Huffman and quantisation tables, the restart interval, metadata and comments.
_BASELINE_SEGMENTS = {0xC0, 0xC4, 0xDB, 0xDD, *range(0xE0, 0xF0), 0xFE, _START_OF_SCAN}
HUFFMAN, ARITHMETIC, LOSSLESS = "huffman", "arithmetic", "lossless"
# By the frame's marker. libjpeg refuses the other frames, such as hierarchical ones.
_CODINGS = {0xC0: HUFFMAN, 0xC1: HUFFMAN, 0xC2: HUFFMAN, 0xC3: LOSSLESS, 0xC9: ARITHMETIC, 0xCA: ARITHMETIC}
_PROGRESSIVE_FRAME = 0xC2
_MARKER = re.compile(rb"\xff[^\0\xff]")
_RESTART, _RESTART_MASK = 0xD0, 0xF8
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXELS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"}
# APP0 and APP14 stay, because they say which colour space the pixels are in.
_JPEG_METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}


def without_coded_data(content: bytes) -> bytes:
    """The header and the end mark of a whole, single-scan baseline JPEG. Any other file stays as it is.

    libjpeg refuses such a file for its header, for data that runs out before a marker, or for a marker that
    does not belong. Whatever else lies in the coded data, it makes pixels of. So when the first marker after
    the header is the end of the image, the header alone gets the same result as the file, far sooner.
    """
    marker = end = 0
    for marker, start, end in _jpeg_segments(content):
        if marker not in _BASELINE_SEGMENTS or end - start < 4:
            return content
    if marker != _START_OF_SCAN or end >= len(content):
        return content
    coded = np.frombuffer(content, np.uint8, offset=end)
    # 0xFF before a zero is data.
    is_marker = coded[:-1] == 0xFF
    is_marker &= coded[1:] != 0
    for place in is_marker.nonzero()[0].tolist():
        if (code := content[end + place + 1]) & _RESTART_MASK != _RESTART:
            return content[:end] + END if code == END[1] else content
    return content


def coding_of(content: bytes) -> str | None:
    """HUFFMAN for a JPEG of the usual kinds, and None for a file that is no JPEG that libjpeg reads."""
    for marker, _, _ in _jpeg_segments(content):
        if marker in _CODINGS:
            return _CODINGS[marker]
    return None


def only_tables_and_scans(content: bytes) -> tuple[bytes, bytes]:
    """A JPEG's header without metadata or stray bytes, and all that follows the header."""
    kept, markers, end = [_START], set(), 0
    for marker, start, end in _jpeg_segments(content):
        markers.add(marker)
        if marker == _START_OF_SCAN and _PROGRESSIVE_FRAME not in markers:
            # A sequential scan holds coefficients 0 to 63, though some cameras write zeros here.
            kept.append(content[start : end - 3] + b"\0\x3f\0")
        elif marker < _FIRST_METADATA:
            kept.append(content[start:end])
    return b"".join(kept), content[end:]


def _jpeg_segments(content: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment of the header. The last is the start of the scan."""
    marker, end = 0, len(_START) if content.startswith(_START) else len(content)
    # Like libjpeg, this passes over stray bytes between segments.
    while marker != _START_OF_SCAN and (found := _MARKER.search(content, end, len(content) - 2)):
        marker, start = found[0][1], found.start()
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        yield marker, start, end


def without_metadata(content: bytes) -> Iterator[bytes]:
    """For when damaged metadata keeps Pillow from intact pixels: with only the EXIF left, then with none."""
    parts = _png_parts if content.startswith(_PNG_SIGNATURE) else _jpeg_parts
    size = len(content)
    for keep_exif in (True, False):
        if len(bare := b"".join(parts(content, keep_exif))) < size:
            size = len(bare)
            yield bare


def _png_parts(content: bytes, keep_exif: bool) -> Iterator[bytes]:
    yield _PNG_SIGNATURE
    at = len(_PNG_SIGNATURE)
    while at < len(content):
        end = at + 12 + int.from_bytes(content[at : at + 4])
        kind = content[at + 4 : at + 8]
        if not kind.isalpha() or end > len(content) or kind == b"acTL":
            # The damage is not in the metadata. An animation stays whole, so that a cut in it still shows.
            break
        if kind in _PNG_PIXELS or (keep_exif and kind == b"eXIf"):
            yield content[at:end]
        at = end
    yield content[at:]


def _jpeg_parts(content: bytes, keep_exif: bool) -> Iterator[bytes]:
    kept_from = 0
    for marker, start, end in _jpeg_segments(content):
        if marker in _JPEG_METADATA and not (keep_exif and content.startswith(b"Exif", start + 4)):
            yield content[kept_from:start]
            kept_from = end
    yield content[kept_from:]
