"""The pages of a Parquet chunk: written by us, one for each row, or found by their headers.

A page holds its nesting levels and then its values.
"""

from collections.abc import Iterable
from io import BytesIO
from typing import Any, NamedTuple

import pyarrow as pa
from thrift.protocol.TCompactProtocol import writeVarint
from thrift.Thrift import TType

from ..storage.open_files import RangeFile
from . import thrift_tree as thrift
from .parquet_footer import UNCOMPRESSED, ZSTD, ChunkPlace
from .parquet_ids import V1, V2, Header, Location, Metadata, OffsetIndex
from .parquet_splicing import Chunk
from .thrift_fields import Fields
from .thrift_tree import I32, I64, STRUCT

CODEC = "zstd"
PAGE_BYTES = 200
"""What Python takes to remember a `Page`."""
_DATA_PAGE, _PLAIN, _RLE = 0, 0, 3
# A longer one holds statistics, which no bulky column has.
_MAX_HEADER_BYTES = 64


class _V1(
    Fields,
    values=(V1.VALUES, I32),
    encoding=(V1.ENCODING, I32),
    definition_encoding=(V1.DEFINITION_ENCODING, I32),
): ...


class _V2(
    Fields,
    values=(V2.VALUES, I32),
    encoding=(V2.ENCODING, I32),
    definition_bytes=(V2.DEFINITION_BYTES, I32),
    repetition_bytes=(V2.REPETITION_BYTES, I32),
    is_compressed=(V2.IS_COMPRESSED, TType.BOOL),
): ...


class _Header(
    Fields,
    size=(Header.UNCOMPRESSED_SIZE, I32),
    stored_size=(Header.SIZE, I32),
    v1=(Header.V1, _V1),
    v2=(Header.V2, _V2),
): ...


class UnknownLayout(Exception):
    """A chunk that is left to pyarrow, which decodes it or finds it damaged."""


class NewPage(NamedTuple):
    values: int
    size: int
    """Before compression."""
    pieces: list[Any]
    """As they are stored."""


class Page(NamedTuple):
    offset: int
    """Of what follows its header."""
    stored_size: int
    size: int
    values: int
    """With one for each null or empty list."""
    is_compressed: bool
    level_bytes: int | None
    """Known in version 2 of pages. In version 1, which we write, each kind of levels follows its length."""


def run(level: int, count: int) -> bytes:
    """So many values of one level, run-length encoded."""
    if not count:
        return b""
    writeVarint(header := BytesIO(), count << 1)
    return header.getvalue() + bytes([level])


def with_length(levels: bytes) -> bytes:
    return len(levels).to_bytes(4, "little") + levels


def chunk_of(rows: Iterable[NewPage], placeholder: Chunk) -> Chunk:
    """`placeholder` is the chunk that pyarrow wrote for empty values in their place."""
    pieces, locations, offset, uncompressed, values = [], [], 0, 0, 0
    for row, page in enumerate(rows):
        header = _header(page, stored_size := sum(map(len, page.pieces)))
        size = len(header) + stored_size
        pieces += [header, *page.pieces]
        locations.append(
            {Location.OFFSET: (I64, offset), Location.SIZE: (I32, size), Location.FIRST_ROW: (I64, row)}
        )
        offset += size
        uncompressed += len(header) + page.size
        values += page.values

    metadata = {
        **{field: placeholder.metadata[field] for field in (Metadata.TYPE, Metadata.PATH, Metadata.CODEC)},
        Metadata.ENCODINGS: thrift.list_of(I32, [_PLAIN, _RLE]),
        Metadata.VALUES: (I64, values),
        Metadata.UNCOMPRESSED_SIZE: (I64, uncompressed),
        Metadata.SIZE: (I64, offset),
        Metadata.DATA_PAGE_OFFSET: (I64, 0),
    }
    return Chunk(b"".join(pieces), metadata, {OffsetIndex.LOCATIONS: thrift.list_of(STRUCT, locations)})


def _header(page: NewPage, stored_size: int) -> bytes:
    levels = dict.fromkeys([V1.DEFINITION_ENCODING, V1.REPETITION_ENCODING], (I32, _RLE))
    v1 = {V1.VALUES: (I32, page.values), V1.ENCODING: (I32, _PLAIN), **levels}
    sizes = {Header.UNCOMPRESSED_SIZE: (I32, page.size), Header.SIZE: (I32, stored_size)}
    return thrift.dumps({Header.TYPE: (I32, _DATA_PAGE), **sizes, Header.V1: (STRUCT, v1)})


def find_pages(file: RangeFile, chunk: ChunkPlace) -> list[Page]:
    """Raises UnknownLayout unless they hold plain values, and add up to what the footer says."""
    if chunk.codec not in (UNCOMPRESSED, ZSTD):
        raise UnknownLayout
    pages, offset, end, size = [], chunk.offset, chunk.offset + chunk.stored_size, 0
    while offset < end:
        head = file.read(offset, min(_MAX_HEADER_BYTES, end - offset))
        try:
            pages.append(page := _page(head, offset, chunk.codec == ZSTD))
        except Exception as error:
            raise UnknownLayout from error
        size += page.offset - offset + page.size
        offset = page.offset + page.stored_size
    if (offset, size, sum(page.values for page in pages)) != (end, chunk.size, chunk.values):
        raise UnknownLayout
    return pages


def _page(head: bytes, offset: int, has_codec: bool) -> Page:
    header, length = _Header.first_in(head)
    if (content := header.v1) is not None:
        is_known, is_compressed, level_bytes = content.definition_encoding == _RLE, has_codec, None
    else:
        content = header.v2
        level_bytes = content.definition_bytes + content.repetition_bytes
        is_known, is_compressed = level_bytes >= 0, has_codec and content.is_compressed is not False
    sizes = header.stored_size, header.size, content.values
    if not is_known or content.encoding != _PLAIN or min(sizes) <= 0:
        raise ValueError("it is no page of plain values")
    return Page(offset + length, *sizes, is_compressed, level_bytes)


def are_rows(pages: list[Page], rows: int) -> bool:
    """Whether there is one for each row, which `unpack` takes."""
    return len(pages) == rows and all(page.is_compressed and page.level_bytes is None for page in pages)


def unpack(file: RangeFile, page: Page) -> memoryview:
    """The content of a compressed page of version 1."""
    stored = file.buffer(page.offset, page.stored_size)
    return memoryview(pa.decompress(stored, page.size, CODEC)).cast("B")
