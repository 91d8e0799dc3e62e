"""Shortens the check of a baseline JPEG to the parts that can fail it.

libjpeg refuses such a file for its header, for data that runs out before a marker, or for a marker that does
not belong. Whatever else lies in the coded data, it makes pixels of. So when the first marker after the
header is the end of the image, the header alone gets the same verdict as the file, far sooner.
"""

import numpy as np

_START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE_FRAME, _START_OF_SCAN = 0xC0, 0xDA
# Huffman and quantisation tables, the restart interval, metadata and comments.
_OTHER_SEGMENTS = {0xC4, 0xDB, 0xDD, *range(0xE0, 0xF0), 0xFE}
_RESTART, _RESTART_MASK = 0xD0, 0xF8


def without_coded_data(content: bytes) -> bytes:
    """The header and the end mark of a whole, single-scan baseline JPEG. Any other file stays as it is."""
    start = _coded_data_start(content)
    if not start or start >= len(content):
        return content
    coded = np.frombuffer(content, np.uint8, offset=start)
    # 0xFF before a zero is data.
    is_marker = coded[:-1] == 0xFF
    is_marker &= coded[1:] != 0
    for place in is_marker.nonzero()[0].tolist():
        if (code := content[start + place + 1]) & _RESTART_MASK != _RESTART:
            return content[:start] + _END if code == _END[1] else content
    return content


def _coded_data_start(content: bytes) -> int | None:
    at = len(_START)
    while content.startswith(_START) and at + 4 <= len(content) and content[at] == 0xFF:
        marker, length = content[at + 1], int.from_bytes(content[at + 2 : at + 4])
        at += 2 + length
        if length < 2 or not (marker in _OTHER_SEGMENTS or marker in (_BASELINE_FRAME, _START_OF_SCAN)):
            return None
        if marker == _START_OF_SCAN:
            return at
    return None
