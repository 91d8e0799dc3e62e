"""What a file's own headers say about its length. FFmpeg decodes a cut file as far as it goes, silently."""

from io import BytesIO
from typing import Literal

from . import container_headers
from .mp3 import skip_tags

# A program that writes to a pipe cannot go back to fill in the size, and leaves zero or a huge number.
_SMALLEST_PLACEHOLDER = 0x7F000000


def is_cut(content: bytes) -> bool:
    """Whether a file of any kind but MP3 and FLAC, whose frames are counted, ends before it says it does."""
    content = content[skip_tags(content, 0) :]
    if content.startswith((b"RIFF", b"RF64")) and content[8:12] == b"WAVE":
        return _chunk_is_cut(content, b"data", "little")
    if content.startswith(b"FORM") and content[8:11] == b"AIF":
        return _chunk_is_cut(content, b"SSND", "big")
    return container_headers.is_cut(BytesIO(content))


def is_piped_rf64(content: bytes) -> bool:
    """FFmpeg believes the size of zero that it writes there itself."""
    return content.startswith(b"RF64") and content[12:16] == b"ds64" and not any(content[20:36])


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
