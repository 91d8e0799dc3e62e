"""The ids of the fields that we read and write, from parquet.thrift in apache/parquet-format."""


class File:
    ROWS, ROW_GROUPS = 3, 4


class Group:
    COLUMNS, UNCOMPRESSED_SIZE, ROWS, OFFSET, SIZE = 1, 2, 3, 5, 6


class Column:
    DEPRECATED_OFFSET, METADATA, OFFSET_INDEX, COLUMN_INDEX = 2, 3, 4, 6  # an index's length is the next id


class Metadata:
    TYPE, ENCODINGS, PATH, CODEC, VALUES, UNCOMPRESSED_SIZE, SIZE = range(1, 8)
    DATA_PAGE_OFFSET, DICTIONARY_PAGE_OFFSET = 9, 11


class OffsetIndex:
    LOCATIONS = 1


class Location:
    OFFSET, SIZE, FIRST_ROW = 1, 2, 3


class Header:
    TYPE, UNCOMPRESSED_SIZE, SIZE, V1, V2 = 1, 2, 3, 5, 8


class V1:
    VALUES, ENCODING, DEFINITION_ENCODING, REPETITION_ENCODING = range(1, 5)


class V2:
    VALUES, ENCODING, DEFINITION_BYTES, REPETITION_BYTES, IS_COMPRESSED = 1, 4, 5, 6, 7
