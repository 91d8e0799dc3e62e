"""Takes the metadata out of a JPEG or PNG, for when a fault in it keeps Pillow from sound pixels."""

from collections.abc import Iterator

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXELS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"}
_START_OF_SCAN = 0xDA
# APP0 and APP14 stay, because they say which colour space the pixels are in.
_JPEG_METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}


def without_metadata(content: bytes) -> Iterator[bytes]:
    """The file with only its EXIF left, which may hold the orientation, and then with none."""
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
            # Not a fault of the metadata. An animation stays whole, so that a cut in it still shows.
            break
        if kind in _PNG_PIXELS or (keep_exif and kind == b"eXIf"):
            yield content[at:end]
        at = end
    yield content[at:]


def _jpeg_parts(content: bytes, keep_exif: bool) -> Iterator[bytes]:
    at = 2 if content.startswith(b"\xff\xd8") else 0
    yield content[:at]
    while at and at + 4 <= len(content) and content[at] == 0xFF and content[at + 1] != _START_OF_SCAN:
        end = at + 2 + int.from_bytes(content[at + 2 : at + 4])
        if content[at + 1] not in _JPEG_METADATA or (keep_exif and content.startswith(b"Exif", at + 4)):
            yield content[at:end]
        at = end
    yield content[at:]
