"""What a file's own headers say about its length. FFmpeg decodes a cut file as far as it goes, silently."""

from typing import Literal

# A program that writes to a pipe cannot go back to fill in the size, and leaves zero or a huge number.
_SMALLEST_PLACEHOLDER = 0x7F000000
_OGG_LAST_PAGE = 4


def is_cut(content: bytes) -> bool:
    """Whether a WAV, AIFF or Ogg file ends before it says it does."""
    if content.startswith((b"RIFF", b"RF64")) and content[8:12] == b"WAVE":
        return _chunk_is_cut(content, b"data", "little")
    if content.startswith(b"FORM") and content[8:11] == b"AIF":
        return _chunk_is_cut(content, b"SSND", "big")
    return content.startswith(b"OggS") and _ogg_is_cut(content)


def _chunk_is_cut(content: bytes, wanted: bytes, order: Literal["little", "big"]) -> bool:
    position, long_size = 12, None
    while position + 8 <= len(content):
        name, size = (
            content[position : position + 4],
            int.from_bytes(content[position + 4 : position + 8], order),
        )
        position += 8
        if name == b"ds64":
            long_size = int.from_bytes(content[position + 8 : position + 16], order)
        if name == wanted:
            declared = size if size < _SMALLEST_PLACEHOLDER else long_size or 0
            return position + declared > len(content)
        position += size + size % 2
    # The chunks do not add up. Whether there is sound in them is for the decoder to say.
    return False


def _ogg_is_cut(content: bytes) -> bool:
    position, flags = 0, 0
    while content.startswith(b"OggS", position):
        if position + 27 > len(content):
            return True
        flags, segments = content[position + 5], content[position + 26]
        position += 27 + segments + sum(content[position + 27 : position + 27 + segments])
    return position > len(content) or not flags & _OGG_LAST_PAGE
